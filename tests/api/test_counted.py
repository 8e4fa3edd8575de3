"""Counted lines against the rows that they stand for. All the data here are generated."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fairsel_fast as fs
from fairsel_fast.metrics.uncertainty.counted import dealt, hypergeometric

pytestmark = pytest.mark.filterwarnings("ignore::fairsel_fast.InputWarning")


def lines(seed, size=300, most=30, task="logits", grouping="groups"):
    """Returns the keywords of an audit, and the counts, of which some are 0."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, size).round(1)
    labels = (random.random(size) < 1 / (1 + np.exp(-logits))).astype(int)
    columns = {
        "logits": {"labels": labels, "logits": logits},
        "classes": {
            "labels": random.integers(3, size=size),
            "logits": random.normal(size=(size, 3)).round(),
        },
        "correct": {"correct": labels, "confidence": logits},
        "loss": {"loss": random.lognormal(0, 2, size).round(1), "confidence": logits},
    }[task]
    groups = random.integers(-1, 3, size).astype(float)
    groups[groups < 0] = np.nan
    if grouping == "identities":
        groups = (random.random((size, 3)) < 0.4).astype(float)
        groups[random.random(size) < 0.1, 0] = np.nan
    return columns | {"groups": groups}, random.integers(0, most, size)


def repeated(columns, counts):
    return {name: column.repeat(counts, 0) for name, column in columns.items()}


def both(make, columns, counts, **options):
    options["unknown_group"] = math.nan
    return make(**columns, counts=counts, **options), make(**repeated(columns, counts), **options)


def assert_same(ours, theirs, where=""):
    ours, theirs = (x.to_dict() if hasattr(x, "to_dict") else x for x in (ours, theirs))
    assert type(ours) is type(theirs), where
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), where
        for key in ours:
            assert_same(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs), where
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, where)
    elif isinstance(ours, float):
        assert ours == pytest.approx(theirs, rel=1e-7, abs=1e-9, nan_ok=True), where
    else:
        assert ours == theirs, where


@pytest.mark.parametrize("grouping", ["groups", "identities"])
@pytest.mark.parametrize("task", ["logits", "classes", "correct", "loss"])
def test_a_summary_is_that_of_the_rows_down_to_its_draws(task, grouping):
    columns, counts = lines(0, task=task, grouping=grouping)
    other = columns | {x: columns[x][::-1] for x in ("logits", "confidence") if x in columns}
    options = {"min_count": 40, "min_group_size": 200}
    audits, others = (both(fs.Audit, each, counts, **options) for each in (columns, other))
    ours, theirs = (
        audit.summary(against=against, resamples=50)
        for audit, against in zip(audits, others, strict=True)
    )
    assert ours.areas.rows == counts.sum()
    assert_same(ours, theirs)
    assert_same(*(audit.risk_curves(level=0.9) for audit in audits))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(1, 40),
    most=st.sampled_from([1, 2, 5, 400]),
    min_count=st.sampled_from([1, 2, 7, 300]),
    min_group_size=st.sampled_from([0, 9]),
    grouping=st.sampled_from(["groups", "identities"]),
)
def test_every_figure_is_that_of_the_rows(seed, size, most, grouping, **options):
    audits = both(fs.Audit, *lines(seed, size, most, grouping=grouping), **options)
    questions = (
        repr,
        lambda x: x.areas(resamples=5, permutations=5),
        lambda x: x.curves(7, level=0.9),
        lambda x: x.curves(None),
        lambda x: [x.risk_areas(c) for c in ("fairsel", "torch-uncertainty", "fd-shifts")],
        lambda x: [x.disparities(0.55), x.declines(), x.seldom_flagged(), x.decisions(0.3)],
        lambda x: [x.steady_gap(), x.own_coverage_gap(), x.bias_aucs(), x.margins()],
        lambda x: [x.risk_at(0.5), x.coverage_at(0.25), x.small_groups],
    )
    for question in questions:
        assert_same(*map(question, audits))


