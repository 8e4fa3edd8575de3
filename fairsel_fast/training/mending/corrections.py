"""The kinds of correction that a remedy makes to a model's logits. A new kind is one class here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fairsel_fast.common.wording import listed
from fairsel_fast.counts.table import Array
from fairsel_fast.inputs.groups import GroupName, NamedGroups
from fairsel_fast.inputs.identities import Members, rows_of_each
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.training.mending.features import Features
from fairsel_fast.training.mending.group_model import GroupModel


class Correction(ABC):
    """A change to the logits. Before and after it, a row is flagged if its logit is above 0."""

    kind: ClassVar[str]
    grouping: Mapping[str, Any] = {}  # The keywords with which Predictions reads the groups.

    @property
    def columns(self) -> list[str]:
        """The columns that it reads, besides the score."""
        identities = (name.split("&") for name in self.grouping.get("identities", ()))
        return list(dict.fromkeys(sum(identities, [*self.grouping.get("group", ())])))

    @abstractmethod
    def apply(self, logits: Tensor, rows: Predictions) -> tuple[Tensor, list[str]]:
        """The new logits, and notes on any cells that it could not use."""

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The description and the tensors from which the class's `restored` rebuilds it."""
        raise TypeError("a remedy of an earlier release cannot be saved again; copy its folder")


class NoCorrection(Correction):
    kind = "none"

    def apply(self, logits: Tensor, rows: Predictions) -> tuple[Tensor, list[str]]:
        return logits, []

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {}, {}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Correction:
        return cls()


@dataclass(frozen=True)
class Shift:
    """Turns a logit z into (z + q·move + offset) · exp(q·stretch), where q is the membership.

    `move` changes which of a group's rows are flagged, and `stretch` how many are deferred. For
    any one person, a higher score still gives a higher logit.
    """

    move: Array
    stretch: Array
    offset: float

    def __call__(self, logits: Tensor, membership: Array) -> Tensor:
        move, stretch = (torch.from_numpy(membership @ x) for x in (self.move, self.stretch))
        return (logits + move + self.offset) * stretch.exp()

    def scaled(self, factor: float) -> Shift:
        return Shift(factor * self.move, factor * self.stretch, factor * self.offset)

    def to_dict(self) -> dict[str, Any]:
        return {"move": self.move.tolist(), "stretch": self.stretch.tolist(), "offset": self.offset}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], groups: int) -> Shift:
        move, stretch = (np.array([*map(float, saved[name])]) for name in ("move", "stretch"))
        if not len(move) == len(stretch) == groups:
            raise ValueError("its shift does not fit its groups")
        return cls(move, stretch, float(saved["offset"]))


@dataclass(frozen=True)
class ShiftByGroup(Correction):
    """It reads each row's group. A row in none of `groups` gets only the common offset."""

    groups: list[GroupName]
    shift: Shift
    grouping: Mapping[str, Any] = field()
    kind = "shift by group"

    def apply(self, logits: Tensor, rows: Predictions) -> tuple[Tensor, list[str]]:
        assert rows.groups is not None
        known = set(map(_key, self.groups))
        others = [name for name in rows.groups.names if _key(name) not in known]
        if others and len(others) == len(rows.groups.names) > 1:
            raise ValueError(
                f"{rows.path} has the groups {listed(others, 5)}, and the remedy knows only "
                f"{listed(self.groups, 5)}"
            )
        notes = [f"Groups with no shift of their own: {listed(others)}."] if others else []
        return self.shift(logits, membership(rows.groups, self.groups)), notes

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        shift = self.shift.to_dict()
        return {"groups": self.groups, "shift": shift, "grouping": dict(self.grouping)}, {}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Correction:
        keywords = "group", "unknown_groups", "bins", "identities", "identity_cut"
        grouping = {keyword: saved["grouping"][keyword] for keyword in keywords}
        if not (grouping["group"] or grouping["identities"]):
            raise ValueError("it names no column of groups")
        return cls(saved["groups"], Shift.from_dict(saved["shift"], len(saved["groups"])), grouping)


@dataclass(frozen=True)
class ShiftByFeatures(Correction):
    """It estimates from a row's features how likely the row is to be in each of `groups`."""

    groups: list[GroupName]
    shift: Shift
    features: Features
    model: GroupModel
    kind = "shift by features"

    @property
    def columns(self) -> list[str]:
        return self.features.columns

    def apply(self, logits: Tensor, rows: Predictions) -> tuple[Tensor, list[str]]:
        encoded, notes = self.features.read(rows.table)
        return self.shift(logits, self.model(self.features.matrix(encoded))), notes

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        described = {"groups": self.groups, "shift": self.shift.to_dict()}
        tensors = {name: torch.from_numpy(values) for name, values in vars(self.model).items()}
        return described | {"features": self.features.to_dict()}, tensors

    @classmethod
    def restored(cls, saved: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Correction:
        groups, features = saved["groups"], Features.from_dict(saved["features"])
        model = GroupModel(tensors["weights"].numpy(), tensors["bias"].numpy())
        if model.weights.shape != (sum(features.sizes), len(groups)):
            raise ValueError("its weights do not fit its features")
        return cls(groups, Shift.from_dict(saved["shift"], len(groups)), features, model)


KINDS_OF_CORRECTION = {
    each.kind: each.restored for each in (NoCorrection, ShiftByGroup, ShiftByFeatures)
}


def membership(groups: NamedGroups | Members, names: Sequence[GroupName]) -> Array:
    """[rows, names]: 1 where the row is in the group of that name, and 0 elsewhere."""
    spelled, folded = ({word(x): at for at, x in enumerate(names)} for word in (str, _key))
    # Another file may spell a group in another letter case, unless the names here differ only so.
    by_name = [spelled.get(str(x), folded.get(_key(x), -1)) for x in groups.names]
    if len(folded) < len(spelled) or len({*map(_key, groups.names)}) < len(by_name):
        by_name = [spelled.get(str(name), -1) for name in groups.names]
    if isinstance(groups, NamedGroups):
        columns = np.array([*by_name, -1])[np.asarray(groups.ids)]
        return np.asarray(columns[:, None] == np.arange(len(names)), float)
    members = np.zeros((len(groups.bits), len(names)))
    for column, rows in zip(by_name, rows_of_each(groups.bits, len(by_name)), strict=True):
        if column >= 0:
            members[rows.numpy(), column] = 1
    return members


def _key(name: GroupName) -> str:
    return str(name).casefold()
