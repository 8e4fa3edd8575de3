"""A comparison of methods as terminal tables, with warnings about any of its rows."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import counted, first_few, printable
from fairsel_fast.report.frontier import findings, frontier_legend, frontier_table, search_table
from fairsel_fast.report.tables import numbers_table
from fairsel_fast.training.comparison.results import Comparison, Row, Spread, option_texts

AREA_TITLES = {"accuracy_area": "Accuracy\narea", "precision_gap_area": "Precision\ngap area"}
SCORE_TITLES = {"accuracy": "Accuracy", "sufficiency_gap": "Sufficiency\ngap"}
# With fewer predicted positives, one more error moves a precision by over 0.03.
FEW_POSITIVES = 30
GROUPS_IN_A_NOTE = 5


def comparison_report(comparison: Comparison) -> Group:
    """The choice, the areas and rates that it can be judged by, and then the other scores."""
    rows, seeds, test = comparison.rows, len(comparison.seeds), comparison.frontiers["test"]
    over = "one seed" if seeds == 1 else f"means over {seeds} seeds"
    parts: list[RenderableType] = []
    if test.chosen is not None and rows[1:]:
        verb = "Keep" if test.chosen == test.plain else "Choose"
        parts += [Text(f"{verb} {test.chosen}: {test.reason}.", style="bold")]
        parts += [*map(Text, findings(test)), Text()]
    if (validation := comparison.frontiers.get("validation")) and rows[1:]:
        parts += [Text("Validation split: choose settings here", style="bold")]
        parts += [search_table(validation)]
        parts += [_scores(comparison, "validation")] if _offers_a_choice(rows) else []
    parts += [Text(f"Test split of {printable(comparison.dataset)}: {over}", style="bold")]
    parts += [frontier_table(test), *map(Text, frontier_legend(test)), Text()]
    if not comparison.is_steady("test"):
        counted_from = counted(comparison.goal.min_count, "flag")
        title = f"Flags are too few for that gap, so here a precision counts from {counted_from}"
        parts += [Text(title, style="bold"), _areas(rows, "test")]
    parts += [_scores(comparison, "test"), *_cautions(rows)]
    if rows[0].trials[0].measured("reweighted"):
        title = "Test split, reweighted to the training rows' mix of labels and groups"
        parts += [Text(title, style="bold"), _areas(rows, "reweighted")]
    parts += [Text(warning, style="yellow") for warning in _warnings(rows)]
    return Group(*parts, *map(Text, _legend(rows)))


def _offers_a_choice(rows: Sequence[Row]) -> bool:
    """Between a method's settings, or between calibrators."""
    calibrated = [row.method for row in rows if row.calibration]
    kinds = [row.kind for row in rows]
    return any(len(set(names)) < len(names) for names in (calibrated, kinds))


def _scores(comparison: Comparison, split: str) -> Table:
    """What the frontier does not show. Only the test split's predictions give a baseline."""
    rows, is_test = comparison.rows, split == "test"
    columns = {
        title: [_spread(row.spread(name, split)) for row in rows]
        for name, title in SCORE_TITLES.items()
    }
    if is_test:
        chance = (gaps.spreads()["null_sufficiency_gap"].mean for gaps in comparison.gaps)
        columns["By\nchance"] = [_spread(Spread([mean])) for mean in chance]
        columns["Fewest\npos."] = [f"{row.fewest_positives():,}" for row in rows]
    if is_test and any(row.paper for row in rows):
        papers = (row.paper or () for row in rows)
        columns["Paper's\nareas"] = ["/".join(f"{x:.3f}"[1:] for x in areas) for areas in papers]
    table = numbers_table("Method", columns)
    for row, *cells in zip(rows, *columns.values(), strict=True):
        is_flagged = is_test and any(_flags(row))
        table.add_row(Text(f"{row.name} !", "yellow") if is_flagged else Text(row.name), *cells)
    return table


