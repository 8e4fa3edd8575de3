"""`fairsel mend`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns, File
from fairsel_fast.cli.errors import keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.options import MaxCost, goal_of
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show
from fairsel_fast.cli.progress import reporting
from fairsel_fast.common.wording import listed
from fairsel_fast.counts.rates import RATES, rate_named


def _column(text: str, name: str) -> Any:
    return typer.Option(name, help=text, metavar="COL", rich_help_panel="Features")


@takes_flags
def mend(
    file: File,
    columns: Columns,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    rate: Annotated[
        str | None,
        typer.Option(
            "--rate",
            metavar="RATE",
            help=f"Narrow this gap, whatever happens to the others: {', '.join(RATES)}.",
            show_default="the audit's first harm",
        ),
    ] = None,
    use_group: Annotated[
        bool, typer.Option("--use-group", help="Also try remedies that need the group to predict.")
    ] = False,
    features: Annotated[
        list[str] | None,
        _column("An input. Repeatable; '*' stands for the default ones.", "--feature"),
    ] = None,
    ignore: Annotated[list[str] | None, _column("Not an input. Repeatable.", "--ignore")] = None,
    categories: Annotated[
        list[str] | None, _column("An input of categories.", "--category")
    ] = None,
    texts: Annotated[list[str] | None, _column("An input of text.", "--text")] = None,
    max_cost: MaxCost = None,
    min_count: Annotated[
        int | None,
        typer.Option(
            help="Rows that a group's rate must rest on to count in a gap.",
            show_default="30 to 100",
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(help="Gaps are narrowed here, and at full coverage.", show_default="0.8"),
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Save this row of the table.", show_default="the chosen"),
    ] = None,
    seed: Annotated[int, typer.Option(help="Divides the rows between fitting and testing.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Narrow the harm that an audit finds first, and show what each remedy makes worse.

    FILE holds the model's scores for labelled rows that it was not trained on. `fairsel predict`
    applies the folder to new rows.
    """
    with exit_on_bad_input(), reporting() as reporter, keywords_as_flags(["seed", "rate"]):
        _check_columns(columns)
        rate = None if rate is None else rate_named(rate.strip().lower()).name
        goal = goal_of(max_cost=max_cost, min_count=min_count, coverage=coverage)

        from fairsel_fast.data.feature_columns import NamedColumns
        from fairsel_fast.report.mending import mending_report
        from fairsel_fast.training.folder import claim_empty_folder
        from fairsel_fast.training.mending.fitting import mend_rows
        from fairsel_fast.training.mending.result import PICTURE

        named = NamedColumns(*(each or () for each in (features, ignore, categories, texts)))
        with claim_empty_folder(out) as draft:
            rows, progress = columns.read(file), reporter.advance
            mending = mend_rows(
                rows, named, goal, rate=rate, use_group=use_group, seed=seed, on_progress=progress
            )
            kept = mending.named(keep)
            mending.write(draft, kept)

    if as_json:
        print_json(
            {**mending.to_dict(), "saved": kept.name, "out": str(out), "figure": str(out / PICTURE)}
        )
        return
    show(mending_report(mending, kept.name))
    typer.echo(f"Saved {kept.name} in {out}, with {PICTURE}. To apply it:")
    typer.echo(f"  fairsel predict {shlex.quote(str(out))} NEW_ROWS --out NEW_FILE")
    typer.echo(f"NEW_ROWS needs the column{'s' * (len(kept.columns) > 1)} {listed(kept.columns)}.")


def _check_columns(columns: Columns) -> None:
    if columns.confidence or columns.prediction or columns.correct:
        raise ValueError("mend needs a score for label 1; use --logit, --prob or --score")
    if columns.count is not None:
        raise ValueError("mend takes no --count: it divides and fits rows, so give it those")
    if columns.by_label:
        raise ValueError(
            "mend takes no --by-label: the label is not known when a remedy is applied"
        )
    if not (columns.group or columns.identity):
        raise ValueError("name the groups with --group COL, or --identity COLS if they overlap")
