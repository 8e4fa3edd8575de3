"""What each process of test_distributed.py runs."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import TensorDataset

from fairsel_fast import ParityPenalty
from fairsel_fast.cli import app
from fairsel_fast.training import UNKNOWN, Split, Splits, make_settings, train

CASES = {
    "erm": {"method": "erm"},
    "dro": {"method": "dro"},
    "parity": {"method": "parity"},
    "joint": {},
    "alternating": {"schedule": "alternating"},
    "fams": {"method": "fams", "hidden": "4", "rounds": 1, "group_steps": 2},
    "snn": {"method": "snn", "hidden": "4"},
    "eiil": {"method": "eiil", "reference_epochs": 1},
}


class Featurizer(nn.Module):
    def __init__(self, normalised):
        super().__init__()
        middle = nn.BatchNorm1d(8) if normalised else nn.Identity()
        self.layers = nn.Sequential(nn.Linear(3, 8), middle, nn.Tanh())
        self.unused = nn.Linear(1, 1)

    def forward(self, inputs):
        return self.layers(inputs)


def run(normalised=False, batch_size=7, changes=None, **arguments):
    """Batches of 7 split unevenly, and the last, of one row, leaves a process with none."""
    torch.manual_seed(0)
    groups = torch.tensor([0] * 40 + [1] * 6 + [UNKNOWN] * 4)
    rows = Split.from_dataset(TensorDataset(torch.randn(50, 3), torch.arange(50) % 2, groups))
    settings = make_settings(
        "custom", epochs=3, batch_size=batch_size, device="cpu", **changes or {}
    )
    data = Splits(rows, rows, rows, ["a", "b"])
    result = train(settings, data=data, featurizer=Featurizer(normalised), **arguments)
    return {**result.method.state_dict(), "logits": result.test.logits}


def own_loop(shards=(slice(None),)):
    """A user's loop around ParityPenalty, in which each process sees only its own rows."""
    torch.manual_seed(0)
    model, penalty = nn.Linear(3, 1), ParityPenalty(2)
    synced = nn.parallel.DistributedDataParallel(model) if shards[1:] else model
    for rows in (shards, shards[::-1]):
        inputs, groups = 3 * torch.randn(400, 3), torch.arange(400) % 2
        labels = torch.rand(400) < 0.4 + 0.4 * groups
        own = rows[int(os.environ["RANK"]) if shards[1:] else 0]
        value = penalty(synced(inputs[own]), labels[own], groups[own])
        value.backward()
    return {"value": value.detach(), "gradient": model.weight.grad, **penalty.state_dict()}


def stop(epoch):
    raise KeyboardInterrupt


def list_threads(file):
    file.write_text("".join(name.read_text() for name in Path("/proc/self/task").glob("*/comm")))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    atexit.register(list_threads, folder / f"threads-{os.environ['RANK']}")  # Runs last.
    results = {name: run(changes=changes) for name, changes in CASES.items()}
    results["uneven"] = own_loop([slice(90), slice(90, None)])
    results["empty"] = own_loop([slice(0), slice(None)])
    results["whole"] = run(True, 10)
    with suppress(KeyboardInterrupt):
        run(True, 10, out=folder / "broken", on_epoch=stop)
    results["resumed"] = run(True, 10, out=folder / "broken", resume=True)
    for name, tensors in results.items():
        save_file(tensors, folder / f"{name}-{torch.distributed.get_rank()}")
    app(["train", "spurious", "--epochs=2", "--limit=500", "--json", f"--out={folder / 'cli'}"])
