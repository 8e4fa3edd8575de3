"""Checked rows, cut down to what the metrics need, in a form that can be joined and sent."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.inputs.identities import Members
from fairsel_fast.metrics import Identities, NamedGroups
from fairsel_fast.ops.checks import MAX_CLASSES, check_ids

VERSION = 1


@dataclass(frozen=True)
class KeptRows:
    """Columns on the CPU. Groups are indices into `names`, or one bit for each identity."""

    columns: dict[str, Tensor] = field(default_factory=dict)
    names: list[GroupName] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # What rows must share to be joined.

    def __len__(self) -> int:
        return len(self.columns.get("labels", ()))

    @classmethod
    def of(cls, inputs: Inputs, ids: Tensor | None, named: bool, **facts: Any) -> "KeptRows":
        """Keeps what the metrics need. `named` groups keep their order and unused names."""
        ranking, groups = inputs.ranking, inputs.groups
        # The kernels would find these faults only at the end, far from the batch that holds them.
        ranking.kind.check_values(ranking.values)
        check_ids("labels", inputs.labels, ranking.num_classes)
        columns = {"scores": ranking.values, "labels": _narrowed(inputs.labels)}
        if ranking.predictions is not None:
            check_ids("predictions", ranking.predictions, MAX_CLASSES)
            columns["predictions"] = _narrowed(ranking.predictions)
        if (weights := inputs.weights) is not None:
            short = weights.float()
            columns["weights"] = short if short.double().equal(weights) else weights
        if ids is not None:
            columns["ids"] = _narrowed(ids)
        facts |= {
            "kind": ranking.kind.keyword,
            "columns": list(columns),
            "classes": ranking.num_classes,
        }

        if isinstance(groups, Members):
            names = list(groups.names)
            columns["members"] = groups.bits.view(torch.uint8)[:, : (len(names) + 7) // 8]
            if any(mask is not None for mask in groups.rated):
                everyone = torch.ones_like(inputs.labels, dtype=torch.bool)
                rated = torch.stack([everyone if m is None else m for m in groups.rated], 1)
                packed = np.packbits(~rated.cpu().numpy(), 1, bitorder="little")
                columns["unrated"] = torch.from_numpy(packed)
        else:
            indices = groups.indices().cpu()
            known = groups.known(indices.bincount(minlength=len(groups.names)).numpy() + named)
            names, index_of = groups.names_of(known), torch.full((len(groups.names),), -1)
            index_of[known] = torch.arange(len(known))
            columns["groups"] = _narrowed(index_of[indices])
        facts["identities"] = names if "members" in columns else None
        return cls({name: column.cpu() for name, column in columns.items()}, names, facts)

    def packed(self) -> Tensor:
        """Packs a copy into bytes, so that casting a model to float16 cannot round it."""
        header = json.dumps({"version": VERSION, "names": self.names, "facts": self.facts})
        tensors = {name: column.clone().contiguous() for name, column in self.columns.items()}
        return _as_bytes(safetensors.torch.save(tensors | {"header": _as_bytes(header.encode())}))

    @classmethod
    def unpacked(cls, packed: Tensor) -> "KeptRows":
        columns = safetensors.torch.load(packed.cpu().numpy().tobytes())
        header = json.loads(columns.pop("header").numpy().tobytes())
        if header["version"] != VERSION:
            raise ValueError(f"the metric's state has version {header['version']}, not {VERSION}")
        return cls(columns, header["names"], header["facts"])

    def groups(self) -> NamedGroups | Identities:
        if "groups" in self.columns:
            return NamedGroups(self.columns["groups"], self.names)

        def flags(name: str) -> Any:
            planes = np.ascontiguousarray(self.columns[name].numpy().T)
            return np.unpackbits(planes, 0, len(self.names), "little").view(bool)

        rated = dict(enumerate(~flags("unrated"))) if "unrated" in self.columns else None
        return Identities(dict(zip(self.names, flags("members"), strict=True)), rated=rated)

    def each_once(self) -> "KeptRows":
        """Keeps each id's first row, sorted by id, so sharding cannot change the result."""
        if "ids" not in self.columns:
            return self
        ids, order = self.columns["ids"].sort(stable=True)
        is_first = torch.ones_like(ids, dtype=torch.bool)
        is_first[1:] = ids[1:] != ids[:-1]
        repeats = (~is_first).nonzero()[:, 0]
        for name, column in self.columns.items():
            if (same := _alike(name, column[order[repeats]], column[order[repeats - 1]])).all():
                continue
            problem = f"two rows with the id {int(ids[repeats[~same][0]])} differ in their {name}"
            if name not in ("scores", "predictions"):
                raise ValueError(f"{problem}; an id must name one row of the whole data set")
            warnings.warn(f"{problem}, and the first is kept; is a reset() missing?", stacklevel=2)
        kept = order[is_first]
        return replace(self, columns={name: column[kept] for name, column in self.columns.items()})


def check_same_facts(earlier: dict[str, Any], later: dict[str, Any]) -> None:
    for name, fact in earlier.items():
        if later[name] != fact:
            raise ValueError(f"the batches differ in their {name}: {fact}, and then {later[name]}")


def joined(parts: Sequence[KeptRows]) -> KeptRows:
    parts = [part for part in parts if len(part)] or parts[-1:]
    if len(parts) < 2:
        return parts[0] if parts else KeptRows()
    for part in parts:
        check_same_facts(parts[0].facts, part.facts)
    names, tables = parts[0].names, [dict(part.columns) for part in parts]
    if any(part.names != names for part in parts):
        distinct = {name for part in parts for name in part.names}
        if len({isinstance(name, str) for name in distinct}) > 1:
            raise ValueError("the groups are text in some batches, and numbers in others")
        names = sorted(distinct)
        index = {name: at for at, name in enumerate(names)}
        for part, table in zip(parts, tables, strict=True):
            index_of = _narrowed(torch.tensor([*map(index.__getitem__, part.names), -1]))
            table["groups"] = index_of[table["groups"].long()]
    if any("unrated" in table for table in tables):
        tables = [{"unrated": torch.zeros_like(table["members"])} | table for table in tables]
    # Where types differ, torch.cat takes one that holds them all exactly.
    columns = {name: torch.cat([table[name] for table in tables]) for name in tables[0]}
    return KeptRows(columns, names, parts[0].facts)


def looks_padded(rows: KeptRows, sizes: Sequence[int]) -> bool:
    """DistributedSampler evens out the ranks by ending the last on the first row of another."""
    if "ids" in rows.columns or len(set(sizes)) > 1 or len(sizes) < 2 or not len(rows):
        return False
    firsts = torch.arange(len(sizes) - 1) * sizes[0]
    same = [
        _alike(name, column[firsts], column[-1:], 1e-4) for name, column in rows.columns.items()
    ]
    return bool(torch.stack(same).all(0).any())


def _alike(name: str, ours: Tensor, theirs: Tensor, tolerance: float = 0.05) -> Tensor:
    """Compares rows in pairs. Scores need only be close, as rounding depends on the batch."""
    same = ours.isclose(theirs, tolerance, tolerance) if name == "scores" else ours == theirs
    return same.all(1) if same.dim() == 2 else same


def _narrowed(integers: Tensor) -> Tensor:
    low, high = map(int, integers.aminmax()) if len(integers) else (0, 0)
    types = torch.int8, torch.int16, torch.int32, torch.int64
    return integers.to(next(t for t in types if max(~low, high) <= torch.iinfo(t).max))


def _as_bytes(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
