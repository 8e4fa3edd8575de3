"""The fused head, by each route to its kernels, against float64 autograd of its parts."""

import math

import pytest
import reference
import torch
from generated import FLOATS, batch, on, relative_error
from torch.nn.functional import cross_entropy

import fairsel_fast as fs
from fairsel_fast.ops import sufficiency as ops
from fairsel_fast.ops import sufficiency_fallback
from fairsel_fast.ops.sufficiency_batch import SufficiencyBatch
from fairsel_fast.ops.sufficiency_eager import eager_losses, op_losses

LAM = 0.6
LEAVES = "features", "weight", "bias", "classifier_weight", "classifier_bias"
ROUNDING = {torch.float16: 6e-4, torch.bfloat16: 4e-3, torch.float32: 3e-6, torch.float64: 1e-13}
forms = pytest.mark.parametrize("exact", [False, True], ids=["sampled", "exact"])


def head_batch(rows, width, groups, classes, dtype=torch.float32, exact=False, weighted=False):
    """A fifth of the rows have no group, and a tenth no label."""
    tensors = batch(rows, width, groups, classes, dtype, exact, ignored=0.2)
    tensors["labels"].masked_fill_(torch.rand(rows) < 0.1, -100)
    real = tensors["bias"].dtype
    return tensors | {
        "classifier_weight": torch.randn(classes, width, dtype=real) * 2 / width**0.5,
        "classifier_bias": torch.randn(classes, dtype=real),
        "weights": torch.rand(rows, dtype=real) * 2 if weighted else None,
    }


def composed(tensors, reduction):
    """The penalty, head loss, task loss, logits and total, and the leaves."""
    x, weight, bias, *layer = leaves = [
        tensors[x].double().detach().requires_grad_() for x in LEAVES
    ]
    labelled = tensors["labels"] != -100
    labels, groups = tensors["labels"] * labelled, tensors["groups"].where(labelled, -100)
    rest = labels, groups, tensors["other_groups"], tensors["group_probs"]
    penalty = reference.regularizer(x, weight.detach(), bias.detach(), *rest)[0]
    head_loss = reference.regularizer(x.detach(), weight, bias, *rest)[1]
    logits = x @ layer[0].T + layer[1]
    both = torch.cat([0 * logits, logits], 1) if logits.shape[1] == 1 else logits
    task_loss = cross_entropy(both, labels, reduction="none") * labelled
    weights = 1.0 if tensors["weights"] is None else tensors["weights"].double()

    def reduced(losses, counted):
        if reduction == "none":
            return losses * weights
        return (losses * weights).sum() / ((counted * weights).sum() if reduction == "mean" else 1)

    penalty, head_loss = (reduced(each, groups != -100) for each in (penalty, head_loss))
    task_loss = reduced(task_loss, labelled)
    total = task_loss + LAM * penalty + head_loss
    return (penalty, head_loss, task_loss, logits.squeeze(1), total), leaves


def as_batch(tensors, reduction):
    values = list(tensors.values())
    return SufficiencyBatch(*values[:7], -100, reduction, True, *values[7:])


def eagerly(tensors, reduction):
    return eager_losses(tuple(tensors.values()), (-100, reduction, True), LAM)


def through_op(tensors, reduction):
    return op_losses(as_batch(tensors, reduction), LAM)


def check(device, tensors, reduction="mean", route=eagerly, used=range(5), **options):
    dtype, real = tensors["features"].dtype, tensors["bias"].dtype
    expected, true_leaves = composed(tensors, reduction)
    tensors = on(device, tensors)
    leaves = [tensors[name].requires_grad_() for name in LEAVES]
    found = route(tensors, reduction)
    for ours, true in zip(found, expected, strict=True):
        room = ROUNDING[real] * (len(tensors["labels"]) if reduction == "sum" else 2)
        torch.testing.assert_close(ours.cpu(), true.to(real), rtol=ROUNDING[real], atol=room)
    upstream = [(torch.rand(expected[at].shape, dtype=real) + 0.5) * 30 for at in used]
    gradients, true_gradients = (
        torch.autograd.grad(
            [outputs[at] for at in used], inputs, given, allow_unused=True, **options
        )
        for outputs, inputs, given in [
            (found, leaves, on(device, upstream)),
            (expected, true_leaves, upstream),
        ]
    )
    assert [each is None for each in gradients] == [each is None for each in true_gradients]
    for name, ours, true in zip(LEAVES, gradients, true_gradients, strict=True):
        allowed = ROUNDING[dtype] if name == "features" else 10 * ROUNDING[real]
        assert ours is None or relative_error(ours, true) <= allowed, name


