"""Several processes, started by torchrun, that train one model.

Note [Whole batches]. Each process runs the featurizer, under DistributedDataParallel, on its share
of a batch. The features are then gathered, and every process computes the loss of the whole batch.
That costs next to nothing beside a backbone. In return the output layer, the heads and DRO's
weights get the same update everywhere, no method needs a collective of its own, and a share that
lacks a group, or has no rows, is no special case.
"""

import atexit
import gc
import importlib
import os
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def choose_device(name: str) -> torch.device:
    """Under torchrun, plain `cuda` is this process's own GPU."""
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    gpus = range(torch.cuda.device_count()) if name != "cpu" else range(0)
    usable = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in gpus)]
    if name not in usable:
        raise ValueError(f"device {name!r} is not available; torch can use {', '.join(usable)}")
    return torch.device(name)


def is_leader() -> bool:
    """Whether this is the process that writes and prints."""
    joined = dist.is_available() and dist.is_initialized()
    return (dist.get_rank() if joined else int(os.environ.get("RANK", 0))) == 0


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Cluster":
        """The caller's process group, or one for torchrun's processes, or this process alone."""
        if not (dist.is_available() and dist.is_initialized()):
            if int(os.environ.get("WORLD_SIZE", 1)) == 1:
                return cls()
            if device.type == "cuda":
                torch.cuda.set_device(device)
            # Imported any later, this holds the group in its default arguments. The group's threads
            # then outlive _leave, and may abort the process as Python exits.
            importlib.import_module("torch.distributed.nn")
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(_leave)
        return cls(dist.get_rank(), dist.get_world_size())

    def share(self, rows: Tensor) -> Tensor:
        """This process's rows of a batch. Repeats make all shares equal, and are dropped later."""
        each = -(-len(rows) // self.size)
        return rows[torch.arange(self.rank * each, (self.rank + 1) * each) % len(rows)]

    def from_leader(self, value: T) -> T:
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box, src=0)
        return box[0]

    def align(self, module: nn.Module) -> None:
        """Take the leader's state: batch statistics differ, and unlike machines round unlike."""
        if self.size > 1:
            for tensor in module.state_dict().values():
                leaders = tensor.contiguous()
                dist.broadcast(leaders, src=0)
                tensor.copy_(leaders)


class Share(NamedTuple):
    """This process's inputs, out of a batch of `rows` rows."""

    inputs: Any
    rows: int


class Gathering(nn.Module):
    """A featurizer that turns a `Share` into the whole batch's features. See [Whole batches]."""

    def __init__(self, featurizer: nn.Module, cluster: Cluster) -> None:
        super().__init__()
        self.featurizer, self.cluster = featurizer, cluster
        self.synced = featurizer
        if any(parameter.requires_grad for parameter in featurizer.parameters()):
            # A static graph allows parameters that are never used, such as BERT's pooler.
            self.synced = DistributedDataParallel(featurizer, static_graph=True)

    def forward(self, share: Any) -> Any:
        if not isinstance(share, Share):
            return self.featurizer(share)
        own = (self.synced if torch.is_grad_enabled() else self.featurizer)(share.inputs)
        if own.requires_grad:
            # DDP averages over processes, but each holds a part of one sum.
            own.register_hook(lambda gradient: gradient * self.cluster.size)
        parts = [own.new_empty(own.shape) for _ in range(self.cluster.size)]
        dist.all_gather(parts, own.detach().contiguous())
        parts[self.cluster.rank] = own
        return torch.cat(parts)[: share.rows]


def _leave() -> None:
    if dist.is_initialized():
        gc.collect()  # A dropped DistributedDataParallel may still hold the group.
        dist.destroy_process_group()
