"""How a model is run: at what precision, over how many processes, and whether from a CUDA graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fairsel_fast.data.sources import Progress, no_progress
from fairsel_fast.data.splits import Batch, Split
from fairsel_fast.training.distributed import GatheringFeaturizer, Processes, Shard
from fairsel_fast.training.model import Classifier


class Engine:
    """Keeps these matters out of the methods, which just call `model.featurizer`."""

    def __init__(
        self,
        model: Classifier,
        precision: str = "float32",
        processes: Processes | None = None,
        progress: Progress = no_progress,
        cuda_graph: bool = False,
    ) -> None:
        self.model, self.processes, self.progress = model, processes or Processes(), progress
        self.cuda_graph = cuda_graph
        device = next(model.output.parameters()).device.type
        # Small gradients vanish in float16 unless the loss is scaled up.
        self.scaler = torch.amp.GradScaler(device) if precision == "float16" else None
        self._featurizer = model.featurizer
        if precision != "float32":
            self._featurizer = _Autocast(self._featurizer, device, getattr(torch, precision))
        if self.processes.size > 1:
            self._featurizer = GatheringFeaturizer(self._featurizer, self.processes)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The wrappers stand in only here, so that saved weights keep their plain names."""
        plain, self.model.featurizer = self.model.featurizer, self._featurizer
        cudnn = torch.backends.cudnn
        # Otherwise no two runs on a GPU agree, and a resumed one cannot repeat an unbroken one.
        was_deterministic, cudnn.deterministic = cudnn.deterministic, True
        try:
            yield
        finally:
            self.model.featurizer, cudnn.deterministic = plain, was_deterministic

    def batches(
        self, title: str, rows: Split, size: int, order: Tensor | None = None
    ) -> Iterator[Batch]:
        if self.processes.size == 1:
            batches = rows.batches(size, order)
        else:
            # A data set with random augmentation can put the processes' generators out of step.
            order = self.processes.broadcast(order)
            batches = map(_sharded, rows.batches(size, order, self.processes.shard))
        if isinstance(rows.inputs, Tensor):  # Such a pass is over in a moment.
            return batches
        return self._reported(title, batches, len(rows if order is None else order))

    def _reported(self, title: str, batches: Iterator[Batch], total: int) -> Iterator[Batch]:
        done = 0
        for batch in batches:
            yield batch
            done += len(batch.labels)
            self.progress(title, done, total)


def _sharded(batch: Batch) -> Batch:
    return batch._replace(inputs=Shard(batch.inputs, len(batch.labels)))


class _Autocast(nn.Module):
    """Only the featurizer is cast: logits of 16 bits would tie, and so could not be ranked."""

    def __init__(self, featurizer: nn.Module, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.featurizer, self.device, self.dtype = featurizer, device, dtype

    def forward(self, inputs: Any) -> Tensor:
        with torch.autocast(self.device, self.dtype, enabled=self.featurizer.training):
            features: Tensor = self.featurizer(inputs)
        return features.float()
