"""The regularizer's kernels and fallback against float64 autograd."""

import math

import pytest
import reference
import torch
from generated import FLOATS, batch, on, relative_error

import fairsel_fast as fs
from fairsel_fast.ops import sufficiency as ops
from fairsel_fast.ops import sufficiency_eager, sufficiency_fallback
from fairsel_fast.ops.sufficiency_batch import SufficiencyBatch
from fairsel_fast.ops.sufficiency_eager import eager_losses, op_losses

LEAVES = ("features", "weight", "bias")
# Sums are in float32 or better; only the features' gradient is rounded to the features' type.
ROUNDING = {torch.float16: 6e-4, torch.bfloat16: 4e-3, torch.float32: 3e-6, torch.float64: 1e-13}

forms = pytest.mark.parametrize("exact", [False, True], ids=["sampled", "exact"])


def sufficiency_losses(arguments):
    tensors = (*arguments[:7], *arguments[10:], None, None, None)[:10]
    return eager_losses(tensors, arguments[7:10]) or op_losses(SufficiencyBatch(*arguments))


def through_kernels(arguments, upstream):
    leaves = [tensor.requires_grad_() for tensor in arguments[:3]]
    separate_gradients = arguments[-1]
    losses = (
        sufficiency_losses(tuple(arguments))
        if separate_gradients
        else ops.sufficiency(*arguments)[:2]
    )
    return losses, torch.autograd.grad(losses, leaves, upstream)


def through_fallback(arguments, upstream):
    *losses, scale, residuals = sufficiency_fallback.sufficiency(*arguments)
    rest = *upstream, scale, residuals, True, True
    return losses, sufficiency_fallback.sufficiency_backward(*arguments, *rest)


def expected_results(tensors, reduction, separate_gradients, upstream):
    tensors = tensors | {"groups": tensors["groups"].where(tensors["labels"] != -100, -100)}
    leaves = {name: tensors[name].detach().double().requires_grad_() for name in LEAVES}
    losses = reference.regularizer(**{**tensors, **leaves})
    if reduction != "none":
        divisor = max(int((tensors["groups"] != -100).sum()), 1) if reduction == "mean" else 1
        losses = [loss.sum() / divisor for loss in losses]
    features, *heads = leaves.values()
    if not separate_gradients:
        return losses, torch.autograd.grad(losses, [features, *heads], upstream)
    to_features = torch.autograd.grad(losses[0], features, upstream[0], retain_graph=True)
    return losses, to_features + torch.autograd.grad(losses[1], heads, upstream[1])


def check(device, tensors, reduction="mean", separate_gradients=False, run=through_kernels):
    dtype, real = tensors["features"].dtype, tensors["weight"].dtype
    shape = tensors["labels"].shape if reduction == "none" else ()
    # Large enough that a float16 gradient of a mean stays clear of the subnormals.
    upstream = [(torch.rand(shape, dtype=real) + 0.5) * 300 for _ in range(2)]
    true_losses, true_gradients = expected_results(tensors, reduction, separate_gradients, upstream)
    arguments = [*on(device, tensors.values()), -100, reduction, separate_gradients]
    losses, gradients = run(arguments, on(device, upstream))

    assert [gradient.dtype for gradient in gradients] == [dtype, real, real]
    count = len(tensors["labels"]) if reduction == "sum" else 1
    for loss, expected in zip(losses, true_losses, strict=True):
        tolerance = {"rtol": ROUNDING[real], "atol": ROUNDING[real] * count**0.5}
        torch.testing.assert_close(loss.cpu(), expected.to(real), **tolerance)
    for gradient, expected in zip(gradients, true_gradients, strict=True):
        # The heads' gradients are sums whose terms may cancel.
        allowed = ROUNDING[dtype] if gradient is gradients[0] else 10 * ROUNDING[real]
        assert relative_error(gradient, expected) <= allowed


@forms
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [1, 2, 5])
@pytest.mark.parametrize("width", [24, 13])
def test_types_and_classes(device, exact, dtype, classes, width):
    check(device, batch(70, width, 3, classes, dtype, exact, ignored=0.2))


@forms
@pytest.mark.parametrize("rows", [1, 15, 16, 17, 31, 33, 63, 65, 255, 256, 257, 600])
def test_rows_around_a_tile(device, exact, rows):
    check(device, batch(rows, 16, 2, 1, exact=exact), separate_gradients=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("width", [1, 4, 31, 33, 80, 128, 132, 264, 392, 776])
def test_widths_around_a_packet_and_a_warp(device, dtype, width):
    check(device, batch(19, width, 2, 1, dtype))


@forms
@pytest.mark.parametrize(("groups", "classes"), [(1, 1), (2, 3), (7, 1), (40, 1), (3, 37)])
def test_many_heads(device, exact, groups, classes):
    check(device, batch(45, 8, groups, classes, exact=exact))


@forms
@pytest.mark.parametrize("run", [through_kernels, through_fallback])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("separate_gradients", [False, True])
@pytest.mark.parametrize("classes", [1, 3])
def test_reductions_and_separate_gradients(
    device, exact, run, reduction, separate_gradients, classes
):
    tensors = batch(40, 8, 3, classes, torch.float64, exact, ignored=0.3)
    check(device, tensors, reduction, separate_gradients, run)


@forms
@pytest.mark.parametrize("run", [through_kernels, through_fallback])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("groups", "classes"), [(2, 1), (3, 3), (40, 1)])
def test_rows_with_the_ignored_label(device, exact, run, reduction, groups, classes):
    tensors = batch(70, 8, groups, classes, torch.float64, exact, ignored=0.1)
    tensors["labels"][20::3] = -100
    check(device, tensors, reduction, True, run)