@forms
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("classes", "width"), [(1, 24), (1, 13), (2, 16), (5, 13)])
def test_types_and_classes(device, exact, dtype, classes, width):
    check(device, head_batch(37, width, 3, classes, dtype, exact))


@forms
@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize(
    ("route", "reduction"),
    [(eagerly, "mean"), (eagerly, "sum"), (through_op, "mean"), (through_op, "none")],
)
def test_weights_and_reductions(device, exact, classes, route, reduction):
    check(device, head_batch(35, 8, 2, classes, torch.float64, exact, True), reduction, route)


@pytest.mark.parametrize("route", [eagerly, through_op])
@pytest.mark.parametrize("used", [[0], [1], [2], [3], [4], [0, 3]], ids=str)
def test_each_output_alone_reaches_what_it_depends_on(device, route, used):
    check(device, head_batch(20, 8, 3, 1), route=route, used=used)


@pytest.mark.parametrize(("groups", "width"), [(12, 40), (31, 8), (32, 33), (70, 5)])
@pytest.mark.parametrize("route", [eagerly, through_op])
def test_many_heads_in_the_exact_form(device, monkeypatch, groups, width, route):
    monkeypatch.setattr(ops, "CHUNK_RESIDUALS", 40 * groups)
    check(device, head_batch(70, width, groups, 1, exact=True, weighted=True), route=route)


@pytest.mark.parametrize(("rows", "width", "classes"), [(5, 2052, 1), (3, 1100, 3), (530, 4, 1)])
def test_wide_rows_and_several_chunks(device, rows, width, classes):
    tensors = head_batch(rows, width, 2, classes)
    tensors["labels"][0] = tensors["groups"][0] = 1
    check(device, tensors)


@pytest.mark.native_only
@forms
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("groups", "classes"), [(2, 1), (2, 2), (9, 1), (2, 70), (7, 4)])
def test_each_instruction_set(isa, exact, dtype, groups, classes):
    tensors = head_batch(
        600,
        48 if dtype is torch.bfloat16 else 83,
        groups,
        classes,
        dtype,
        exact,
        weighted=groups > 2,
    )
    tensors["labels"][:64].clamp_(min=0), tensors["groups"][:64].clamp_(min=0)  # Whole tiles.
    check("cpu", tensors)


@pytest.mark.native_only
@forms
@pytest.mark.parametrize("classes", [1, 3])
def test_the_fallback(device, exact, classes):
    tensors = head_batch(30, 8, 3, classes, torch.float64, exact, weighted=True)
    check(device, tensors, create_graph=True)
    for reduction in ("mean", "none"):
        arguments = as_batch(on(device, tensors), reduction)
        found = sufficiency_fallback.sufficiency(*arguments)
        torch.testing.assert_close(found, ops.sufficiency_head(*arguments), rtol=0, atol=1e-13)


@forms
@pytest.mark.parametrize("create_graph", [False, True], ids=["kernels", "fallback"])
@pytest.mark.parametrize(("groups", "classes"), [(2, 1), (3, 1), (3, 9), (20, 1)])
@pytest.mark.parametrize("spoiled", [0, 1])
def test_a_nan_in_a_head_that_no_row_meets_does_no_harm(
    device, exact, create_graph, groups, classes, spoiled
):
    tensors = head_batch(40, 8, groups, classes, exact=exact)
    for ids in filter(torch.is_tensor, (tensors["groups"], tensors["other_groups"])):
        ids.masked_fill_(ids == spoiled, 1 - spoiled)
    tensors["group_probs"][spoiled] = 0
    tensors["group_probs"] /= tensors["group_probs"].sum()

    def results():
        placed = on(device, tensors)
        leaves = [placed[name].requires_grad_() for name in LEAVES]
        total = eagerly(placed, "mean")[4]
        return total, *torch.autograd.grad(total, leaves, create_graph=create_graph)

    expected = results()
    for name in ("weight", "bias"):
        tensors[name].detach()[spoiled] = math.nan
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("real", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "groups"), [(1, 1), (100, 3), (100, 600), (8300, 5)])
@pytest.mark.parametrize("given", [False, True], ids=["counted", "given"])
def test_the_kernel_counts_and_draws_as_plain_torch_does(device, real, rows, groups, given):
    features, _, _, labels, ids, _, probs = on(
        device, batch(rows, 2, groups, 1, real, ignored=0.1)
    ).values()
    labels[3::7] = -100
    results = []
    for check in (False, True):  # With `check` it is plain torch.
        torch.manual_seed(1)
        module = fs.SufficiencyRegularizer(2, groups, 2, probs if given else None, check=check)
        module.to(device, real).group_counts.random_(50)
        results.append((*module(features, labels, ids), module.group_counts))
    torch.testing.assert_close(*results)
