"""A penalty on the precision gap itself. It is this project's own, and in neither paper."""

import math
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fairsel_fast.inputs.columns import finite_number
from fairsel_fast.nn.base import LoadableModule, as_floats, ids_of_floats
from fairsel_fast.nn.watch import Watch
from fairsel_fast.ops.checks import MAX_CLASSES, check_rows, checked, whole_number
from fairsel_fast.ops.parity import parity_step
from fairsel_fast.ops.parity_fallback import (
    BINS,
    MAX_GROUPS,
    ONE_ROW,
    PRIOR_ROWS,
    THRESHOLDS,
    ParityRows,
)

WINDOW = 16_384
CHECK_STEPS = 50  # Between checks for flagged rows, so that a model's first steps are not judged.
ENOUGH_ROWS = 4096  # Fewer may hold no flagged row by chance.
IDLE_SHARE = 0.001  # With a smaller share of the rows flagged, the penalty is next to 0.


class ParityPenalty(LoadableModule):
    """Pushes a model's logits towards equal precision in every group, at every coverage.

    Add ``lam * penalty(logits, labels, groups)`` to the task's loss, with `lam` near 1. The value
    is a running estimate of the precision gap area, plus up to 1 for each group that the model has
    stopped flagging. The counts behind it are in the `state_dict`, and change in training mode.

    It compares only flagged rows, so it is 0 while there are none, as with a rare class whose
    logits are all negative. An eager training loop then gets one warning. Compiled and replayed
    steps run no such check, so ask `is_idle()` after them.

    Args:
        num_groups: groups are ids from 0 to ``num_groups - 1``.
        positive_class: the class whose precision is compared.
        cut: class 1 is predicted where its logit is above this, and class 0 elsewhere, as in the
            metrics. Two columns of logits count as the second minus the first. More take no cut.
        window: about how many recent rows the counts remember.
        smoothing: from 0 to 1, how far the gradient takes a row's label to be its group's rate of
            positives at that score. At 1 it moves groups and not rows, so it cannot learn the
            labels' noise, and cannot mend a ranking that is wrong within a group.
        ignore_index: the id of a row of unknown group. It counts towards coverage alone. A row
            with this label counts in nothing, unless the label is one of the classes.
        sync: in training mode, add up the counts of all processes, if torch.distributed is in use.
            Every process must then make each call, as with SyncBatchNorm.
        process_group: those processes, if not all.
    """

    counts: Tensor
    cut: float = 0.0

    def __init__(
        self,
        num_groups: int,
        *,
        positive_class: int = 1,
        cut: float = 0.0,
        window: float = WINDOW,
        smoothing: float = 0.0,
        ignore_index: int = -100,
        sync: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__()
        self.num_groups = whole_number("num_groups", num_groups, 1, MAX_GROUPS)
        self.positive_class = whole_number("positive_class", positive_class, 0, MAX_CLASSES)
        self.cut = finite_number("cut", cut)
        self.ignore_index = whole_number("ignore_index", ignore_index, -(2**63) + 1, 2**63 - 1)
        if 0 <= ignore_index < num_groups:
            raise ValueError(f"ignore_index must not be one of the groups, but is {ignore_index}")
        if not 1 <= window < math.inf:
            raise ValueError(f"window must be finite and at least 1, not {window}")
        if not 0 <= smoothing <= 1:
            raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}")
        self.window, self.smoothing = float(window), float(smoothing)
        self.sync, self.process_group = sync, process_group
        self.register_buffer("counts", torch.zeros(num_groups + 1, BINS, 2, dtype=torch.int64))
        self._built_on_meta = self.counts.is_meta
        self._watch = Watch(CHECK_STEPS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_watch": Watch(CHECK_STEPS)} | state)  # An older pickle has none.

    def reset_parameters(self) -> None:
        """Forgets the running counts."""
        self._reset(self.counts)
        self._watch = Watch(CHECK_STEPS)

    def _reset(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            tensor.zero_()

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
        """A scalar. A bad id raises on the CPU, and on CUDA gives NaN, as a NaN logit does.

        Args:
            logits: [n] or [n, 1] for a binary label, or [n, classes].
            labels: [n] class ids.
            groups: [n] ids. For identities that overlap, [n, num_groups] of 0 and 1, with NaN
                where a row was not rated.
        """
        penalty: Tensor = _WithGradient.apply(*self.measure(logits, labels, groups))
        if self.training and not torch.compiler.is_compiling():
            all_rows = self._watch.step(penalty.device, lambda: self.counts[-1])
            if all_rows is not None and _is_idle(all_rows, self.window):
                self._watch.stopped = True
                warnings.warn(self._idle_message(logits), stacklevel=4)  # Past Module.__call__.
        return penalty

    def is_idle(self) -> bool:
        """Whether enough rows are counted and next to none is flagged. On CUDA this waits."""
        return _is_idle(self.counts[-1], self.window)

    def measure(self, logits: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, ...]:
        """The positive class's logit against the rest, the penalty, and that logit's gradient."""
        logits, labels = self._against_the_rest(logits, _as_ids("labels", labels))
        groups = _as_ids("groups", groups)
        if groups.dim() == 2 and groups.shape[1] == 1 < self.num_groups:
            groups = groups[:, 0]
        rows = ParityRows(logits, labels, groups, self.num_groups, self.ignore_index)
        counts = self.counts
        *found, updated = parity_step(rows, counts, self.window, self.smoothing, self._share)
        if self.training:
            counts.copy_(updated)
        return logits, *found

    def extra_repr(self) -> str:
        settings = (f"{name}={getattr(self, name):g}" for name in ("cut", "window", "smoothing"))
        return ", ".join([f"num_groups={self.num_groups}", *settings])

    def _idle_message(self, logits: Tensor) -> str:
        if logits.dim() == 2 and logits.shape[1] > 2:
            reason = f"is predicted as class {self.positive_class}"
            advice = "cut= needs one logit, so pass that class's log-odds and labels of 0 and 1"
        else:
            side = "above" if self.positive_class == 1 else "below"
            reason = f"has a logit {side} the cut of {self.cut:g}"
            advice = "Set cut= to the logit at which you will flag a row"
        return (
            f"ParityPenalty has next to no effect: almost no recent row {reason}, so there are no "
            f"precisions to compare. {advice}, or weight the class in the task's loss."
        )

    def _share(self, tally: Tensor) -> int:
        """Returns the number of processes, by which DDP will divide the gradient."""
        if not (self.sync and self.training and dist.is_available() and dist.is_initialized()):
            return 1
        dist.all_reduce(tally, group=self.process_group)
        return dist.get_world_size(self.process_group)

    def _against_the_rest(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """One logit that is above 0 where the positive class is predicted, and labels of 0 or 1."""
        as_floats("logits", logits)
        if logits.dim() not in (1, 2):
            raise ValueError(f"logits must be [rows] or [rows, classes], not {list(logits.shape)}")
        if labels.dim() == 2:
            labels = labels.squeeze(1)
        if logits.dim() == 2:
            logits = logits.squeeze(1)
        classes, positive = 2 if logits.dim() == 1 else logits.shape[1], self.positive_class
        if positive >= classes:
            raise ValueError(f"positive_class is {positive}, but there are {classes} classes")
        if self.cut:
            logits = self._from_the_cut(logits)
        if logits.dim() == 1 and positive == 1:
            return logits, labels
        # A narrow type may not hold the number of classes.
        labels = checked("labels", labels.long(), logits.shape[:1], (torch.int64,), logits.device)
        known = (labels >= 0) & (labels < classes)
        can_look = labels.is_cpu and not torch.compiler.is_compiling()
        all_known = can_look and bool(known.all())
        if can_look and not all_known:
            good = known | (labels == self.ignore_index)
            check_rows("labels", labels, good, f"an integer from 0 to {classes - 1}")
        labels = torch.where(known, labels == positive, labels)  # The op ignores or refuses these.
        if logits.dim() == 1:
            return -logits, labels
        if not all_known:  # A NaN in an ignored row would reach its gradient through the maximum.
            logits = logits.where(known[:, None], 0.0)
        rest = torch.cat([logits[:, :positive], logits[:, positive + 1 :]], 1)
        return logits[:, positive] - rest.amax(1), labels

    def _from_the_cut(self, logits: Tensor) -> Tensor:
        """Class 1's logit minus the cut, in a type wide enough not to round the difference away."""
        if logits.dim() == 2 and logits.shape[1] != 2:
            raise ValueError(
                f"cut= applies only to one logit for each row, or two, not {logits.shape[1]}"
            )
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return (logits if logits.dim() == 1 else logits[:, 1] - logits[:, 0]) - self.cut


def _is_idle(all_rows: Tensor, window: float) -> bool:
    """`all_rows` is the last part of the counts, [BINS, 2 labels]."""
    by_bin = (all_rows.cpu().sum(1) / ONE_ROW).tolist()
    rows, flagged = float(sum(by_bin)), float(sum(by_bin[THRESHOLDS:]))
    # A short window never holds ENOUGH_ROWS, and in a long one a tiny share may be plenty.
    return rows >= min(ENOUGH_ROWS, window / 2) and flagged < min(IDLE_SHARE * rows, PRIOR_ROWS)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, penalty: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return penalty.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise RuntimeError("ParityPenalty has no second derivative; leave out create_graph")
        return ctx.saved_tensors[0] * upstream, None, None


def _as_ids(argument: str, ids: Tensor) -> Tensor:
    if not isinstance(ids, Tensor):
        raise TypeError(f"{argument} must be a tensor, not {type(ids).__name__}")
    if ids.dtype is torch.bool:
        return ids.to(torch.uint8)
    if not ids.is_floating_point():
        return ids
    if argument == "groups" and ids.dim() == 2 and ids.shape[1] > 1:
        ids = ids.masked_fill(ids.isnan(), 0)
    return ids_of_floats(argument, ids)
