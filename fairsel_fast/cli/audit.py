"""`fairsel audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show

KINDS = (
    "--logit COL, --prob COL, --score COL with --cut X, or --confidence COL with --prediction COL"
)


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text, rich_help_panel="Columns")


def audit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or Parquet file.")],
    label: Annotated[str, _column("The true class, counted from 0.")],
    group: Annotated[str, _column("The group.")],
    logit: Annotated[list[str] | None, _column("Logits. Repeat for one column per class.")] = None,
    prob: Annotated[list[str] | None, _column("Probabilities. Repeatable, too.")] = None,
    score: Annotated[str | None, _column("Scores on any scale; needs --cut.")] = None,
    confidence: Annotated[str | None, _column("Confidences; needs --prediction.")] = None,
    prediction: Annotated[str | None, _column("The predicted class.")] = None,
    cut: Annotated[float | None, typer.Option(help="Predict 1 above this value.")] = None,
    min_count: Annotated[
        int, typer.Option(help="Predicted positives that a group needs to have a precision.")
    ] = 1,
    positive_class: Annotated[int, typer.Option(help="The class whose precision counts.")] = 1,
    unknown_group: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE", help='A group that means "not known"; "" for empty cells. Repeatable.'
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure how accuracy and each group's precision change as a model abstains."""
    with exit_on_bad_input():
        scores = _score_columns(logit, prob, score, confidence, prediction, cut)

        from fairsel_fast.data.predictions import Predictions
        from fairsel_fast.report.tables import areas_report

        predictions = Predictions(
            file, label=label, group=group, scores=scores, unknown_groups=unknown_group or ()
        )
        try:
            areas = predictions.areas(cut=cut, min_count=min_count, positive_class=positive_class)
        except ValueError as error:
            raise ValueError(_in_flags(str(error))) from error
    if as_json:
        print_json(areas.to_dict())
    else:
        show(areas_report(areas))


def _score_columns(
    logit: list[str] | None,
    prob: list[str] | None,
    score: str | None,
    confidence: str | None,
    prediction: str | None,
    cut: float | None,
) -> dict[str, list[str]]:
    """The columns behind each keyword of the metrics."""
    single = {"scores": score, "confidence": confidence, "predictions": prediction}
    given = {kind: names for kind, names in (("logits", logit), ("probs", prob)) if names}
    given |= {kind: [name] for kind, name in single.items() if name is not None}
    if list(given) not in (["logits"], ["probs"], ["scores"], ["confidence", "predictions"]):
        raise ValueError(f"name exactly one kind of score: {KINDS}")
    if score is not None and cut is None:
        raise ValueError("--score needs --cut X, the value above which the prediction is 1")
    if cut is not None and sum(map(len, given.values())) > 1:
        raise ValueError("--cut applies to a single column of logits, probabilities or scores")
    return given


def _in_flags(message: str) -> str:
    """The metrics' advice names Python keywords, which have flags here."""
    flags = {
        "logits=": "--logit",
        "probs=": "--prob",
        "scores=": "--score",
        "confidence=": "--confidence",
        "predictions=": "--prediction",
        "cut=": "--cut",
    }
    # Only the advice at the end: what comes before it quotes the user's own text.
    found, expected, advice = message.rpartition("; expected ")
    for keyword, flag in flags.items():
        advice = advice.replace(keyword, flag)
    return found + expected + advice
