"""`fairsel mend`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns, File
from fairsel_fast.cli.errors import keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.options import Coverage, MaxCost, MinCount, goal_of
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show
from fairsel_fast.cli.progress import reporting
from fairsel_fast.common.wording import listed


def _column(text: str, name: str) -> Any:
    return typer.Option(name, help=text, metavar="COL", rich_help_panel="Features")


@takes_flags
def mend(
    file: File,
    columns: Columns,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    features: Annotated[
        list[str] | None,
        _column("An input. Repeatable; all other columns by default.", "--feature"),
    ] = None,
    ignore: Annotated[list[str] | None, _column("Not an input. Repeatable.", "--ignore")] = None,
    categories: Annotated[
        list[str] | None, _column("An input of categories.", "--category")
    ] = None,
    texts: Annotated[list[str] | None, _column("An input of text.", "--text")] = None,
    use_group: Annotated[
        bool, typer.Option("--use-group", help="Also try calibration, which needs the group.")
    ] = False,
    max_cost: MaxCost = None,
    min_count: MinCount = None,
    coverage: Coverage = None,
    keep: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Save this row of the table.", show_default="the chosen"),
    ] = None,
    seed: Annotated[int, typer.Option(help="Divides the rows, and starts the corrections.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Narrow a finished model's precision gap, and show what each remedy makes worse.

    FILE holds the model's scores for labelled rows that it was not trained on. `fairsel predict`
    applies the folder to new rows.
    """
    with exit_on_bad_input(), reporting() as reporter, keywords_as_flags(["seed"]):
        _check_columns(columns)
        goal = goal_of(max_cost=max_cost, min_count=min_count, coverage=coverage)

        from fairsel_fast.report.frontier import mending_report
        from fairsel_fast.training.folder import claim_empty_folder
        from fairsel_fast.training.mending.fitting import PICTURE, mend_rows

        named = [each or () for each in (features, ignore, categories, texts)]
        with claim_empty_folder(out):
            rows, progress = columns.read(file), reporter.advance
            mending = mend_rows(
                rows, named, goal, use_group=use_group, seed=seed, on_progress=progress
            )
            kept = mending.named(keep)
            mending.write(out, kept)

    if as_json:
        print_json(
            {**mending.to_dict(), "saved": kept.name, "out": str(out), "figure": str(out / PICTURE)}
        )
        return
    show(mending_report(mending.validation, mending.test))
    typer.echo(f"Saved {kept.name} in {out}, with {PICTURE}. To apply it:")
    typer.echo(f"  fairsel predict {shlex.quote(str(out))} NEW_ROWS --out NEW_FILE")
    typer.echo(f"NEW_ROWS needs the column{'s' * (len(kept.columns) > 1)} {listed(kept.columns)}.")


def _check_columns(columns: Columns) -> None:
    if columns.confidence or columns.prediction or columns.correct:
        raise ValueError("mend needs a score for label 1; use --logit, --prob or --score")
    if columns.by_label:
        raise ValueError("mend takes no --by-label: a group of one label has no precision to mend")
    if not (columns.group or columns.identity):
        raise ValueError("name the groups with --group COL, or --identity COLS if they overlap")
