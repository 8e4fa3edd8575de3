"""What calibration changed, as terminal tables."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fairsel_fast.common.wording import figure, first_few, printable
from fairsel_fast.decisions.calibration_effect import CalibrationEffect, Changes
from fairsel_fast.decisions.calibrator import GroupCalibrator
from fairsel_fast.inputs.groups import GroupName
from fairsel_fast.report.tables import numbers_table

COUNTS = {
    "true_positives": "True\npositive",
    "false_positives": "False\npositive",
    "false_negatives": "False\nnegative",
    "true_negatives": "True\nnegative",
}
SHOWN_GROUPS, LISTED_GROUPS = 20, 8
CONDITIONS = (
    "The maps need each row's group at prediction time, and hold only for rows like the labelled "
    "ones that they were fitted on. Calibration by group promises nothing about the precision gap."
)


def effect_report(title: str, effect: CalibrationEffect) -> Group:
    def moved(name: GroupName) -> int:
        return effect.groups[name].now_positive + effect.groups[name].now_negative

    most = set(sorted(effect.groups, key=moved, reverse=True)[:SHOWN_GROUPS])
    lines = [(printable(name), each) for name, each in effect.groups.items() if name in most]
    lines.append(("All rows", effect.overall))
    parts: list[RenderableType] = [Text(title, style="bold")]
    parts += [_confusion(lines), _metrics(effect)] if effect.figures else [_moves(lines)]
    if len(most) < len(effect.groups):
        shown = f"{len(most)} of {len(effect.groups):,} groups"
        parts.append(Text(f"Shown: the {shown} with the most changes. --json has them all."))
    overall = effect.overall
    parts.append(
        Text(
            f"Decisions changed: {overall.now_positive:,} to positive and "
            f"{overall.now_negative:,} to negative, of {overall.rows:,}.\n"
        )
    )
    return Group(*parts)


def cautions(calibrator: GroupCalibrator, effects: Sequence[CalibrationEffect]) -> Iterator[str]:
    """Where a group did not get the map that a user would assume."""
    fits, least = calibrator.groups, calibrator.min_group_size
    pooled = calibrator.pooled_groups
    unseen = {name: None for each in effects for name in each.groups if each.maps[name] == "unseen"}
    kinds: dict[str, list[GroupName]] = {
        f"Pooled map for groups under {least:,} rows": [x for x in pooled if fits[x].rows < least],
        "Pooled map for groups with only one label": [x for x in pooled if fits[x].rows >= least],
        "Pooled map for groups that fitting did not see": list(unseen),
        "One probability for all rows, as the score does not rise with the label": [
            name for name, fit in fits.items() if fit.map and fit.map.is_flat
        ],
    }
    for start, names in kinds.items():
        if names:
            yield f"{start}: {first_few(names, LISTED_GROUPS)}."
    if calibrator.pooled and calibrator.pooled.is_flat:
        yield "The pooled map is flat. Does a higher score mean label 1?"


def _confusion(lines: Sequence[tuple[str, Changes]]) -> Table:
    table = numbers_table("Group", ["", *COUNTS.values()])
    for name, changes in lines:
        for shown, when in ((name, "before"), ("", "after")):
            counts = getattr(changes, when)
            table.add_row(Text(shown), when, *(f"{counts[key]:,}" for key in COUNTS))
    return table


def _moves(lines: Sequence[tuple[str, Changes]]) -> Table:
    table = numbers_table("Group", ["Rows", "Now positive", "Now negative"])
    for name, each in lines:
        counts = each.rows, each.now_positive, each.now_negative
        table.add_row(Text(name), *(f"{count:,}" for count in counts))
    return table


def _metrics(effect: CalibrationEffect) -> Table:
    table = numbers_table("", ["Before", "After"])
    for name, values in effect.figures.items():
        if "_gap" in name and not effect.groups:
            continue
        table.add_row(name.replace("_", " ").capitalize(), *map(figure, values))
    return table
