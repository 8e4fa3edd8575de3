"""The ops as torch sees them: opcheck, gradcheck, torch.compile, autocast and other devices."""

import warnings
from functools import partial

import pytest
import torch
from generated import batch, on, predictions, relative_error
from torch.utils.checkpoint import checkpoint

import fairsel_fast as fs
from fairsel_fast.ops import core

OPS = torch.ops.fairsel_fast
LEAVES = ("features", "weight", "bias")


def trainable(tensors):
    return [value.requires_grad_() if name in LEAVES else value for name, value in tensors.items()]


def coverage_arguments(device="cpu"):
    labels, groups, logits = on(device, predictions(30))
    return [logits, labels, groups, None, "margin", 0.0, 2, 1, 0, 3, -1]


@pytest.mark.parametrize(
    ("exact", "classes", "reduction", "separate_gradients"),
    [(False, 1, "mean", True), (True, 3, "none", False)],
)
def test_opcheck_sufficiency(device, exact, classes, reduction, separate_gradients):
    tensors = on(device, batch(12, 8, 3, classes, exact=exact, ignored=0.2))
    arguments = *tensors.values(), -100, reduction, separate_gradients
    penalty, head_loss, *saved = OPS.sufficiency(*arguments)
    backward_arguments = *arguments, penalty, head_loss, *saved, True, True
    torch.library.opcheck(OPS.sufficiency_backward.default, backward_arguments)
    torch.library.opcheck(OPS.sufficiency.default, (*trainable(tensors), *arguments[7:]))


@pytest.mark.parametrize(("exact", "classes", "reduction"), [(False, 1, "mean"), (True, 3, "none")])
def test_opcheck_sufficiency_head(device, exact, classes, reduction):
    tensors = on(device, batch(12, 8, 3, classes, exact=exact, ignored=0.2))
    task = on(device, [torch.randn(classes, 8), torch.randn(classes), torch.rand(12)])
    arguments = *tensors.values(), -100, reduction, True, *task
    penalty, head_loss, scale, residuals, *outputs = OPS.sufficiency_head(*arguments)
    backward_arguments = *arguments, penalty, head_loss, *outputs, scale, residuals, True, True
    torch.library.opcheck(OPS.sufficiency_head_backward.default, backward_arguments)
    trainable(tensors), task[0].requires_grad_(), task[1].requires_grad_()
    torch.library.opcheck(OPS.sufficiency_head.default, arguments)


def test_opcheck_metrics(device):
    arguments = coverage_arguments(device)
    torch.library.opcheck(OPS.coverage_areas.default, (*arguments, 1))
    torch.library.opcheck(OPS.coverage_curves.default, (*arguments, 5))
    torch.library.opcheck(OPS.coverage_curves.default, (*arguments, 0))
    torch.library.opcheck(OPS.score_bins.default, (*arguments[:3], True, 0, 3, 4))
    parity = *arguments[:3], 3, -100
    torch.library.opcheck(OPS.parity_tally.default, parity)
    tally = OPS.parity_tally(*parity)
    state = tally, tally[:-1].view(4, -1, 2).clone(), 100.0, 0.0, 1
    torch.library.opcheck(OPS.parity_gradient.default, (*parity, *state))
    torch.library.opcheck(OPS.class_confidence.default, (torch.randn(9, 4, device=device),))
    ranked = (*arguments[:2], *arguments[3:8])
    torch.library.opcheck(OPS.rank_rows.default, ranked)
    order, confidence, flags = OPS.rank_rows(*ranked)
    scan = flags, arguments[2].int(), 3, None, 1, None, order, 0, 0, None, 1.0, 2
    torch.library.opcheck(OPS.scan_ranked.default, scan)
    starts = torch.tensor([0, 4, 9], device=device)
    rows = scan[:4]
    torch.library.opcheck(OPS.gather_rows.default, (confidence, order))
    torch.library.opcheck(OPS.ranked_areas.default, (*rows[:2], 2, confidence, 1))
    torch.library.opcheck(OPS.ranked_pairs.default, (*rows, None))
    torch.library.opcheck(OPS.ranked_risk.default, (flags, None, 0.1))
    torch.library.opcheck(OPS.ranked_positives.default, rows)
    torch.library.opcheck(OPS.tally_rows.default, (*rows, starts, 4, order, 3, 0))
    torch.library.opcheck(OPS.tally_windows.default, (*rows, starts, order, flags > 2, 2))
    torch.library.opcheck(
        OPS.scan_steps.default, (torch.rand(3, 3, 4, 2).to(device), None, None, 1, None)
    )
    torch.library.opcheck(
        OPS.cluster_moments.default, (*torch.rand(2, 5, 3, 7).double().to(device),)
    )
    torch.library.opcheck(OPS.shuffle_blocks.default, (starts, 9, 0, 0, 2))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_first_and_second_derivatives(device, exact, classes, reduction):
    tensors = trainable(on(device, batch(5, 2, 3, classes, torch.float64, exact, ignored=0.2)))

    def losses(*leaves):
        return OPS.sufficiency(*leaves, *tensors[3:], -100, reduction, False)[:2]

    assert torch.autograd.gradcheck(losses, tensors[:3])
    assert torch.autograd.gradgradcheck(losses, tensors[:3], fast_mode=True)


