"""A policy that some rule meets is not called impossible."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import fairsel_fast as fs

RATES = ["error", "fdr", "fpr", "fnr", "for", "fpr_all", "fnr_all"]


def generated(seed=0, size=8000, mean=-3.0, shift=0.0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(mean, 2, size)
    labels = rng.random(size) < expit(logits + shift)
    return {"labels": labels, "groups": rng.integers(2, size=size), "logits": logits}


def test_a_rare_label_meets_a_limit_on_fnr_and_the_price_of_more_coverage_is_shown():
    rows = generated()
    assert fs.certify_threshold(**rows, max_risk={"fnr": 0.1}, separate=False).threshold is None
    rule = fs.certify_threshold(**rows, max_risk={"fnr": 0.1})
    assert rule.threshold is not None and not rule.moves_cut
    offer = rule.certificate.alternative
    other = fs.ThresholdRule("logits", clear=offer.cutoffs[0], flag=offer.cutoffs[1])
    decisions = [each.decide(logits=rows["logits"]).numpy() for each in (rule, other)]
    false_flags = [(each == 0)[~rows["labels"]].mean() for each in decisions]
    assert (offer.rate, offer.coverage) == ("fpr_all", 1)
    assert [offer.before, offer.after] == pytest.approx(false_flags)
    assert other.check(**generated(1, 100_000), max_risk={"fnr": 0.1})
    assert "add the limit on fpr" in " ".join(rule.certificate.explain())
    both = fs.certify_threshold(**rows, max_risk={"fnr": 0.1, "fpr": 0.6})
    assert both.coverage > 0.99 and both.certificate.alternative is None


@pytest.mark.parametrize("rate", ["fnr", "fdr"])
def test_a_single_limit_moves_the_cut_if_the_model_flags_nothing(rate):
    rows = generated(mean=-12, shift=12)
    rule = fs.certify_threshold(**rows, max_risk={rate: 0.15})
    assert rule.moves_cut and rule.check(**generated(1, 100_000, -12, 12))
    # It flags only the highest scores, rather than all that the limit would allow.
    assert rate == "fdr" or (rows["logits"] >= rule.flag).mean() < 0.2


def test_a_limit_on_the_error_keeps_one_threshold_while_any_passes():
    rule = fs.certify_threshold(**generated(mean=-1), max_risk=0.1)
    assert rule.clear == -rule.flag
    # Here half of the rows that the model clears, however surely, are positive.
    rows = generated(mean=-1)
    rows["labels"] |= np.arange(8000) % 2 == 0
    assert fs.certify_threshold(**rows, max_risk=0.15, separate=False).threshold is None
    assert fs.certify_threshold(**rows, max_risk=0.15).threshold is not None


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    mean=st.sampled_from([-4, -2, 0]),
    shift=st.sampled_from([-2, 0, 3]),
    limits=st.dictionaries(st.sampled_from(RATES), st.floats(0.05, 0.5), min_size=2, max_size=3),
    factor=st.floats(1, 1.8),
    data=st.data(),
)
def test_a_looser_policy_keeps_a_rule(seed, mean, shift, limits, factor, data):
    """Each policy divides delta in its own way, so the stricter one must pass with room."""
    rows = generated(seed, 4000, mean, shift)
    assume(fs.certify_threshold(**rows, max_risk=limits, delta=0.005).certificate.certified)
    kept = data.draw(st.sets(st.sampled_from(sorted(limits)), min_size=1))
    looser = {name: limits[name] * factor for name in kept}
    assert fs.certify_threshold(**rows, max_risk=looser).certificate.certified


@pytest.mark.parametrize(("small", "is_suggested"), [(2, True), (3, False)])
def test_no_suggestion_sets_aside_most_of_the_groups(small, is_suggested):
    rows = generated(mean=0)
    rows["groups"][: 20 * small] = 2 + np.arange(20 * small) % small
    nearest = fs.certify_threshold(**rows, max_risk=0.1).certificate.nearest
    assert nearest and any(each.min_group_size for each in nearest) == is_suggested
