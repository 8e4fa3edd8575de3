"""What `fairsel threshold` does with a rule in use: --check, --history and --sql."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairsel_fast.cli.columns import Columns
from fairsel_fast.cli.errors import errors_in_flags, keywords_as_flags
from fairsel_fast.cli.saved import SavedRule, refuse_fitted_rows

if TYPE_CHECKING:
    import torch
    from rich.console import Group

    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.decisions.watching.check import RuleCheck
    from fairsel_fast.decisions.watching.monitor import Watch
    from fairsel_fast.decisions.watching.spot_check import SpotCheck

NOTHING_JUDGED = 4


def check(
    saved: SavedRule,
    file: Path,
    columns: Columns,
    device: "torch.device",
    options: dict[str, Any],
    label_chance: str | None,
    history: Path | None,
) -> "RuleCheck | Watch":
    from fairsel_fast.decisions.watching.monitor import Monitor

    columns = saved.with_groups(columns, file, same="max_risk" not in options)
    columns = saved.with_clusters(columns, file)
    predictions = saved.read(file, columns, labels=None, partly=True)
    refuse_fitted_rows(predictions)
    arguments = predictions.arguments_on(device) | saved.by_argument(predictions)
    if (weights := arguments.pop("weights", None)) is None:
        arguments |= saved.chance_arguments(predictions, columns, label_chance)
    elif label_chance is not None or not weights.all() or not columns.has_labels:
        raise ValueError(
            "with --check, a weight is how many rows a labelled row stands for; it must be above "
            "0, and takes the place of --label-chance"
        )
    else:
        arguments |= {"label_chance": weights.min() / weights, "to_label": weights > 0}
    with keywords_as_flags(options), errors_in_flags(predictions):
        if history is None:
            return saved.rule.check(**arguments, **options)
        options = {name: value for name, value in options.items() if name != "positive_class"}
        monitor = Monitor(saved.rule, **options)
        if history.exists():
            monitor.check_same_watch(earlier := Monitor.load(history), history)
            monitor = earlier
        notes = monitor.update(**arguments, name=file.name).notes
        monitor.save(history)
        return monitor.status(notes)


def shown(rule: "ThresholdRule", checked: "RuleCheck | Watch", report: Path | None) -> "Group":
    """The text of a check. It also draws the `report` of a history."""
    from fairsel_fast.decisions.watching.check import RuleCheck
    from fairsel_fast.report import watching

    if isinstance(checked, RuleCheck):
        return watching.check_report(rule, checked)
    if report is not None:
        from fairsel_fast.report.figures.history import save_history

        save_history(checked, report)
    return watching.history_report(checked)


def spot_check_shown(drawn: "SpotCheck") -> "Group":
    from fairsel_fast.report.watching import spot_check_report

    return spot_check_report(drawn)


def exit_status(checked: "RuleCheck | Watch") -> int:
    """A check that saw none of the rows it needed must not pass for one that found nothing."""
    if not checked:
        return 1
    is_judged = (x.status != "labels missing" and x.tested for x in checked.limits)
    return 0 if any(is_judged) else NOTHING_JUDGED


def sql_of(saved: SavedRule, columns: Columns) -> str:
    """The flags for the scores name columns that were renamed."""
    if not (columns.score_kinds() or saved.scores):
        raise ValueError(f"name the column of scores with --{saved.rule.scale.kind.flag} COL")
    columns = saved.columns(columns)
    return saved.rule.sql(getattr(columns, saved.rule.scale.kind.flag), columns.prediction)