def test_compiled_function_equals_eager(device):
    head = fs.SufficiencyHead(8, 3, exact=True).to(device).eval()

    def loss(tensors):
        fused = head(tensors["features"], tensors["labels"], tensors["groups"])
        return 0.7 * fs.sufficiency_loss(**tensors) + fused.loss

    compiled = torch.compile(loss, fullgraph=True)
    for rows in (20, 33):
        tensors = on(device, batch(rows, 8, 3, 1))
        del tensors["group_probs"]
        leaves = [*trainable(tensors)[:3], *head.parameters()]
        found, expected = compiled(tensors), loss(tensors)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(v, leaves) for v in (found, expected)))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("group_probs", [None, [0.2, 0.3, 0.5]])
def test_compiled_module_equals_eager(device, exact, group_probs):
    features, _, _, labels, groups, _, _ = trainable(on(device, batch(20, 8, 3, 1)))
    results = []
    for compiled in (False, True):
        torch.manual_seed(1)
        module = fs.SufficiencyRegularizer(8, 3, group_probs=group_probs, exact=exact).to(device)
        torch.compiler.reset()
        run = torch.compile(module, fullgraph=True, backend="aot_eager") if compiled else module
        penalty, head_loss = run(features, labels.float(), groups)
        gradients = torch.autograd.grad(penalty + head_loss, [features, *module.parameters()])
        results.append((penalty, head_loss, *gradients, module.group_counts))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_keeps_the_heads_and_losses_in_float32(device, dtype):
    inputs, _, _, labels, groups, _, _ = on(device, batch(64, 8, 2, 1)).values()
    body = torch.nn.Linear(8, 16).to(device)
    module = fs.SufficiencyRegularizer(16, 2, group_probs=[0.5, 0.5], exact=True).to(device)
    torch.nn.init.normal_(module.weight, std=0.2)  # Equal heads would give a penalty of 0.
    results = []
    for enabled in (False, True):
        with torch.autocast(device.type, dtype, enabled):
            losses = module(body(inputs), labels, groups)
        results.append((*losses, *torch.autograd.grad(sum(losses), [body.weight, module.weight])))
    assert {tensor.dtype for tensor in results[1]} == {torch.float32}
    for full, mixed in zip(*results, strict=True):
        assert 0 < relative_error(mixed, full) < 0.03


def test_a_device_without_a_kernel_gets_the_fallback_and_one_warning():
    arguments = *batch(12, 8, 3, 1).values(), -100, "mean", False
    expected = OPS.sufficiency(*arguments)
    core._warn_once.cache_clear()
    as_another_device = torch.DispatchKeySet(torch.DispatchKey.XPU)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            found = OPS.sufficiency.default.redispatch(as_another_device, *arguments)
    assert ["plain PyTorch" in str(warning.message) for warning in caught] == [True]
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.zeros(30, 2), "scores must have shape"),
        (0, torch.zeros(30, dtype=torch.int32), "scores must be torch.float16"),
        (1, torch.zeros(29, dtype=torch.int64), r"labels must have shape \[30\]"),
        (2, torch.zeros(30), "groups must be torch.uint8"),
        (3, torch.zeros(30, dtype=torch.int64), "predictions go with"),
        (4, "confidence", "predictions go with"),
        (4, "guess", "rule must be one of"),
        (7, 2, "positive_class must be from 0 to 1"),
        (8, 2**63 - 1, "first_group"),
        (9, 0, "number of groups"),
        (9, 2**40, "number of groups"),
        (10, 3, "unknown_group"),
    ],
)
@pytest.mark.parametrize("op", [OPS.coverage_areas, OPS.coverage_curves])
def test_coverage_ops_refuse_unsound_arguments(op, position, value, message):
    arguments = coverage_arguments()
    arguments[position] = value
    with pytest.raises((TypeError, ValueError), match=message):
        op(*arguments, 1)


@pytest.mark.parametrize("position", [0, 1, 2, 3, 4, 5, 6, 10, 11, 12, 13])
@pytest.mark.parametrize(
    "spoil", [lambda tensor: tensor.flatten().repeat(2), lambda tensor: tensor.to(torch.int16)]
)
def test_backward_op_refuses_any_unsound_tensor(position, spoil):
    arguments = [*batch(12, 8, 3, 2).values(), -100, "none", False]
    arguments += [*OPS.sufficiency(*arguments), True, True]
    arguments[position] = spoil(arguments[position])
    with pytest.raises((TypeError, ValueError), match="must"):
        OPS.sufficiency_backward(*arguments)


def test_tools_that_watch_ops_see_both_passes():
    tensors = batch(12, 8, 3, 1) | {"group_probs": None}
    trainable(tensors)
    with torch.profiler.profile() as profile:
        fs.sufficiency_loss(**tensors).backward()
    names = {event.name for event in profile.events()}
    assert {"fairsel_fast::sufficiency", "fairsel_fast::sufficiency_backward"} <= names


def test_activation_checkpointing():
    tensors = batch(12, 8, 3, 1) | {"group_probs": None}
    leaves = trainable(tensors)[:3]
    plain = fs.sufficiency_loss(**tensors)
    recomputed = checkpoint(fs.sufficiency_loss, **tensors, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(v, leaves) for v in (plain, recomputed)))


def test_second_derivatives_of_the_function():
    tensors = batch(5, 2, 3, 1, torch.float64)
    *leaves, labels, groups, other_groups, _ = trainable(tensors)
    loss = partial(fs.sufficiency_loss, labels=labels, groups=groups, other_groups=other_groups)
    assert torch.autograd.gradcheck(loss, leaves) and torch.autograd.gradgradcheck(loss, leaves)
