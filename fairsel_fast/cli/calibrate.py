"""`fairsel calibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns, File, IndependentColumns
from fairsel_fast.cli.errors import errors_in_flags, keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn
from fairsel_fast.cli.progress import reporting
from fairsel_fast.cli.saved import SavedCalibrator, origin_of, save_new
from fairsel_fast.common.atomic import check_new_path

if TYPE_CHECKING:
    from fairsel_fast.decisions.calibration_effect import CalibrationEffect
    from fairsel_fast.decisions.calibrator import GroupCalibrator
    from fairsel_fast.tables.predictions import Predictions


def _path(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@takes_flags
def calibrate(
    file: File,
    columns: IndependentColumns,
    apply: Annotated[Path | None, _path("OTHER_FILE", "Other rows to calibrate.")] = None,
    out: Annotated[Path | None, _path("NEW_FILE", "For those rows, with their new scores.")] = None,
    save: Annotated[Path | None, _path("NEW.json", "Keep the maps for later.")] = None,
    load: Annotated[Path | None, _path("MAPS.json", "Apply saved maps to FILE; fit none.")] = None,
    method: Annotated[
        str | None, typer.Option(help="platt or isotonic.", show_default="platt")
    ] = None,
    min_group_size: Annotated[
        int | None, typer.Option(help="Smaller groups take the pooled map.", show_default="50")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit a map from score to probability for each group, and show the decisions that change.

    FILE holds labelled rows like those met in use, which the model was not trained on. The maps
    need each row's group at prediction time.
    """
    given: dict[str, Any] = {"method": method, "min_group_size": min_group_size}
    settings = {name: value for name, value in given.items() if value is not None}
    with exit_on_bad_input(), reporting(), keywords_as_flags(settings):
        _check_columns(columns)
        if load and (apply or save or settings):
            raise ValueError("--load takes no --apply, --save, --method or --min-group-size")
        target = file if load else apply
        _check_outputs(target, out, save)

        from fairsel_fast.decisions.calibrator import GroupCalibrator
        from fairsel_fast.report.calibration import CONDITIONS, cautions, effect_report

        calibrator, fitted = (
            GroupCalibrator.load(load) if load else GroupCalibrator(**settings),
            None,
        )
        if load:
            saved = SavedCalibrator.of(calibrator)
            columns = saved.with_groups(saved.columns(columns), file, same=True)
        else:
            fitted = _fit(calibrator, columns, columns.read(file))
        applied, added = _apply(calibrator, columns, target, out) if target else (None, [])
        if save:
            save_new(calibrator, save)

    for caution in cautions(calibrator, [each for each in (fitted, applied) if each]):
        warn(caution)
    if as_json:
        print_json(
            {
                "calibrator": calibrator.to_dict(),
                "fitted": fitted and fitted.to_dict(),
                "applied": applied and applied.to_dict(),
                "columns": added,
                "notes": [CONDITIONS],
            }
        )
        return
    if fitted:
        show(
            effect_report(
                f"{file}: the maps were fitted here, so these results are optimistic", fitted
            )
        )
    if applied:
        show(effect_report(f"{target}, under {calibrator.method} maps", applied))
    if calibrator.groups:
        show(CONDITIONS)
    if out:
        typer.echo(f"Wrote {out}, with the columns {', '.join(added)}")
    if save:
        typer.echo(f"Saved the maps in {save}")
    if not (out or save):
        typer.echo("Nothing was written: --out keeps the new scores, and --save the maps.")


def _check_columns(columns: Columns) -> None:
    refusals = {
        "--identity: a row needs one group to have one map; use --group": columns.identity,
        "--by-label: new rows have no label to choose their map by": columns.by_label,
        "--weight: every row counts once": columns.weight,
        "--count: every line counts once, so give it the rows themselves": columns.count,
        "--confidence: it needs a score for label 1; use --logit, --prob or --score": (
            columns.confidence or columns.prediction or columns.correct
        ),
    }
    for reason, given in refusals.items():
        if given:
            raise ValueError(f"calibrate takes no {reason}")


def _check_outputs(target: Path | None, out: Path | None, save: Path | None) -> None:
    from fairsel_fast.tables.writer import check_new_file

    if out and not target:
        raise ValueError("--out needs --apply OTHER_FILE, the rows to write with their new scores")
    if out:
        check_new_file(out)
    if save and (save.exists() or (out and save.resolve() == out.resolve())):
        raise ValueError(f"{save} is taken, and is never overwritten; name a new file for --save")
    if save:
        check_new_path(save)


def _fit(
    calibrator: "GroupCalibrator", columns: Columns, rows: "Predictions"
) -> "CalibrationEffect":
    with errors_in_flags(rows):
        calibrator.fit(**_arguments(rows))
    calibrator.columns, calibrator.origin = rows.score_columns, origin_of(columns, rows)
    return _effect(calibrator, rows)


def _apply(
    calibrator: "GroupCalibrator", columns: Columns, file: Path, out: Path | None
) -> tuple["CalibrationEffect", list[str]]:
    """Applies the calibrator, and returns its effect and the new columns' names."""
    from fairsel_fast.decisions import fitted_rows

    rows = SavedCalibrator.of(calibrator).read(file, columns, labels=False)
    shown = effect = _effect(calibrator, rows)
    if columns.label is not None and rows.has_column(columns.label):
        # The file's own labels are used, as the joined file may give the same ids to other rows.
        alone = replace(columns, join=None, join_id=None, id=None)
        alone = replace(alone, drop_unmatched=False, unmatched_negative=False)
        try:
            rows.take_labels_from(alone.read(file, groups=False))
            shown = _effect(calibrator, rows)
        except ValueError as error:  # New rows may be unlabelled in part, and still need scores.
            warn(f"no confusion counts for these rows: {error}")
    added = {
        "calibrated_probability": effect.logits.sigmoid(),
        "calibrated_logit": effect.logits,
        "calibrated_prediction": effect.predictions,
    }
    if share := calibrator.fitted_share(**rows.scores):
        warn(fitted_rows.WARNING.format(share=share))
        added[fitted_rows.COLUMN] = effect.logits.new_full((len(rows),), round(share, 2) or share)
    return shown, rows.write(out, added) if out else []


def _effect(calibrator: "GroupCalibrator", rows: "Predictions") -> "CalibrationEffect":
    from fairsel_fast.decisions.calibration_effect import calibration_effect

    with errors_in_flags(rows):
        return calibration_effect(calibrator, **_arguments(rows))


def _arguments(rows: "Predictions") -> dict[str, Any]:
    if any(scores.shape[1:] > (2,) for scores in rows.scores.values()):
        raise ValueError("calibrate is for two classes; name the score of class 1, or one for each")
    return rows.arguments
