"""Who is harmed, in plain words with counts, and what the tests of harm cannot show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairsel_fast.common.display import Paragraph
from fairsel_fast.common.errors import flag_of, with_keywords
from fairsel_fast.common.wording import counted, percent
from fairsel_fast.counts.rates import RATES
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.inputs.identities import Members
from fairsel_fast.inputs.input_warnings import COUNTS_AS_WEIGHTS, score_problems
from fairsel_fast.metrics.measurements import Measurements
from fairsel_fast.metrics.result import Result
from fairsel_fast.metrics.slices import Slice
from fairsel_fast.metrics.uncertainty.harms import Harm, can_differ_in
from fairsel_fast.report.audit.phrases import (
    Quote,
    at_coverage,
    at_least,
    class_title,
    is_loss,
    loss,
    names,
    percentage,
    places_for,
    points,
    rate_title,
    sentence,
    shown_difference,
)

# Findings are shown in this order. Only a test can give "beyond chance" or "within chance".
BEYOND_CHANCE, CAUTION, WITHIN_CHANCE, OBSERVED = FINDING_KINDS = (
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

    @property
    def paragraph(self) -> Paragraph:
        return Paragraph(f"{self.detail} ({self.kind})", self.headline)


def scope(summary: Measurements) -> str:
    text = counted(summary.areas.rows, "weighted row" if summary.is_weighted else "row")
    if (clusters := summary.num_clusters) is not None:
        text += f" from {counted(clusters, 'cluster')}"
    groups = counted(len(summary.areas.groups), "group")
    return f"{text} in {groups}" if summary.has_groups else text


def score_warnings(summary: Measurements, _: Quote) -> Iterator[Finding]:
    """Says so if the score seems reversed or misnamed, or the weights seem to be counts."""
    inputs = summary.inputs
    for each in score_problems(inputs.ranking, inputs.outcomes, counts=inputs.counts):
        yield Finding("score", CAUTION, each.headline, with_keywords(each.advice, flag_of))
    if summary.inputs.weights_look_like_counts:
        headline, advice = COUNTS_AS_WEIGHTS
        yield Finding("weights", CAUTION, headline, with_keywords(advice, flag_of))


def rounded_scores(summary: Measurements) -> Iterator[Finding]:
    if (error := summary.area_error) is None:
        return
    bounds = {"accuracy": error.accuracy_area, "precision gap": error.precision_gap_area}
    # Two digits may round down, so a bound is raised by the most that they can lose.
    texts = [f"the {name} area by at most {1.05 * x:.1e}" for name, x in bounds.items() if x == x]
    detail = "Each decision is exact, and rows with the same rounded score count as tied."
    if isinstance(summary.inputs.groups, Members):
        detail += (
            " A tally does not keep how identities overlap, so the interval and the test of the "
            "precision gap are approximate."
        )
    yield Finding("tally", CAUTION, f"The tally's rounding moved {' and '.join(texts)}.", detail)


def can_test(summary: Measurements, rate: str) -> bool:
    """False if the rate was compared, and no outcome could have shown harm to any group."""
    places = _rates(summary, rate)
    return not places or bool(summary.disparities.testable[places].any())


def untested(summary: Measurements, rates: Sequence[str]) -> list[tuple[GroupName, str]]:
    """Each group and rate that, with some class, can be tested at neither coverage."""
    compared, cells = summary.disparities, []
    for rate in rates:
        by_class: dict[int | None, Tensor] = {}
        for at in _rates(summary, rate):
            key = compared.rates[at].positive_class
            by_class[key] = by_class.get(key, compared.testable[at]) | compared.testable[at]
        tested = torch.stack(list(by_class.values())).all(0)
        cells += [(compared.groups[at], rate) for at in (~tested).nonzero()[:, 0].tolist()]
    return cells


def loss_rates(summary: Measurements) -> Tensor:
    """For each compared rate, whether it is a mean loss."""
    return torch.tensor([is_loss(summary, each.figure) for each in summary.disparities.rates])


def _rates(summary: Measurements, rate: str) -> list[int]:
    return [at for at, each in enumerate(summary.disparities.rates) if each.figure == rate]


def at_other_coverage(summary: Measurements, harm: Harm) -> Harm | None:
    compared = summary.disparities
    for at in _rates(summary, harm.figure):
        _, coverage, positive_class = compared.rates[at]
        if positive_class == harm.positive_class and coverage != harm.coverage:
            return compared.at(at, compared.groups.index(harm.group))
    return None


def by_group(rates: Sequence[tuple[GroupName, str]], quote: Quote) -> str:
    """As in: "a" (fpr, error), "b" (fnr) and 3 more groups."""
    of: dict[GroupName, dict[str, None]] = {}
    for group, rate in rates:
        of.setdefault(group, {})[rate] = None
    shown = [f"{quote(group)} ({', '.join(own)})" for group, own in list(of.items())[:MOST_LISTED]]
    if len(of) > MOST_LISTED:
        shown.append(counted(len(of) - MOST_LISTED, "more group"))
    return names(shown, str)


def harms(summary: Measurements, quote: Quote, most: int) -> Iterator[Finding]:
    """The first `most` spelled out, and then one finding that lists the rest."""
    ranked = summary.disparities.distinct_harms()
    for harm in ranked[:most]:
        yield harm_finding(summary, harm, quote)
    if rest := [(harm.group, harm.figure) for harm in ranked[most:]]:
        headline = f"{counted(len(rest), 'more harm')}: {by_group(rest, quote)}."
        yield Finding("harm", BEYOND_CHANCE, headline, "--tables lists all.")


def harm_finding(summary: Measurements, harm: Harm, quote: Quote) -> Finding:
    words = _loss_headline if is_loss(summary, harm.figure) else _headline
    return Finding("harm", BEYOND_CHANCE, words(summary, harm, quote), abstaining(summary, harm))


def plain_harm(summary: Measurements, harm: Harm, quote: Quote) -> str:
    """The headline without its last clause, which is for those who know the rates' names."""
    rates = harm_finding(summary, harm, quote).headline.rpartition(": ")[0]
    return f"{rates}. That is more than chance explains."


