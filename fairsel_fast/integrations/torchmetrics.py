"""The coverage metrics as torchmetrics Metrics: one that is exact, and one of a fixed size."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.counts.grid import Grid
from fairsel_fast.counts.inputs import read_inputs
from fairsel_fast.data.extras import require
from fairsel_fast.inputs.columns import Column, class_ids, finite_number, read_labels
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.identities import AnyGroups
from fairsel_fast.inputs.scores import kind_named, one_value_a_row
from fairsel_fast.integrations.figures import FIGURES, checked_figure
from fairsel_fast.integrations.kept_rows import KeptRows, check_same_facts, joined, looks_padded
from fairsel_fast.metrics import NamedGroups, coverage_areas
from fairsel_fast.ops.checks import MAX_ROWS, check_ids, check_rows, whole_number
from fairsel_fast.report.audit import Audit
from fairsel_fast.report.audit.tallied import TalliedAudit

require("torchmetrics", "torchmetrics")

from torchmetrics import Metric  # noqa: E402
from torchmetrics.utilities.distributed import gather_all_tensors  # noqa: E402
from torchmetrics.utilities.exceptions import TorchMetricsUserError  # noqa: E402

__all__ = ["CoverageMetric", "TalliedCoverageMetric"]

# A chunk's header outweighs a small batch, so a run of small chunks is joined into one.
RUN_OF_CHUNKS, SMALL_CHUNK_BYTES = 32, 2**18


class CoverageMetric(Metric):
    """Keeps a few bytes of each row, and gives what :func:`coverage_areas` gives for them all.

    Args:
        kind: what `preds` holds: logits, probs, scores (with `cut`) or confidence (with
            `predictions`).
        figure: the one figure to return, as Lightning's ``self.log(name, metric)`` needs.
            Without it the result is a dict of them all.
        sync_on_compute: matters with several ranks. If True, every rank must ask for the result,
            and gets that of all rows. If False, a rank that has not called ``sync()`` gets that
            of its own rows, under keys that start with ``local_``. If left out, such a rank
            gets an error.

    The other arguments are those of :func:`coverage_areas` and of ``torchmetrics.Metric``.
    """

    is_differentiable = False
    full_state_update = False
    chunks: list[Tensor]  # Packed KeptRows, in host memory.

    def __init__(
        self,
        kind: str,
        *,
        figure: str | None = None,
        cut: float | None = None,
        min_count: int = 1,
        positive_class: int = 1,
        unknown_group: UnknownGroup = None,
        label_cut: float | None = None,
        sync_on_compute: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(sync_on_compute=sync_on_compute or False, **kwargs)
        self.kind, self.cut, self.positive_class = kind_named(kind).keyword, cut, positive_class
        self.figure = None if figure is None else checked_figure(figure)
        self.min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
        self.unknown_group = unknown_group
        self.label_cut = None if label_cut is None else finite_number("label_cut", label_cut)
        self.allows_local = sync_on_compute is False
        vars(self)["higher_is_better"] = FIGURES.get(figure or "")  # Metric refuses to set it.
        self._facts: dict[str, Any] = {}
        self._synced: list[Tensor] = []
        self.add_state("chunks", [], dist_reduce_fx="cat")

    def update(
        self,
        preds: Column,
        target: Column,
        groups: AnyGroups | None = None,
        *,
        predictions: Column | None = None,
        weights: Column | None = None,
        ids: Column | None = None,
    ) -> None:
        """Checks a batch and keeps a copy. One that is refused leaves no rows behind.

        `ids` are integers that name the rows, such as their indices in the data set. A row then
        counts once, even if a sampler repeats it to even out the ranks.
        """
        if self._is_synced:
            raise TorchMetricsUserError("call unsync() or reset() before adding rows")
        named = isinstance(groups, NamedGroups)
        inputs = read_inputs(
            target,
            groups,
            {self.kind: preds, "predictions": predictions, "cut": self.cut},
            positive_class=self.positive_class,
            unknown_group=self.unknown_group,
            weights=weights,
            label_cut=self.label_cut,
            will_rank=False,
            points=1,
            is_batch=True,
        )
        size, device = len(inputs.labels), inputs.labels.device
        row_ids = None if ids is None else class_ids("ids", ids, size, device)
        # These also stop a MetricCollection from sharing rows between metrics that read unalike.
        reading = {"label_cut": self.label_cut, "unknown_group": str(self.unknown_group)}
        rows = KeptRows.of(inputs, row_ids, named, **reading)
        if len(rows):
            check_same_facts(self._facts, rows.facts)
            self._facts = rows.facts
        last = self.chunks[-RUN_OF_CHUNKS:]
        if len(last) == RUN_OF_CHUNKS and max(map(Tensor.numel, last)) < SMALL_CHUNK_BYTES:
            self.chunks[-RUN_OF_CHUNKS:] = [_rows_of(last).packed()]
        self.chunks.append(rows.packed())

    @keywords_of(update)
    def forward(
        self, preds: Column, target: Column, groups: AnyGroups | None = None, **columns: Any
    ) -> Any:
        """Adds a batch as `update` does, and returns the result for that batch alone."""
        self.update(preds, target, groups, **columns)
        rows = _rows_of(self.chunks[-1:])
        result = self._result(self._gathered(rows) if self.dist_sync_on_step else rows)
        self._forward_cache: Any = result
        return result

    def compute(self) -> Tensor | dict[str, Tensor]:
        """Returns float64 scalars and the number of `rows`. An undefined value is NaN."""
        return self._result(self._all_rows(), "local_" if self._is_local() else "")

    def audit(self) -> Audit:
        """Returns an audit, for results by group, curves and tests. It syncs like `compute`."""
        return Audit(**self._arguments(self._all_rows()))

    def reset(self) -> None:
        super().reset()
        self._facts, self._synced = {}, []

    def unsync(self, should_unsync: bool = True) -> None:
        super().unsync(should_unsync)
        self._synced = self._synced if self._is_synced else []

    def _result(self, rows: KeptRows, prefix: str = "") -> Tensor | dict[str, Tensor]:
        areas = coverage_areas(**self._arguments(rows))
        figures = {
            name: torch.tensor(getattr(areas, name), dtype=torch.float64, device=self._workplace())
            for name in (*FIGURES, "rows")
        }
        if self.figure is not None:
            return figures[self.figure]
        return {prefix + name: value for name, value in figures.items()}

    def _arguments(self, rows: KeptRows) -> dict[str, Any]:
        if not rows.columns:
            return {"labels": [], "groups": [], "logits": []}
        rows = rows.each_once()
        # A score for each class was cut down to a confidence and a prediction.
        kind = "confidence" if "predictions" in rows.columns else rows.facts["kind"]
        return {
            kind: rows.columns["scores"].to(self._workplace()),
            **{name: rows.columns.get(name) for name in ("labels", "predictions", "weights")},
            "groups": rows.groups(),
            "cut": self.cut,
            "min_count": self.min_count,
            "positive_class": self.positive_class,
        }

    def _workplace(self) -> torch.device:
        return self.device if self.device.type == "cuda" else torch.device("cpu")

    def _is_spread(self) -> bool:
        """Whether other ranks may hold rows that this one lacks."""
        if self._is_synced or not self.distributed_available_fn():
            return False
        return not dist.is_initialized() or dist.get_world_size(self.process_group) > 1

    def _is_local(self) -> bool:
        return self._is_spread() and not self.sync_on_compute

    def _all_rows(self) -> KeptRows:
        if self._is_local() and not self.allows_local:
            raise TorchMetricsUserError(
                "this rank holds only its own rows. For the result of all ranks, call sync() on "
                "every rank first, or pass sync_on_compute=True and ask on every rank. For this "
                "rank's alone, pass sync_on_compute=False."
            )
        rows = _rows_of(self._synced if self._is_synced else self.chunks)
        return self._gathered(rows) if self.sync_on_compute else rows

    def _gathered(self, rows: KeptRows, gather: Any = None, group: Any = None) -> KeptRows:
        if gather is None and not self._is_spread():
            return rows
        gather = gather or self.dist_sync_fn or gather_all_tensors
        sent = gather(rows.packed().to(self.device), group=group or self.process_group)
        shards = [KeptRows.unpacked(packed) for packed in sent]
        rows = joined(shards)  # If the ranks disagree, all of them raise, so none waits.
        if looks_padded(rows, [len(shard) for shard in shards]):
            warnings.warn(
                "the last rank ends on another's first row, as when DistributedSampler pads a data "
                "set. Such rows count twice, unless update() gets their indices as ids=.",
                stacklevel=2,
            )
        return rows

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        rows = self._gathered(_rows_of(self.chunks), dist_sync_fn, process_group)
        # The rows are kept apart too, as a MetricCollection may put another's rows in `chunks`.
        self.chunks = self._synced = [rows.packed()]

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        # Metric's wrapper caches. A rank with no new rows would then skip the others' collective.
        return compute

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> nn.Module:
        return super()._apply(fn, exclude_state=["chunks"])


class TalliedCoverageMetric(Metric):
    """Counts rows on the grid of :func:`tally`, in a state of fixed size that ranks sum.

    Args:
        kind: logits or probs, with one score a row.
        num_groups: the groups are numbered from 0, and -1 marks a row of no known group.

    The other arguments are those of :class:`CoverageMetric`.
    """

    is_differentiable = False
    full_state_update = False
    counts: Tensor  # [groups + 1, label, prediction, cell], with the unknown group first.

    def __init__(
        self,
        kind: str,
        num_groups: int = 0,
        *,
        figure: str | None = None,
        cut: float | None = None,
        min_count: int = 1,
        positive_class: int = 1,
        label_cut: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if kind not in ("logits", "probs"):
            raise ValueError(f"a fixed size needs logits or probs, not {kind!r}")
        self.kind, self.cut, self.positive_class = kind, cut, positive_class
        self.num_groups = whole_number("num_groups", num_groups, 0, 1000)
        self.figure = None if figure is None else checked_figure(figure)
        self.min_count = whole_number("min_count", min_count, 1, MAX_ROWS)
        self.label_cut = None if label_cut is None else finite_number("label_cut", label_cut)
        vars(self)["higher_is_better"] = FIGURES.get(figure or "")
        shape = self.num_groups + 1, 2, 2, len(Grid(kind, cut).usual_cells())
        self.add_state("counts", torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Column, target: Column, groups: Column | None = None) -> None:
        device, kind, grid = self.counts.device, kind_named(self.kind), Grid(self.kind, self.cut)
        scores = one_value_a_row(kind, preds, device)
        kind.check_values(scores)
        labels = read_labels(target, len(scores), device, self.label_cut)
        check_ids("labels", labels, 2)
        if (groups is None) != (self.num_groups == 0):
            raise ValueError("give both num_groups and each batch's groups, or neither")
        line = labels.long()
        if groups is not None:
            ids = class_ids("groups", groups, len(scores), device).long()
            is_known = (ids >= -1) & (ids < self.num_groups)
            check_rows("groups", ids, is_known, f"a group from 0 to {self.num_groups - 1}, or -1")
            line = line + 2 * (ids + 1)
        cells = grid.cell(grid.place(scores.detach().double(), torch.where), torch.where)
        usual = grid.usual_cells()
        steps = (cells.abs().view(torch.int64) - usual.start) // usual.step
        places = (2 * line + (cells > 0)) * len(usual) + steps.clamp(0, len(usual) - 1)
        self.counts.view(-1).index_add_(0, places, torch.ones_like(places))

    def compute(self) -> Tensor | dict[str, Tensor]:
        areas = self._audit().areas()
        figures = {
            name: torch.tensor(getattr(areas, name), dtype=torch.float64, device=self.device)
            for name in (*FIGURES, "rows")
        }
        return figures if self.figure is None else figures[self.figure]

    def audit(self) -> TalliedAudit:
        """Returns an audit, with its `area_error`. It syncs like `compute`."""
        with self.sync_context(
            self.dist_sync_fn,
            should_sync=self._to_sync and not self._is_synced,
            should_unsync=not self._is_synced,
        ):
            return self._audit()

    def _audit(self) -> TalliedAudit:
        grid, counts = Grid(self.kind, self.cut), self.counts.cpu().numpy()
        groups, labels, sides, steps = used = counts.nonzero()
        usual = grid.usual_cells()
        sizes = (usual.start + steps * usual.step).view(np.float64)
        lines: dict[str, Any] = {self.kind: grid.score(np.where(sides, sizes, -sizes))}
        return TalliedAudit(
            grid,
            labels=labels,
            groups=NamedGroups(groups - 1, range(self.num_groups)),
            counts=counts[used],
            cut=self.cut,
            min_count=self.min_count,
            positive_class=self.positive_class,
            **lines,
        )


def _rows_of(chunks: Sequence[Tensor]) -> KeptRows:
    return joined([KeptRows.unpacked(chunk) for chunk in chunks])
