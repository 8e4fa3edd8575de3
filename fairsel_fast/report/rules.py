"""What `fairsel threshold` prints."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import percent, printable, share
from fairsel_fast.decisions.certificate import Certificate
from fairsel_fast.decisions.review import Review
from fairsel_fast.decisions.risks import risk_named
from fairsel_fast.decisions.rule import ThresholdRule
from fairsel_fast.metrics.decisions import DECISIONS, DecisionCounts
from fairsel_fast.report.tables import EVERYONE, decisions_table, figures_table, pairs

ASSUMPTIONS = (
    "This holds if the rows are independent, like those met in use, and unused in fitting."
)


def rule_report(rule: ThresholdRule) -> Group:
    """A rule that was just chosen, with its evidence."""
    assert rule.counts is not None
    parts: list[RenderableType] = []
    if rule.certificate is None or rule.certificate.certified:
        parts.append(counts_report(rule))
    if rule.certificate is not None:
        parts += _certificate(rule.certificate, rule.counts)
    if rule.review is not None:
        parts += _review(rule.review)
    return Group(*parts)


def decided_line(counts: Mapping[str, Any]) -> str:
    return ", ".join(f"{counts[decision]:,} {decision}" for decision in DECISIONS)


def counts_report(rule: ThresholdRule) -> Group:
    clauses = {verb.capitalize(): rows for verb, rows in rule.clauses().items()}
    if (counts := rule.counts) is None:
        return Group(pairs(clauses | {"Defer": "the rest"}))
    budget = rule.review.budget if rule.review else None
    deferred = share(counts.deferred, budget)
    of_budget = "" if budget is None else f", with a budget of {percent(budget)}"
    figures = clauses | {"Defer": f"the rest: {deferred} of the rows{of_budget}"}
    return Group(pairs(figures), decisions_table(counts))


def _certificate(certificate: Certificate, counts: DecisionCounts) -> list[RenderableType]:
    claim, *notes = certificate.explain()
    if certificate.certified:
        claim = f"{claim} {ASSUMPTIONS}"
        if certificate.uncertified_groups:
            notes.append("The rule decides their rows too, with no guarantee.")
        if counts.counts.sum() > counts.group_counts.sum():
            notes.append("Some rows are in no group, and the guarantee does not cover them.")
        if certificate.risk != "error":
            other = (
                "negatives that are flagged"
                if certificate.risk == "fnr"
                else "positives that are cleared"
            )
            notes.append(f"The guarantee puts no limit on the {other}.")
    elif certificate.blocking_groups:
        notes.append("A higher --max-risk may pass, and --min-group-size sets small groups aside.")
    notes_shown = (Text(note, style="yellow") for note in notes)
    return [Text(claim), _tests(certificate), *notes_shown]


def _tests(certificate: Certificate) -> Table:
    risk = risk_named(certificate.risk)
    titles = ["Rows", risk.among.replace(" ", "\n"), risk.mistakes, risk.title, "Result"]
    table = figures_table(
        "Group", [title.replace("ive rate", "ive\nrate").capitalize() for title in titles]
    )
    for test in certificate.tests:
        rate = test.mistakes / test.tested if test.tested else float("nan")
        counts = (f"{count:,}" for count in (test.rows, test.tested, test.mistakes))
        is_certified = certificate.certified and test.status == "passes"
        result = "certified" if is_certified else test.status
        table.add_row(
            Text(printable(test.group)), *counts, share(rate, certificate.max_risk), result
        )
    return table


def _review(review: Review) -> list[RenderableType]:
    kinds = ("all rows", "accepted")
    table = figures_table(
        "Group", [f"{name},\n{rows}" for name in ("Accuracy", "Precision") for rows in kinds]
    )
    for effect in (review.overall, *review.effects):
        name = EVERYONE if effect.group is None else Text(printable(effect.group))
        figures = effect.accuracy_before, effect.accuracy, effect.precision_before, effect.precision
        table.add_row(name, *("undefined" if x is None else share(x) for x in figures))
    notes = ["The budget holds on these rows. On new rows the deferred share will vary."]
    if review.used_labels:
        notes.append("These labels chose the cut-offs, so the figures are a little flattering.")
    return [table, *(Text(note, style="yellow") for note in notes)]