def test_the_functions_and_several_audits_take_counts():
    columns, counts = lines(1)
    assert_same(*both(fs.coverage_areas, columns, counts, min_count=25))
    assert_same(*both(fs.coverage_curves, columns, counts, level=0.9))
    assert_same(*(x.summary() for x in both(fs.Audits, columns, counts)))


def test_min_count_holds_for_more_identities_than_a_word_has_bits():
    columns, counts = lines(2)
    columns["groups"] = np.random.default_rng(2).random((300, 40)) < 0.2
    assert_same(*both(fs.coverage_areas, columns, counts, min_count=150))


@pytest.mark.parametrize("grouping", ["groups", "identities"])
def test_draws_on_many_rows_agree_in_distribution(grouping):
    columns, counts = lines(3, 3000, 200, grouping=grouping)
    columns["logits"] = (columns["logits"] + np.linspace(0, 0.1, 3000)).round(3)
    audits = both(fs.Audit, columns, counts)
    ours, theirs = (x.areas(resamples=2000, permutations=2000) for x in audits)
    assert ours.null_gap == pytest.approx(theirs.null_gap, rel=0.05)
    assert ours.unmixed_groups == theirs.unmixed_groups == []
    assert_same(ours.group_precision_lead.tolist(), theirs.group_precision_lead.tolist())
    # The rows' own resamples come from 256 buckets, so their width varies by 5% with the seed.
    for name in "accuracy_area", "precision_gap_area":
        widths = [np.ptp(x.intervals[name]) for x in (ours, theirs)]
        assert widths[0] == pytest.approx(widths[1], rel=0.2)


def test_a_group_that_shuffles_cannot_mix_is_found_among_many_rows():
    columns, counts = lines(3, 300, 3000)
    columns["groups"][columns["logits"] > 3] = 7
    for areas in both(fs.coverage_areas, columns, counts, permutations=20):
        assert areas.unmixed_groups == [7]


@pytest.mark.parametrize("task", ["logits", "loss"])
def test_two_models_share_their_resamples(task):
    columns, counts = lines(4, 2000, 300, task=task)
    score, name = ("logits", "accuracy_area") if task == "logits" else ("confidence", "aurc")
    other = columns | {score: columns[score] + np.random.default_rng(4).normal(0, 0.2, 2000)}
    pairs = zip(*(both(fs.Audit, x, counts) for x in (columns, other)), strict=True)
    ours, theirs = (np.ptp(one.against(two).intervals[name]) for one, two in pairs)
    assert ours == pytest.approx(theirs, rel=0.25)


def fair_lines(seed, rows):
    """A calibrated model for three groups, of which one gets surer scores."""
    logits, groups = (x.ravel() for x in np.meshgrid(np.linspace(-3, 3, 40), np.arange(3)))
    shares, positive = np.exp(-(logits**2) / (2 + groups)), 1 / (1 + np.exp(-logits))
    chances = np.append(shares * (1 - positive), shares * positive)
    counts = np.random.default_rng(seed).multinomial(rows, chances / chances.sum())
    columns = {"groups": np.tile(groups, 2), "logits": np.tile(logits, 2)}
    return columns | {"labels": np.repeat([0, 1], len(logits))}, counts


@pytest.mark.parametrize("rows", [10**6, 10**11])
def test_tests_and_intervals_hold_their_level(rows):
    columns, counts = fair_lines(0, 10**13)
    truth, p_values, covered = fs.coverage_areas(**columns, counts=counts).accuracy_area, [], 0
    for seed in range(100):
        counts = fair_lines(seed, rows)[1]
        areas = fs.coverage_areas(
            **columns, counts=counts, resamples=100, permutations=49, level=0.6, seed=seed
        )
        low, high = areas.intervals["accuracy_area"]
        covered += low <= truth <= high
        p_values.append(areas.p_value)
    assert areas.rows == rows
    assert 42 <= covered <= 77
    assert stats.kstest(p_values, "uniform").statistic < 0.23


