"""CPU tensors that claim to be on `cuda`, so that a GPU's rules can be checked without one.

Within `pretend_cuda()`, a tensor is on the device if its storage carries a mark. So views and
parameters follow their data, and each stays the plain tensor that the package's fast paths ask for.
The CPU does all the arithmetic, and its kernels stand in for CUDA's.

A capture runs its step once and a replay runs nothing: tests/training/test_graphs.py checks the
values of a replay. Waits are known by the function's name, so one deep inside a function of torch
goes unseen. The order of streams, memory, torch.compile and a second device are not modelled.
"""

import sys
import warnings
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from fairsel_fast.ops import core

CUDA = torch.device("cuda", 0)


def _names(text):
    return frozenset(text.split())


_CLAIMS = {"device": CUDA, "is_cuda": True, "is_cpu": False, "get_device": 0}
# These make a tensor on the host unless they are given a device, wherever their arguments are.
_FACTORIES = _names("tensor arange linspace zeros ones empty full eye rand randn randint randperm")
_READS_VALUES = _names("tensor as_tensor asarray new_tensor")
# These take only the shape or the type of their other tensor.
_MAY_MIX = _names("""view_as expand_as reshape_as result_type is_same_size is_set_to
    _has_compatible_shallow_copy_type""")
# Elementwise ops take a CPU tensor with no dimensions as a number, but these do not.
_NO_HOST_SCALARS = _names("""cat concat concatenate stack hstack vstack column_stack index_select
    gather take index_add index_add_ scatter scatter_ scatter_add scatter_add_ searchsorted
    bucketize equal""")
# The host needs a value, or the size of the result depends on the values.
_WAITS = _names("""item tolist __bool__ __int__ __float__ __complex__ __index__ __contains__
    __repr__ __format__ is_nonzero equal allclose nonzero argwhere masked_select bincount unique
    unique_consecutive""")
_HOST_ONLY = _names("histogram histogramdd apply_ map_")
_PRODUCTS = _names("matmul __matmul__ __rmatmul__ mm bmm mv dot addmm baddbmm linear")
_KERNELS_THAT_NEVER_WAIT = "sufficiency", "parity"


def _leaves(value):
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    elif isinstance(value, dict):
        yield from _leaves(list(value.values()))
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def _tensors(value):
    return [each for each in _leaves(value) if isinstance(each, Tensor)]


def _on_device(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "pretends_cuda")


