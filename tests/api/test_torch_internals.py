"""Private parts of torch are named in one module, and all works the same when they are gone."""

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from generated import batch, on
from torch.utils._python_dispatch import TorchDispatchMode

import fairsel_fast as fs
from fairsel_fast.ops import core, sufficiency_eager, torch_internals

PACKAGE = Path(fs.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_members(*objects):
    return {name for each in objects for name in dir(each) if is_private(name)}


# Of the classes that the package subclasses, and of those that it only holds.
INHERITED = private_members(torch.nn.Module(), torch.autograd.Function)
MEMBERS = INHERITED | private_members(torch.Tensor, torch.optim.Adam)


def private_names(source):
    """Those reached from an import of torch, and private members used or overridden anywhere."""
    nodes, from_torch, found = list(ast.walk(ast.parse(source))), set(), []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if path[0] == "torch":
                    from_torch.add(alias.asname or alias.name.split(".")[0])
                    found += filter(is_private, path)
    for node in nodes:
        if isinstance(node, ast.Attribute):
            owner, name = node.value, node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            owner, name = node.args[0], str(getattr(node.args[1], "value", ""))
        elif isinstance(node, ast.ClassDef) and node.bases:
            found += INHERITED.intersection(getattr(each, "name", "") for each in node.body)
            continue
        else:
            continue
        while isinstance(owner, ast.Attribute):
            owner = owner.value
        root = ast.unparse(owner)
        members = INHERITED if root == "self" else MEMBERS
        if name in members or (is_private(name) and root in from_torch):
            found.append(name)
    return found


def test_one_module_names_private_parts_of_torch():
    found = {path: private_names(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    assert found.pop(Path(torch_internals.__file__))
    # That `_apply` is torchmetrics' own, with an argument that torch's lacks.
    assert set(found.pop(PACKAGE / "integrations" / "torchmetrics.py")) <= {"_apply"}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch._foreach_add_([], 1)",
        "import torch._dynamo",
        "from torch._C import Graph",
        "from torch.optim.adam import _fused_adam",
        "import torch.distributed as dist\ndist.distributed_c10d._get_default_group()",
        "import torch\ngetattr(torch.cuda, '_sleep')",
        "def f(tensor):\n    return tensor._version",
        "class Layer(Module):\n    def _apply(self, fn): ...",
    ],
)
def test_a_private_name_is_found(source):
    assert private_names(source)


def loaded_without(owner, name):
    """The module as it loads under a torch that lacks `name`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(owner, name, raising=False)
        return SimpleNamespace(**runpy.run_path(torch_internals.__file__))


def losses_and_gradients(device):
    torch.manual_seed(0)
    features, _, _, labels, groups, _, _ = on(device, batch(40, 8, 3, 1)).values()
    module = fs.SufficiencyRegularizer(8, 3, group_probs=[0.2, 0.3, 0.5]).to(device)
    losses = module(features.requires_grad_(), labels, groups)
    return *losses, *torch.autograd.grad(sum(losses), [features, *module.parameters()])


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_len_torch_dispatch_stack"),
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C._autograd, "_profiler_enabled"),
    ],
)
def test_a_missing_check_sends_calls_through_the_op(device, monkeypatch, owner, name):
    expected, fallback = losses_and_gradients(device), loaded_without(owner, name)
    monkeypatch.setattr(sufficiency_eager, "needs_dispatcher", fallback.needs_dispatcher)
    monkeypatch.delattr(sufficiency_eager, "_Attach")
    assert_same(losses_and_gradients(device), expected)


def test_this_torch_lets_an_ordinary_call_skip_the_dispatcher():
    """If this fails the results are still right, but the regularizer has become slower."""
    assert not torch_internals.needs_dispatcher()
    with TorchDispatchMode():
        assert torch_internals.needs_dispatcher()


def test_a_missing_stream_handle_is_taken_from_the_public_stream(monkeypatch):
    fallback = loaded_without(torch._C, "_cuda_getCurrentRawStream")
    streams = {1: SimpleNamespace(cuda_stream=1234)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    assert fallback.stream_handle(1) == 1234


@pytest.mark.gpu
def test_kernels_launch_on_the_public_stream_too(monkeypatch):
    fallback = loaded_without(torch._C, "_cuda_getCurrentRawStream")
    with torch.cuda.stream(torch.cuda.Stream()):
        index = torch.cuda.current_device()
        assert fallback.stream_handle(index) == torch_internals.stream_handle(index)
        expected = losses_and_gradients("cuda")
        monkeypatch.setattr(core, "stream_handle", fallback.stream_handle)
        assert_same(losses_and_gradients("cuda"), expected)


def test_a_torch_without_dlpacks_interface_sends_calls_through_the_op(device, monkeypatch):
    expected = losses_and_gradients(device)
    assert "_Attach" in expected[0].grad_fn.name()
    monkeypatch.setattr(sufficiency_eager, "TORCH", (None, *sufficiency_eager.TORCH[1:]))
    found = losses_and_gradients(device)
    assert "_Attach" not in found[0].grad_fn.name()
    assert_same(found, expected)
