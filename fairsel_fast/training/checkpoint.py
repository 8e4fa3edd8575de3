"""All that an unfinished run needs to go on, in one safetensors file."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from fairsel_fast.common.atomic import atomic
from fairsel_fast.training.methods.base import Epoch, Method

FORMAT = 1
CHECKSUM = "sha256"  # A key of the metadata, which files of the first release lack.


@dataclass(frozen=True)
class Checkpoint:
    """It needs no random state, since each epoch is seeded anew."""

    history: list[Epoch]
    seconds: float
    method: dict[str, Tensor]
    optimizer: dict[str, Tensor] = field(default_factory=dict)  # by "parameter index.name"
    scaler: dict[str, Any] | None = None
    workspace: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)  # `method` at the best epoch so far
    # Of each parameter group. A checkpoint without them was begun with the optimizer's own.
    betas: list[Any] | None = None

    @classmethod
    def of(
        cls,
        history: list[Epoch],
        seconds: float,
        method: Method,
        optimizer: Optimizer,
        scaler: GradScaler | None,
        best: dict[str, Tensor],
    ) -> "Checkpoint":
        moments = {
            f"{index}.{name}": value
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        scale = None if scaler is None else scaler.state_dict()
        betas = [group.get("betas") for group in optimizer.param_groups]
        state = method.state_dict(), moments, scale, method.workspace
        return cls(history, seconds, *state, best, betas)

    def restore(self, method: Method, optimizer: Optimizer, scaler: GradScaler | None) -> None:
        method.load_state_dict(self.method)
        method.workspace = self.workspace
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in self.optimizer.items():
            index, name = key.split(".", 1)
            parameter = parameters[int(index)]
            if value.shape == parameter.shape:  # A fused optimizer needs the same strides too.
                value = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
            state.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        for place, group in enumerate(optimizer.param_groups):
            if "betas" in group:
                group["betas"] = tuple(
                    self.betas[place] if self.betas else optimizer.defaults["betas"]
                )
        if scaler is not None and self.scaler is not None:
            scaler.load_state_dict(self.scaler)

    def write(self, path: Path) -> None:
        tensors = {f"method.{name}": value for name, value in self.method.items()}
        tensors |= {f"optimizer.{name}": value for name, value in self.optimizer.items()}
        tensors |= {f"workspace.{name}": value for name, value in self.workspace.items()}
        tensors |= {f"best.{name}": value for name, value in self.best.items()}
        progress = {"history": self.history, "seconds": self.seconds, "scaler": self.scaler}
        progress["betas"] = self.betas
        write_tensors(path, tensors, {"format": str(FORMAT), "progress": json.dumps(progress)})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        tensors, metadata = read_tensors(path)
        if metadata.get("format") != str(FORMAT):
            raise ValueError(
                f"{path} has format {metadata.get('format')}, and this release reads {FORMAT}"
            )
        return cls(
            method=under("method.", tensors),
            optimizer=under("optimizer.", tensors),
            workspace=under("workspace.", tensors),
            best=under("best.", tensors),
            **json.loads(metadata["progress"]),
        )


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def write_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, since safetensors refuses tied weights and unusual strides.
    copies = {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
    metadata = metadata or {}
    with atomic(path) as partial:
        partial.write_bytes(save(copies, metadata | {CHECKSUM: _checksum(copies, metadata)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    saved = metadata.pop(CHECKSUM, None)
    if saved is not None and saved != _checksum(tensors, metadata):
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    return tensors, metadata


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