def _mark(value):
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(value):
            tensor.untyped_storage().pretends_cuda = True
    return value


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class PretendCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.faults = []  # Kept as well as raised, since a caller may swallow the error.
        self.kernels = []  # The names of the package's kernels that ran on the device.
        self.calls = 0  # Of torch's functions on the device.
        self.replays = 0
        self.capturing = False
        self.stream = _Stream(self)
        self.host_addresses = set()
        self.backward_on_device = False

    def fail(self, message, kind=RuntimeError):
        self.faults.append(message)
        raise kind(message)

    def wait(self, name):
        if self.capturing:
            self.fail(f"{name} waits for the device: not permitted when stream is capturing")

    def mixed(self, name):
        self.fail(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("__set__", "__delete__", "device") or name in _MAY_MIX:
            return func(*args, **kwargs)
        if name == "_parse_to":  # Module.to may be given a tensor, for its device and type.
            device, *rest = func(*args, **kwargs)
            return CUDA if any(map(_on_device, _tensors(args))) else device, *rest
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, args, kwargs)
        if name == "data_ptr":
            return self._address(args[0])
        tensors = _tensors((args, kwargs))
        there = any(map(_on_device, tensors))
        if kwargs.get("device") is not None or name in _FACTORIES or name in _READS_VALUES:
            return self._make(func, name, args, kwargs, there)
        if not there:
            return func(*args, **kwargs)
        if name in _CLAIMS:
            return _CLAIMS[name]
        self.calls += 1
        if name in ("backward", "grad"):
            return self._differentiate(func, args, kwargs)
        if name == "copy_":
            if not all(map(_on_device, tensors)):
                self.wait("a copy between the host and the device")
            return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
            result = func(*args)
            return _mark(result) if _on_device(args[0]) else result
        self._check_call(name, args, kwargs, tensors)
        if getattr(func, "namespace", None) == "fairsel_fast":
            with self:  # The Python inside our ops has branches for the device too.
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        # A few functions return their arguments, and a scalar among them stays on the host.
        host = [each for each in tensors if not _on_device(each)]
        result = func(*args, **kwargs)
        _mark([each for each in _tensors(result) if not any(each is other for other in host)])
        return result

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in _CLAIMS and _on_device(tensor):
            return _CLAIMS[name]
        value = getter(tensor)
        return _mark(value) if name == "grad" and _on_device(tensor) else value

    def _address(self, tensor):
        address = tensor.data_ptr()
        if _on_device(tensor):
            self.host_addresses.discard(address)
        elif address:
            self.host_addresses.add(address)
        return address

    def _move(self, name, args, kwargs):
        tensor, *rest = args
        was_there = _on_device(tensor)
        options = {key: kwargs[key] for key in ("dtype", "copy", "memory_format") if key in kwargs}
        device = name if name in ("cuda", "cpu") else kwargs.get("device")
        for each in rest:
            if isinstance(each, Tensor):
                device, options["dtype"] = CUDA if _on_device(each) else each.device, each.dtype
            elif isinstance(each, torch.dtype):
                options["dtype"] = each
            elif isinstance(each, str | torch.device) or type(each) is int:
                device = each
        goes_there = was_there if device is None else _is_cuda(device)
        if goes_there != was_there:
            self.wait("a copy between the host and the device")
            options["copy"] = True
        moved = tensor.to("cpu" if goes_there else device, **options)
        return _mark(moved) if goes_there else moved

    def _make(self, func, name, args, kwargs, from_there):
        """A call that takes `device`, and whose arguments therefore need not be on it."""
        like = _tensors(args[:1]) if name in _READS_VALUES else []
        if (device := kwargs.get("device")) is not None:
            goes_there = _is_cuda(device)
        else:
            goes_there = bool(like) and like[0] is args[0] and _on_device(args[0])
        if name in _READS_VALUES:
            values = args[name == "new_tensor"]
            were_there = isinstance(values, Tensor) and _on_device(values)
            if goes_there != were_there or (from_there and not (were_there or goes_there)):
                self.wait(f"{name}, which copies between the host and the device,")
        elif name in _FACTORIES and from_there:
            self.wait(f"{name} with a tensor for a number")
        self._check_generator(name, kwargs, goes_there)
        result = func(*args, **kwargs | ({"device": "cpu"} if goes_there else {}))
        if not isinstance(result, Tensor):
            return result
        if name in ("as_tensor", "asarray") and goes_there != were_there:
            result = result.clone()  # It may share its memory with the values that it was given.
        return _mark(result) if goes_there else result

    def _check_generator(self, name, kwargs, there):
        if there and kwargs.get("generator") is not None:
            self.fail(f"Expected a 'cuda' device type for the generator of {name}, but found 'cpu'")

    def _check_call(self, name, args, kwargs, tensors):
        if name in ("numpy", "__array__"):
            self.fail("can't convert cuda:0 device type tensor to numpy", TypeError)
        if name in _HOST_ONLY or (name in _PRODUCTS and not tensors[0].is_floating_point()):
            self.fail(f"{name} is not implemented on CUDA for {tensors[0].dtype}")
        self._check_generator(name, kwargs, True)
        repeats = name == "repeat_interleave" and kwargs.get("output_size") is None
        if (
            name in _WAITS
            or (name == "where" and len(args) + len(kwargs) == 1)
            or (repeats and (len(tensors) > 1 or len(args) + len(kwargs) == 1))
        ):
            self.wait(name)
        if name in ("index_put", "index_put_"):
            self._check_indexing(args[0], tuple(args[1]), args[2])
            return
        if name == "tensor_split":  # Its indices must be on the host.
            tensors = tensors[:1]
        in_place = name.endswith("_") and not name.endswith("__")
        written = _tensors((args[:1] if in_place else (), kwargs.get("out")))
        for tensor in tensors:
            is_number = tensor.dim() == 0 and name not in _NO_HOST_SCALARS
            if not (_on_device(tensor) or (is_number and all(tensor is not x for x in written))):
                self.mixed(name)

    def _check_indexing(self, tensor, index, value=None):
        there, gathers = _on_device(tensor), False
        for part in index if isinstance(index, tuple) else (index,):
            is_mask = isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8)
            part_there = any(map(_on_device, _tensors(part)))
            if isinstance(part, Tensor) and (part.dim() or is_mask):
                gathers = True
                if part_there and not there:
                    self.fail("indices should be either on cpu or on the same device as the tensor")
                # Setting the rows of a mask to one number needs no count of them.
                fills = part is index and value is not None and not _tensors(value)
                if not part_there or (is_mask and not fills):
                    self.wait("indexing by a mask, or by a tensor on the host,")
            elif isinstance(part, list) or hasattr(part, "__array_interface__"):
                gathers = True
                self.wait("indexing by a list or an array")
            elif part_there:
                self.wait("a tensor that serves as a single index")
        if isinstance(value, Tensor) and _on_device(value) != there:
            if gathers and value.dim():
                self.mixed("index_put_")
            if value.dim() or not there:
                self.wait("a copy between the host and the device")

    def _differentiate(self, func, args, kwargs):
        before, self.backward_on_device = self.backward_on_device, True
        try:
            return _mark(func(*args, **kwargs))
        finally:
            self.backward_on_device = before

    def watched_backward(self, apply):
        """Autograd's engine makes gradients out of the mode's sight, and calls Python with them."""

        def watched(context, *gradients):
            if not self.backward_on_device:
                return apply(context, *gradients)
            with self:
                return apply(context, *_mark(gradients))

        return watched


