"""An op called with any argument spoiled raises or returns. .ci/sanitize watches its memory."""

import contextlib
import functools
import math

import pytest
import torch
from generated import batch, predictions
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fairsel_fast.ops.sufficiency_eager import eager_losses

pytestmark = pytest.mark.native_only
OPS = torch.ops.fairsel_fast


@functools.cache
def sound_calls():
    torch.manual_seed(0)
    labels, groups, logits = predictions(40, distinct=9)
    scored = [logits, labels, groups, None, "margin", 0.0, 2, 1, 0, 3, -1]
    ranked = [logits, labels, *scored[3:8]]
    order, confidence, flags = OPS.rank_rows(*ranked)
    scan = [flags, groups.int(), 3, logits.double().abs(), 1, torch.arange(41.0).double()]
    rows, ends = [flags, groups.int()[:, None], *scan[2:4]], torch.tensor([7, 7, 40])
    calls = [
        ("coverage_areas", [*scored, 1]),
        ("coverage_curves", [*scored[:3], labels, "confidence", *scored[5:], 5]),
        ("score_bins", [*scored[:3], True, 0, 3, 4]),
        ("parity_tally", [*scored[:3], 3, -100]),
        ("class_confidence", [torch.randn(40, 5)]),
        ("rank_rows", ranked),
        ("scan_ranked", [*scan, order, 0, 0, None, 1.0, 5]),
        ("scan_ranked", [flags, groups.int()[:, None], *scan[2:], None, 0, 0, order[None], 2.0, 1]),
        ("shuffle_blocks", [torch.tensor([0, 7, 40]), 40, 0, 0, 3]),
        ("gather_rows", [logits, order]),
        ("ranked_areas", [*scan[:3], confidence, 1]),
        ("ranked_pairs", [*rows, labels > 0]),
        ("ranked_risk", [flags, scan[3], 0.3]),
        ("ranked_positives", rows),
        ("tally_rows", [*rows, ends, 4, order, 5, 0]),
        ("tally_windows", [*scan[:4], ends, order, flags > 2, 6]),
        ("ranked_pairs", [flags, scan[1].to(torch.int8), *scan[2:4], None]),
        ("cluster_moments", [*torch.rand(2, 40, 3, 7).double()]),
        ("scan_steps", [torch.rand(5, 6, 3, 4), torch.rand(5, 6, 3), torch.rand(6, 40), 1, None]),
        ("scan_steps", [torch.rand(5, 3, 2, 7), torch.ones(5, 3), None, 2, scan[3][:5]]),
    ]
    for count, classes, exact in (3, 1, False), (5, 2, True), (20, 1, True), (3, 4000, False):
        rows = [*batch(40, 9, count, classes, exact=exact).values(), -100, "none", False]
        calls.append(("sufficiency", rows))
        calls.append(("sufficiency_backward", [*rows, *OPS.sufficiency(*rows), True, True]))
        rows = [*rows, torch.randn(classes, 9), torch.randn(classes), torch.rand(40)]
        penalty, head_loss, scale, residuals, *task = OPS.sufficiency_head(*rows)
        calls.append(("sufficiency_head", rows))
        rest = penalty, head_loss, *task, scale, residuals, True, True
        calls.append(("sufficiency_head_backward", [*rows, *rest]))
    return calls


def with_value(value):
    def spoil(tensor):
        spoiled = tensor.clone(memory_format=torch.contiguous_format)
        spoiled.view(-1)[-1:] = torch.tensor(value).to(tensor.dtype)
        return spoiled

    return spoil


SPOIL_TENSOR = [
    lambda tensor: torch.atleast_1d(tensor)[:-1].clone(),
    lambda tensor: torch.atleast_1d(tensor)[..., :-1].clone(),
    lambda tensor: torch.atleast_1d(tensor)[:0].clone(),
    lambda tensor: tensor.flatten()[0].clone().expand(tensor.shape),
    lambda tensor: torch.stack([tensor, tensor], -1)[..., 1],
    lambda tensor: torch.stack([tensor, tensor]),
    lambda tensor: tensor.transpose(0, -1),
    lambda tensor: tensor.sum(),
    lambda tensor: None,
    *(
        lambda tensor, dtype=dtype: tensor.to(dtype)
        for dtype in (torch.bool, torch.int8, torch.int64, torch.half, torch.double, torch.cfloat)
    ),
    *map(with_value, (-1, 3, 41, 255, 2**31 - 1, -(2**63), math.inf, math.nan)),
]
OTHER_VALUES = {
    int: [-(2**63), -1, 0, 1, 2, 33, 2**31, 2**32 + 1, 2**63 - 1],
    float: [math.nan, -math.inf, 1.0],
    str: ["", "probability", "probability_from_cut", "confidence", "mean"],
    bool: [False, True],
    type(None): [torch.zeros(3), torch.zeros(40, dtype=torch.int32)],
}


@settings(max_examples=400, phases=[Phase.generate])
@given(choices=st.data())
def test_spoiled_arguments(isa, choices):
    calls = sound_calls()
    name, arguments = calls[choices.draw(st.integers(0, len(calls) - 1))]
    op, spoiled = getattr(OPS, name), list(arguments)
    expected = op(*arguments)
    for at in choices.draw(st.sets(st.integers(0, len(spoiled) - 1), min_size=1, max_size=2)):
        if isinstance(spoiled[at], torch.Tensor):
            if spoiled[at].numel():
                spoiled[at] = choices.draw(st.sampled_from(SPOIL_TENSOR))(spoiled[at])
        else:
            spoiled[at] = choices.draw(st.sampled_from(OTHER_VALUES[type(spoiled[at])]))
    # The dispatcher lets None through for any tensor, and the first check then trips on it.
    gone = any(new is None and old is not None for new, old in zip(spoiled, arguments, strict=True))
    with contextlib.suppress(ValueError, TypeError, RuntimeError, *[AttributeError] * gone):
        op(*spoiled)
    torch.testing.assert_close(op(*arguments), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("at", range(12))
def test_spoiled_tensors_in_an_eager_call(at):
    """That route checks its tensors in C++, and must pass any unsound one on to the op."""
    task = torch.randn(2, 9), torch.randn(2), torch.rand(40)
    sound = [*batch(40, 9, 3, 2).values(), *task, torch.rand(40), torch.tensor([4, 5, 6])]
    for spoil in SPOIL_TENSOR[: -1 if at == 11 else None]:
        *tensors, uniforms, counts = (spoil(x) if i == at else x for i, x in enumerate(sound))
        if tensors[0] is None:
            continue
        uniforms, counts = uniforms if at == 10 else None, counts if at == 11 else None
        found = eager_losses(tuple(tensors), (-100, "mean", True), 1.0, uniforms, counts, True)
        spoiled = (*tensors, uniforms, counts)[at]
        if spoiled is not None and (
            spoiled.shape != sound[at].shape or not spoiled.is_contiguous()
        ):
            assert found is None
