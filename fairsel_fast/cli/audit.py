"""`fairsel audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns, File, takes_columns
from fairsel_fast.cli.errors import errors_in_flags, keywords_as_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn
from fairsel_fast.cli.progress import reporting

if TYPE_CHECKING:
    from fairsel_fast.data.predictions import Predictions
    from fairsel_fast.metrics import Audit

_DRAWS = "1,000, or 200 past 250,000 rows"


def _option(panel: str, metavar: str, text: str, default: str | bool = True) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default, rich_help_panel=panel)


_MEASURED, _CHANCE, _RESULTS = "What is measured", "Chance", "Comparing, reporting and gating"


@takes_columns
def audit(
    file: File,
    columns: Columns,
    against: Annotated[
        list[str] | None, _option(_RESULTS, "FILE|COL", "Another model's scores for these rows.")
    ] = None,
    report: Annotated[
        Path | None, _option(_RESULTS, "OUT.html", "Also write one self-contained page.")
    ] = None,
    fail_above: Annotated[
        float | None,
        _option(
            _RESULTS,
            "X",
            "Exit with 1 if the gap exceeds chance by more than this, or a precision is undefined.",
        ),
    ] = None,
    min_count: Annotated[
        int, _option(_MEASURED, "N", "Predicted positives that a group needs to have a precision.")
    ] = 1,
    positive_class: Annotated[
        int, _option(_MEASURED, "K", "The class whose precision counts.")
    ] = 1,
    at_coverage: Annotated[
        float, _option(_MEASURED, "C", "Count deferrals and risk at this coverage.")
    ] = 0.8,
    at_risk: Annotated[
        float, _option(_MEASURED, "R", "Find the most coverage within this error rate.")
    ] = 0.05,
    convention: Annotated[
        str, _option(_MEASURED, "NAME", "Of AURC: fairsel, torch-uncertainty or fd-shifts.")
    ] = "fairsel",
    resamples: Annotated[
        int | None, _option(_CHANCE, "N", "Resamples for the intervals; 0 for none.", _DRAWS)
    ] = None,
    permutations: Annotated[
        int | None, _option(_CHANCE, "N", "Shuffles for the test; 0 for none.", _DRAWS)
    ] = None,
    level: Annotated[float, _option(_CHANCE, "L", "Of the intervals; tests are at 1 − L.")] = 0.95,
    seed: Annotated[int, _option(_CHANCE, "N", "For resamples and shuffles.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Find which groups are hurt as a model abstains, and whether that exceeds chance."""
    options: dict[str, Any] = {
        "at_coverage": at_coverage,
        "at_risk": at_risk,
        "convention": convention,
        "resamples": resamples,
        "permutations": permutations,
        "level": level,
        "seed": seed,
    }
    flags = [*options, "fail_above", "min_count", "positive_class"]
    with exit_on_bad_input(), reporting(), keywords_as_flags(flags):
        if fail_above is not None and permutations == 0:
            raise ValueError("--fail-above needs shuffles, which --permutations 0 turns off")
        if fail_above is not None and columns.by_label:
            raise ValueError("--fail-above needs a precision gap, and --by-label leaves none")
        predictions = columns.read(file)

        from fairsel_fast.report.audit.gate import checked_limit
        from fairsel_fast.report.audit.page import check_page_name
        from fairsel_fast.report.audit.summary import summarize
        from fairsel_fast.report.audit.terminal import summary_report

        if fail_above is not None:
            checked_limit(fail_above)
        if report is not None:
            check_page_name(report)
        if _look_like_counts(predictions.weights) and (resamples, permutations) != (0, 0):
            warn(
                "the weights are whole numbers. If they count repeated rows, give each its own "
                "line: intervals, tests and the gate take a line for one observation, and would "
                "miss a real gap."
            )
        ours = _audit_of(predictions, min_count, positive_class)
        options["name"] = file.name
        if against:
            other = columns.read_against(predictions, against)
            options["against"] = _audit_of(other, min_count, positive_class)
            options["name"], options["against_name"] = _model_names(
                predictions, other, columns, against
            )
        summary = summarize(ours, **options)
        gate = None if fail_above is None else summary.gate(fail_above)
        if report is not None:
            summary.write_html(report, gate=gate)

    if as_json:
        print_json({**summary.to_dict(), "gate": None if gate is None else gate.to_dict()})
    else:
        show(summary_report(summary))
    if report is not None:
        typer.echo(f"Wrote the report to {report}", err=True)
    if gate is not None:
        typer.echo(str(gate), err=True)
        raise typer.Exit(0 if gate.passed else 1)


def _look_like_counts(weights: Any) -> bool:
    return weights is not None and weights.max() > 1 and not (weights % 1).any()


def _audit_of(predictions: "Predictions", min_count: int, positive_class: int) -> "Audit":
    from fairsel_fast.metrics import Audit

    with errors_in_flags(predictions):
        return Audit(**predictions.arguments, min_count=min_count, positive_class=positive_class)


def _model_names(
    ours: "Predictions", theirs: "Predictions", columns: Columns, against: list[str]
) -> tuple[str, str]:
    """By what tells the two apart: their columns, their files' names, or else their paths."""
    if ours.path == theirs.path:
        scores = [name for names in columns.score_columns().values() for name in names]
        return f"{', '.join(scores)} in {ours.path.name}", ", ".join(against)
    if ours.path.name == theirs.path.name:
        return str(ours.path), str(theirs.path)
    return ours.path.name, theirs.path.name
