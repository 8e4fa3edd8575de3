"""`fairsel train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from fairsel_fast.cli.errors import keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.options import (
    Dataset,
    MaxCost,
    TrainingFlags,
    applicable,
    goal_of,
    lam_of,
    training_option,
)
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn
from fairsel_fast.cli.progress import reporting

if TYPE_CHECKING:
    from fairsel_fast.training.evaluation import Evaluation

EPOCH_FIGURES = {
    "loss": "loss",
    "penalty": "penalty",
    "validation_accuracy_area": "validation accuracy area",
    "validation_precision_gap_area": "gap area",
}


@takes_flags
def train(
    dataset: Dataset,
    method: Annotated[
        str, typer.Option(help="sufficiency, parity, erm, dro, fams, snn or eiil.")
    ] = "sufficiency",
    seed: Annotated[int, typer.Option(help="Seeds the weights and the order of rows.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder.", show_default="under runs/")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with this run if it was begun before.")
    ] = False,
    lam: Annotated[
        str | None,
        training_option(
            "The weight of the penalty, or of FAMS's divergence. auto: choose on validation rows.",
            "by method",
            "X|auto",
        ),
    ] = None,
    max_cost: MaxCost = None,
    balance: Annotated[
        float | None,
        training_option("0 to 1: draw rare mixes of label and group more often.", "by data set"),
    ] = None,
    *,
    flags: TrainingFlags,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, measure it on the test split, and save the run."""
    from fairsel_fast import training
    from fairsel_fast.report.frontier import search_table
    from fairsel_fast.report.tables import areas_report
    from fairsel_fast.training.comparison.results import option_texts
    from fairsel_fast.training.distributed import is_main_process
    from fairsel_fast.training.folder import default_folder

    with (
        exit_on_bad_input(),
        keywords_as_flags(vars(flags)),
        reporting(quiet=not is_main_process()) as reporter,
    ):
        given = {
            "seed": seed,
            "lam": None if lam is None else lam_of(lam),
            "balance": balance,
            **vars(flags),
        }
        (changes,) = applicable(dataset, [method], given)
        if changes.get("lam") == "auto":
            changes["max_cost"] = goal_of(max_cost=max_cost).max_cost
        elif max_cost is not None:
            warn("--max-cost has no effect unless --lam auto chooses a λ")
        settings = training.make_settings(dataset, method, **changes)
        out = out or default_folder(settings, resume)
        run = training.train(
            settings,
            out=out,
            resume=resume,
            on_epoch=lambda epoch: reporter.say(_summary(epoch, settings.epochs)),
            on_progress=reporter.advance,
        )
    if not is_main_process():
        return

    for warning in run.warnings:
        warn(warning)
    result = run.to_dict()
    if as_json:
        print_json({**result, "run": str(out)})
        return
    extra = {"Sufficiency gap": run.test.sufficiency_gap}
    for name, value in (result["reweighted"] or {}).items():
        extra[f"Reweighted {name.replace('_', ' ')}"] = float("nan") if value is None else value
    if run.search is not None:
        verb = "Kept" if run.search.chosen == run.search.plain else "Chose"
        show(Text(f"{verb} {run.search.chosen}: {run.search.reason}.", style="bold"))
        show(Text(f"Validation split, with a precision counted from {run.search.min_count} flags:"))
        show(search_table(run.search))
    show(Text(f"Test split of {settings.name}, trained with {run.settings.method}", style="bold"))
    if options := run.settings.method_options:
        show(Text(f"Options: {', '.join(option_texts(options.items()))}"))
    typer.echo()
    show(areas_report(run.test.areas, extra))
    typer.echo(_intervals(run.test))
    if run.settings.keep == "best":
        typer.echo(f"Kept epoch {run.kept_epoch}, which had the best validation accuracy area.")
    typer.echo(f"Trained in {run.train_seconds:.1f} s. Saved in {out}")


def _intervals(test: "Evaluation") -> str:
    from fairsel_fast.report.frontier import interval_text

    intervals = (
        f"{name.replace('_', ' ')} {interval_text(test.areas.intervals[name])}"
        for name in ("accuracy", "accuracy_area", "precision_gap_area")
    )
    units = "rows" if test.clusters is None else f"clusters ({len(test.clusters.unique()):,})"
    return f"95% intervals, for the sampling of the test {units}: {'; '.join(intervals)}."


def _summary(epoch: dict[str, Any], epochs: int) -> str:
    figures = [
        f"{title} {'undefined' if epoch[key] is None else format(epoch[key], '.3f')}"
        for key, title in EPOCH_FIGURES.items()
        if key in epoch
    ]
    return f"Epoch {epoch['epoch']}/{epochs}: {', '.join(figures)}"
