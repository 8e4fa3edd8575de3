"""A new kind of score is one class, and every function that takes scores then takes it."""

import pytest
from generated import predictions

import fairsel_fast as fs
from fairsel_fast.inputs.scores import KINDS, ScoreKind
from fairsel_fast.integrations.torchmetrics import CoverageMetric


class Ratings(ScoreKind):
    keyword, flag, noun = "ratings", "ratings", "rating"


def test_a_new_kind_reaches_metrics_rules_and_integrations(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "ratings", Ratings())
    labels, groups, logits = predictions(3000)
    ours, usual = {"ratings": logits, "cut": 0.5}, {"scores": logits, "cut": 0.5}
    for function in (
        fs.coverage_areas,
        fs.coverage_curves,
        lambda *x, **y: fs.Audit(*x, **y).areas(),
    ):
        assert (
            function(labels, groups, **ours).to_dict()
            == function(labels, groups, **usual).to_dict()
        )

    rule, expected = (
        fs.certify_threshold(labels, groups, max_risk=0.2, **x) for x in (ours, usual)
    )
    rule.save(tmp_path / "rule.json")
    loaded = fs.ThresholdRule.load(tmp_path / "rule.json")
    assert "a rating" in str(loaded)
    assert loaded.decide(ratings=logits).equal(expected.decide(scores=logits))

    metric = CoverageMetric("ratings", cut=0.5, figure="accuracy_area")
    metric.update(logits, labels, groups)
    assert metric.compute() == fs.coverage_areas(labels, groups, **usual).accuracy_area


@pytest.mark.parametrize("function", [fs.coverage_areas, fs.coverage_curves, fs.Audit])
def test_a_misspelled_keyword_is_refused(function):
    with pytest.raises(TypeError, match="unexpected keyword argument 'weight'"):
        function([0, 1], [0, 1], logits=[1, 2], weight=[1, 2])
