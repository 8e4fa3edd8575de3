"""The training methods as a scikit-learn classifier."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.decisions.budget import budget_threshold
from fairsel_fast.decisions.certify import certify_threshold
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.inputs.columns import number
from fairsel_fast.inputs.groups import UnknownGroup
from fairsel_fast.inputs.input_warnings import warn_of_order
from fairsel_fast.integrations.sklearn.columns import group_ids, positive_class
from fairsel_fast.metrics import NamedGroups
from fairsel_fast.ops.checks import MAX_ROWS, whole_number
from fairsel_fast.training import loop
from fairsel_fast.training.distributed import choose_device
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.model import perceptron
from fairsel_fast.training.recipes import make_settings
from fairsel_fast.training.settings import CUSTOM, Settings

GROUP_BLIND = ("erm", "snn", "eiil")


@contextmanager
def _torch_defaults() -> Iterator[None]:
    """Training needs gradients and float32, whatever the caller's program has set."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)


class FairSelectiveClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A small neural network, trained so that abstention does not widen the gaps between groups.

    Groups are needed to fit, never to predict. Scale the features first, as for any network.

    Args:
        method: any method of ``fairsel train``.
        lam: the weight of the method's penalty, if not its usual one.
        method_options: the method's other options, such as ``{"balance": 0.5}``.
        hidden_layer_sizes: the hidden layers' widths.
        batch_size, lr: left out, the method's usual ones.
        review_budget: abstain on about this share of rows, as :func:`budget_threshold` does.
        max_risk, delta: or abstain so that every group's error is at most `max_risk`, as
            :func:`certify_threshold` does.
        validation_fraction: with either rule, this share of rows is held out to choose it.
        pos_label: the class whose precision matters; by default ``classes_[1]``.
        unknown_group: the value that marks rows of no known group, or NaN for missing values.
        device: where to train. The fitted model is on the CPU.

    Attributes:
        model_: the network, in float64, so that a row's score hardly depends on its batch.
        groups_: the groups' names.
        history_: the losses of each epoch.
        rule_: the :class:`ThresholdRule` on `decision_function`'s logits, or None.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"abstain": True}

    def __init__(
        self,
        method: str = "sufficiency",
        *,
        lam: float | None = None,
        method_options: Mapping[str, Any] | None = None,
        hidden_layer_sizes: int | Sequence[int] = (80,),
        epochs: int = 20,
        batch_size: int | None = None,
        lr: float | None = None,
        review_budget: float | None = None,
        max_risk: float | None = None,
        delta: float = 0.05,
        validation_fraction: float = 0.2,
        pos_label: Any = None,
        unknown_group: UnknownGroup = None,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.method, self.lam, self.method_options = method, lam, method_options
        self.hidden_layer_sizes = hidden_layer_sizes
        self.epochs, self.batch_size, self.lr = epochs, batch_size, lr
        self.review_budget, self.max_risk, self.delta = review_budget, max_risk, delta
        self.validation_fraction = validation_fraction
        self.pos_label, self.unknown_group = pos_label, unknown_group
        self.device, self.random_state = device, random_state

    @_torch_defaults()
    def fit(self, X: ArrayLike, y: ArrayLike, sensitive_features: Any = None) -> Self:
        """`sensitive_features` is a column of groups, or several columns to intersect."""
        self.__dict__.pop("model_", None)  # If this fit fails, the last one must not seem whole.
        random = check_random_state(self.random_state)
        settings = self._settings(seed=int(random.randint(2**31)))
        warn_of_order(X=X, y=y, sensitive_features=sensitive_features)
        inputs, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}")
        positive = positive_class(self.classes_, self.pos_label)
        if sensitive_features is None and self.method not in GROUP_BLIND:
            warnings.warn(
                f"fit got no sensitive_features, so {self.method!r} has no groups to be fair to",
                stacklevel=2,
            )
        groups, self.groups_ = group_ids(sensitive_features, len(inputs), self.unknown_group)
        rows = Split(torch.tensor(inputs).contiguous(), torch.from_numpy(labels).long(), groups)
        if self.review_budget is None and self.max_risk is None:
            training, held_out = rows, None
        else:
            training, held_out = self._hold_out(rows, random)
            self._choose_rule(held_out, self._no_logits(held_out), positive)  # Fails early.
        names = self.classes_.tolist()
        self._train(settings, Splits(training, None, rows, self.groups_, names, positive))
        self.rule_: ThresholdRule | None = None
        if held_out is not None:
            assert isinstance(held_out.inputs, Tensor)
            self.rule_ = self._choose_rule(held_out, self._logits(held_out.inputs), positive)
            if self.rule_.threshold is None:
                reasons = self.rule_.certificate.explain() if self.rule_.certificate else []
                warnings.warn(" ".join(["Every row will be deferred.", *reasons]), stacklevel=2)
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Returns the logit of ``classes_[1]`` for two classes, or else one for each class."""
        check_is_fitted(self, "model_")
        inputs = validate_data(self, X, dtype=np.float32, order="C", reset=False)
        return self._logits(torch.tensor(inputs)).numpy()

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        return _for_each_class(self.decision_function(X)).softmax(1).numpy()

    def predict_log_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        return _for_each_class(self.decision_function(X)).log_softmax(1).numpy()

    def predict(self, X: ArrayLike, *, abstain: bool = False) -> NDArray[Any]:
        """Predicts classes. With `abstain`, a mask marks the rows that `rule_` defers."""
        logits = self.decision_function(X)
        classes: NDArray[Any] = self.classes_[_for_each_class(logits).argmax(1).numpy()]
        if not abstain:
            return classes
        if self.rule_ is None:
            raise ValueError("to abstain, fit with review_budget= or max_risk=, or assign rule_")
        return np.ma.masked_array(classes, ~self.rule_.accept(logits=logits).numpy())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _settings(self, seed: int) -> Settings:
        options = dict(self.method_options or {}) | ({} if self.lam is None else {"lam": self.lam})
        if self.method in METHODS:
            known = METHODS[self.method].defaults
            if unknown := [name for name in options if name not in known]:
                choices = ", ".join(known) or "none"
                raise ValueError(f"{self.method!r} has no option {unknown[0]!r}; it has {choices}")
            if "hidden" in known:
                options.setdefault("hidden", ",".join(map(str, self._widths())))
        options["epochs"] = whole_number("epochs", self.epochs, 1, MAX_ROWS)
        if self.batch_size is not None:
            options["batch_size"] = whole_number("batch_size", self.batch_size, 1, MAX_ROWS)
        if self.lr is not None:
            options["lr"] = number("lr", self.lr)
        return make_settings(CUSTOM, self.method, seed=seed, device=self.device, **options)

    def _widths(self) -> list[int]:
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not sizes:
            raise ValueError("hidden_layer_sizes must hold at least one width")
        return [whole_number("hidden_layer_sizes", size, 1, 2**16) for size in sizes]

    def _hold_out(self, rows: Split, random: np.random.RandomState) -> tuple[Split, Split]:
        """The split is not stratified, since a certificate needs a plain random sample."""
        if not 0 < self.validation_fraction < 1:
            raise ValueError(
                f"validation_fraction must lie between 0 and 1, not {self.validation_fraction}"
            )
        held = random.permutation(len(rows)) < len(rows) * self.validation_fraction
        return rows.take(~held), rows.take(held)

    def _no_logits(self, rows: Split) -> Tensor:
        return torch.zeros(len(rows), 1 if len(self.classes_) == 2 else len(self.classes_))

    def _choose_rule(self, rows: Split, logits: Tensor, positive: int) -> ThresholdRule:
        groups = NamedGroups(rows.groups.clamp(min=-1), self.groups_)
        shared: dict[str, Any] = {"logits": logits, "positive_class": positive}
        if self.review_budget is None:
            assert self.max_risk is not None
            shared |= {"max_risk": self.max_risk, "delta": self.delta}
            return certify_threshold(rows.labels, groups, **shared)
        if self.max_risk is not None:
            raise ValueError("give review_budget or max_risk, not both")
        return budget_threshold(rows.labels, groups, review_budget=self.review_budget, **shared)

    def _train(self, settings: Settings, data: Splits) -> None:
        data.check()
        device, kind = choose_device(settings.device), METHODS[settings.method]
        # The loop seeds torch's generators, which belong to the caller.
        on_gpu = device.type == "cuda" or torch.cuda.is_initialized()
        gpus = range(torch.cuda.device_count() if on_gpu else 0)
        with torch.random.fork_rng(gpus):
            loop.seed_stage(settings.seed, 0)
            usual = perceptron(self.n_features_in_, self._widths(), data.num_classes)
            options = settings.method_options
            method = kind(kind.network(usual, options), data, **options).to(device)
            epochs = loop.fit(
                method,
                method.optimizer(settings.lr),
                data.train.to(device),
                epochs=settings.epochs,
                batch_size=settings.batch_size,
                seed=settings.seed,
            )
            self.history_ = list(epochs)
        self.model_ = method.model.cpu().double().eval().requires_grad_(False)
        for message in method.warnings(self.history_):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _logits(self, inputs: Tensor) -> Tensor:
        batches = inputs.split(loop.PREDICTION_BATCH)
        return torch.cat([self.model_(batch.double()) for batch in batches])


def _for_each_class(logits: NDArray[np.float64]) -> Tensor:
    return torch.from_numpy(np.c_[np.zeros(len(logits)), logits] if logits.ndim == 1 else logits)
