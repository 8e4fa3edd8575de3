"""Who is harmed, in plain words with counts, and what the tests of harm cannot show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairsel_fast.common.errors import flag_of, with_keywords
from fairsel_fast.common.wording import counted, percent
from fairsel_fast.counts.rates import RATES
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.metrics import Audit
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.summary import AuditFigures, Figures
from fairsel_fast.metrics.uncertainty.harms import Harm, can_differ_in
from fairsel_fast.report.audit.phrases import (
    Quote,
    at_coverage,
    at_least,
    class_title,
    figure_title,
    is_loss,
    loss,
    names,
    places_for,
    points,
    rate,
    sentence,
    shown_difference,
)

# In the order in which they are shown. Only a test gives the first and the third.
BEYOND_CHANCE, CAUTION, WITHIN_CHANCE, OBSERVED = KINDS = (
    "beyond chance",
    "caution",
    "within chance",
    "observed",
)
MOST_LISTED, FEW_CLUSTERS = 3, 30
UNLIKE_ODDS = 1.25  # Base rates closer than this odds ratio force no difference worth a remark.


@dataclass(frozen=True, eq=False)
class Finding(Result):
    topic: str
    kind: str
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


def scope(summary: Figures) -> str:
    text = counted(summary.areas.rows, "weighted row" if summary.is_weighted else "row")
    if (clusters := summary.audit.num_clusters) is not None:
        text += f" from {counted(clusters, 'cluster')}"
    groups = counted(len(summary.areas.groups), "group")
    return f"{text} in {groups}" if summary.audit.has_groups else text


def doubts(summary: Figures, _: Quote) -> Iterator[Finding]:
    for doubt in summary.audit.doubts():
        yield Finding("score", CAUTION, doubt.headline, with_keywords(doubt.advice, flag_of))


def tied(summary: Figures) -> Iterator[Finding]:
    """For rows that no threshold divides."""
    if summary.audit.has_score:
        detail = "No threshold that accepts a tenth of the rows defers any."
        yield Finding("falling", CAUTION, "The rows are too closely tied to abstain on.", detail)
    else:
        headline = "With no score nothing is deferred, so all figures are at full coverage."
        yield Finding(
            "falling", OBSERVED, headline, "A confidence would show what abstaining does."
        )


def named_groups(summary: Figures) -> set[GroupName]:
    """Those that any test names."""
    return {*(harm.group for harm in summary.harms), *summary.hurt_groups, *summary.falling_groups}


def can_test(summary: Figures, figure: str) -> bool:
    """False if the rate was compared, and no outcome could have shown harm to any group."""
    places = _rates(summary, figure)
    return not places or bool(summary.disparities.testable[places].any())


def untested_groups(summary: Figures, figure: str) -> list[GroupName]:
    """Those for which, with some class, the figure can be tested at neither coverage."""
    found = summary.disparities
    by_class: dict[int | None, Tensor] = {}
    for at in _rates(summary, figure):
        key = found.rates[at].positive_class
        by_class[key] = by_class.get(key, found.testable[at]) | found.testable[at]
    tested = torch.stack(list(by_class.values())).all(0).tolist()
    return [group for group, is_tested in zip(found.groups, tested, strict=True) if not is_tested]


def _rates(summary: Figures, figure: str) -> list[int]:
    return [at for at, each in enumerate(summary.disparities.rates) if each.figure == figure]


def gravest(summary: Figures) -> list[Harm]:
    """Each group, figure and class once, at the coverage where its difference is larger.

    They are ordered by what is shown beyond chance, or the smallest groups would lead by their
    noise. Wrong decisions come before deferrals, since a deferred row can still be decided rightly.
    """
    first: dict[object, Harm] = {}
    for harm in summary.harms:
        first.setdefault((harm.group, harm.figure, harm.positive_class), harm)
    return sorted(first.values(), key=gravity)


def gravity(harm: Harm) -> tuple[bool, float]:
    return harm.rate.counts_deferrals, -harm.least


def at_other_coverage(summary: Figures, harm: Harm) -> Harm | None:
    found = summary.disparities
    for at in _rates(summary, harm.figure):
        _, coverage, positive_class = found.rates[at]
        if positive_class == harm.positive_class and coverage != harm.coverage:
            return found.at(at, found.groups.index(harm.group))
    return None


def by_group(figures: Sequence[tuple[GroupName, str]], quote: Quote) -> str:
    """As in: "a" (fpr, error), "b" (fnr) and 3 more groups."""
    of: dict[GroupName, dict[str, None]] = {}
    for group, figure in figures:
        of.setdefault(group, {})[figure] = None
    shown = [f"{quote(group)} ({', '.join(own)})" for group, own in list(of.items())[:MOST_LISTED]]
    if len(of) > MOST_LISTED:
        shown.append(counted(len(of) - MOST_LISTED, "more group"))
    return names(shown, str)


def harms(summary: Figures, quote: Quote, most: int) -> Iterator[Finding]:
    """The first `most` spelled out, and then one finding that lists the rest."""
    found = gravest(summary)
    for harm in found[:most]:
        yield harm_finding(summary, harm, quote)
    if rest := [(harm.group, harm.figure) for harm in found[most:]]:
        headline = f"{counted(len(rest), 'more harm')}: {by_group(rest, quote)}."
        yield Finding("harm", BEYOND_CHANCE, headline, "--tables lists all.")


def harm_finding(summary: Figures, harm: Harm, quote: Quote) -> Finding:
    words = _loss_headline if is_loss(summary.audit, harm.figure) else _headline
    return Finding("harm", BEYOND_CHANCE, words(summary, harm, quote), _abstaining(summary, harm))


def _loss_headline(summary: Figures, harm: Harm, quote: Quote) -> str:
    where = "" if harm.coverage == 1 else f" {at_coverage(harm.coverage)}"
    rows = counted(harm.rows, "weighted row" if summary.is_weighted else "row")
    return sentence(
        f"{quote(harm.group)}: its mean loss is {loss(harm.value)}{where} ({rows}), against "
        f"{loss(harm.others)} for the other rows: {loss(harm.difference)} more, "
        f"at least {loss(harm.interval[0])} beyond chance (error)."
    )


def _headline(summary: Figures, harm: Harm, quote: Quote) -> str:
    places = places_for(harm.difference)
    whose, happens = _event(summary.audit, harm, quote)
    whose = whose if harm.coverage == 1 else harm.rate.qualified(whose)
    count = f"{harm.count:,} of {harm.rows:,}"
    count = f"by weight; {count} rows" if summary.is_weighted else count
    where = "" if harm.coverage == 1 else f" {at_coverage(harm.coverage)}"
    direction = "fewer" if harm.difference < 0 else "more"
    return sentence(
        f"{quote(harm.group)}: {rate(harm.value, places)} of its {whose} {happens}{where} "
        f"({count}), against {rate(harm.others, places)} for the other rows: "
        f"{points(shown_difference(harm, places), places)} {direction}, "
        f"at least {at_least(harm.least, places)} beyond chance ({harm.figure})."
    )


def _event(audit: Audit, harm: Harm, quote: Quote) -> tuple[str, str]:
    """The rows that a rate is a share of, and what happens to that share."""
    many, classes = audit.num_classes > 2, {"positive": "positive", "negative": "negative"}
    if (index := harm.positive_class) is not None and (many or audit.class_names is not None):
        classes["positive"] = class_title(audit, index, quote)
        classes["negative"] = "" if many else class_title(audit, 1 - index, quote)
    words = harm.rate.among.subject[many], harm.rate.events.predicate[many]
    return words[0].format(**classes), words[1].format(**classes)


def _abstaining(summary: Figures, harm: Harm) -> str:
    if (other := at_other_coverage(summary, harm)) is None:
        return (
            "It comes of abstaining alone." if harm.rate.counts_deferrals else "None is deferred."
        )
    if math.isnan(other.difference):
        return f"{sentence(at_coverage(other.coverage))}, no rows are left to compare."
    start = f"In these rows abstaining {_effect(harm, other)} it: {at_coverage(other.coverage)}, "
    if is_loss(summary.audit, harm.figure):
        return f"{start}{loss(other.value)} against {loss(other.others)}."
    places = places_for(harm.difference)
    difference = shown_difference(other, places)
    return (
        f"{start}{points(difference, places)} {'fewer' if difference < 0 else 'more'} "
        f"({rate(other.value, places)} against {rate(other.others, places)})."
    )


def _effect(harm: Harm, other: Harm) -> str:
    """The change between the two coverages, which is not tested."""
    change = (harm.difference - other.difference) * (1 if other.coverage == 1 else -1)
    change *= math.copysign(1, harm.difference)
    if abs(change) < 0.1 * abs(harm.difference):
        return "hardly changes"
    return "widens" if change > 0 else "narrows"


def abstaining_widens_a_harm(summary: Figures) -> bool:
    pairs = ((harm, at_other_coverage(summary, harm)) for harm in gravest(summary))
    return any(other is not None and _effect(harm, other) == "widens" for harm, other in pairs)


def no_harm(summary: Figures, quote: Quote) -> Iterator[Finding]:
    found = summary.disparities
    if summary.harms or not summary.audit.has_groups:
        return
    if not found.testable.any():
        why = "No outcome of so few rows could have shown it."
        if len(found.groups) < 2:
            why = "It takes a group, and enough other rows of known group to compare it with."
        yield Finding("harm", CAUTION, "Harm cannot be tested.", why)
        return
    # A loss and a share of deferrals have no common scale, and the loss matters more.
    in_losses = summary.audit.has_losses and "error" in found.names and can_test(summary, "error")
    kept = found.testable & torch.tensor(
        [[x.figure == "error" or not in_losses] for x in found.rates]
    )
    highs, rates = found.high.where(kept, -math.inf).max(0)
    tested = kept.any(0).nonzero()[:, 0]
    widest, narrowest = tested[highs[tested].argmax()], tested[highs[tested].argmin()]

    def allowed(group: Tensor) -> str:
        harm = found.at(int(rates[group]), int(group))
        if in_losses:
            return f"{loss(harm.interval[1])} in mean loss for {quote(harm.group)}"
        high, places = harm.interval[1], places_for(harm.interval[1])
        title = figure_title(summary.audit, harm.figure, harm.positive_class, quote)
        rounded_up = math.ceil(high * 10 ** (places + 2)) / 10 ** (places + 2)
        return f"{points(rounded_up, places)} for {quote(harm.group)} ({title})"

    detail = f"The {percent(summary.level)} intervals still allow an excess of {allowed(widest)}"
    if widest != narrowest:
        detail += f", and even for the best-bounded group, of {allowed(narrowest)}"
    figures = ", ".join(figure for figure in found.names if can_test(summary, figure))
    headline = f"No harm was found beyond chance ({figures})."
    yield Finding("harm", WITHIN_CHANCE, headline, f"That is no proof of fairness. {detail}.")


def untestable(summary: Figures, quote: Quote) -> Iterator[Finding]:
    if not summary.disparities.testable.any():
        return
    defers = summary.point.coverage < 1
    rates = [RATES[name] for name in summary.disparities.names]
    figures = [rate.name for rate in rates if can_differ_in(rate, defers, summary.is_by_label)]
    cells = [(group, figure) for figure in figures for group in untested_groups(summary, figure)]
    if cells:
        yield Finding(
            "untestable",
            CAUTION,
            sentence(f"{by_group(cells, quote)} cannot be tested."),
            "With the rows that there are, no outcome could have shown harm.",
        )
    if not defers and summary.audit.has_score and any(rate.counts_deferrals for rate in rates):
        headline = "Deferral cannot be tested: no row is deferred."
        yield Finding("untestable", CAUTION, headline, "The coverage reached is 100%.")


def set_aside(summary: Figures, quote: Quote) -> Iterator[Finding]:
    if small := summary.audit.small_groups:
        yield Finding(
            "small_groups",
            CAUTION,
            f"Set aside as too small, and not judged: {names(small, quote, MOST_LISTED)}.",
            "They take no part in any test, the gap or a gate, but count among the other rows.",
        )


def few_clusters(summary: Figures, _: Quote) -> Iterator[Finding]:
    if (clusters := summary.audit.num_clusters) is not None and clusters < FEW_CLUSTERS:
        yield Finding(
            "clusters",
            CAUTION,
            f"With only {counted(clusters, 'cluster')}, the intervals and tests are rough.",
            f"It takes about {FEW_CLUSTERS} to measure how alike the rows of a cluster are.",
        )


def base_rates(summary: AuditFigures, quote: Quote) -> Iterator[Finding]:
    """Once, for the first harm that unequal base rates could have a part in."""
    found, audit = summary.disparities, summary.audit
    for harm in () if summary.is_by_label else gravest(summary):
        if (index := harm.positive_class) is None or not harm.rate.needs_labels:
            continue
        own, others = found.base_rates[index][:, found.groups.index(harm.group)].tolist()
        odds = own * (1 - others), others * (1 - own)
        if max(odds) > UNLIKE_ODDS * min(odds):
            plain = audit.class_names is None and audit.num_classes == 2
            title = "positive" if plain else class_title(audit, index, quote)
            places = places_for(own - others)
            yield Finding(
                "base_rates",
                OBSERVED,
                f"Base rates differ ({rate(own, places)} {title} for {quote(harm.group)}, "
                f"{rate(others, places)} for the other rows), so equal precision and equal error "
                "rates cannot both hold.",
                "Unless the model is perfect, its precision and its rates of false flags and of "
                "misses cannot all be equal. Choose the rate whose harm matters most in this use.",
            )
            return