@pytest.mark.parametrize("scale", [1, 10**10])
def test_dealing_is_hypergeometric(scale):
    sizes, marked = np.array([5, 9, 2, 7, 30, 4]) * scale, np.array([6, 3, 11]) * scale
    drawn = dealt(sizes, np.array([0, 3, 4, 6]), marked, 20_000, np.random.default_rng(0))
    assert (np.add.reduceat(drawn, [0, 3, 4]) == marked[:, None]).all()
    for cell, size in enumerate(sizes[:3].astype(float)):
        rows, share = 16.0 * scale, 6 / 16
        variance = size * share * (1 - share) * (rows - size) / (rows - 1)
        assert abs(drawn[cell].mean() - size * share) < 5 * math.sqrt(variance / 20_000)
        assert drawn[cell].var() == pytest.approx(variance, rel=0.05)


def test_a_few_marked_rows_among_very_many_are_binomial():
    marked = np.full(20_000, 3)
    drawn = hypergeometric(marked, marked + 10**12, 4 * 10**11, np.random.default_rng(0))
    expected = 20_000 * stats.binom.pmf(range(4), 3, 0.4)
    assert stats.chisquare(np.bincount(drawn), expected).pvalue > 1e-4


@pytest.mark.parametrize("grouping", ["groups", "identities"])
@pytest.mark.parametrize("by", [None, "groups", "other"])
@pytest.mark.parametrize("limits", [{"error": 0.2}, {"fpr": 0.2, "fnr": 0.2}, {"error": 1e-4}])
def test_a_certificate_is_that_of_the_rows(limits, by, grouping):
    columns, counts = lines(5, 600, grouping=grouping)
    if by is not None:
        own = np.nan_to_num(columns["groups"].reshape(600, -1)[:, 0], nan=5)
        columns["by"] = own if by == "groups" else np.arange(600) % 2
    rules = both(fs.certify_threshold, columns, counts, max_risk=limits, min_group_size=700)
    assert rules[0].certificate.certified == (min(limits.values()) > 0.1)
    assert_same(*rules)
    for method in rules[0].check, rules[0].count:
        assert_same(*both(method, columns, counts))
    if rules[0].certificate.certified:
        assert_same(*both(rules[0].harms, columns, counts))


@pytest.mark.parametrize("options", [{}, {"separate": True}, {"flag_share": 0.3}])
@pytest.mark.parametrize("seed", range(4))
def test_a_budget_is_that_of_the_rows(seed, options):
    assert_same(*both(fs.budget_threshold, *lines(seed, 60, 3), review_budget=0.29, **options))


def test_a_certificate_and_its_check_count_past_32_bits():
    columns, counts = fair_lines(0, 10**11)
    rule = fs.certify_threshold(**columns, counts=counts, max_risk=0.2)
    accepted = rule.accept(logits=columns["logits"]).numpy()
    wrong = (columns["logits"] > 0) != columns["labels"]
    for test in rule.certificate.tests:
        own = counts * accepted * (columns["groups"] == test.group)
        assert (test.tested, test.mistakes) == (own.sum(), own[wrong].sum())
        assert test.tested > 2**32 and test.mistakes / test.tested < 0.2
    worst = max(test.mistakes / test.tested for test in rule.certificate.tests)
    assert worst > 0.18
    assert rule.check(**columns, counts=counts).rows == 10**11
    assert rule.check(**columns, counts=counts, max_risk={"error": worst + 1e-4})
    assert not rule.check(**columns, counts=counts, max_risk={"error": worst - 1e-4})


@pytest.mark.parametrize("bad", [-1, 1.5, math.nan, math.inf, None, 10**13])
def test_a_bad_count_is_named_with_its_row(bad):
    columns = {"labels": [0, 1, 1], "logits": [-1.0, 1.0, 2.0], "counts": [3, bad, 1]}
    with pytest.raises(ValueError, match=r"counts has .* at row 1"):
        fs.Audit(**columns)
    with pytest.raises(ValueError, match=r"counts has .* at row 1"):
        fs.certify_threshold(**columns, max_risk=0.1)


@pytest.mark.parametrize("other", ["weights", "clusters"])
def test_counts_go_with_neither_weights_nor_clusters(other):
    with pytest.raises(ValueError, match=f"counts cannot go with {other}: .* the rows themselves"):
        fs.Audit([0, 1], logits=[-1.0, 1.0], counts=[2, 3], **{other: [1, 2]})
