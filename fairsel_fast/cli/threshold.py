"""`fairsel threshold`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli import watching
from fairsel_fast.cli.columns import Columns
from fairsel_fast.cli.errors import errors_in_flags, flag_of, keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show
from fairsel_fast.cli.progress import reporting
from fairsel_fast.cli.saved import SavedRule, origin_of, refuse_fitted_rows, save_new
from fairsel_fast.cli.startup import load_while_reading
from fairsel_fast.common.atomic import check_new_path
from fairsel_fast.counts.rates import RATES, rate_named

if TYPE_CHECKING:
    import torch

    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.decisions.watching.spot_check import SpotCheck
    from fairsel_fast.report.tally import Tally
    from fairsel_fast.tables.table import Table

# What the command can do, by the option that asks for it, with the options that go with that.
_CHOOSING = "review_budget", "separate", "positive_class", "save"
_WATCHING = "label_chance", "history", "report"
WAYS = {
    "sql": ("rule", "by"),
    "check": ("rule", "limit", "review_budget", "delta", "positive_class", "by", *_WATCHING),
    "rule": ("positive_class", "by", "spot_check", "min_labels"),
    "limit": (*_CHOOSING, "delta", "min_group_size", "plot", "by"),
    "review_budget": (*_CHOOSING, "flag_share"),
}
_NEEDS = {
    "spot_check": "rule",
    "min_labels": "spot_check",
    "label_chance": "check",
    "history": "check",
    "report": "history",
}
_PICTURES = ".png", ".svg", ".pdf"


def _choice(metavar: str | None, text: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=default, rich_help_panel="The rule"
    )


def _use(metavar: str | None, text: str, *names: str) -> Any:
    panel = "Saving, applying and checking it"
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def _watch(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Watching a rule in use")


@takes_flags
def threshold(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE", help="A table of predictions, in any format. Not for --sql."
        ),
    ] = None,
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
    spot_check: Annotated[
        float | None,
        _watch("SHARE", "In --out, mark the deferred rows and this share of the rest."),
    ] = None,
    min_labels: Annotated[
        int | None, _watch("N", "Mark about this many accepted rows of each group, or more.")
    ] = None,
    label_chance: Annotated[
        str | None, _watch("COL", "Each row's chance of a label, if not the column label_chance.")
    ] = None,
    history: Annotated[
        Path | None, _watch("FILE.json", "Add this check to the evidence of the earlier ones.")
    ] = None,
    report: Annotated[
        Path | None, _watch("OUT.html", "Draw the history's rates, as a page or a picture.")
    ] = None,
    sql: Annotated[bool, _use(None, "Print the saved rule as an SQL expression.", "--sql")] = False,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Choose which rows to flag, clear and send to review, or apply or check a saved rule."""
    with exit_on_bad_input(), reporting():
        opened = None
        if file is not None and rule is None and (limit or max_risk):
            opened = load_while_reading("fairsel_fast.decisions.certify", file, columns)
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
            "sql": sql or None,
            "spot_check": spot_check,
            "min_labels": min_labels,
            "label_chance": label_chance,
            "history": history,
            "report": report,
        }
        given: dict[str, Any] = {name: x for name, x in options.items() if x is not None}
        _check_options(given, "--limit" if limit else "--max-risk")
        if sql and rule is not None:
            if file or out or apply:
                raise ValueError("--sql reads only the rule, and takes no FILE, --out or --apply")
            text = watching.sql_of(_saved_rule(rule, by), columns)
            print_json({"sql": text}) if as_json else typer.echo(text)
            return
        if file is None:
            raise ValueError("name the FILE of predictions")
        _check_files(given, columns, out, apply)
        keywords = {
            "max_risk" if name == "limit" else name: value
            for name, value in given.items()
            if name
            not in ("check", "rule", "save", "plot", "by", "spot_check", "min_labels", *_WATCHING)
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
            chosen = _choose(file, columns, place, keywords, by, tally, opened)
            text_report = reports.rule_report(chosen)
        else:
            saved = _saved_rule(rule, by)
            saved.rule.check_positive_class(positive_class)
            columns = saved.columns(columns)
            # What the saved file says of other rows would be taken for a finding about these.
            chosen = replace(
                saved.rule, counts=None, unlabelled=None, certificate=None, review=None
            )
            if check:
                checked = watching.check(
                    saved, file, columns, place, keywords, label_chance, history
                )
                text_report = watching.shown(chosen, checked, report)
            else:
                if columns.has_labels:
                    chosen = _counted(chosen, file, saved.with_groups(columns, file), place)
                text_report = reports.counts_report(chosen)

        is_usable = chosen.certificate is None or chosen.certificate.certified
        if plot is not None and chosen.certificate is not None:
            from fairsel_fast.report.figures.policy import save_tradeoff

            save_tradeoff(chosen.certificate, plot)
        decided = drawn = None
        if is_usable and out is not None:
            spot = None if spot_check is None else (spot_check, min_labels or 0)
            applied = chosen if rule is None else saved.rule
            decided, drawn = _write_decisions(applied, apply or file, columns, place, out, spot)
        if is_usable and save is not None:
            save_new(chosen, save)

    if as_json:
        extras: dict[str, Any] = {
            "saved": str(save) if save and is_usable else None,
            "applied": None if decided is None else {**decided, "out": str(out)},
            "check": None if checked is None else checked.to_dict(),
        }
        if drawn is not None:
            marked, plans = int(drawn.to_label.sum()), [x._asdict() for x in drawn.groups]
            extras["spot_check"] = {"marked": marked, "groups": plans}
        print_json(chosen.to_dict() | extras)
    else:
        show(text_report)
        if rule is not None and not check and chosen.counts is not None:
            typer.echo("These are counts only. --check tests them against the rule's limits.")
        if plot is not None:
            typer.echo(f"Drew the trade-off in {plot}")
        if decided is not None:
            typer.echo(f"Wrote {decided['rows']:,} rows to {out}: {reports.decided_line(decided)}")
        if drawn is not None:
            show(watching.spot_check_shown(drawn))
        if report is not None:
            typer.echo(f"Drew the history in {report}")
        if is_usable and save is not None:
            typer.echo(f"Saved the rule to {save}")
    if not is_usable and (save or out):
        what = "Nothing else" if plot else "Nothing"
        typer.echo(f"{what} was written, since no rule was certified.", err=True)
        raise typer.Exit(1)
    if checked is not None:
        raise typer.Exit(watching.exit_status(checked))


def _saved_rule(path: Path, by: str | None) -> SavedRule:
    saved = SavedRule.load(path)
    if by is None:
        return saved
    if saved.rule.by is None:
        raise ValueError("the rule has the same cut-offs for every row; leave out --by")
    return replace(saved, rule=replace(saved.rule, by_column=by))  # The column was renamed.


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
    if way in ("check", "sql") and "rule" not in given:
        raise ValueError(f"--{way} needs --rule RULE.json")
    for flag, needed in _NEEDS.items():
        if flag in given and needed not in given:
            raise ValueError(f"{flag_of(flag)} needs {flag_of(needed)}")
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
    if "spot_check" in given and out is None:
        raise ValueError("--spot-check needs --out NEW_FILE")
    if "report" in given and given["report"].suffix.lower() not in (".html", *_PICTURES):
        raise ValueError(f"--report needs a name that ends in .html, {', '.join(_PICTURES)}")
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
    opened: "Table | None",
) -> "ThresholdRule":
    from fairsel_fast.decisions.budget import budget_threshold
    from fairsel_fast.decisions.certify import certify_threshold

    certifies = "max_risk" in options
    if tally is None:
        predictions = columns.read(file, labels=certifies or None, opened=opened)
    else:
        predictions = columns.read_tally(tally, file)
    if certifies:
        refuse_fitted_rows(predictions)
    arguments: dict[str, Any] = {"labels": None} | predictions.arguments_on(device)
    if not certifies:  # A budget makes no test. The rule remembers the clusters for --check.
        arguments.pop("clusters", None)
    if by is not None:
        values = predictions.text_column(by) if tally is None else tally.by_column(predictions, by)
        options = options | {"by": values}
    with keywords_as_flags(options), errors_in_flags(predictions):
        rule = (certify_threshold if certifies else budget_threshold)(**arguments, **options)
    rule = rule if tally is None else tally.for_real_scores(rule)
    origin = origin_of(columns, predictions)
    return replace(rule, columns=predictions.score_columns, origin=origin, by_column=by)


