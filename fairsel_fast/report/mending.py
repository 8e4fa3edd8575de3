"""What `mend` did, in the audit's words: the harm before and after, and what got worse."""

import math
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import first_few, shortened
from fairsel_fast.counts.rates import RATES
from fairsel_fast.metrics.uncertainty.harms import Harm
from fairsel_fast.report.audit.phrases import at_coverage, quoted, sentence
from fairsel_fast.report.tables import numbers_table
from fairsel_fast.training.frontier import LEAST_COUNT
from fairsel_fast.training.mending.effects import AUDITED, SELECTION, WORTH_SAYING, Effect
from fairsel_fast.training.mending.result import OWN, Mending

MOST_GROUPS, LONGEST_NAME, MOST_RISES, MOST_FEATURES = 6, 14, 4, 3
LAW = "In some fields, such as lending and hiring, the law restricts both kinds of remedy."


def mending_report(mending: Mending, kept: str) -> Group:
    """The answer, and then the evidence of the test rows. `kept` names the remedy that is saved."""
    parts: list[RenderableType] = [Text(_answer(mending), style="bold")]
    if (harm := mending.harm) is None or len(mending.test) == 1:
        return Group(*parts)
    if kept != mending.chosen:
        parts.append(Text(f"What follows is about {kept}, which --keep names."))
    if kept != OWN:
        parts += map(Text, (*_gains(mending, harm, kept), *_losses(mending, kept)))
    parts += map(Text, (*_price_of_more(mending, harm, kept), *_what_it_reads(mending, kept)))
    parts += [_remedies_table(mending, harm), Text(_legend(mending))]
    return Group(*parts, *([] if kept == OWN else [_groups_table(mending, harm, kept)]))


def _answer(mending: Mending) -> str:
    if (harm := mending.harm) is None:
        if mending.rate is not None:
            return (
                f"Leave the model alone: no group's {mending.rate.in_prose} differs from the other "
                "rows' beyond chance. That is no proof of fairness, if the groups have few rows."
            )
        answer = "Leave the model alone: no group has more wrong decisions beyond chance."
        if (other := mending.other_harm) is None:
            return f"{answer} That is no proof of fairness, if the groups have few rows."
        more = f"{sentence(quoted(other.group))} is deferred more often"
        return f"{answer} {more}, which --rate {other.figure} would narrow."
    aim = f"the {harm.rate.in_prose} of {quoted(harm.group)}"
    aim += ", the audit's first harm" if mending.is_guarded else ""
    if mending.chosen != OWN:
        return f"Use {mending.chosen}. It mends {aim}."
    if len(mending.test) == 1:
        return (
            f"No remedy could be tried for {aim}. The table has no feature that could tell the "
            "groups apart. Add such columns, or allow --use-group."
        )
    reads_group = any(remedy.needs_group for remedy in mending.remedies.values())
    return (
        f"No remedy mends {aim}, within the limits, so the model is left alone and the harm stays. "
        f"The table says why each failed.{'' if reads_group else ' --use-group may do better.'}"
    )


def _gains(mending: Mending, harm: Harm, kept: str) -> Iterator[str]:
    before, after = mending.test[OWN], mending.test[kept]
    yield f"On {len(mending.test_rows):,} test rows, which had no part in fitting it:"
    classes = {"positive": "positive", "negative": "negative"}
    whose = harm.rate.among.subject[0].format(**classes)
    happens = harm.rate.events.predicate[0].format(**classes)
    for was, now, (by, ends) in zip(before.harms, after.harms, after.narrowed, strict=False):
        own = whose if now.coverage == 1 else harm.rate.qualified(whose)
        start = f"- {sentence(at_coverage(now.coverage))}"
        if math.isnan(by):
            yield f"{start}, {quoted(harm.group)} has too few {own} to compare."
            continue
        interval = "too few rows for an interval"
        if not math.isnan(ends[0]):
            interval = f"95% interval {100 * ends[0]:.1f} to {100 * ends[1]:.1f}"
        earlier = f"{'down' if now.value < was.value else 'up'} from {was.value:.1%}"
        earlier = "as before" if f"{now.value:.1%}" == f"{was.value:.1%}" else earlier
        if abs(now.coverage - was.coverage) >= 0.01:  # Tied scores are deferred together.
            earlier += f" {at_coverage(was.coverage)}"
        change = "swing" if was.difference * now.difference < 0 else "gain"
        yield (
            f"{start}, {now.value:.1%} of the {own} of {quoted(harm.group)} {happens}, "
            f"{earlier}. The other rows go "
            f"from {was.others:.1%} to {now.others:.1%}. So the difference goes from "
            f"{100 * was.difference:.1f} points to {100 * now.difference:.1f}, a {change} of "
            f"{100 * by:.1f} ({interval})."
        )
    if not any(low > 0 for _, (low, _) in after.narrowed):
        yield "- These rows do not confirm the gain, since on them it is within noise."
    flagged = (x.values[0, x.rates.index(SELECTION), -1] for x in (before, after))
    over = ", which on these rows is past --max-cost" * (after.cost > mending.goal.max_cost)
    yield (
        f"- The accuracy area goes from {before.accuracy_area:.3f} to {after.accuracy_area:.3f}"
        f"{over}, and the share flagged from {' to '.join(f'{x:.1%}' for x in flagged)}."
    )


