"""Replaying a training step from a CUDA graph, which takes Python and the launches out of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.data.splits import Split
from fairsel_fast.training.engine import Engine
from fairsel_fast.training.methods.base import Method

Scalars = dict[str, Tensor]
WARM_UP_STEPS = 3


def why_not_replayable(method: Method, rows: Split, engine: Engine) -> str | None:
    """What keeps a step from being a fixed function of its rows' numbers."""
    if not isinstance(rows.inputs, Tensor):
        return "needs inputs that stay on the device as one tensor, and these are read by the batch"
    if type(method).steps is not Method.steps:
        return f"cannot replay {type(method).__name__}, whose steps differ from one to the next"
    if engine.processes.size > 1:
        return "needs a single process"
    return None


class CudaRecorder:
    """All that touches CUDA's graphs and streams."""

    def __init__(self, device: torch.device, optimizer: Optimizer) -> None:
        if device.type != "cuda":
            raise ArgumentError("cuda_graph", f"needs a CUDA device, not {device}")
        for group in optimizer.param_groups:
            if not group.get("fused") or "capturable" not in group:
                raise ArgumentError("cuda_graph", "needs an optimizer like Adam(fused=True)")
        self.groups = optimizer.param_groups
        self.stream = torch.cuda.Stream(device)
        # Graphs that are captured on one stream share its cuBLAS workspace, and torch frees that
        # when any one of them is destroyed (pytorch/pytorch#193402). The newest graph would then
        # replay into freed memory, so every graph is kept until training ends.
        self.graphs: list[torch.cuda.CUDAGraph] = []

    @contextmanager
    def aside(self) -> Iterator[None]:
        """A graph can be neither captured nor warmed up on the default stream."""
        usual = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(usual)
        try:
            with torch.cuda.device(self.stream.device), torch.cuda.stream(self.stream):
                yield
        finally:
            usual.wait_stream(self.stream)

    def record(self, run: Callable[[], Scalars]) -> tuple[Scalars, Callable[[], None]]:
        """Nothing runs yet. Each call of the function returned fills the scalars anew."""
        graph = torch.cuda.CUDAGraph()
        self._set_capturable(True)  # Only for now, or each eager step would warn of it.
        # Earlier graphs are never replayed again, so all can share one pool of memory.
        graph.capture_begin(pool=self.graphs[0].pool() if self.graphs else None)
        try:
            scalars = run()
        finally:
            graph.capture_end()
            self._set_capturable(False)
        self.graphs.append(graph)
        return scalars, graph.replay

    def _set_capturable(self, value: bool) -> None:
        for group in self.groups:
            group["capturable"] = value


class Graphs:
    """Each pass is captured anew, since a method may change its step between passes."""

    def __init__(
        self, device: torch.device, optimizer: Optimizer, engine: Engine, obstacle: str | None
    ) -> None:
        if obstacle:
            raise ArgumentError("cuda_graph", obstacle)
        if engine.scaler is not None:
            raise ArgumentError(
                "cuda_graph", "needs float32 or bfloat16, which need no loss scaling"
            )
        self.recorder = CudaRecorder(device, optimizer)

    def replayed(
        self, run: Callable[[Tensor], Scalars], batches: Sequence[Tensor]
    ) -> list[Scalars]:
        """As `map(run, batches)`.

        The pass's own first steps are the warm-up, so the model takes no step that it would not
        take anyway. A short last batch also runs eagerly.
        """
        whole = len(batches) - (len(batches[-1]) < len(batches[0]))
        with self.recorder.aside():
            found = list(map(run, batches[:WARM_UP_STEPS]))
            if whole > WARM_UP_STEPS:
                chosen = batches[0].clone()
                scalars, replay = self.recorder.record(lambda: run(chosen))
                for batch in batches[WARM_UP_STEPS:whole]:
                    chosen.copy_(batch)
                    replay()
                    found.append({name: value.clone() for name, value in scalars.items()})
            return found + list(map(run, batches[len(found) :]))
