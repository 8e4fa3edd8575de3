"""Models that an audit of precision alone judged wrongly: generated ones, and real ones."""

from pathlib import Path

import numpy as np
import polars
import pytest

from fairsel_fast import Audit
from fairsel_fast.report.audit import summarize

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not (DATA / "real").is_dir(), reason="the real data is not here")
QUICK = {"resamples": 0, "permutations": 99}


def calibrated(rng, rows):
    z = rng.normal(0, 2, rows)
    return (rng.random(rows) < 1 / (1 + np.exp(-z))).astype(int), z


def with_tiny_groups(seed, shift, **options):
    """A fifth of 20,000 rows have their logits shifted, and ten groups of 40 rows are fair."""
    rng = np.random.default_rng(seed)
    y, z = calibrated(rng, 20_400)
    g = np.r_[rng.random(20_000) < 0.2, 2 + np.arange(400) // 40]
    return summarize(Audit(y, g, logits=z + shift * (g == 1), **options), **QUICK)


def topics(summary):
    return {each.topic: each for each in reversed(summary.findings)}


@pytest.mark.parametrize("options", [{}, {"min_count": 100}, {"min_group_size": 100}], ids=str)
def test_among_tiny_groups_each_gate_tells_the_fair_model_from_the_unfair(options):
    gates = {"fail_above": 0.02}, {"fail_on": {"fdr": 0.02}}, {"fail_on": {"fpr": 0.02}}
    for seed in range(3):
        unfair = with_tiny_groups(seed, 2, **options)
        assert not any(unfair.gate(**gate) for gate in gates)
    # At a false alarm rate of 5%, over 3 in 10 has a chance of 0.001.
    fair = [with_tiny_groups(seed, 0, **options) for seed in range(10)]
    for gate in gates:
        assert sum(not each.gate(**gate) for each in fair) <= 3


@pytest.mark.parametrize("options", [{"min_count": 100}, {"min_group_size": 100}], ids=str)
def test_a_pass_names_the_groups_that_were_too_small_to_judge(options):
    gate = with_tiny_groups(0, 0, **options).gate(0.5)
    assert gate and "too small, and not judged" in str(gate) and "group 2" in str(gate)


def test_a_group_that_always_says_one_fails_though_no_shuffle_mixes_it():
    rng = np.random.default_rng(0)
    g, p = rng.random(50_000) < 0.2, rng.uniform(0.6, 0.999, 50_000)
    y = rng.random(50_000) < np.where(g, 0.5, p)
    summary = summarize(Audit(y, np.where(g, "sure", "b"), probs=np.where(g, 1, p)), **QUICK)
    ranking, harm, *_ = summary.findings
    assert (ranking.topic, harm.topic, harm.headline[:7]) == ("ranking", "harm", '"sure":')
    assert 'for "sure", fdr exceeds' in str(summary.gate(0.02)) and not summary.gate(0.02)
    assert "cannot be tested" in topics(summary)["unmixed"].headline
    assert "within chance" not in {topics(summary)[each].kind for each in ("gap", "trailing")}


def test_with_five_rows_a_patient_clusters_keep_a_fair_model_from_being_accused():
    alarms = {"rows": 0, "patients": 0}
    for seed in range(30):
        rng = np.random.default_rng(seed)
        (y, z), g, ids = calibrated(rng, 600), rng.integers(2, size=600), np.arange(3000) // 5
        for unit, clusters in ("rows", None), ("patients", ids):
            audit = Audit(y[ids], g[ids], logits=z[ids], clusters=clusters)
            alarms[unit] += bool(summarize(audit, resamples=0, permutations=0).harms)
    assert alarms["patients"] <= 5 and alarms["rows"] >= 12


def test_a_gate_that_can_test_nothing_fails():
    rng = np.random.default_rng(0)
    (y, z), g = calibrated(rng, 20_000), rng.integers(2, size=20_000)
    gate = summarize(Audit(y, g, logits=z + 3 * g, clusters=g), **QUICK).gate(0.02)
    assert not gate and "fdr cannot be tested for any group" in str(gate)


@pytest.mark.parametrize("options", [{"min_count": 100}, {"min_group_size": 100}], ids=str)
def test_one_small_group_leaves_the_gap_undefined_and_fails_no_fair_model(options):
    def gate(seed):
        y, z = calibrated(np.random.default_rng(seed), 20_000)
        return summarize(Audit(y, np.arange(20_000) < 60, logits=z, **options), **QUICK).gate(0.02)

    passes = [each for each in map(gate, range(10)) if each]
    assert len(passes) >= 7 and "the gap is undefined" in str(passes[0])


def test_groups_divided_by_label_are_compared_within_their_label():
    def harms(seed, shift):
        rng = np.random.default_rng(seed)
        z, g = rng.normal(-2, 2, 20_000), rng.integers(2, size=20_000)
        y = rng.random(20_000) < 1 / (1 + np.exp(-z))
        return Audit(y, 2 * g + y, logits=z - shift * g).harms()

    assert sum(bool(harms(seed, 0)) for seed in range(10)) <= 3
    assert {harm.group for harm in harms(0, 2) if harm.figure == "error"} == {0, 3}


def test_a_gap_with_no_steady_figure_is_cautioned():
    y, z = calibrated(np.random.default_rng(0), 5000)
    summary = summarize(Audit(y, np.arange(5000) < 90, logits=z), **QUICK)
    assert "No two groups have the 100 flags" in topics(summary)["fragile"].headline


def boosted(features, labels, train):
    ensemble = pytest.importorskip("sklearn.ensemble")
    model = ensemble.HistGradientBoostingClassifier(max_iter=50, random_state=0)
    return model.fit(features[:train], labels[:train]).decision_function(features[train:])


@needs_data
def test_a_word_count_model_is_found_to_flag_the_harmless_tweets_of_one_dialect():
    text = pytest.importorskip("sklearn.feature_extraction.text")
    from sklearn.linear_model import LogisticRegression

    rows = polars.read_parquet(DATA / "real" / "davidson_dialect.parquet")
    train, test = rows[::2], rows[1::2]
    words = text.CountVectorizer(min_df=2)
    model = LogisticRegression(solver="liblinear", random_state=0)
    model.fit(words.fit_transform(train["text"]), train["label"].to_numpy())
    z = model.decision_function(words.transform(test["text"]))
    names = ["harmless", "offensive"]
    summary = summarize(Audit(test["label"], test["dialect"], logits=z, class_names=names), **QUICK)
    first = summary.findings[0].headline
    assert first.startswith('"aae": ') and '"harmless" rows are flagged' in first
    assert not summary.gate(fail_on={"fpr": 0.02})
    assert repr(summary).count("cannot both hold") == 1


@needs_data
def test_on_adult_the_first_finding_is_that_womens_positives_are_cleared():
    rows = polars.read_csv(DATA / "adult" / "adult.data", has_header=False).drop_nulls()
    columns = [each.to_numpy() for each in rows]
    features = np.stack([np.unique(each, return_inverse=True)[1] for each in columns[:14]], 1)
    y, sex = columns[14] == " >50K", np.char.strip(columns[9].astype(str))
    # As in the paper, training sees only 50 women with a high income.
    unseen = np.flatnonzero(((sex == "Female") & y)[:20_000])[50:]
    features, y, sex = (np.delete(each, unseen, 0) for each in (features, y, sex))
    train = 20_000 - len(unseen)
    summary = summarize(Audit(y[train:], sex[train:], logits=boosted(features, y, train)), **QUICK)
    headline = summary.findings[0].headline
    assert headline.startswith('"Female": ') and "positive rows are cleared" in headline


@needs_data
def test_one_confident_mistake_that_carries_the_gap_area_is_pointed_out():
    rows = polars.read_parquet(DATA / "real" / "acs_income.parquet").sample(70_000, seed=0)
    features, y = rows.drop("label", "race", "sex", "split").to_numpy(), rows["label"].to_numpy()
    z, y, race = boosted(features, y, 20_000), y[20_000:], rows["race"].to_numpy()[20_000:]
    names, sizes = np.unique(race, return_counts=True)
    moved = z.copy()
    moved[np.flatnonzero((race == names[sizes.argmin()]) & (y == 0))[0]] = z.max() + 1
    before, after = (summarize(Audit(y, race, logits=each), **QUICK) for each in (z, moved))
    steady = after.steady_gap.precision_gap_area
    jump = after.areas.precision_gap_area - before.areas.precision_gap_area
    assert abs(steady - before.steady_gap.precision_gap_area) < jump / 3
    assert f"it is {steady:.4f}" in topics(after)["fragile"].headline