def _losses(mending: Mending, kept: str) -> Iterator[str]:
    before, after = mending.test[OWN], mending.test[kept]
    yield (
        f"What gets worse by {100 * WORTH_SAYING:g} points or more, in rates of {LEAST_COUNT} "
        "rows or more:"
    )
    for coverage in dict.fromkeys(after.coverages):
        rises = [
            f"the {RATES[x.rate].in_prose} of {quoted(x.group)} "
            f"from {x.before:.1%} to {x.after:.1%}"
            for x in after.rises(before)
            if x.coverage == coverage
        ]
        yield f"- {sentence(at_coverage(coverage))}: {first_few(rises, MOST_RISES) or 'nothing'}."
    (was, was_in), (now, now_in) = (
        max((x.gap(r), r.name) for r in AUDITED) for x in (before, after)
    )
    yield f"The largest gap was {_points(was)} in {was_in}, and is now {_points(now)} in {now_in}."


def _price_of_more(mending: Mending, harm: Harm, kept: str) -> Iterator[str]:
    """What the guard on the other gaps gives up."""
    fitted = mending.validation
    guarded_out = [x for x, e in fitted.items() if x.startswith("full") and e.is_only_too_wide]
    best = min(guarded_out, key=lambda x: fitted[x].gap(harm.rate) + fitted[x].cost, default=kept)
    if fitted[kept].gap(harm.rate) - fitted[best].gap(harm.rate) < WORTH_SAYING:
        return
    full, (other_gap, other) = mending.test[best], mending.test[best].largest_other_gap(harm.rate)
    yield (
        "By default no gap may grow past the largest before, and here that limits the gain. "
        f"--rate {harm.figure} lifts that limit. It would leave a gap in {harm.rate.in_prose} of "
        f"{_points(full.gap(harm.rate))}, in place of "
        f"{_points(mending.test[kept].gap(harm.rate))}. It would take the gap in {other} from "
        f"{_points(mending.test[OWN].gap(RATES[other]))} to {_points(other_gap)}, and cost "
        f"{full.cost:.3f} of accuracy area."
    )


def _what_it_reads(mending: Mending, kept: str) -> Iterator[str]:
    if mending.remedies[kept].needs_group:
        yield (
            "This remedy needs each row's group at prediction time, and one without the group "
            f"would still act through its proxies. {LAW}"
        )
    elif kept != OWN:
        shares = list(mending.leans_on[kept].items())[:MOST_FEATURES]
        leans = ", ".join(f"{name!r} ({share:.0%})" for name, share in shares)
        yield (
            "This remedy does not read the group, but it acts through the group's proxies, and "
            f"leans most on {leans}. {LAW}"
        )


def _remedies_table(mending: Mending, harm: Harm) -> Table:
    table = numbers_table("Remedy", [f"Gap in\n{harm.figure}", "Largest\nother gap", "Cost"])
    table.add_column("")
    for name, effect in mending.test.items():
        gap, rate = effect.largest_other_gap(harm.rate)
        is_chosen = name == mending.chosen
        figures = f"{100 * effect.gap(harm.rate):.1f}", f"{rate} {100 * gap:4.1f}"
        remark = "chosen" if is_chosen else effect.objection or ""
        style = "bold" if is_chosen else ""
        table.add_row(name, *figures, f"{effect.cost:.4f}", remark, style=style)
    return table


def _legend(mending: Mending) -> str:
    where = at_coverage(mending.goal.coverage)
    if mending.goal.coverage < 1:
        where = f"the larger of those with nothing deferred and {where}"
    return (
        "A gap is the highest group's rate minus the lowest's, in points, on the test rows. It is "
        f"{where}. The cost is in accuracy area, and the remarks come from the other rows."
    )


def _groups_table(mending: Mending, harm: Harm, kept: str) -> Table:
    before, after = mending.test[OWN], mending.test[kept]
    rates = list(dict.fromkeys([harm.rate, *(rate for rate in AUDITED if rate.name != "error")]))
    table = numbers_table("Group", ["Coverage", *(f"{rate.name} %" for rate in rates[:4])])
    sizes = before.rows[0, before.rates.index(SELECTION)]
    order = sorted(
        range(len(before.groups)), key=lambda x: (before.groups[x] != harm.group, -sizes[x])
    )
    for group in sorted(order[:MOST_GROUPS]):
        for at, coverage in enumerate(dict.fromkeys(before.coverages)):
            name = "" if at else shortened(before.groups[group], LONGEST_NAME)
            cells = (_change(before, after, (at, before.rates.index(x), group)) for x in rates[:4])
            table.add_row(Text(name), f"{coverage:.0%}", *cells)
    if len(order) > MOST_GROUPS:
        table.caption = f"{MOST_GROUPS} of the {len(order):,} groups; --json has them all."
    return table


def _change(before: Effect, after: Effect, place: tuple[int, int, int]) -> str:
    values = (100 * effect.values[place] for effect in (before, after))
    return " → ".join("none" if math.isnan(x) else f"{x:2.0f}" for x in values)


def _points(gap: float) -> str:
    return f"{100 * gap:.1f} points"
