"""The summary that opens a page: what the model does, who is harmed most, and what to do next."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fairsel_fast.common.wording import counted, percent, share
from fairsel_fast.metrics.group_risks import GroupRisks
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit import cut, verdict
from fairsel_fast.report.audit.charts import HarmCurve
from fairsel_fast.report.audit.phrases import Quote, coverage, risk_noun, risk_word
from fairsel_fast.report.audit.suggestion import suggestion
from fairsel_fast.report.audit.verdict import CAUTION, Finding

_LEADING = "score", "weights", "cut", "ranking", "against"
_REMEDIES = {
    "mend": "try to narrow it without training again, and to see what that costs",
    "threshold": "look for thresholds that limit this rate in each group",
}


class Brief(NamedTuple):
    model: list[str]
    alerts: list[Finding]
    harm: list[str]
    next_step: str
    curve: HarmCurve | None
    has_classes: bool


def brief_of(
    audits: Sequence[Measurements], findings: Sequence[Finding], quote: Quote, is_joint: bool
) -> Brief:
    """Of several audits, it describes the one with the gravest harm."""
    harms = [(harm, own) for own in audits for harm in own.disparities.distinct_harms()]
    alerts = [each for each in findings if each.topic in _LEADING]
    if is_joint:  # A cut for each label would crowd the summary, and the findings list them.
        alerts = [each for each in alerts if each.kind == CAUTION]
    harm, summary = min(harms, key=lambda pair: pair[0].order, default=(None, audits[0]))
    where = f"In {quote(summary.name)}: " * is_joint
    model = _model(summary, quote, any(each.topic == "cut" for each in alerts) and not is_joint)
    if is_joint and harm is None:
        model = [f"It is measured in {counted(len(audits), 'audit')}, each of which is below."]
    else:
        model[0] = where + model[0]
    step = _next_step(audits, harm, summary, {x.topic for x in alerts if x.kind == CAUTION}, quote)
    if harm is None:
        said = [x for x in findings if x.topic in ("harm", "untestable", "small_groups")]
        lines = [str(x) if x.topic == "harm" else x.headline for x in said]
        return Brief(
            model, alerts, lines or ["No groups were compared."], step, None, summary.has_classes
        )
    lines = [where + verdict.plain_harm(summary, harm, quote), verdict.abstaining(summary, harm)]
    if len(harms) > 1:
        lines.append(f"The audit found {counted(len(harms) - 1, 'more harm')}; see below.")
    # A rule has one operating point, and the model's own curve would not pass through it.
    curve = HarmCurve(summary, harm, quote) if summary.inputs.rule is None else None
    return Brief(model, alerts, lines, step, curve, summary.has_classes)


def _model(summary: Measurements, quote: Quote, has_said_recall: bool) -> list[str]:
    word, noun, point = risk_word(summary), risk_noun(summary), summary.point
    risk = summary.areas.risk if isinstance(summary.areas, GroupRisks) else summary.full.risk
    lines = [f"Deciding every row, its {noun} is {word(risk)}."]
    if point.coverage < 1:
        lines[0] += (
            f" With {coverage(1 - point.coverage)} of the rows deferred to a person, "
            f"it is {word(point.risk)} on the rest."
        )
    if not summary.has_classes or any(map(math.isnan, shares := cut.shares_flagged(summary))):
        return lines
    if not has_said_recall:
        found = cut.found(summary, quote)
        lines.insert(0, f"It finds {found}, and wrongly flags {share(shares[1])} of the others.")
    if not math.isnan(auc := cut.auc_of(summary)):
        lines.append(
            f"It ranks a positive above a negative {share(auc)} of the time (the AUC); "
            "guessing gives 50%."
        )
    return lines


def _next_step(
    audits: Sequence[Measurements],
    harm: Harm | None,
    summary: Measurements,
    cautions: set[str],
    quote: Quote,
) -> str:
    if cautions & {"score", "weights"}:
        return "Check that the columns were named rightly, since every figure rests on them."
    if any(map(cut.needs_another_cut, audits)):
        return (
            "Decide how many of the positives the model must find, and audit it again at that "
            f"cut: --at-recall {cut.USUAL_RECALL} finds {percent(cut.USUAL_RECALL)}. "
            "Who is harmed can change with the cut."
        )
    if "ranking" in cautions and len(audits) == 1:
        return "Improve the model first, since it hardly tells positives from negatives."
    if harm is None and not any(own.disparities.testable.any() for own in audits):
        return "Audit again with groups to compare, and enough rows in each."
    if harm is None:
        return (
            "Decide whether the differences that these rows cannot rule out would matter. "
            "If so, audit more rows; and audit again when the model or its use changes."
        )
    step = f"Decide whether this difference for {quote(harm.group)} is acceptable in your use."
    if verdict.is_widened(summary, harm):
        step = f"Do not count on deferring rows to even this out. {step}"
    if (remedy := suggestion(summary, None, True)) is not None:
        return (
            f"{step} If it is not, use “fairsel {remedy.command}” to {_REMEDIES[remedy.command]}."
        )
    return f"{step} If it is not, look at that group's rows before relying on the model for them."
