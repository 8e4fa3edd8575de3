"""What a model's ranking is worth, and what its cut makes of it.

Accuracy says neither where positives are rare, since clearing every row is then nearly right.
"""

import math
from collections.abc import Iterator

from fairsel_fast.common.wording import figure, percent, share
from fairsel_fast.counts.rates import FNR, RATES
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.report.audit.phrases import Quote, class_title
from fairsel_fast.report.audit.verdict import CAUTION, OBSERVED, Finding

FEW_FOUND, POOR_AUC, USUAL_RECALL = 0.2, 0.55, 0.9


def shares_flagged(summary: Measurements) -> tuple[float, float]:
    """Of the positives and of the negatives, with nothing deferred."""
    full = summary.counts.full
    return float(full.rate(FNR.complement())[-1]), float(full.rate(RATES["fpr"])[-1])


def found(summary: Measurements, quote: Quote) -> str:
    """As in: 10 of 413 positives (2.4%)."""
    missed, caught = (int(x) for x in FNR.split(summary.counts.full.rows[-1]))
    inputs, noun = summary.inputs, "positives"
    if inputs.num_classes > 2:
        noun = f"rows of {class_title(summary, inputs.positive_class, quote)}"
    recall = share(shares_flagged(summary)[0]) + " by weight" * summary.is_weighted
    return f"{caught:,} of {caught + missed:,} {noun} ({recall})"


def auc_of(summary: Measurements) -> float:
    return math.nan if summary.bias_aucs is None else summary.bias_aucs.auc


def misses_most(summary: Measurements) -> bool:
    """A low recall that the user asked for is no news."""
    is_unasked = summary.has_classes and summary.inputs.at_recall is None
    return is_unasked and shares_flagged(summary)[0] < FEW_FOUND


def needs_another_cut(summary: Measurements) -> bool:
    """Whether a cut that nobody chose wastes a useful ranking."""
    inputs = summary.inputs
    is_usual = not (inputs.ranking.cut or inputs.ranking.kind.needs_cut)
    can_move = inputs.rule is None and summary.area_error is None
    return misses_most(summary) and is_usual and can_move and auc_of(summary) >= POOR_AUC


def cut(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    if (chosen := summary.inputs.at_recall) is not None:
        headline = (
            f"The cut for {percent(chosen.recall)} recall is {chosen.cut}: it finds "
            f"{found(summary, quote)} and flags {share(shares_flagged(summary)[1])} of the "
            "negatives."
        )
        detail = "It was chosen on these rows with nothing deferred, so new rows may fall short."
        yield Finding("cut", OBSERVED, headline, detail)
    elif misses_most(summary):
        headline = f"The model finds only {found(summary, quote)}."
        if not any(shares_flagged(summary)):
            headline = f"The model never predicts positive, so it finds {found(summary, quote)}."
        detail = f"So its accuracy area of {figure(summary.class_areas.accuracy_area)} says little."
        if (auc := auc_of(summary)) >= POOR_AUC:
            headline += f" Its AUC is {figure(auc)}, so another cut would find more."
        yield Finding("cut", CAUTION, headline, detail)


def ranking(summary: Measurements, _: Quote) -> Iterator[Finding]:
    recall, false_flags = shares_flagged(summary)
    # A cut that tells the two apart shows a useful ranking, and saves the sort for an AUC.
    if not recall - false_flags < FEW_FOUND:
        return
    detail = (
        f"It flags {share(recall)} of the positives and {share(false_flags)} of the negatives, "
        f"so its accuracy area of {figure(summary.class_areas.accuracy_area)} says little."
    )
    if (auc := auc_of(summary)) < POOR_AUC:
        headline = f"The model ranks little or no better than chance: its AUC is {figure(auc)}."
    elif recall == false_flags == 1:
        headline = "The model always predicts positive."
    elif math.isnan(auc) and recall <= false_flags > 0:
        headline = "The model flags positives no more often than negatives."
    else:
        return
    yield Finding("ranking", CAUTION, headline, detail)
