"""What every data set hands to the training loop."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.utils.data import Dataset

from fairsel_fast.data.sampling import TEST, TRAIN, VALIDATION, places_within
from fairsel_fast.data.sources import DatasetSource, InputSource, LazyInputs, Resources
from fairsel_fast.tables.names import UNKNOWN

Names = list[str] | list[int]
# Rows are sorted by length within this many batches. More would save little padding.
BATCHES_SORTED_TOGETHER = 50


class Batch(NamedTuple):
    """The rows of one step."""

    inputs: Any
    labels: Tensor
    groups: Tensor


@dataclass(frozen=True)
class Split:
    """Rows. Labels and groups are int64 ids that count from 0, and a group may be `UNKNOWN`.

    Where groups overlap, `groups` is [rows, identities] of 1, 0, or `UNKNOWN` if not rated.

    Attributes:
        cases: rows with the same id are views of one case, which is scored by its highest logit.
        clusters: rows with the same id, such as one patient's, are not independent.
        id_columns: the user's own names for the rows, which predictions.csv repeats.
    """

    inputs: Tensor | LazyInputs
    labels: Tensor
    groups: Tensor
    cases: Tensor | None = None
    clusters: Tensor | None = None
    id_columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def from_source(
        cls, source: InputSource | Tensor, labels: ArrayLike, groups: ArrayLike, **others: Any
    ) -> Split:
        """`others` are the remaining fields of this class, such as `clusters`."""
        label_ids = _ids("labels", labels)
        rows = torch.arange(len(label_ids))
        inputs = source if isinstance(source, Tensor) else LazyInputs(source, rows)
        return cls(inputs, label_ids, _ids("groups", groups, may_overlap=True), **others)

    @classmethod
    def from_dataset(
        cls, dataset: Dataset[Any], labels: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Split:
        """Rows from a map-style `Dataset` whose items are `(input, label, group)`.

        The labels and groups are needed before training. Passing them spares a pass over the
        data set, and its items then need only be inputs, or tuples that start with one.
        """
        rows = len(dataset)  # type: ignore[arg-type]
        if labels is None or groups is None:
            ids = [dataset[row][1:3] for row in range(rows)]
            if any(not isinstance(pair, tuple) or len(pair) < 2 for pair in ids):
                raise TypeError("pass labels and groups, or make each item (input, label, group)")
            labels = [label for label, _ in ids] if labels is None else labels
            groups = [group for _, group in ids] if groups is None else groups
        split = cls.from_source(DatasetSource(dataset), labels, groups)
        if len(split) != rows:
            raise ValueError(f"the data set has {rows} rows, but there are {len(split)} labels")
        return split

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device) -> Split:
        """Lazy inputs stay where they are, and each batch of them follows the labels."""
        inputs = self.inputs.to(device) if isinstance(self.inputs, Tensor) else self.inputs
        labels, groups = self.labels.to(device), self.groups.to(device)
        return replace(self, inputs=inputs, labels=labels, groups=groups)

    def take(self, rows: ArrayLike) -> Split:
        """The rows that a mask marks, or that a list of positions names."""
        index = torch.as_tensor(rows)
        cases, clusters = (
            ids if ids is None else ids[index] for ids in (self.cases, self.clusters)
        )
        id_columns = {name: ids[index.numpy()] for name, ids in self.id_columns.items()}
        columns = self.labels[index], self.groups[index], cases, clusters, id_columns
        return Split(self.inputs[index], *columns)

    def sample(self, rows: int) -> Split:
        """Always the same `rows` rows, with every mix of label and group in proportion."""
        places = places_within(self.labels.numpy(), self.groups.numpy(), offset=0)
        return self.take(torch.from_numpy(places).argsort(stable=True)[:rows].sort().values)

    def lengths(self) -> Tensor | None:
        """Each row's number of tokens, if its batch is padded to the longest."""
        return self.inputs.lengths() if isinstance(self.inputs, LazyInputs) else None

    def grouped_by_length(self, order: Tensor | None, size: int) -> Tensor | None:
        """The rows of `order`, rearranged so that each batch of `size` needs little padding."""
        if order is None or (lengths := self.lengths()) is None:
            return order
        whole = len(order) - len(order) % size  # The rows of a short last batch stay last.
        parts = order[:whole].split(size * BATCHES_SORTED_TOGETHER)
        batches = torch.cat([part[lengths[part].argsort(stable=True)] for part in parts])
        shuffled = batches.view(-1, size)[torch.randperm(whole // size)]
        return torch.cat([shuffled.flatten(), order[whole:]])

    def group_sizes(self, num_groups: int) -> Tensor:
        if self.groups.dim() == 2:
            return (self.groups == 1).sum(0)
        return self.groups[self.groups != UNKNOWN].bincount(minlength=num_groups)

    def batches(
        self,
        size: int,
        order: Tensor | None = None,
        share: Callable[[Tensor], Tensor] | None = None,
    ) -> Iterator[Batch]:
        """Yield the rows that `order` lists, or every row in place.

        `share` picks from each batch's rows those whose inputs this process is to read.
        """
        device = self.labels.device
        placed = None if order is None else order.to(device)

        def in_batches(column: Tensor) -> Sequence[Tensor]:
            # One gather a pass leaves each step with views, which cost nothing.
            return torch.split(column if placed is None else column.index_select(0, placed), size)

        labels, groups = in_batches(self.labels), in_batches(self.groups)
        if isinstance(self.inputs, Tensor) and share is None:
            return map(Batch, in_batches(self.inputs), labels, groups)
        rows: Sequence[Tensor] = (torch.arange(len(self)) if order is None else order).split(size)
        rows = rows if share is None else list(map(share, rows))
        if isinstance(self.inputs, Tensor):
            return map(Batch, map(self.inputs.__getitem__, rows), labels, groups)
        return map(Batch, self.inputs.read(rows, device), labels, groups)


@dataclass(frozen=True)
class Splits:
    """A data set. Group id `g` is named `group_names[g]`, and label `k` is `class_names[k]`.

    `preprocessing` describes in JSON how raw rows became inputs, and is saved with a run. `notes`
    tell the user what loading counted, filled in or left out. With `reweight`, the test figures
    are also given at the training rows' mix of labels and groups. `warnings` are reasons to
    distrust any run on these rows.
    """

    train: Split
    validation: Split | None
    test: Split
    group_names: Names
    class_names: Names = field(default_factory=lambda: [0, 1])
    positive_class: int = 1
    preprocessing: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reweight: bool = False
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Split, parts: NDArray[Any], validation: bool, **facts: Any) -> Splits:
        """Deal `rows` out by `parts`, which holds TRAIN, VALIDATION or TEST for each.

        `facts` are the remaining fields of this class, such as `group_names` and `class_names`.
        """
        held_out = rows.take(parts == VALIDATION) if validation else None
        return cls(rows.take(parts == TRAIN), held_out, rows.take(parts == TEST), **facts)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def groups_overlap(self) -> bool:
        return self.train.groups.dim() == 2

    def named(self) -> dict[str, Split]:
        """The splits that exist, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    def unseen_groups(self) -> list[str | int]:
        """The names of those with no training rows."""
        sizes = self.train.group_sizes(len(self.group_names))
        return [self.group_names[group] for group in (sizes == 0).nonzero()]

    def limited(self, rows: int) -> Splits:
        """At most `rows` rows of each split."""
        samples: dict[str, Any] = {name: part.sample(rows) for name, part in self.named().items()}
        limited = replace(self, **samples)
        if lost := self._groups_with_rows() - limited._groups_with_rows():
            name = self.group_names[min(lost)]
            raise ValueError(f"a limit of {rows} leaves no row of group {name!r}; raise it")
        return limited

    def prepare(self, resources: Resources) -> None:
        """Embed the text, and find the files, of the rows in use. A second call is cheap."""
        wanted: defaultdict[InputSource, list[Tensor]] = defaultdict(list)
        for split in self.named().values():
            if isinstance(split.inputs, LazyInputs):
                wanted[split.inputs.source].append(split.inputs.rows)
        for source, rows in wanted.items():
            source.prepare(torch.cat(rows).unique(), resources)

    def fingerprint(self) -> str:
        """Tells whether a saved run was trained on these rows."""
        digest = hashlib.sha256(json.dumps([self.group_names, self.class_names]).encode())
        for split in self.named().values():
            inputs = split.inputs
            if isinstance(inputs, LazyInputs):
                digest.update(inputs.source.identity())
                inputs = inputs.rows
            for column in (inputs, split.labels, split.groups):
                digest.update(column.detach().cpu().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def check(self) -> None:
        """Refuse bad rows once, here, since a GPU step cannot raise without waiting."""
        for name, split in self.named().items():
            self._check_split(name, split)
        # A group may be new at test time, but one with no rows at all is a mistake.
        found, trained = self._groups_with_rows(), len(self.unseen_groups()) < len(self.group_names)
        for group, group_name in enumerate(self.group_names):
            if not (trained and group in found):
                raise ValueError(f"group {group_name!r} has no training rows")
        if len(present := self.train.labels.unique()) < 2:
            raise ValueError(f"every training row has the label {self.class_names[present[0]]!r}")

    def _groups_with_rows(self) -> set[int]:
        sizes = (split.group_sizes(len(self.group_names)) for split in self.named().values())
        return {group for each in sizes for group in each.nonzero()[:, 0].tolist()}

    def _check_split(self, name: str, split: Split) -> None:
        if len(split) == 0:
            raise ValueError(f"the {name} split has no rows")
        if not len(split.inputs) == len(split.labels) == len(split.groups):
            raise ValueError(
                f"the {name} split has {len(split.inputs)} inputs, {len(split.labels)} labels "
                f"and {len(split.groups)} groups"
            )
        types = (torch.int64, torch.int8) if self.groups_overlap else (torch.int64,)
        if split.labels.dtype != torch.int64 or split.groups.dtype not in types:
            raise TypeError(f"the labels and groups of the {name} split must be int64 tensors")
        groups, classes = len(self.group_names), self.num_classes
        if split.groups.shape[1:] != ((groups,) if self.groups_overlap else ()):
            raise ValueError(
                f"the groups of the {name} split have shape {list(split.groups.shape)}; every "
                f"split needs one id a row, or else a column for each of the {groups} names"
            )
        groups = 2 if self.groups_overlap else groups
        faults = {
            f"a label outside 0 to {classes - 1}": (split.labels < 0) | (split.labels >= classes),
            f"a group id outside 0 to {groups - 1}": (
                ((split.groups < 0) | (split.groups >= groups)) & (split.groups != UNKNOWN)
            ),
        }
        if isinstance(split.inputs, Tensor):
            finite = split.inputs.isfinite().reshape(len(split), -1).all(1)
            faults["an input that is not finite"] = ~finite
        for fault, rows in faults.items():
            if rows.any():
                raise ValueError(f"row {int(rows.nonzero()[0, 0])} of the {name} split has {fault}")


def _ids(argument: str, values: ArrayLike, may_overlap: bool = False) -> Tensor:
    if not isinstance(values, Tensor | list):
        values = np.array(values)  # torch would look a pandas column up by its index.
    try:
        tensor = torch.as_tensor(values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must be ids that count from 0, not names") from error
    if may_overlap and tensor.dim() == 2 and tensor.shape[1] > 1:
        flags = tensor.nan_to_num(UNKNOWN) if tensor.is_floating_point() else tensor
        if not flags.to(torch.int8).to(flags.dtype).equal(flags):
            raise ValueError("identities must be 0 or 1, or NaN where a row was not rated")
        return flags.to(torch.int8)
    if tensor.shape[1:] not in ((), (1,)):
        raise ValueError(f"{argument} must have one id for each row, not {list(tensor.shape)}")
    if not tensor.long().to(tensor.dtype).equal(tensor):
        raise ValueError(f"{argument} must be whole numbers")
    return tensor.long().flatten()
