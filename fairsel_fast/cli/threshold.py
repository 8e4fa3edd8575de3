"""`fairsel threshold`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns, File
from fairsel_fast.cli.errors import errors_in_flags, flag_of, keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show
from fairsel_fast.cli.progress import reporting
from fairsel_fast.cli.saved import SavedRule, origin_of, save_new
from fairsel_fast.common.atomic import check_new_path
from fairsel_fast.counts.rates import RATES, rate_named

if TYPE_CHECKING:
    import torch

    from fairsel_fast.decisions.check import RuleCheck
    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.report.tally import Tally
    from fairsel_fast.tables.predictions import Predictions

# What the command can do, by the option that asks for it, with the options that go with that.
_CHOOSING = "review_budget", "separate", "positive_class", "save"
WAYS = {
    "check": ("rule", "limit", "review_budget", "delta", "positive_class", "by"),
    "rule": ("positive_class", "by"),
    "limit": (*_CHOOSING, "delta", "min_group_size", "plot", "by"),
    "review_budget": (*_CHOOSING, "flag_share"),
}
_PICTURES = ".png", ".svg", ".pdf"


def _choice(metavar: str | None, text: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=default, rich_help_panel="The rule"
    )


def _use(metavar: str | None, text: str, *names: str) -> Any:
    panel = "Saving, applying and checking it"
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


@takes_flags
def threshold(
    file: File,
    *,
    limit: Annotated[
        list[str] | None,
        _choice(
            "RATE=X",
            f"Certify that every group's rate is at most X. Repeatable. One of {', '.join(RATES)}; "
            "`fairsel audit --help` defines them.",
        ),
    ] = None,
    review_budget: Annotated[
        float | None,
        _choice("B", "Defer at most this share of all rows, as 0.2. With a limit, certify it too."),
    ] = None,
    by: Annotated[
        str | None,
        _choice("COL", "Give each value of this column, such as the group, its own cut-offs."),
    ] = None,
    max_risk: Annotated[list[float] | None, _choice("R", "The same as --limit error=R.")] = None,
    risk: Annotated[
        list[str] | None, _choice("NAME", "What each --max-risk limits.", default="error")
    ] = None,
    delta: Annotated[
        float | None,
        _choice("D", "The chance of a wrong certificate, or of a false alarm.", default="0.05"),
    ] = None,
    min_group_size: Annotated[
        int | None, _choice("N", "Set aside groups with fewer rows, as uncertified.")
    ] = None,
    separate: Annotated[
        bool | None,
        _choice(
            None,
            "Choose the cut-offs for flagging and clearing apart.",
            "--separate/--no-separate",
            default="unless one threshold meets a single limit on error",
        ),
    ] = None,
    flag_share: Annotated[
        float | None, _choice("S", "The share of the budget for rows that would be flagged.")
    ] = None,
    positive_class: Annotated[
        int | None, _choice("K", "The class that is flagged.", default="1")
    ] = None,
    plot: Annotated[
        Path | None, _choice("NEW.png", "Draw the limits against the review that they take.")
    ] = None,
    columns: Columns,
    save: Annotated[Path | None, _use("RULE.json", "Save the rule in this new file.")] = None,
    rule: Annotated[Path | None, _use("RULE.json", "Use a saved rule on FILE.")] = None,
    check: Annotated[
        bool, _use(None, "Exit with 1 if the saved rule breaks a limit beyond chance.", "--check")
    ] = False,
    out: Annotated[
        Path | None, _use("NEW_FILE", "Copy FILE to here, with each row's decision.")
    ] = None,
    apply: Annotated[
        Path | None, _use("OTHER_FILE", "Copy this file to --out instead; it needs no labels.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Choose which rows to flag, clear and send to review, or apply or check a saved rule."""
    with exit_on_bad_input(), reporting():
        options = {
            "check": check or None,
            "rule": rule,
            "limit": _limits(limit or [], max_risk or [], risk or []) or None,
            "review_budget": review_budget,
            "by": by,
            "delta": delta,
            "min_group_size": min_group_size,
            "separate": separate,
            "flag_share": flag_share,
            "positive_class": positive_class,
            "save": save,
            "plot": plot,
        }
        given: dict[str, Any] = {name: x for name, x in options.items() if x is not None}
        _check_options(given, "--limit" if limit else "--max-risk")
        _check_files(given, columns, out, apply)
        keywords = {
            "max_risk" if name == "limit" else name: value
            for name, value in given.items()
            if name not in ("check", "rule", "save", "plot", "by")
        }

        if (tally := columns.saved_tally(file)) is not None and rule is None:
            columns = columns.filled_from(tally)
            if out is not None and apply is None:
                raise ValueError(f"{file} is a tally; name the rows for --out with --apply FILE")

        from fairsel_fast.inputs.columns import checked_device
        from fairsel_fast.report import rules as reports
        from fairsel_fast.tables.writer import check_new_file

        with keywords_as_flags(["device"]):
            place = checked_device(device)
        if out is not None:
            check_new_file(out)
        checked = None
        if rule is None:
            chosen = _choose(file, columns, place, keywords, by, tally)
            report = reports.rule_report(chosen)
        else:
            saved = SavedRule.load(rule)
            if by is not None:  # The column may have been renamed.
                if saved.rule.by is None:
                    raise ValueError("the rule has the same cut-offs for every row; leave out --by")
                saved = replace(saved, rule=replace(saved.rule, by_column=by))
            saved.rule.check_positive_class(positive_class)
            columns = saved.columns(columns)
            # What the saved file says of other rows would be taken for a finding about these.
            chosen = replace(
                saved.rule, counts=None, unlabelled=None, certificate=None, review=None
            )
            if check:
                checked = _check(saved, file, columns, place, keywords)
                report = reports.check_report(chosen, checked)
            else:
                if columns.has_labels:
                    chosen = _counted(chosen, file, saved.with_groups(columns, file), place)
                report = reports.counts_report(chosen)

        is_usable = chosen.certificate is None or chosen.certificate.certified
        if plot is not None and chosen.certificate is not None:
            from fairsel_fast.report.figures.policy import save_tradeoff

            save_tradeoff(chosen.certificate, plot)
        decided = None
        if is_usable and out is not None:
            decided = _write_decisions(chosen, apply or file, columns, place, out)
        if is_usable and save is not None:
            save_new(chosen, save)

    if as_json:
        extras: dict[str, Any] = {
            "saved": str(save) if save and is_usable else None,
            "applied": None if decided is None else {**decided, "out": str(out)},
            "check": None if checked is None else checked.to_dict(),
        }
        print_json(chosen.to_dict() | extras)
    else:
        show(report)
        if rule is not None and not check and chosen.counts is not None:
            typer.echo("These are counts only. --check tests them against the rule's limits.")
        if plot is not None:
            typer.echo(f"Drew the trade-off in {plot}")
        if decided is not None:
            typer.echo(f"Wrote {decided['rows']:,} rows to {out}: {reports.decided_line(decided)}")
        if is_usable and save is not None:
            typer.echo(f"Saved the rule to {save}")
    if not is_usable and (save or out):
        what = "Nothing else" if plot else "Nothing"
        typer.echo(f"{what} was written, since no rule was certified.", err=True)
        raise typer.Exit(1)
    if checked is not None and not checked:
        raise typer.Exit(1)