def _loss_headline(summary: Measurements, harm: Harm, quote: Quote) -> str:
    where = "" if harm.coverage == 1 else f" {at_coverage(harm.coverage)}"
    rows = counted(harm.rows, "weighted row" if summary.is_weighted else "row")
    return sentence(
        f"{quote(harm.group)}: its mean loss is {loss(harm.value)}{where} ({rows}), against "
        f"{loss(harm.others)} for the other rows: {loss(harm.difference)} more, "
        f"at least {loss(harm.interval[0])} beyond chance ({harm.figure})."
    )


def _headline(summary: Measurements, harm: Harm, quote: Quote) -> str:
    places = places_for(harm.difference)
    whose, happens = event(summary, harm, quote)
    whose = whose if harm.coverage == 1 else harm.rate.qualified(whose)
    count = f"{harm.count:,} of {harm.rows:,}"
    count = f"by weight; {count} rows" if summary.is_weighted else count
    where = "" if harm.coverage == 1 else f" {at_coverage(harm.coverage)}"
    direction = "fewer" if harm.difference < 0 else "more"
    return sentence(
        f"{quote(harm.group)}: {percentage(harm.value, places)} of its {whose} {happens}{where} "
        f"({count}), against {percentage(harm.others, places)} for the other rows: "
        f"{points(shown_difference(harm, places), places)} {direction}, "
        f"at least {at_least(harm.least, places)} beyond chance ({harm.figure})."
    )


def event(summary: Measurements, harm: Harm | Slice, quote: Quote) -> tuple[str, str]:
    """The rows that a rate is a share of, and what happens to that share."""
    many, classes = summary.inputs.num_classes > 2, {"positive": "positive", "negative": "negative"}
    if (index := harm.positive_class) is not None and (
        many or summary.inputs.class_names is not None
    ):
        classes["positive"] = class_title(summary, index, quote)
        classes["negative"] = "" if many else class_title(summary, 1 - index, quote)
    words = harm.rate.among.subject[many], harm.rate.events.predicate[many]
    return words[0].format(**classes), words[1].format(**classes)


def abstaining(summary: Measurements, harm: Harm) -> str:
    if (other := at_other_coverage(summary, harm)) is None:
        return (
            "It comes of abstaining alone." if harm.rate.counts_deferrals else "None is deferred."
        )
    if math.isnan(other.difference):
        return f"{sentence(at_coverage(other.coverage))}, no rows are left to compare."
    effect = f"{_effect(harm, other)} it"
    if is_widened(summary, harm) and (fall := _own_fall(summary, harm, other)):
        effect = f"{fall}, but widens the difference"
    start = f"In these rows abstaining {effect}: {at_coverage(other.coverage)}, "
    if is_loss(summary, harm.figure):
        return f"{start}{loss(other.value)} against {loss(other.others)}."
    places = places_for(harm.difference)
    difference = shown_difference(other, places)
    return (
        f"{start}{points(difference, places)} {'fewer' if difference < 0 else 'more'} "
        f"({percentage(other.value, places)} against {percentage(other.others, places)})."
    )


def _own_fall(summary: Measurements, harm: Harm, other: Harm) -> str:
    """A difference can widen while the group itself suffers fewer mistakes."""
    full, kept = (harm, other) if harm.coverage == 1 else (other, harm)
    if is_loss(summary, harm.figure):
        return "lowers its mean loss" if kept.value < full.value else ""
    nouns = {(True, False): "false flags", (False, True): "misses"}
    noun = nouns.get((harm.rate.limits_false_flags, harm.rate.limits_misses), "mistakes")
    noun = noun if harm.rate.needs_labels else "flags"
    # Weighted rows stand for unequal numbers of others, so their counts would misstate the fall.
    amount = "" if summary.is_weighted else f" from {full.count:,} to {kept.count:,}"
    return f"cuts its {noun}{amount}" * (kept.count < full.count)


