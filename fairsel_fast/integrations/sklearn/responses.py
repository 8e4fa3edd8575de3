"""A fitted classifier's scores, with the decision point at which they give its own predictions."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from fairsel_fast.inputs.input_warnings import InputWarning
from fairsel_fast.inputs.scores import KINDS

KEYWORDS = {"decision_function": "logits", "predict_proba": "probs"}


def last_step(estimator: Any) -> Any:
    """Finds the classifier inside any searches and pipelines."""
    inner = estimator[-1] if isinstance(estimator, Pipeline) else None
    inner = getattr(estimator, "best_estimator_", inner)
    return estimator if inner is None else last_step(inner)


def scores_of(
    estimator: Any, X: ArrayLike, cut: float | None, method: str | None
) -> dict[str, Any]:
    """Returns the classifier's scores as keyword arguments for an audit."""
    if method not in (None, *KEYWORDS):
        raise ValueError(f"response_method must be {' or '.join(KEYWORDS)}, not {method!r}")
    classes = estimator.classes_
    # Probabilities tie at 0 and 1. With more classes, a decision function need not be logits.
    usable = [x for x in KEYWORDS if hasattr(estimator, x) and (len(classes) == 2 or "proba" in x)]
    methods = usable if method is None else [method]
    if cut is not None and methods:
        if len(methods) > 1 and 0 < cut < 1:
            warnings.warn(
                f"cut={cut} is in the units of decision_function. For a probability, add "
                'response_method="predict_proba"',
                InputWarning,
                stacklevel=3,
            )
        return {KEYWORDS[methods[0]]: getattr(estimator, methods[0])(X)}

    order = np.argsort(classes)
    predicted = order[np.searchsorted(classes, np.asarray(estimator.predict(X)), sorter=order)]
    if not methods:
        return {"predictions": predicted}
    stated = list(_stated_cuts(last_step(estimator)))
    responses = {}
    for name in methods:
        keyword, values = KEYWORDS[name], np.asarray(getattr(estimator, name)(X))
        if not stated and np.array_equal(_usual_predictions(values), predicted):
            return {keyword: values}
        responses[keyword] = values
    return (
        _at_own_cut(responses, predicted, stated)
        if len(classes) == 2
        else _by_class(values, predicted)
    )


def _usual_predictions(values: NDArray[Any]) -> Any:
    return values > 0 if values.ndim == 1 else values.argmax(1)


def _stated_cuts(model: Any) -> Iterator[float]:
    """A threshold may be of either class, and is reached rather than passed."""
    threshold = getattr(model, "best_threshold_", getattr(model, "threshold", None))
    if isinstance(threshold, int | float | np.floating):
        cut = float(threshold)
        yield from (cut, float(np.nextafter(cut, -np.inf)), 1 - cut, -cut)


def _at_own_cut(
    responses: dict[str, NDArray[Any]], predicted: NDArray[Any], stated: list[float]
) -> dict[str, Any]:
    scores = {name: (x if x.ndim == 1 else x[:, 1]).astype(float) for name, x in responses.items()}
    flagged = predicted == 1
    # A threshold is on the probability by default.
    tried = [(name, cut) for name in reversed(scores) for cut in stated]
    for name, values in scores.items():  # Or else it lies between the two predictions' scores.
        if flagged.any() and not flagged.all():
            low, high = float(values[~flagged].max()), float(values[flagged].min())
            tried += [(name, (low + high) / 2), (name, low)]
    for name, cut in tried:
        is_valid = 0 < cut < 1 if KINDS[name].is_probability else np.isfinite(cut)
        if is_valid and np.array_equal(scores[name] > cut, flagged):
            return {name: scores[name], "cut": cut}
    name, values = next(iter(scores.items()))
    against = 1 - values if KINDS[name].is_probability else -values
    return {"confidence": np.where(flagged, values, against), "predictions": predicted}


def _by_class(probs: NDArray[Any], predicted: NDArray[Any]) -> dict[str, Any]:
    return {"confidence": probs[np.arange(len(probs)), predicted], "predictions": predicted}
