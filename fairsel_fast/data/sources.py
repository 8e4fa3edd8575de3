"""Inputs that are too large for one tensor, and are read a batch at a time."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

# Called with a task's title, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]


def no_progress(title: str, done: int, total: int) -> None:
    """Reports nothing."""


@dataclass(frozen=True)
class Resources:
    """What a source may use to get its rows ready and to read them."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    workers: int = 0
    progress: Progress = no_progress


class InputSource(ABC):
    @abstractmethod
    def prepare(self, rows: Tensor, resources: Resources) -> None:
        """Do, before training, whatever is slow or may fail for these rows."""

    @abstractmethod
    def read(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[Any]:
        """The inputs of each batch of rows, on `device`."""

    @abstractmethod
    def identity(self) -> bytes:
        """Changes when the rows do, as far as that can be told without reading them all."""

    def lengths(self, rows: Tensor) -> Tensor | None:
        """For inputs that are padded to the longest of a batch, the length of each."""
        return None


@dataclass(frozen=True)
class LazyInputs:
    """Some rows of a source. Indexing selects among them, as it does in a tensor."""

    source: InputSource
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: Tensor) -> "LazyInputs":
        return LazyInputs(self.source, self.rows[positions])

    def read(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[Any]:
        return self.source.read([self.rows[positions] for positions in batches], device)

    def lengths(self) -> Tensor | None:
        return self.source.lengths(self.rows)


class WithFeatures(InputSource):
    """A source's inputs beside the numbers of the same rows, as a pair for each batch."""

    def __init__(self, source: InputSource, features: Tensor) -> None:
        self.source, self.features = source, features

    def prepare(self, rows: Tensor, resources: Resources) -> None:
        self.source.prepare(rows, resources)

    def read(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[Any]:
        for inputs, rows in zip(self.source.read(batches, device), batches, strict=True):
            yield inputs, self.features[rows].to(device)

    def identity(self) -> bytes:
        return self.source.identity() + hashlib.sha256(self.features.numpy().data).digest()

    def lengths(self, rows: Tensor) -> Tensor | None:
        return self.source.lengths(rows)


class DatasetSource(InputSource):
    """A map-style `Dataset`, read by worker processes. Of a tuple, the first item is the input."""

    def __init__(self, dataset: Dataset[Any] | Sequence[Any]) -> None:
        self.dataset = dataset
        self.workers = 0

    def prepare(self, rows: Tensor, resources: Resources) -> None:
        self.workers = resources.workers

    def read(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[Any]:
        loader = DataLoader(
            _Batches(self.dataset),
            sampler=[rows.tolist() for rows in batches],
            batch_size=None,
            num_workers=self.workers,
            pin_memory=device.type == "cuda",
            # Seeds the workers by epoch and by process, and leaves the global generator alone.
            generator=torch.Generator().manual_seed(torch.initial_seed() ^ int(batches[0][0])),
        )
        for inputs in loader:
            if isinstance(inputs, UnreadableRow):
                raise inputs
            yield _moved(inputs, device)

    def identity(self) -> bytes:
        return type(self.dataset).__qualname__.encode()


class UnreadableRow(ValueError):
    """A data set's own account of a bad file."""


class _Batches(Dataset[Any]):
    def __init__(self, dataset: Dataset[Any] | Sequence[Any]) -> None:
        self.dataset = dataset

    def __getitem__(self, rows: list[int]) -> Any:
        try:
            items = [self.dataset[row] for row in rows]
        except UnreadableRow as error:
            return error  # Raised in a worker, its message would be buried in a traceback.
        return default_collate([item[0] if isinstance(item, tuple) else item for item in items])


def _moved(inputs: Any, device: torch.device) -> Any:
    if isinstance(inputs, Mapping):
        return {name: _moved(value, device) for name, value in inputs.items()}
    if isinstance(inputs, list):
        return [_moved(value, device) for value in inputs]
    return inputs.to(device, non_blocking=True) if isinstance(inputs, Tensor) else inputs