def _cautions(rows: Sequence[Row]) -> Iterator[Text]:
    flagged: dict[str, list[str]] = {}
    for row in rows:
        for flag in _flags(row):
            flagged.setdefault(flag, []).append(row.name)
    return (Text(f"! {', '.join(names)}: {flag}", "yellow") for flag, names in flagged.items())


def _areas(rows: Sequence[Row], split: str) -> Table:
    table = numbers_table("Method", AREA_TITLES.values())
    for row in rows:
        table.add_row(Text(row.name), *(_spread(row.spread(area, split)) for area in AREA_TITLES))
    return table


def _flags(row: Row) -> Iterator[str]:
    """A small gap is no merit in a model that has stopped predicting positive for a group."""
    undefined = row.undefined_groups()
    if undefined:
        listed = [f"{printable(group)} ({_seeds(seeds)})" for group, seeds in undefined.items()]
        yield (
            f"precision is never defined for {first_few(listed, GROUPS_IN_A_NOTE)}. "
            "A group with no predicted positives takes no part in the gap."
        )
    elif row.fewest_positives() < FEW_POSITIVES:
        yield f"a group has under {FEW_POSITIVES} predicted positives, so the gap is noisy."
    gaps = row.spread("precision_gap_area")
    if 0 < len(gaps.defined) < len(gaps.values):
        yield f"the gap is defined in only {len(gaps.defined)} of {len(gaps.values)} seeds."


def _warnings(rows: Sequence[Row]) -> Iterator[str]:
    """Of warnings that differ only in their numbers, the first stands for all."""
    first: dict[str, str] = {}
    given_by: dict[str, dict[str, list[int]]] = {}
    for row in rows:
        for trial in row.trials:
            for warning in trial.metrics["warnings"]:
                kind = re.sub(r"-?\d[\d.,e+-]*", "", warning)
                first.setdefault(kind, warning)
                given_by.setdefault(kind, {}).setdefault(row.name, []).append(trial.seed)
    for kind, warning in first.items():
        names_by_seeds: dict[str, list[str]] = {}
        for name, seeds in given_by[kind].items():
            names_by_seeds.setdefault(_seeds(list(dict.fromkeys(seeds))), []).append(name)
        who = (f"{', '.join(names)} warned in {seeds}" for seeds, names in names_by_seeds.items())
        yield f"{'; '.join(who)}. The first: {warning}"


def _legend(rows: Sequence[Row]) -> Iterator[str]:
    yield "Fewest pos.: the fewest rows predicted positive in any group and seed."
    yield "By chance: the sufficiency gap left when the groups are shuffled within each score bin."
    if calibrated := [row for row in rows if row.calibration]:
        suffixes = ", ".join(dict.fromkeys(f"+{row.calibration}" for row in calibrated))
        metrics = calibrated[0].trials[0].metrics  # The rows alone decide which groups are pooled.
        pooled, groups = len(metrics["pooled_groups"]), len(metrics["groups"])
        yield (
            f"{suffixes}: calibrated by group on the validation rows, so it needs the "
            "group at prediction time."
            + (f" {pooled} of {groups} groups take the pooled map." if pooled else "")
        )
    for row in rows:
        if searches := [x.metrics["search"]["chosen"] for x in row.trials if "search" in x.metrics]:
            yield f"{row.name} chose, seed by seed: {', '.join(searches)}."
    if any(row.paper for row in rows):
        yield (
            "Paper's areas: quoted from Table 2 of Lee, Bu et al. (2021), not measured here. Its "
            "gap counts a precision from 1 flag, as `results` in comparison.json does by default."
        )
    if any(row.options.get("balance") for row in rows):
        yield "With balance above 0, rare rows are drawn more often. The paper's method has 0."
    for row in {row.method: row for row in rows}.values():
        shared = option_texts(item for item in row.options.items() if item[0] not in row.shown)
        if shared:
            yield f"Options of {row.method}: {', '.join(shared)}."


def _spread(spread: Spread) -> str:
    if spread.mean is None:
        return "undefined"
    return f"{spread.mean:.3f}" + ("" if spread.std is None else f" ± {spread.std:.3f}")


def _seeds(seeds: Sequence[int]) -> str:
    return f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"
