"""The coverage metrics of a fitted classifier, for an audit or a model search."""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d
from sklearn.utils.metadata_routing import MetadataRequest

from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.common.wording import listed
from fairsel_fast.inputs.input_warnings import warn_of_order
from fairsel_fast.inputs.scores import ScoreArguments
from fairsel_fast.integrations.figures import FIGURES, checked_figure
from fairsel_fast.integrations.sklearn.columns import as_groups, positive_class
from fairsel_fast.integrations.sklearn.responses import last_step, scores_of
from fairsel_fast.metrics import RowError
from fairsel_fast.report.audit import Audit

_FROM_ESTIMATOR = {"labels", "groups", "positive_class", *ScoreArguments.__optional_keys__} - {
    "cut"
}


class _DecisionArguments(TypedDict, total=False):
    pos_label: Any
    cut: float | None
    response_method: str | None


@keywords_of(_DecisionArguments, Audit, without=_FROM_ESTIMATOR)
def audit(
    estimator: Any, X: ArrayLike, y: ArrayLike, sensitive_features: Any = None, **options: Any
) -> Audit:
    """Audits any fitted classifier or Pipeline on these rows.

    Several columns of `sensitive_features` are intersected, unless wrapped in :class:`Identities`.
    `options` are those of :class:`Audit`, and `pos_label`. That and `unknown_group` default to the
    classifier's own.

    The decisions are those of `predict`, so a threshold that the model has is kept. `cut` moves
    it, in the units of `response_method`: by default "decision_function" if a binary model has
    one, and otherwise "predict_proba".
    """
    by_row = {name: options.get(name) for name in ("weights", "counts", "clusters")}
    warn_of_order(X=X, y=y, sensitive_features=sensitive_features, **by_row)
    last = last_step(estimator)
    pos_label = options.pop("pos_label", getattr(last, "pos_label", None))
    unknown = options.pop("unknown_group", getattr(last, "unknown_group", None))
    options |= scores_of(estimator, X, options.get("cut"), options.pop("response_method", None))

    classes = estimator.classes_
    index_of = {name: index for index, name in enumerate(classes.tolist())}
    names = column_or_1d(y).tolist()
    labels = np.array([index_of.get(name, -1) for name in names])
    if (strange := np.flatnonzero(labels < 0)).size:
        row = int(strange[0])
        raise RowError("y", row, names[row], f"one of {listed(list(index_of))}")
    options["positive_class"] = positive_class(classes, pos_label)
    groups, unknown = as_groups(sensitive_features, unknown)
    return Audit(labels, groups, unknown_group=unknown, **options)


class CoverageScorer:
    """Scores a model by one metric of :func:`audit`. The gap is negated, so higher is better.

    It gets `sensitive_features` through metadata routing.
    """

    @keywords_of(audit, without=["sensitive_features"])
    def __init__(self, figure: str = "accuracy_area", **options: Any) -> None:
        self.figure, self.options = checked_figure(figure), options

    def __call__(
        self, estimator: Any, X: ArrayLike, y: ArrayLike, sensitive_features: Any = None
    ) -> float:
        if sensitive_features is None and self.figure not in ("accuracy", "accuracy_area"):
            raise ValueError(
                f"{self.figure} needs sensitive_features; pass them with "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        areas = audit(estimator, X, y, sensitive_features, **self.options).areas()
        value: float = getattr(areas, self.figure)
        return value if FIGURES[self.figure] else -value

    def __repr__(self) -> str:
        return f"CoverageScorer({self.figure!r})"

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sensitive_features", alias=True)
        return request
