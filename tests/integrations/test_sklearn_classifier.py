import math

import numpy as np
import pandas as pd
import pytest
import torch

import fairsel_fast as fs
from fairsel_fast.training import load_data, make_settings
from fairsel_fast.training.methods import METHODS

sklearn = pytest.importorskip("sklearn")

from sklearn.ensemble import RandomForestClassifier  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.model_selection import GridSearchCV, KFold  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import estimator_checks  # noqa: E402

from fairsel_fast.integrations.sklearn import (  # noqa: E402
    CoverageScorer,
    FairSelectiveClassifier,
    audit,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 4))
POSITIVE = rng.random(2000) < 1 / (1 + np.exp(-4 * X[:, 0]))
Y = np.where(POSITIVE, "toxic", "fine")
G = rng.choice(["a", "b"], 2000)


def quick(method="sufficiency", **options):
    return FairSelectiveClassifier(method, **{"epochs": 2, "lr": 0.01, "random_state": 0} | options)


def piped(**options):
    return Pipeline([("scale", StandardScaler()), ("model", quick(**options))])


@pytest.mark.filterwarnings("ignore:fit got no sensitive_features")
@estimator_checks.parametrize_with_checks([FairSelectiveClassifier()])
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:fit got no sensitive_features")
def test_the_check_of_column_names():
    estimator_checks.check_dataframe_column_names_consistency("FairSelectiveClassifier", quick())


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_leaves_the_random_state_alone(method):
    state = torch.get_rng_state()
    model = quick(method, hidden_layer_sizes=8, epochs=3).fit(X, Y, sensitive_features=G)
    assert torch.equal(state, torch.get_rng_state())
    assert model.score(X, Y) > 0.75  # Guessing gives 0.5, and the true rule 0.87.
    assert model.groups_ == ["a", "b"]
    assert len(model.history_) == 3


def test_the_groups_narrow_the_gap_on_generated_spurious_data():
    data = load_data(make_settings("spurious", limit=10_000))
    train, test = ((rows.inputs, rows.labels, rows.groups) for rows in (data.train, data.test))
    fair = {"method": "sufficiency", "method_options": {"balance": 0.5}}
    erm, regularized = (
        audit(quick(**options, epochs=5, lr=None).fit(*train), *test).areas()
        for options in ({"method": "erm"}, fair)
    )
    assert regularized.precision_gap_area < 0.8 * erm.precision_gap_area


def test_a_pipeline_passes_groups_and_abstains_on_the_least_sure_rows():
    plain = piped(review_budget=0.25).fit(X, Y, model__sensitive_features=G)
    found = plain.predict(X, abstain=True)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = piped(review_budget=0.25).fit(X, Y, sensitive_features=G)
        assert routed.predict(X, abstain=True).tolist() == found.tolist()
    sure = abs(plain.decision_function(X))
    assert found.data.tolist() == plain.predict(X).tolist()
    assert sure[found.mask].max() < sure[~found.mask].min()
    assert found.mask.mean() == pytest.approx(0.25, abs=0.05)
    assert plain[-1].rule_.counts.counts.sum() == 400


def test_a_risk_is_certified_on_held_out_rows_or_said_not_to_be():
    model = quick(max_risk=0.1, validation_fraction=0.5).fit(X, Y, G)
    found = model.predict(X, abstain=True)
    assert model.rule_.certificate.certified
    assert 0.3 < found.count() / len(X) < 1
    assert all((found != Y)[group == G].mean() < 0.1 for group in "ab")
    with pytest.warns(UserWarning, match=r"will be deferred\. No rule"):
        assert quick(max_risk=1e-4).fit(X, Y, G).predict(X, abstain=True).mask.all()


def test_a_search_routes_groups_to_the_fit_and_the_scorer():
    scoring = {"gap": CoverageScorer("precision_gap_area"), "area": CoverageScorer()}
    train, test = next(KFold(2).split(X))
    with sklearn.config_context(enable_metadata_routing=True):
        grid = {"model__lam": np.array([0.1, 2])}
        search = GridSearchCV(piped(), grid, scoring=scoring, refit="gap", cv=[(train, test)])
        search.fit(X, Y, sensitive_features=G)
    by_hand = piped(lam=2).fit(X[train], Y[train], model__sensitive_features=G[train])
    areas = fs.coverage_areas(POSITIVE[test], G[test], logits=by_hand.decision_function(X[test]))
    assert search.cv_results_["mean_test_gap"][1] == pytest.approx(-areas.precision_gap_area)
    assert search.cv_results_["mean_test_area"][1] == pytest.approx(areas.accuracy_area)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        scoring["gap"](by_hand, X, Y)


def test_columns_are_intersected_and_unknown_groups_kept_out():
    frame = pd.DataFrame({"race": G, "old": X[:, 1] > 0}, index=np.arange(2000)[::-1])
    frame.iloc[:10, 0] = None
    model = quick(unknown_group=math.nan, pos_label="fine").fit(X, Y, frame)
    areas = audit(model, X, Y, frame).areas()
    assert areas.groups == model.groups_ == ["a × False", "a × True", "b × False", "b × True"]
    assert areas.unknown_rows == 10
    assert areas.group_predicted_positives.sum() == (model.predict(X[10:]) == "fine").sum()
    assert quick(unknown_group="b").fit(X, Y, {"race": G}).groups_ == ["a"]
    with pytest.raises(ValueError, match="missing value at row 0"):
        quick().fit(X, Y, frame)


def test_any_classifier_can_be_audited_on_overlapping_identities():
    labels = np.digitize(X[:, 0], [-0.5, 0.5]) * 10
    forest = RandomForestClassifier(3, max_depth=1, random_state=0).fit(X, labels)
    identities = fs.Identities(X[:, 1:] > 0)
    direct = fs.coverage_areas(labels // 10, identities, probs=forest.predict_proba(X))
    assert audit(forest, X, labels, identities).areas().to_dict() == direct.to_dict()
    with pytest.raises(ValueError, match=r"y has \d+ at row 0; expected one of 0, 10, 20"):
        audit(forest, X, labels + 1)


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"method": "best"}, G, "there is no method"),
        ({"method": "erm", "lam": 1}, G, "has no option 'lam'"),
        ({"review_budget": 0.1, "max_risk": 0.1}, G, "not both"),
        ({"review_budget": 10}, G, "review_budget"),
        ({"max_risk": 0.1, "validation_fraction": 1}, G, "validation_fraction"),
        ({"pos_label": 1}, G, "pos_label must be one of 'fine', 'toxic'"),
        ({"hidden_layer_sizes": (8, 0)}, G, "hidden_layer_sizes"),
        ({}, G[1:], "sensitive_features has 1,999 rows, but X has 2,000"),
        ({}, fs.Identities(X > 0), "one group for each row"),
    ],
)
def test_a_mistake_is_named_before_training(options, groups, message):
    model = quick(**options, epochs=10**6)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, Y, groups)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_forgotten_groups_and_a_forgotten_rule_are_noticed():
    with pytest.warns(UserWarning, match="no sensitive_features"):
        model = quick().fit(X, Y)
    with pytest.raises(ValueError, match="review_budget= or max_risk="):
        model.predict(X, abstain=True)


def test_the_callers_torch_settings_neither_matter_nor_change():
    expected = quick().fit(X, Y, G).decision_function(X)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            model = quick().fit(X, Y, G)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize("name", ["lam", "lr"])
def test_text_in_place_of_a_number_is_named(name):
    with pytest.raises((TypeError, ValueError), match=f"{name} must be a"):
        quick(**{name: "x"}).fit(X, Y, G)