def _counted(
    rule: "ThresholdRule", file: Path, columns: Columns, device: "torch.device"
) -> "ThresholdRule":
    if columns.cluster is not None:
        raise ValueError("--cluster needs --check, since counts make no test")
    predictions = SavedRule.of(rule).read(file, columns)
    arguments = predictions.arguments_on(device) | SavedRule.of(rule).by_argument(predictions)
    with errors_in_flags(predictions):
        return replace(rule, counts=rule.count(**{"labels": None} | arguments))


def _write_decisions(
    rule: "ThresholdRule",
    file: Path,
    columns: Columns,
    device: "torch.device",
    out: Path,
    spot_check: tuple[float, int] | None,
) -> tuple[dict[str, int], "SpotCheck | None"]:
    """`spot_check` holds the share to mark, and the fewest labels for a group."""
    from fairsel_fast.decisions.rule import name_decisions, tally_decisions
    from fairsel_fast.decisions.watching.labelling import LABEL_CHANCE, TO_LABEL

    saved = SavedRule.of(rule)
    # The joined file serves new rows only for their groups, which the cut-offs may differ by.
    is_joined = columns.join is not None and rule.by_column in (columns.group or ())
    columns = columns if spot_check is None else saved.with_groups(columns, file)
    predictions = saved.read(file, columns, labels=False, groups=is_joined or bool(spot_check))
    arguments = predictions.arguments_on(device) | saved.by_argument(predictions)
    groups, drawn = arguments.pop("groups", None), None
    with errors_in_flags(predictions):
        rows = rule.read(**arguments)
    decisions, names = rule.decide_on(rows), rule.decision_names
    added = {} if rule.classes is None else {"prediction": rows.predictions.cpu()}
    marks = {}
    if spot_check is not None:
        if predictions.has_column(LABEL_CHANCE) or predictions.has_column(TO_LABEL):
            raise ValueError(f"{file} has the columns of a spot check already; remove them first")
        with keywords_as_flags(["spot_check", "min_labels"]):
            drawn = rule.spot_check(spot_check[0], groups, min_labels=spot_check[1], **arguments)
        marks = {TO_LABEL: drawn.to_label.cpu(), LABEL_CHANCE: drawn.label_chance.cpu()}
    predictions.write(out, {**added, "decision": name_decisions(decisions, names), **marks})
    return {"rows": len(decisions), **tally_decisions(decisions, names)}, drawn
