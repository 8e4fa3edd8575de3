"""An audit's tables as text. The terminal and the page show the same ones."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from fairsel_fast.common.wording import counted, figure, percent, printable, share
from fairsel_fast.metrics import GroupRisks
from fairsel_fast.metrics.measurements import Measurements, OtherModel
from fairsel_fast.metrics.uncertainty.bootstrap import Intervals
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.phrases import (
    Word,
    amount,
    at_least,
    coverage,
    is_loss,
    loss,
    p_value,
    quoted,
    rate_title,
    risk_noun,
    sentence,
    short,
    signed,
    span,
)
from fairsel_fast.report.tables import GroupColumn, area_columns, column, grouping_notes

FEW_ERRORS = 30
# These lines say nothing where no groups were given.
_OF_GROUPS = {
    "worst_group_accuracy",
    "precision_gap_area",
    "steady",
    "gap_coverage",
    "own",
    "worst",
    "jigsaw",
}


class Line(NamedTuple):
    title: str
    value: str
    interval: str = ""


def number_words(summary: Measurements) -> tuple[Word, Word]:
    """How to write a rate or an area, and how to write a difference of two."""
    return (figure, signed) if summary.has_classes else (loss, loss)


def overall_lines(summary: Measurements) -> dict[str, Line]:
    """A line's key is the name of its field in the areas, where it has one."""
    areas, risk, point = summary.areas, summary.risk, summary.point
    word, _ = number_words(summary)
    named = "" if risk.convention == "fairsel" else f" ({risk.convention})"
    lines = {"rows": Line("Rows", f"{areas.rows:,}")}
    if isinstance(areas, GroupRisks):
        lines["risk"] = Line(sentence(risk_noun(summary)), word(areas.risk))
    else:
        lines |= _classifier_lines(summary)
    numbers = {
        "aurc": ("AURC", areas.aurc),
        **({"other_aurc": (f"AURC{named}", risk.aurc)} if named else {}),
        "excess_aurc": ("  excess over the best", risk.excess_aurc),
        "augrc": (f"AUGRC{named}", risk.augrc),
        "excess_augrc": ("  excess over the best", risk.excess_augrc),
        "risk_at": (f"Risk at {coverage(point.coverage)} coverage", point.risk),
    }
    if summary.has_classes:
        numbers["worst"] = "  worst-group accuracy there", point.worst_group_accuracy
    if summary.at_risk is not None and summary.coverage_at_risk is not None:
        limit = f"{summary.at_risk:g}" if summary.has_losses else percent(summary.at_risk)
        numbers["coverage"] = f"Coverage at {limit} risk", summary.coverage_at_risk
    lines |= {key: Line(title, word(value)) for key, (title, value) in numbers.items()}
    for key in lines.keys() & areas.intervals.keys():
        lines[key] = lines[key]._replace(interval=span(*areas.intervals[key], word))
    return {key: x for key, x in lines.items() if summary.has_groups or key not in _OF_GROUPS}


