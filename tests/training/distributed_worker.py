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

from fairsel_fast.cli import app
from fairsel_fast.training import UNKNOWN, Split, Splits, make_settings, train

CASES = {
    "erm": {"method": "erm"},
    "dro": {"method": "dro"},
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


def stop(epoch):
    raise KeyboardInterrupt


def list_threads(file):
    file.write_text("".join(name.read_text() for name in Path("/proc/self/task").glob("*/comm")))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    atexit.register(list_threads, folder / f"threads-{os.environ['RANK']}")  # Runs last.
    results = {name: run(changes=changes) for name, changes in CASES.items()}
    results["whole"] = run(True, 10)
    with suppress(KeyboardInterrupt):
        run(True, 10, out=folder / "broken", on_epoch=stop)
    results["resumed"] = run(True, 10, out=folder / "broken", resume=True)
    for name, tensors in results.items():
        save_file(tensors, folder / f"{name}-{torch.distributed.get_rank()}")
    app(["train", "spurious", "--epochs=2", "--limit=500", "--json", f"--out={folder / 'cli'}"])
