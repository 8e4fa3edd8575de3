"""The two corrections that folders of version 1 hold. They are applied, and no longer fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, silu

from fairsel_fast.common.wording import listed
from fairsel_fast.tables.predictions import Predictions
from fairsel_fast.training.checkpoint import read_tensors
from fairsel_fast.training.mending.corrections import Correction, NoCorrection
from fairsel_fast.training.mending.features import NOTHING, Features

if TYPE_CHECKING:
    from fairsel_fast.decisions.calibrator import GroupCalibrator

SUREST = 6.0  # The network reads logits up to this size.


@dataclass(frozen=True)
class Network(Correction):
    """One hidden layer, whose output is added to the logit on the scale of calibrated odds."""

    features: Features
    state: Mapping[str, Tensor]
    scale: float

    @property
    def columns(self) -> list[str]:
        return self.features.columns

    def apply(self, logits: Tensor, rows: Predictions) -> tuple[Tensor, list[str]]:
        (numbers, codes), notes = self.features.read(rows.table)
        own, state = (logits * self.scale).clamp(-SUREST, SUREST)[:, None].float() / 2, self.state
        hidden = embedding_bag(codes, state["lookup"], mode="sum", padding_idx=NOTHING)
        hidden += torch.addmm(state["bias"], torch.cat([own, numbers], 1), state["weight"])
        added = silu(hidden) @ state["output"] + state["offset"]
        return logits + added.double() / self.scale, notes


@dataclass(frozen=True)
class Calibration(Correction):
    """Platt scaling by group, moved so that 0 stays the point of decision."""

    calibrator: GroupCalibrator
    grouping: Mapping[str, Any] = field()

    def apply(self, logits: Tensor, rows: Predictions) -> tuple[Tensor, list[str]]:
        assert self.calibrator.pooled is not None and rows.groups is not None
        unseen = [name for name in rows.groups.names if name not in self.calibrator.groups]
        notes = [f"New groups, which take the pooled map: {listed(unseen)}."] if unseen else []
        try:
            calibrated = self.calibrator.transform(rows.arguments["groups"], logits=logits)
        except TypeError as error:  # The groups are numbers and were words, or the reverse.
            raise ValueError(f"{rows.path}: {error}") from error
        return calibrated - float(self.calibrator.pooled(np.zeros(1))[0]), notes


def restored(saved: Mapping[str, Any], weights: Path, scale: float) -> Correction:
    """The name tells the kind, so that a damaged description cannot switch the correction off."""
    if saved["name"] == "own model":
        return NoCorrection()
    if saved["name"] == "platt by group":
        from fairsel_fast.decisions.calibrator import GroupCalibrator  # SciPy is slow to load.

        grouping = {key: saved["grouping"][key] for key in ("group", "unknown_groups", "bins")}
        return Calibration(GroupCalibrator.load(weights.with_name("calibrator.json")), grouping)
    features, (state, _) = Features.from_dict(saved["features"]), read_tensors(weights)
    if (len(state["weight"]) - 1, len(state["lookup"])) != features.sizes:
        raise ValueError(f"{weights.name} does not fit its features")
    return Network(features, state, scale)