class _Kernels:
    """Takes the place of the core's CUDA half, whether or not that was built."""

    version, architectures = "pretend", "90"

    def __init__(self, mode):
        self.mode = mode

    def probe(self, index):
        return ""

    def __getattr__(self, name):
        return partial(self._launch, name)

    def _launch(self, name, context, *arguments):
        mode = self.mode
        addresses, mode.host_addresses = mode.host_addresses, set()
        if any(type(each) is int and each in addresses for each in _leaves(arguments)):
            mode.fail(f"the CUDA kernel {name} was given an address on the host")
        if not all(map(_on_device, _tensors(arguments))):
            return None  # The eager route declines such a call, and leaves it to the op.
        if not name.startswith(_KERNELS_THAT_NEVER_WAIT):
            mode.wait(f"the kernel {name}")
        mode.kernels.append(name)
        return getattr(core._core.cpu, name)((1, 0, 0, context[3]), *arguments)


class _Stream:
    device = CUDA

    def __init__(self, mode, device=None):
        self.mode = mode
        self.graphs = weakref.WeakSet()

    def wait_stream(self, other):
        pass

    def is_capturing(self):
        return self.mode.capturing

    def synchronize(self):
        self.mode.wait("synchronize")

    def free_workspace(self):
        for graph in self.graphs:
            graph.has_workspace = False


class _Graph:
    """As in torch, a graph's end frees the cuBLAS workspace of every graph of its stream."""

    def __init__(self, mode):
        self.mode, self.has_workspace = mode, True

    def capture_begin(self, pool=None):
        self.mode.capturing = True
        self.mode.stream.graphs.add(self)
        weakref.finalize(self, self.mode.stream.free_workspace)

    def capture_end(self):
        self.mode.capturing = False

    def pool(self):
        return 0, 0

    def replay(self):
        if not self.has_workspace:
            self.mode.fail("an illegal memory access: the graph's cuBLAS workspace was freed")
        self.mode.replays += 1


def _cuda_functions(mode):
    @contextmanager
    def on_stream(stream):
        before, mode.stream = mode.stream, stream
        try:
            yield
        finally:
            mode.stream = before

    @contextmanager
    def capture(graph, stream=None):
        with on_stream(stream or _Stream(mode)):
            graph.capture_begin()
            try:
                yield
            finally:
                graph.capture_end()

    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "get_device_name": "pretend GPU",
        "get_device_properties": SimpleNamespace(total_memory=2**36),
        "device": nullcontext(),
        "manual_seed_all": None,
        "reset_peak_memory_stats": None,
        "memory_allocated": 0,
        "max_memory_allocated": 0,
    }
    return {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()} | {
        "synchronize": lambda device=None: mode.wait("synchronize"),
        "current_stream": lambda device=None: mode.stream,
        "is_current_stream_capturing": lambda: mode.capturing,
        "Stream": partial(_Stream, mode),
        "stream": on_stream,
        "CUDAGraph": partial(_Graph, mode),
        "graph": capture,
    }


def _forget_devices():
    """A cached answer to whether there is a GPU would leak into other tests."""
    core.cuda_problem.cache_clear()
    module = sys.modules.get("transformers.utils.import_utils")
    for function in vars(module).values() if module else ():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@contextmanager
def pretend_cuda():
    """Makes one GPU appear. The mode that it yields has the faults, and counts of what ran."""
    if not hasattr(torch.overrides, "redispatch_function"):
        pytest.skip("this torch cannot keep a function mode active inside an op")
    # Optimizers import this on first use, and it would keep the patched functions for good.
    __import__("torch._dynamo")
    mode, autocast = PretendCuda(), torch.autocast.__init__

    def autocast_on_cpu(self, device_type, *rest, **options):
        autocast(self, "cpu" if device_type == "cuda" else device_type, *rest, **options)

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        for name, function in _cuda_functions(mode).items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.version, "cuda", "13.0")
        patch.setattr(torch.autocast, "__init__", autocast_on_cpu)
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: CUDA)
        patch.setattr(torch.accelerator, "current_stream", lambda *_: mode.stream)
        # A DataLoader then pins no memory, for which it would need a driver.
        patch.setattr(torch.accelerator, "is_available", lambda: False)
        warnings.filterwarnings("ignore", "'pin_memory' argument is set")
        patch.setattr(BackwardCFunction, "apply", mode.watched_backward(BackwardCFunction.apply))
        patch.setattr(core._core, "cuda", _Kernels(mode))
        patch.setattr(core, "stream_handle", lambda index: 0)
        _forget_devices()
        try:
            with mode:
                yield mode
        finally:
            _forget_devices()
