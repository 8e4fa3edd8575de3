"""Noticing that a penalty has gone wrong in a user's own loop, with no wait for a CUDA device."""

from collections.abc import Callable

import torch
from torch import Tensor

from fairsel_fast.ops.torch_internals import needs_dispatcher


class Watch:
    """Brings a small tensor to the host once in `interval` steps, until it is stopped.

    On CUDA it starts a copy, and hands that over at a later step, once it has arrived.
    """

    def __init__(self, interval: int, stopped: bool = False) -> None:
        self.interval = self.steps_left = interval
        self.stopped = stopped
        self._pending: tuple[Tensor, torch.cuda.Event] | None = None

    def __reduce__(self) -> tuple[type["Watch"], tuple[int, bool]]:
        return Watch, (self.interval, self.stopped)  # A CUDA event cannot be copied.

    def step(self, device: torch.device, measure: Callable[[], Tensor]) -> Tensor | None:
        """What `measure` gave, if it is time to look at it."""
        self.steps_left -= 1
        if self.steps_left > 0 or self.stopped or needs_dispatcher() or device.type == "meta":
            return None
        values = self._arrived(device, measure) if device.type == "cuda" else measure().cpu()
        if values is not None:
            self.steps_left = self.interval
        return values

    def _arrived(self, device: torch.device, measure: Callable[[], Tensor]) -> Tensor | None:
        with torch.cuda.device(device):
            if torch.cuda.is_current_stream_capturing():  # Asking an event would end the capture.
                return None
            if self._pending is None:
                self._pending = measure().to("cpu", non_blocking=True), torch.cuda.Event()
                self._pending[1].record()
        values, copied = self._pending
        if not copied.query():
            return None
        self._pending = None
        return values
