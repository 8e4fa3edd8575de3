"""A review budget of 0 beside a limit, on generated rows."""

import numpy as np
import pytest

import fairsel_fast as fs


def generated(seed):
    random = np.random.default_rng(seed)
    logits, groups = 2.5 * random.standard_normal(20_000), random.integers(2, size=20_000)
    return (random.random(20_000) < 1 / (1 + np.exp(-logits))).astype(int), groups, logits


@pytest.mark.parametrize("by_group", [False, True])
@pytest.mark.parametrize("limits", [{"fnr": 0.1}, {"error": 0.25}, {"fpr": 0.3, "fnr": 0.2}])
def test_the_rule_defers_no_new_row_and_keeps_its_limits(limits, by_group):
    (labels, groups, logits), (new_labels, new_groups, new_logits) = generated(0), generated(1)
    by, new_by = ({"by": x} if by_group else {} for x in (groups, new_groups))
    rule = fs.certify_threshold(
        labels, groups, logits=logits, max_risk=limits, review_budget=0, **by
    )
    assert rule.certificate.certified and rule.accept(logits=new_logits, **new_by).all()
    assert rule.check(new_labels, new_groups, logits=new_logits, **new_by)


@pytest.mark.parametrize("by_group", [False, True])
def test_a_limit_that_needs_review_is_then_not_certified(by_group):
    labels, groups, logits = generated(0)
    policy = {"logits": logits, "max_risk": 0.1} | ({"by": groups} if by_group else {})
    assert fs.certify_threshold(labels, groups, **policy).certificate.certified
    assert not fs.certify_threshold(labels, groups, **policy, review_budget=0).certificate.certified
