"""An audit's figures as text, which the terminal and the page each lay out in their own way."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from fairsel_fast.common.wording import counted, figure, percent, printable, share
from fairsel_fast.metrics.summary import AuditFigures, Figures, Rival
from fairsel_fast.metrics.uncertainty.bootstrap import Intervals
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.phrases import (
    Word,
    amount,
    at_least,
    coverage,
    figure_title,
    is_loss,
    loss,
    p_value,
    quoted,
    short,
    signed,
    span,
)
from fairsel_fast.report.tables import grouping_notes

RIVAL_COLUMNS = (
    "accuracy_area.difference",
    "accuracy_area.difference_interval",
    "precision.difference",
    "precision.difference_interval",
)
_OF_GROUPS = (
    "worst_group_accuracy",
    "precision_gap_area",
    "steady",
    "gap_coverage",
    "own",
    "worst",
    "jigsaw",
)
FEW_ERRORS = 30


class Column(NamedTuple):
    title: str
    cells: Sequence[str]  # One for each group.


class Line(NamedTuple):
    title: str
    value: str
    interval: str = ""


def overall_lines(summary: AuditFigures) -> dict[str, Line]:
    """By the name of the figure, where it has one in the areas."""
    areas, risk, aucs, point = summary.areas, summary.risk, summary.bias_aucs, summary.point
    audit = summary.audit
    lines = {
        "rows": Line("Rows", f"{areas.rows:,}"),
        "positive_class": Line("Positive class", short(audit.class_name(audit.positive_class))),
        "accuracy": Line("Accuracy", figure(areas.accuracy)),
        "worst_group_accuracy": Line("Worst-group accuracy", figure(areas.worst_group_accuracy)),
        "precision": Line("Precision", figure(summary.full.precision)),
        "recall": Line("Recall", figure(summary.full.recall)),
        "accuracy_area": Line("Accuracy area", figure(areas.accuracy_area)),
        "precision_gap_area": Line("Precision gap area", figure(areas.precision_gap_area)),
    }
    if areas.null_gap is not None and areas.excess_gap is not None and areas.p_value is not None:
        lines["null_gap"] = Line("  by chance alone", figure(areas.null_gap))
        lines["excess_gap"] = Line("  excess over chance", signed(areas.excess_gap))
        lines["p_value"] = Line("  p-value", p_value(areas.p_value))
    named = "" if risk.convention == "fairsel" else f" ({risk.convention})"
    steady = summary.steady_gap
    figures = {
        "steady": (f"Gap area from {steady.min_count:,} flags", steady.precision_gap_area),
        "gap_coverage": ("Precision gap coverage", areas.precision_gap_coverage),
        "own": ("Gap area over own coverage", summary.own_coverage.precision_gap_area),
        "aurc": (f"AURC{named}", risk.aurc),
        "excess_aurc": ("  excess over the best", risk.excess_aurc),
        "augrc": (f"AUGRC{named}", risk.augrc),
        "excess_augrc": ("  excess over the best", risk.excess_augrc),
        "risk_at": (f"Risk at {coverage(point.coverage)} coverage", 1 - point.accuracy),
        "worst": ("  worst-group accuracy there", point.worst_group_accuracy),
        "coverage": (f"Coverage at {percent(summary.at_risk)} risk", summary.coverage_at_risk),
    }
    if aucs is not None:
        figures |= {"auc": ("AUC", aucs.auc), "jigsaw": ("Jigsaw's bias score", aucs.score)}
    lines |= {key: Line(title, figure(value)) for key, (title, value) in figures.items()}
    for key in lines.keys() & areas.intervals.keys():
        lines[key] = lines[key]._replace(interval=span(*areas.intervals[key], figure))
    return {key: x for key, x in lines.items() if audit.has_groups or key not in _OF_GROUPS}


def rival_rows(
    summary: Figures, rival: Rival, lines_of: Callable[[Figures], dict[str, Line]]
) -> list[list[str]]:
    """A figure, its value for each model, and their difference with its interval, if resampled."""
    ours, theirs, difference = lines_of(summary), lines_of(rival.summary), rival.difference
    if summary.point.coverage != rival.summary.point.coverage:  # Ties differ between the models.
        title = f"{ours['risk_at'].title} (other: {coverage(rival.summary.point.coverage)})"
        ours["risk_at"] = ours["risk_at"]._replace(title=title)
    rows = []
    for key, line in ours.items():
        if key not in ("rows", "positive_class") and key in theirs:
            compared = ["", ""]
            if key in difference.intervals:
                low, high = difference.intervals[key]
                compared = [signed(difference.differences[key]), span(low, high, signed)]
            rows.append([line.title, line.value, theirs[key].value, *compared])
    return rows


def group_columns(summary: AuditFigures, keys: Iterable[str]) -> list[Column]:
    """Those of the named columns that this audit has."""
    areas, point, aucs = summary.areas, summary.point, summary.bias_aucs
    at, interval = f"at {coverage(point.coverage)}", f"{percent(summary.level)} interval"
    numbers: dict[str, tuple[str, Tensor | None, Word]] = {
        "rows": ("Rows", areas.group_rows, amount),
        "predicted": ("Predicted positive", areas.group_predicted_positives, amount),
        "positives": ("Positives", summary.decisions.group_counts[:, 1].sum(1), amount),
        "deferred": (f"Deferred {at}", summary.decisions.group_deferred, share),
        "accuracy": ("Accuracy", areas.group_accuracy, figure),
        "accuracy_area": ("Accuracy area", areas.group_accuracy_area, figure),
        "precision": ("Precision", areas.group_precision, figure),
        "precision_coverage": ("Precision coverage", areas.group_precision_coverage, figure),
        "lead": ("Precision lead", areas.group_precision_lead, signed),
        "p": ("Corrected p-value", areas.group_p_value, p_value),
        "recall": ("Recall", summary.full.group_recall, figure),
        "accuracy_at": (f"Accuracy {at}", point.group_accuracy, figure),
        "agnostic_at": (f"Group-agnostic {at}", point.group_agnostic_accuracy, figure),
        "precision_at": (f"Precision {at}", point.group_precision, figure),
        "recall_at": (f"Recall {at}", point.group_recall, figure),
        "subgroup": ("Subgroup AUC", None if aucs is None else aucs.subgroup_auc, figure),
        "bpsn": ("BPSN AUC", None if aucs is None else aucs.bpsn_auc, figure),
        "bnsp": ("BNSP AUC", None if aucs is None else aucs.bnsp_auc, figure),
    }
    spans: dict[str, tuple[Intervals, Word]] = {"interval": (areas.intervals, figure)}
    if summary.rival is not None:
        difference = summary.rival.difference
        spans["difference_interval"] = difference.intervals, signed
        for key in "accuracy_area", "precision":
            values = difference.differences[f"group_{key}"]
            numbers[f"{key}.difference"] = numbers[key][0], values, signed

    columns = []
    for key in keys:
        of, _, part = key.partition(".")
        if part in spans:
            intervals, word = spans[part]
            if intervals:
                columns.append(Column(interval, _spans(intervals, f"group_{of}", word)))
        else:
            title, values, word = numbers[key]
            if values is not None:
                columns.append(Column(title, list(map(word, values.tolist()))))
    return columns


def harm_rows(summary: Figures) -> list[list[str]]:
    """Group, figure, coverage, count, value, the other rows' value, and the interval."""

    def numbers(harm: Harm) -> list[str]:
        if is_loss(summary.audit, harm.figure):
            return [
                f"{harm.rows:,}",
                loss(harm.value),
                loss(harm.others),
                span(*harm.interval, loss),
            ]
        low, high = harm.interval
        interval = f"{at_least(low, 1)} to {100 * high:.1f}"
        interval = interval if low > 0 else f"{100 * low:.1f} to -{at_least(-high, 1)}"
        return [f"{harm.count:,} of {harm.rows:,}", share(harm.value), share(harm.others), interval]

    return [
        [
            printable(harm.group),
            figure_title(summary.audit, harm.figure, harm.positive_class, quoted),
            coverage(harm.coverage),
            *numbers(harm),
        ]
        for harm in summary.harms
    ]


