"""A replayed step trains as the eager one does: from a CUDA graph, and from a tape on the CPU."""

from contextlib import nullcontext

import pytest
import torch
from pretend_cuda import pretend_cuda
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fairsel_fast.training import UNKNOWN, Split, Splits, graphs, make_settings, train
from fairsel_fast.training.loop import fit
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.model import perceptron

WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "bincount", "unique")


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the ops that it saw on the same tensors, and none of the Python."""

    replays = 0

    def __init__(self, *_):
        super().__init__()
        self.calls, self.before = [], []

    aside = nullcontext

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        assert not any(name in op.name() for name in WAITS), f"{op} would wait for the device"
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs)))
        if op._schema.is_mutable:
            self.before += [(each, each.clone()) for each in tensors]
        self.calls.append((op, args, kwargs or {}, result := op(*args, **kwargs or {})))
        return result

    def record(self, run):
        tape, generator = Tape(), torch.get_rng_state()
        with tape:
            scalars = run()
        for tensor, value in reversed(tape.before):  # A capture runs nothing.
            tensor.data.copy_(value)
        torch.set_rng_state(generator)
        return scalars, tape.replay

    @torch.no_grad()
    def replay(self):
        Tape.replays += 1
        for op, args, kwargs, result in self.calls:
            plain = tree_map_only(torch.Tensor, lambda each: each.data, (args, kwargs))
            fresh = op(*plain[0], **plain[1])
            if not (op.is_view or op._schema.is_mutable):
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if torch.is_tensor(old):
                        old.data.copy_(new)


def generated(classes=2):
    torch.manual_seed(0)
    groups = torch.tensor([0, 1, 2, UNKNOWN, 0] * 30)
    rows = Split(torch.randn(150, 4), torch.randint(classes, (150,)), groups)
    return Splits(rows, None, rows, list("abc"), class_names=list(range(classes)))


def run(device="cpu", classes=2, keywords=None, **changes):
    data = generated(classes)
    featurizer = nn.Sequential(nn.Linear(4, 6), nn.Tanh())
    options = {"epochs": 3, "batch_size": 16, "lr": 0.02, "device": str(device)} | changes
    return train(
        make_settings("custom", **options), data=data, featurizer=featurizer, **keywords or {}
    )


@pytest.fixture
def recorder(device, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setattr(graphs, "CudaRecorder", Tape)
    Tape.replays = 0


def assert_same(found, expected):
    torch.testing.assert_close(
        found.method.state_dict(), expected.method.state_dict(), rtol=0, atol=1e-5
    )
    assert found.history == [pytest.approx(epoch, abs=1e-5) for epoch in expected.history]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"classes": 3, "balance": 0.5},
        {"schedule": "alternating"},
        {"precision": "bfloat16"},
        {"method": "erm"},
        {"method": "dro"},
        {"method": "parity"},
    ],
    ids=str,
)
def test_a_replayed_run_trains_as_the_eager_one(device, recorder, changes):
    assert_same(run(device, cuda_graph=True, **changes), run(device, **changes))
    # Of nine whole batches and a short one, three warm up.
    assert device.type == "cuda" or Tape.replays >= 3 * 4


@pytest.mark.parametrize("batch_size", [15, 40, 75, 200])
def test_passes_of_any_length(device, recorder, batch_size):
    assert_same(
        run(device, batch_size=batch_size, cuda_graph=True), run(device, batch_size=batch_size)
    )


def test_a_run_resumes_with_or_without_it(device, recorder, tmp_path):
    def interrupt(epoch):
        raise KeyboardInterrupt

    for first in (False, True):
        folder = {"out": tmp_path / str(first), "resume": True}
        with pytest.raises(KeyboardInterrupt):
            run(device, keywords=folder | {"on_epoch": interrupt}, cuda_graph=first)
        assert_same(run(device, keywords=folder, cuda_graph=not first), run(device))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "needs a CUDA device"),
        ({"method": "eiil"}, "cannot replay"),
        ({"precision": "float16"}, "loss scaling"),
    ],
)
def test_what_cannot_be_captured_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        run(cuda_graph=True, **changes)


def test_no_graph_is_dropped_while_a_later_one_replays():
    """The pretend GPU refuses a replay once any graph of the same stream has been destroyed."""
    with pretend_cuda() as gpu:
        run("cuda", method="erm", epochs=4, cuda_graph=True)
    assert (gpu.replays, gpu.faults) == (4 * 6, [])


def test_a_small_step_takes_one_thread_and_gives_the_rest_back(set_threads):
    set_threads(2)
    seen, data = [], generated()
    for width in (8, 30_000):
        method = METHODS["erm"](perceptron(4, width), data)
        method.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
        next(fit(method, method.optimizer(0.1), data.train, epochs=1, batch_size=150, seed=0))
    assert seen == [1, 2] and torch.get_num_threads() == 2
