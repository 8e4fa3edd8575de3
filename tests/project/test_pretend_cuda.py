"""The pretend GPU refuses what a real one does, and allows what a real one does.

The cases marked `gpu` check the first two lists against a real device. They are unrun.
"""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from pretend_cuda import pretend_cuda

import fairsel_fast as fs
from fairsel_fast.ops import core

# In each case, `x` is four floats on the device, and `host` is four on the CPU.
REFUSED = {
    "a sum": (lambda x, host: x + host, "same device"),
    "a view": (lambda x, host: x[1:].detach() * host[1:], "same device"),
    "a forgotten device": (lambda x, host: x * torch.ones(len(x)), "same device"),
    "a scalar on the device": (lambda x, host: host / x.sum(), "same device"),
    "a host scalar in place": (lambda x, host: host.sum().add_(x.sum()), "same device"),
    "a host scalar in a stack": (lambda x, host: torch.stack([x[0], host[0]]), "same device"),
    "a keyword": (lambda x, host: torch.add(x, other=host), "same device"),
    "a module left behind": (lambda x, host: torch.nn.Linear(4, 1)(x[None]), "same device"),
    "index_select": (lambda x, host: x.index_select(0, host.long()), "same device"),
    "indices on the device": (lambda x, host: host[x.long()], "indices should be"),
    "scattered host values": (lambda x, host: x.__setitem__(x.long(), host), "same device"),
    "numpy": (lambda x, host: x.numpy(), "to numpy"),
    "asarray": (lambda x, host: np.asarray(x), "to numpy"),
    "a NumPy function": (lambda x, host: np.isfinite(x), "to numpy"),
    "a host generator": (lambda x, host: x.normal_(generator=torch.Generator()), "generator"),
    "a product of integers": (lambda x, host: x.long() @ x.long(), "not implemented"),
}
ALLOWED = {
    "a host scalar": (lambda x, host: host.sum() * x, "cuda"),
    "host indices": (lambda x, host: x[host.long()], "cuda"),
    "a host mask": (lambda x, host: x[host > 1], "cuda"),
    "a single index": (lambda x, host: host[x.long()[0]], "cpu"),
    "a copy to the device": (lambda x, host: x.copy_(host), "cuda"),
    "a copy to the host": (lambda x, host: host.copy_(x), "cpu"),
    "to another's device": (lambda x, host: host.to(x), "cuda"),
    "the source of a move": (lambda x, host: (host.cuda(), host)[1], "cpu"),
    "the source of as_tensor": (lambda x, host: (torch.as_tensor(host, device=0), host)[1], "cpu"),
    "a new type": (lambda x, host: x.to(torch.float64), "cuda"),
    "new_tensor": (lambda x, host: x.new_tensor([1, 2]), "cuda"),
    "a list of scalars": (lambda x, host: torch.tensor([x[0], x[1]]), "cpu"),
    "like, elsewhere": (lambda x, host: torch.ones_like(x, device="cpu"), "cpu"),
    "a deep copy": (lambda x, host: copy.deepcopy(x), "cuda"),
    "a moved module": (lambda x, host: torch.nn.Linear(4, 1).to(x.device)(x), "cuda"),
    "a module like a tensor": (lambda x, host: torch.nn.Linear(4, 1).to(x).weight, "cuda"),
    "through NumPy": (lambda x, host: torch.from_numpy(x.cpu().numpy()), "cpu"),
}
WAITS = {
    "item": lambda x, host: x[0].item(),
    "cpu": lambda x, host: x.cpu(),
    "to": lambda x, host: x.to("cpu"),
    "tolist": lambda x, host: x.tolist(),
    "bool": lambda x, host: bool(x.any()),
    "float": lambda x, host: float(x[0]),
    "nonzero": lambda x, host: x.nonzero(),
    "where": lambda x, host: torch.where(x > 1),
    "unique": lambda x, host: x.unique(),
    "bincount": lambda x, host: x.long().bincount(),
    "repeat_interleave": lambda x, host: x.repeat_interleave(x.long()),
    "a mask": lambda x, host: x[x > 1],
    "a single index": lambda x, host: x[x.argmax()],
    "a slice's end": lambda x, host: x[: x.argmax()],
    "a size": lambda x, host: torch.arange(x.argmax()),
    "host indices": lambda x, host: x[host.long()],
    "a copy from the host": lambda x, host: x.copy_(host),
    "a new constant": lambda x, host: torch.tensor([1.0], device=x.device),
    "synchronize": lambda x, host: torch.cuda.synchronize(),
    "a metric": lambda x, host: fs.coverage_areas(x.long() % 2, x.long() // 2, logits=x),
}


@pytest.fixture
def gpu():
    with pretend_cuda() as mode:
        yield mode


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def either_gpu(request):
    with pretend_cuda() if request.param == "pretend" else nullcontext():
        yield


def pair():
    return torch.arange(4.0, device="cuda"), torch.arange(4.0)


@pytest.mark.parametrize("name", REFUSED)
def test_a_mistake_is_refused(either_gpu, name):
    mistake, message = REFUSED[name]
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake(*pair())


@pytest.mark.parametrize("name", ALLOWED)
def test_what_cuda_allows_lands_on_the_right_device(either_gpu, name):
    call, device = ALLOWED[name]
    result = call(*pair())
    assert (result.device.type, result.is_cuda) == (device, device == "cuda")


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_refused_only_during_a_capture(gpu, name):
    tensors = pair()
    WAITS[name](*tensors)
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        WAITS[name](*tensors)
    assert len(gpu.faults) == 1


def test_a_backward_pass_is_watched(gpu):
    class Careless(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: gradient * torch.ones(4))

    x = pair()[0].requires_grad_()
    x.sum().backward()
    assert x.grad.is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        Careless.apply(x).sum().backward()


def test_a_kernel_is_refused_an_address_on_the_host(gpu):
    x, host = pair()
    order, out = host.int(), torch.empty_like(x).int()
    words = core.array(x.int())
    with pytest.raises(RuntimeError, match="address on the host"):
        core.launch("gather_rows", out, words, 4, core.address(order), 4, core.address(out))


def test_the_end_of_a_graph_spoils_the_others_of_its_stream(gpu):
    stream, graphs = torch.cuda.Stream(), [torch.cuda.CUDAGraph() for _ in range(2)]
    for at in range(2):
        with torch.cuda.graph(graphs[at], stream=stream):
            pass
    graphs[1].replay()
    del graphs[0]
    with pytest.raises(RuntimeError, match="workspace"):
        graphs[0].replay()


def test_the_gpu_is_gone_afterwards():
    before = fs.backend_info()
    with pretend_cuda():
        assert fs.backend_info()["cuda_usable"]
    assert fs.backend_info() == before