def _spans(intervals: Intervals, key: str, word: Word) -> list[str]:
    lows, highs = (end.tolist() for end in intervals[key])
    return [span(low, high, word) for low, high in zip(lows, highs, strict=True)]


def notes_on_groups(summary: Figures) -> list[str]:
    return grouping_notes(summary.areas) if summary.audit.has_groups else []


def few_errors(summary: AuditFigures) -> list[str]:
    errors = round(summary.areas.rows * (1 - summary.areas.accuracy))
    note = (
        f"With only {counted(errors, 'error')}, intervals of gaps and differences are too narrow."
    )
    return [note] if errors < FEW_ERRORS else []


def interval_notes(summary: AuditFigures) -> list[str]:
    """What a reader of the intervals could mistake."""
    areas, notes = summary.areas, list[str]()
    if not areas.resamples:
        return []
    notes += few_errors(summary) if areas.rows else []
    if not math.isnan(areas.intervals["precision_gap_area"][0]):
        notes.append(
            "The gap's interval shows how much it varies between samples. A fair model has a gap "
            "too, so only the p-value says whether it is real."
        )
    lost = areas.intervals["group_precision"][0].isnan() & ~areas.group_precision.isnan()
    if lost.any():
        notes.append(
            "An interval is undefined where too many resamples lack the few rows that it rests on."
        )
    return notes
