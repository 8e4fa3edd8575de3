"""An audit judges the decisions that a model itself makes."""

import numpy as np
import pandas as pd
import pytest

import fairsel_fast as fs

pytest.importorskip("sklearn")

from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairsel_fast.integrations.sklearn import audit

X, Y = make_classification(400, weights=[0.75], flip_y=0.2, random_state=0)
G = np.arange(400) % 2


class OwnCut(LogisticRegression):
    def predict(self, X):
        return (self.decision_function(X) > -1).astype(int)


class OwnRule(LogisticRegression):
    def predict(self, X):
        return super().predict(X) * (X[:, 0] > 0)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9, pos_label=0),
        FixedThresholdClassifier(KNeighborsClassifier(), threshold=0.2),
        FixedThresholdClassifier(RidgeClassifier(), threshold=-0.5),
        make_pipeline(
            StandardScaler(), TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=9)
        ),
        OwnCut(),
        OwnRule(),
        OutputCodeClassifier(LogisticRegression(), code_size=4, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_accuracy_is_the_models_own(model):
    assert audit(model.fit(X, Y), X, Y, G).areas().accuracy == pytest.approx(model.score(X, Y))


def test_rows_are_ranked_by_their_distance_from_the_models_threshold():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(X, Y)
    expected = fs.coverage_areas(Y, G, probs=model.predict_proba(X)[:, 1], cut=0.1).to_dict()
    assert audit(model, X, Y, G).areas().to_dict() == expected
    plain = audit(model.estimator_, X, Y, G, cut=0.1, response_method="predict_proba")
    assert plain.areas().to_dict() == expected
    with pytest.warns(fs.InputWarning, match="units of decision_function"):
        audit(model.estimator_, X, Y, G, cut=0.1)


def test_labels_in_another_order_than_the_features_get_a_warning():
    frame = pd.DataFrame(X)
    with pytest.warns(fs.InputWarning, match="X and y have the same pandas index"):
        audit(LogisticRegression().fit(frame, Y), frame, pd.Series(Y)[::-1])
    with pytest.warns(fs.InputWarning, match="X and weights have the same pandas index"):
        audit(LogisticRegression().fit(frame, Y), frame, Y, weights=pd.Series(Y + 1)[::-1])
