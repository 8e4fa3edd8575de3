"""Loads the compiled core, passes it tensors as plain addresses, and registers ops."""

import functools
import hashlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch  # Before the core, so that both use torch's OpenMP threads.
from torch import Tensor

from fairsel_fast import __version__
from fairsel_fast.ops.torch_internals import stream_handle

_REBUILD = "Run `pip install .` in the source folder, with this Python."

try:
    import _fairsel_core as _core
except ImportError as error:
    raise ImportError(
        f"fairsel_fast could not load its compiled core ({error}). Either it is not installed, "
        f"or it was built for another Python version or system. {_REBUILD}"
    ) from error


def refuse_stale_core(sources: Path) -> None:
    """In a checkout this package shadows the installed one, whose core may differ."""
    if not (sources / "module.cpp").is_file() or not (sources / "common" / "ranking.h").is_file():
        return
    files = (path for path in sources.rglob("*") if path.suffix in (".h", ".cpp", ".cuh", ".cu"))
    hashes = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files)
    if hashlib.sha256(";".join(hashes).encode()).hexdigest() != _core.source_hash:
        raise ImportError(
            f"The compiled core was not built from {sources} as it is now. {_REBUILD}"
        )


def select_isa(name: str) -> None:
    supported = _core.cpu.supported_isas()
    if name not in supported:
        raise ValueError(f"FAIRSEL_CPU_ISA is {name!r}, but this processor runs {supported}")
    _core.cpu.select_isa(name)


refuse_stale_core(Path(__file__).parents[2] / "csrc")
if _forced_isa := os.environ.get("FAIRSEL_CPU_ISA"):
    select_isa(_forced_isa.lower())

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(FLOAT_DTYPES + INTEGER_DTYPES)}


def address(tensor: Tensor | None) -> int:
    """The caller keeps the tensor, which must be contiguous, alive until the kernel returns."""
    return 0 if tensor is None else tensor.data_ptr()


def array(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), DTYPE_CODES[tensor.dtype]


def launch(kernel: str, like: Tensor, *arguments: object) -> Any:
    """Runs a kernel on the device of `like`, with torch's threads, stream and allocator."""
    scratch: list[Tensor] = []

    def allocate(size: int) -> int:
        scratch.append(like.new_empty(size, dtype=torch.uint8))
        return scratch[-1].data_ptr()

    if like.is_cpu:
        return getattr(_core.cpu, kernel)((torch.get_num_threads(), 0, 0, allocate), *arguments)
    index = like.get_device()
    if index != torch.cuda.current_device():  # A device guard costs as much as a launch.
        with torch.cuda.device(index):
            return launch(kernel, like, *arguments)
    stream = stream_handle(index)
    return getattr(_core.cuda, kernel)((1, index, stream, allocate), *arguments)


def is_forked_child() -> bool:
    return bool(_core.cpu.is_forked_child())


def limit_threads_after_fork() -> None:
    """In a forked child, torch's own parallel ops hang unless it has one thread."""
    if is_forked_child():
        torch.set_num_threads(1)


@functools.cache
def cuda_problem(index: int) -> str | None:
    """Returns the reason why the CUDA kernels cannot run on a device, or None."""
    if _core.cuda is None:
        return "fairsel_fast was built without CUDA; reinstall it where nvcc is found"
    if torch.version.cuda is None:
        return "this torch is not a CUDA build"
    if not torch.cuda.is_available():
        return "torch sees no CUDA device"
    with torch.cuda.device(index):
        return _core.cuda.probe(index) or None


def backend_info() -> dict[str, Any]:
    """Describes how the kernels were built, and which of them this machine runs."""
    built = _core.cuda is not None
    index = torch.cuda.current_device() if torch.cuda.is_available() else 0
    problem = cuda_problem(index)
    return {
        "version": __version__,
        "torch": str(torch.__version__),
        "cpu_isa": _core.cpu.isa(),
        "cpu_isas": _core.cpu.supported_isas(),
        "threads": _core.cpu.usable_threads(torch.get_num_threads()),
        "cuda_built": built,
        "cuda_usable": problem is None,
        "cuda_problem": problem,
        "cuda_compiler": _core.cuda.version if built else None,
        "cuda_architectures": _core.cuda.architectures.split() if built else [],
        "cuda_device": torch.cuda.get_device_name(index) if torch.cuda.is_available() else None,
    }


LIBRARY = torch.library.Library("fairsel_fast", "DEF")

Implementation = Callable[..., Any]


@functools.cache
def _warn_once(device_type: str, reason: str) -> None:
    warnings.warn(
        f"Using plain PyTorch, which is slower, for {device_type} tensors: {reason}.", stacklevel=2
    )


def define_op(
    schema: str, *, kernel: Implementation, fallback: Implementation, fake: Implementation
) -> Implementation:
    """Registers and returns an op, whose first argument must be a tensor.

    The kernel serves the CPU and CUDA, and the plain PyTorch `fallback` any other device.
    """

    def without_kernel(
        first: Tensor, *rest: object, reason: str = "it has no kernel for them"
    ) -> Any:
        _warn_once(first.device.type, reason)
        return fallback(first, *rest)

    def on_cuda(first: Tensor, *rest: object) -> Any:
        # With the first argument on the CPU, the kernel's own check reports the mix of devices.
        problem = first.is_cuda and cuda_problem(first.get_device())
        return without_kernel(first, *rest, reason=problem) if problem else kernel(first, *rest)

    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, kernel, "CPU")
    LIBRARY.impl(name, on_cuda, "CUDA")
    LIBRARY.impl(name, without_kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fairsel_fast::{name}", fake, lib=LIBRARY)
    op: Implementation = getattr(torch.ops.fairsel_fast, name).default
    return op