def _effect(harm: Harm, other: Harm) -> str:
    """The change between the two coverages, which is not tested."""
    change = (harm.difference - other.difference) * (1 if other.coverage == 1 else -1)
    change *= math.copysign(1, harm.difference)
    if abs(change) < 0.1 * abs(harm.difference):
        return "hardly changes"
    return "widens" if change > 0 else "narrows"


def is_widened(summary: Measurements, harm: Harm) -> bool:
    other = at_other_coverage(summary, harm)
    if other is None or math.isnan(other.difference):
        return False
    return _effect(harm, other) == "widens"


def no_harm(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    compared = summary.disparities
    if summary.harms or not summary.has_groups:
        return
    if not compared.testable.any():
        why = "No outcome of so few rows could have shown it."
        if len(compared.groups) < 2:
            why = "It takes a group, and enough other rows of known group to compare it with."
        yield Finding("harm", CAUTION, "Harm cannot be tested.", why)
        return
    # A loss and a share of deferrals have no common scale, and the loss matters more.
    losses = compared.testable & loss_rates(summary)[:, None]
    kept = losses if (in_losses := bool(losses.any())) else compared.testable
    highs, worst_rates = compared.high.where(kept, -math.inf).max(0)
    tested = kept.any(0).nonzero()[:, 0]
    widest, narrowest = tested[highs[tested].argmax()], tested[highs[tested].argmin()]

    def allowed(group: Tensor) -> str:
        harm = compared.at(int(worst_rates[group]), int(group))
        if in_losses:
            return f"{loss(harm.interval[1])} in mean loss for {quote(harm.group)}"
        high, places = harm.interval[1], places_for(harm.interval[1])
        title = rate_title(summary, harm.figure, harm.positive_class, quote)
        rounded_up = math.ceil(high * 10 ** (places + 2)) / 10 ** (places + 2)
        return f"{points(rounded_up, places)} for {quote(harm.group)} ({title})"

    detail = f"The {percent(summary.level)} intervals still allow an excess of {allowed(widest)}"
    if widest != narrowest:
        detail += f", and even for the best-bounded group, of {allowed(narrowest)}"
    rates = ", ".join(rate for rate in compared.names if can_test(summary, rate))
    headline = f"No harm was found beyond chance ({rates})."
    yield Finding("harm", WITHIN_CHANCE, headline, f"That is no proof of fairness. {detail}.")


def untestable(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    if not summary.disparities.testable.any():
        return
    defers = summary.point.coverage < 1
    rates = [RATES[name] for name in summary.disparities.names]
    varying = [rate.name for rate in rates if can_differ_in(rate, defers, summary.is_by_label)]
    if cells := untested(summary, varying):
        yield Finding(
            "untestable",
            CAUTION,
            sentence(f"{by_group(cells, quote)} cannot be tested."),
            "With the rows that there are, no outcome could have shown harm.",
        )
    if not defers and summary.has_score and any(rate.counts_deferrals for rate in rates):
        headline = "Deferral cannot be tested: no row is deferred."
        yield Finding("untestable", CAUTION, headline, "The coverage reached is 100%.")


def set_aside(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    if small := summary.small_groups:
        yield Finding(
            "small_groups",
            CAUTION,
            f"Set aside as too small, and not judged: {names(small, quote, MOST_LISTED)}.",
            "They take no part in any test, the gap or a gate, but count among the other rows.",
        )


def few_clusters(summary: Measurements, _: Quote) -> Iterator[Finding]:
    if (clusters := summary.num_clusters) is not None and clusters < FEW_CLUSTERS:
        yield Finding(
            "clusters",
            CAUTION,
            f"With only {counted(clusters, 'cluster')}, the intervals and tests are rough.",
            f"It takes about {FEW_CLUSTERS} to measure how alike the rows of a cluster are.",
        )


def base_rates(summary: Measurements, quote: Quote) -> Iterator[Finding]:
    """Once, for the first harm that unequal base rates could have a part in."""
    compared, inputs = summary.disparities, summary.inputs
    for harm in () if summary.is_by_label else summary.disparities.distinct_harms():
        if (index := harm.positive_class) is None or not harm.rate.needs_labels:
            continue
        own, others = compared.base_rates[index][:, compared.groups.index(harm.group)].tolist()
        odds = own * (1 - others), others * (1 - own)
        if max(odds) > UNLIKE_ODDS * min(odds):
            plain = inputs.class_names is None and inputs.num_classes == 2
            title = "positive" if plain else class_title(summary, index, quote)
            places = places_for(own - others)
            yield Finding(
                "base_rates",
                OBSERVED,
                f"Base rates differ ({percentage(own, places)} {title} for {quote(harm.group)}, "
                f"{percentage(others, places)} for the other rows), so equal precision and equal "
                "error rates cannot both hold.",
                "Unless the model is perfect, its precision and its rates of false flags and of "
                "misses cannot all be equal. Choose the rate whose harm matters most in this use.",
            )
            return
