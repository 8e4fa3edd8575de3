"""Whether a rule was made for the scores of the saved model that it is about to decide on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from fairsel_fast.common.wording import listed, share
from fairsel_fast.decisions.origin import check_column_order, model_digest
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.metrics.decisions import DEFERRED, FLAGGED

_PREFIXES = {"logits": "logit", "probs": "probability"}  # Of the columns that a run writes.
_FAR, _STANDARD_ERRORS = 0.1, 4


def _run_columns(rule: ThresholdRule, class_names: Sequence[object]) -> Iterator[list[str]]:
    prefix = _PREFIXES[rule.kind]
    yield [prefix]
    for names in (class_names, range(len(class_names))):
        yield [f"{prefix}_{name}" for name in names]


def check_classes(rule: ThresholdRule, class_names: Sequence[object]) -> None:
    """Refuses a rule that has the run's classes in another order."""
    for names in _run_columns(rule, class_names):
        check_column_order(rule.columns, {rule.kind: names}, "rule")
    words, own = list(rule.origin.classes if rule.origin else ()), list(map(str, class_names))
    if words != own and sorted(words) == sorted(own):
        raise ValueError(f"the rule's classes are {listed(words)}, and the run's {listed(own)}")


def mismatch_warnings(
    rule: ThresholdRule,
    decisions: Tensor,
    folder: Path | None,
    class_names: Sequence[object],
    inputs: Sequence[str],
) -> Iterator[str]:
    """Warns of the surest sign of a mismatch: the weights, the columns' names, or the decisions.

    `inputs` are the columns that the run reads. For a remedy, the unmended score is one of them.
    """
    advice = "Its guarantee holds only for the scores that it was chosen on."
    made_for, digest = rule.origin and rule.origin.model, folder and model_digest(folder)
    columns = list((rule.columns or {}).get(rule.kind, ()))
    if made_for and digest:
        if made_for != digest:
            yield f"The rule was made for other scores: those of another run's weights. {advice}"
    elif columns and set(columns) <= set(inputs):
        if digest:  # Otherwise the remedy leaves the score alone.
            yield f"The rule was made for other scores: {listed(columns)}, before mending. {advice}"
    elif columns and [x.removeprefix("new_") for x in columns] not in _run_columns(
        rule, class_names
    ):
        cause = f"a run writes no column {listed(columns)}"
        yield f"The rule was made for other scores, it seems: {cause}. {advice}"
    elif (before := rule.decided) is not None and (rows := sum(before.counts)):
        noise = _STANDARD_ERRORS * (0.25 / len(decisions) + 0.25 / rows) ** 0.5
        for verb, decision in (("defers", DEFERRED), ("flags", FLAGGED)):
            then, now = (
                before.counts[decision] / rows,
                float((decisions == decision).double().mean()),
            )
            if abs(now - then) > max(_FAR, noise):
                yield (
                    f"The rule {verb} {share(now)} of these rows, against {share(then)} when it "
                    f"was chosen. It may have been made for other scores, or other rows. {advice}"
                )
                return
