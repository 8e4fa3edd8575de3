"""Where a model trains: on which device, and over which of torchrun's processes.

Note [Whole batches]. Each process runs the featurizer, under DistributedDataParallel, on its shard
of a batch. The features are then gathered, and every process computes the loss of the whole batch.
That costs next to nothing beside a backbone. In return the output layer, the heads and DRO's
weights get the same update everywhere, no method needs a collective of its own, and a shard that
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


def is_main_process() -> bool:
    """Whether this is the process that writes and prints."""
    joined = dist.is_available() and dist.is_initialized()
    return (dist.get_rank() if joined else int(os.environ.get("RANK", 0))) == 0


@dataclass(frozen=True)
class Processes:
    """The processes that train one model, and which of them this is."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Processes":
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

    def shard(self, rows: Tensor) -> Tensor:
        """This process's rows of a batch. Repeats make all shards equal, and are dropped later."""
        each = -(-len(rows) // self.size)
        return rows[torch.arange(self.rank * each, (self.rank + 1) * each) % len(rows)]

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box, src=0)
        return box[0]

    def broadcast_state(self, module: nn.Module) -> None:
        """Take rank 0's state: batch statistics differ, and unlike machines round unlike."""
        if self.size > 1:
            for tensor in module.state_dict().values():
                received = tensor.contiguous()
                dist.broadcast(received, src=0)
                tensor.copy_(received)


class Shard(NamedTuple):
    """This process's inputs, out of a batch of `rows` rows."""

    inputs: Any
    rows: int


class GatheringFeaturizer(nn.Module):
    """A featurizer that turns a `Shard` into the whole batch's features. See [Whole batches]."""

    def __init__(self, featurizer: nn.Module, processes: Processes) -> None:
        super().__init__()
        self.featurizer, self.processes = featurizer, processes
        self.synced = featurizer
        if any(parameter.requires_grad for parameter in featurizer.parameters()):
            # A static graph allows parameters that are never used, such as BERT's pooler.
            self.synced = DistributedDataParallel(featurizer, static_graph=True)

    def forward(self, shard: Any) -> Any:
        if not isinstance(shard, Shard):
            return self.featurizer(shard)
        own = (self.synced if torch.is_grad_enabled() else self.featurizer)(shard.inputs)
        if own.requires_grad:
            # DDP averages over processes, but each holds a part of one sum.
            own.register_hook(lambda gradient: gradient * self.processes.size)
        parts = [own.new_empty(own.shape) for _ in range(self.processes.size)]
        dist.all_gather(parts, own.detach().contiguous())
        parts[self.processes.rank] = own
        return torch.cat(parts)[: shard.rows]


def _leave() -> None:
    if dist.is_initialized():
        gc.collect()  # A dropped DistributedDataParallel may still hold the group.
        dist.destroy_process_group()