@forms
@pytest.mark.parametrize("groups", [2, 3, 40])
@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_after_a_hook_moved_the_saved_tensors(device, exact, groups, create_graph):
    def with_copies_saved(arguments, upstream):
        leaves = [tensor.requires_grad_() for tensor in arguments[:3]]
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
            losses = sufficiency_losses(tuple(arguments))
        gradients = torch.autograd.grad(losses, leaves, upstream, create_graph=create_graph)
        return losses, [gradient.detach() for gradient in gradients]

    tensors = batch(45, 8, groups, 2, torch.float64, exact, ignored=0.2)
    check(device, tensors, separate_gradients=True, run=with_copies_saved)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_exact_backward_in_chunks(device, monkeypatch, reduction):
    monkeypatch.setattr(ops, "CHUNK_RESIDUALS", 7 * 5 * 2)
    check(device, batch(30, 8, 5, 2, exact=True, ignored=0.2), reduction)


@pytest.mark.native_only
@pytest.mark.parametrize(
    ("exact", "groups", "classes"),
    [(True, 17, 1), (True, 70, 1), (True, 31, 5), (True, 2, 67), (False, 2, 67), (False, 3, 9)],
)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("separate_gradients", "dtype"), [(False, torch.bfloat16), (True, torch.float64)]
)
def test_matrix_products(
    isa, monkeypatch, exact, groups, classes, reduction, separate_gradients, dtype
):
    monkeypatch.setattr(ops, "CHUNK_RESIDUALS", 3000)
    monkeypatch.setattr(sufficiency_eager, "CHUNK_RESIDUALS", 3000)
    # The width takes two vectors, one vector and single numbers on each instruction set.
    tensors = batch(50, 63, groups, classes, dtype, exact, ignored=0.2)

    def under_autocast_with_nan_where_ignored(arguments, upstream):
        arguments[0] = arguments[0].masked_fill(arguments[4][:, None] == -100, math.nan)
        with torch.autocast("cpu"):
            return through_kernels(arguments, upstream)

    check("cpu", tensors, reduction, separate_gradients, under_autocast_with_nan_where_ignored)


@pytest.mark.native_only
@forms
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [1, 3])
def test_each_instruction_set(isa, exact, dtype, classes):
    check("cpu", batch(700, 83, 3, classes, dtype, exact, ignored=0.1), "none")


@pytest.mark.native_only
@forms
@pytest.mark.parametrize(
    "shape", [(4096, 768, 16, 1), (4096, 80, 200, 1), (600_001, 8, 2, 2), (200, 256, 3, 150)]
)
def test_large_batches(device, exact, shape):
    check(device, batch(*shape, exact=exact), separate_gradients=True)


@pytest.mark.native_only
@forms
@pytest.mark.parametrize(("groups", "classes"), [(3, 1), (3, 50), (150, 1)])
def test_same_bits_on_every_run_and_thread_count(device, set_threads, exact, groups, classes):
    tensors = batch(5000, 96, groups, classes, exact=exact)
    arguments = [*on(device, tensors.values()), -100, "mean", False]
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(through_kernels(arguments, list(torch.ones(2, device=device))))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@forms
@pytest.mark.parametrize("classes", [1, 3])
def test_huge_logits_stay_finite(device, exact, classes):
    tensors = batch(64, 8, 2, classes, exact=exact)
    tensors["bias"] *= 1e4
    check(device, tensors)


@pytest.mark.parametrize("layout", ["transposed", "strided", "misaligned"])
def test_features_in_any_layout(device, layout):
    tensors = on(device, batch(20, 16, 2, 1, exact=True))
    del tensors["other_groups"]
    plain = tensors.pop("features").requires_grad_()
    moved = {
        "transposed": lambda: plain.T.contiguous().T,
        "strided": lambda: plain.repeat_interleave(2, 1)[:, ::2],
        "misaligned": lambda: torch.cat([plain.new_zeros(1), plain.flatten()])[1:].view(20, 16),
    }[layout]()
    gradients = [
        torch.autograd.grad(fs.sufficiency_loss(x, **tensors), plain) for x in (plain, moved)
    ]
    assert relative_error(gradients[1][0], gradients[0][0]) < 1e-6


@forms
@pytest.mark.parametrize("rows", [0, 9])
def test_no_kept_rows_give_zero(device, exact, rows):
    tensors = batch(rows, 8, 3, 1, exact=exact, ignored=1.0)
    tensors["features"].fill_(math.nan)
    tensors["labels"].fill_(-100)
    arguments = [*on(device, tensors.values()), -100, "mean", False]
    losses, gradients = through_kernels(arguments, list(torch.ones(2, device=device)))
    assert not any(tensor.any() for tensor in (*losses, *gradients))


@forms
@pytest.mark.parametrize("classes", [1, 3])
def test_a_nan_feature_spreads(device, exact, classes):
    tensors = batch(9, 8, 2, classes, exact=exact)
    tensors["features"][4, 2] = math.nan
    arguments = [*on(device, tensors.values()), -100, "mean", True]
    losses, gradients = through_kernels(arguments, list(torch.ones(2, device=device)))
    assert all(loss.isnan() for loss in losses)
    assert gradients[0].isnan().any(1).nonzero().tolist() == [[4]]