def _limits(limit: list[str], max_risk: list[float], risk: list[str]) -> dict[str, float]:
    """From both spellings, which may be mixed."""
    if len(risk) != len(max_risk) and (risk or len(max_risk) > 1):
        raise ValueError("give one --risk for each --max-risk, or use --limit RATE=X")
    if not (limit or max_risk):
        return {}

    from fairsel_fast.decisions.policy import probability

    with keywords_as_flags(["risk", "max_risk", "limit"]):
        pairs = [
            (rate_named(name, "risk").name, probability("max_risk", value))
            for name, value in zip(risk or ["error"], max_risk, strict=False)
        ]
        for text in limit:
            name, _, number = (part.strip() for part in text.partition("="))
            try:
                value = float(number)
            except ValueError:
                raise ValueError(f"--limit takes RATE=X, such as fpr=0.1, not {text!r}") from None
            pairs.append((rate_named(name, "limit").name, probability("limit", value)))
    limits = dict(pairs)
    for name in (name for name, value in pairs if limits[name] != value):
        raise ValueError(f"{name} is given two limits; give each risk one")
    return limits


def _check_options(given: dict[str, Any], limit_flag: str) -> None:
    way = next((way for way in WAYS if way in given), None)
    if way is None:
        raise ValueError(
            "give --limit RATE=X (or --max-risk R), --review-budget B or both, "
            "or else --rule RULE.json"
        )
    if way == "check" and "rule" not in given:
        raise ValueError("--check needs --rule RULE.json")
    if stray := [name for name in given if name not in (way, *WAYS[way])]:
        first, second = (limit_flag if x == "limit" else flag_of(x) for x in (stray[0], way))
        raise ValueError(f"{first} does not go with {second}")


