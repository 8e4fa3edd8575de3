"""A pytest plugin that sends CPU tensors to the CUDA kernels, as compiled for the host."""

import importlib
import os
import sys

import pytest

from fairsel_fast.ops import core


def load_kernels():
    # Lazily, since a module with a planted fault leaves out the kernels that it does not need.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    module = importlib.import_module("_cuda_on_host")
    sys.setdlopenflags(flags)
    return {name: kernel for name, kernel in vars(module).items() if not name.startswith("_")}


KERNELS = load_kernels()


@pytest.fixture(autouse=True)
def use_cpu_kernels():
    """Swaps the CUDA kernels in for every test. Calling the result swaps them out again."""
    with pytest.MonkeyPatch.context() as patch:
        for name, kernel in KERNELS.items():
            patch.setattr(core._core.cpu, name, kernel)
        yield patch.undo