def _classifier_lines(summary: Measurements) -> dict[str, Line]:
    areas, aucs, steady = summary.class_areas, summary.bias_aucs, summary.steady_gap
    positive = short(summary.class_name(summary.inputs.positive_class))
    lines = {
        "positive_class": Line("Positive class", positive),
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
    numbers = {
        "steady": (f"Gap area from {steady.min_count:,} flags", steady.precision_gap_area),
        "gap_coverage": ("Precision gap coverage", areas.precision_gap_coverage),
        "own": ("Gap area over own coverage", summary.own_coverage.precision_gap_area),
    }
    if aucs is not None:
        numbers |= {"auc": ("AUC", aucs.auc), "jigsaw": ("Jigsaw's bias score", aucs.score)}
    return lines | {key: Line(title, figure(value)) for key, (title, value) in numbers.items()}


def difference_rows(summary: Measurements, against: OtherModel) -> list[list[str]]:
    """A title, each model's value, and their difference with its interval if it was resampled."""
    (other, difference), (_, word) = against, number_words(summary)
    ours, theirs = overall_lines(summary), overall_lines(other)
    if summary.point.coverage != other.point.coverage:  # Ties differ between the models.
        title = f"{ours['risk_at'].title} (other: {coverage(other.point.coverage)})"
        ours["risk_at"] = ours["risk_at"]._replace(title=title)
    rows = []
    for key, line in ours.items():
        if key not in ("rows", "positive_class") and key in theirs:
            compared = ["", ""]
            if key in difference.intervals:
                low, high = difference.intervals[key]
                compared = [word(difference.differences[key]), span(low, high, word)]
            rows.append([line.title, line.value, theirs[key].value, *compared])
    return rows


def group_tables(summary: Measurements) -> dict[str, list[GroupColumn]]:
    """Each table by group, under its title. Every one fits a terminal of 80 columns."""
    areas, point = summary.areas, summary.point
    at = f"At {coverage(point.coverage)} coverage"
    deferred = column("Deferred", summary.decisions.group_deferred, share)

    def with_intervals(**titles: str) -> list[GroupColumn]:
        return _estimates(summary, titles, vars(areas), areas.intervals, number_words(summary)[0])

    if isinstance(areas, GroupRisks):
        noun = sentence(risk_noun(summary))
        return {
            "By group": column("Rows", areas.group_rows, amount) + with_intervals(group_risk=noun),
            "Over all coverage": with_intervals(group_aurc="AURC"),
            at: column(noun, point.group_risk, loss) + deferred,
        }
    aucs = summary.bias_aucs
    tables = {"By group": area_columns(areas)}
    if areas.resamples:
        tables["Accuracy"] = with_intervals(
            group_accuracy="Accuracy", group_accuracy_area="Accuracy area"
        )
    if areas.resamples or areas.permutations:
        tables["Precision against chance (a lead below 0 trails the pooled precision)"] = (
            with_intervals(group_precision="Precision")
            + column("Precision lead", areas.group_precision_lead, signed)
            + column("Corrected p-value", areas.group_p_value, p_value)
        )
    return tables | {
        "Finding the positives": column(
            "Positives", summary.decisions.group_counts[:, 1].sum(1), amount
        )
        + column("Recall", summary.full.group_recall)
        + column("Subgroup AUC", aucs.subgroup_auc if aucs else None)
        + column("BPSN AUC", aucs.bpsn_auc if aucs else None)
        + column("BNSP AUC", aucs.bnsp_auc if aucs else None),
        at: column("Accuracy", point.group_accuracy)
        + column("Group-agnostic accuracy", point.group_agnostic_accuracy)
        + column("Precision", point.group_precision)
        + column("Recall", point.group_recall)
        + deferred,
    }


def difference_columns(summary: Measurements, against: OtherModel) -> list[GroupColumn]:
    """This model minus the other, by group."""
    titles = {"group_risk": sentence(risk_noun(summary)), "group_aurc": "AURC"}
    if summary.has_classes:
        titles = {"group_accuracy_area": "Accuracy area", "group_precision": "Precision"}
    difference, (_, word) = against.difference, number_words(summary)
    return _estimates(summary, titles, difference.differences, difference.intervals, word)


def _estimates(
    summary: Measurements,
    titles: Mapping[str, str],
    values: Mapping[str, Tensor],
    intervals: Intervals,
    word: Word,
) -> list[GroupColumn]:
    """A column for each key of `titles`, followed by its interval if there is one."""
    columns = []
    for key, title in titles.items():
        columns += column(title, values[key], word)
        if key in intervals:
            ends = zip(*(end.tolist() for end in intervals[key]), strict=True)
            spans = [span(low, high, word) for low, high in ends]
            columns.append(GroupColumn(f"{percent(summary.level)} interval", spans))
    return columns


def harm_rows(summary: Measurements) -> list[list[str]]:
    """Group, rate, coverage, count, value, the other rows' value, and the interval."""

    def numbers(harm: Harm) -> list[str]:
        if is_loss(summary, harm.figure):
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
            rate_title(summary, harm.figure, harm.positive_class, quoted),
            coverage(harm.coverage),
            *numbers(harm),
        ]
        for harm in summary.harms
    ]


def notes_on_groups(summary: Measurements) -> list[str]:
    return grouping_notes(summary.areas) if summary.has_groups else []


def few_errors(summary: Measurements) -> list[str]:
    if summary.has_losses or not summary.areas.rows:
        return []
    errors = round(summary.areas.rows * summary.full.risk)
    note = (
        f"With only {counted(errors, 'error')}, intervals of gaps and differences are too narrow."
    )
    return [note] if errors < FEW_ERRORS else []


def interval_notes(summary: Measurements) -> list[str]:
    """What a reader of the intervals could mistake."""
    if not (summary.has_classes and summary.areas.resamples):
        return []
    areas, notes = summary.class_areas, few_errors(summary)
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