def _check_files(
    given: dict[str, Any], columns: Columns, out: Path | None, apply: Path | None
) -> None:
    if apply is not None and out is None:
        raise ValueError("--apply needs --out NEW_FILE")
    if "rule" in given and "check" not in given and out is None and not columns.has_labels:
        raise ValueError("--rule needs --out NEW_FILE, --check, or --label to count decisions")
    if "check" in given and columns.weight is not None:
        raise ValueError("--check counts rows, and takes no --weight; counts of rows go in --count")
    if out is not None and out.suffix.lower() == ".json":
        raise ValueError("--out is a table of decisions; --save RULE.json saves the rule")
    if "plot" in given and "by" in given:
        raise ValueError("--plot draws the trade-off of shared cut-offs, and takes no --by")
    if "plot" in given and given["plot"].suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot needs a name that ends in one of {', '.join(_PICTURES)}")
    files = [given[name] for name in ("save", "plot") if name in given]
    for path in files:
        check_new_path(path)
    if len({path.resolve() for path in (*files, out) if path}) < len(files) + bool(out):
        raise ValueError("two of --save, --out and --plot name the same file")


def _choose(
    file: Path,
    columns: Columns,
    device: "torch.device",
    options: dict[str, Any],
    by: str | None,
    tally: "Tally | None",
) -> "ThresholdRule":
    from fairsel_fast.decisions.budget import budget_threshold
    from fairsel_fast.decisions.certify import certify_threshold

    certifies = "max_risk" in options
    if tally is None:
        predictions = columns.read(file, labels=certifies or None)
    else:
        predictions = columns.read_tally(tally, file)
    if certifies:
        _refuse_fitted_rows(predictions)
    arguments: dict[str, Any] = {"labels": None} | predictions.arguments_on(device)
    if not certifies:  # A budget makes no test. The rule remembers the clusters for --check.
        arguments.pop("clusters", None)
    if by is not None:
        options = options | {"by": predictions.text_column(by)}
    with keywords_as_flags(options), errors_in_flags(predictions):
        rule = (certify_threshold if certifies else budget_threshold)(**arguments, **options)
    rule = rule if tally is None else tally.for_real_scores(rule)
    origin = origin_of(columns, predictions)
    return replace(rule, columns=predictions.score_columns, origin=origin, by_column=by)


def _refuse_fitted_rows(predictions: "Predictions") -> None:
    from fairsel_fast.decisions.fitted_rows import COLUMN

    if predictions.has_column(COLUMN):
        raise ValueError(
            f"{predictions.path} has the column {COLUMN!r}: a calibrator, remedy or model was "
            "fitted on some of these rows, so a test on them would pass too easily. Apply it to "
            "rows that it never saw, and use those. To test the original scores, use the original "
            "file."
        )


def _counted(
    rule: "ThresholdRule", file: Path, columns: Columns, device: "torch.device"
) -> "ThresholdRule":
    if columns.cluster is not None:
        raise ValueError("--cluster needs --check, since counts make no test")
    predictions = SavedRule.of(rule).read(file, columns)
    arguments = predictions.arguments_on(device) | SavedRule.of(rule).by_argument(predictions)
    with errors_in_flags(predictions):
        return replace(rule, counts=rule.count(**{"labels": None} | arguments))


def _check(
    saved: SavedRule, file: Path, columns: Columns, device: "torch.device", options: dict[str, Any]
) -> "RuleCheck":
    columns = saved.with_groups(columns, file, same="max_risk" not in options)
    columns = saved.with_clusters(columns, file)
    predictions = saved.read(file, columns, labels=None)
    _refuse_fitted_rows(predictions)
    by = saved.by_argument(predictions)
    with keywords_as_flags(options), errors_in_flags(predictions):
        return saved.rule.check(**predictions.arguments_on(device), **by, **options)


def _write_decisions(
    rule: "ThresholdRule", file: Path, columns: Columns, device: "torch.device", out: Path
) -> dict[str, int]:
    from fairsel_fast.decisions.rule import name_decisions, tally_decisions

    saved = SavedRule.of(rule)
    # The joined file serves new rows only for their groups, which the cut-offs may differ by.
    is_joined = columns.join is not None and rule.by_column in (columns.group or ())
    predictions = saved.read(file, columns, labels=False, groups=is_joined)
    arguments = predictions.arguments_on(device) | saved.by_argument(predictions)
    arguments.pop("groups", None)
    with errors_in_flags(predictions):
        rows = rule.read(**arguments)
    decisions, names = rule.decide_on(rows), rule.decision_names
    added = {} if rule.classes is None else {"prediction": rows.predictions.cpu()}
    predictions.write(out, {**added, "decision": name_decisions(decisions, names)})
    return {"rows": len(decisions), **tally_decisions(decisions, names)}
