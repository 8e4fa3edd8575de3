"""`fairsel threshold`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns, File, IndependentColumns
from fairsel_fast.cli.errors import errors_in_flags, flag_of, keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show
from fairsel_fast.cli.progress import reporting
from fairsel_fast.cli.saved import columns_for
from fairsel_fast.common.atomic import check_new_path

if TYPE_CHECKING:
    import torch

    from fairsel_fast.decisions.rule import ThresholdRule

# The ways to get a rule, each with the options that go with it.
WAYS = {
    "max_risk": ("delta", "risk", "min_group_size", "separate", "positive_class", "save"),
    "review_budget": ("flag_share", "separate", "positive_class", "save"),
    "rule": (),
}


def _choice(metavar: str | None, text: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=default, rich_help_panel="The rule"
    )


def _file(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Saving and applying it")


@takes_flags
def threshold(
    file: File,
    *,
    max_risk: Annotated[
        float | None, _choice("R", "Certify that every group's risk is at most this, as 0.05.")
    ] = None,
    delta: Annotated[
        float | None, _choice("D", "The chance that a certificate is wrong.", default="0.05")
    ] = None,
    risk: Annotated[
        str | None, _choice("NAME", "error, fdr (1 − precision), fnr or fpr.", default="error")
    ] = None,
    min_group_size: Annotated[
        int | None, _choice("N", "Set aside groups with fewer rows, as uncertified.")
    ] = None,
    review_budget: Annotated[
        float | None, _choice("B", "Or defer at most this share of the rows, as 0.05.")
    ] = None,
    separate: Annotated[
        bool, _choice(None, "Choose the cut-offs for flagging and clearing apart.", "--separate")
    ] = False,
    flag_share: Annotated[
        float | None, _choice("S", "The share of the budget for rows that would be flagged.")
    ] = None,
    positive_class: Annotated[
        int | None, _choice("K", "The class that is flagged.", default="1")
    ] = None,
    rule: Annotated[Path | None, _choice("RULE.json", "Or use a saved rule on FILE.")] = None,
    columns: IndependentColumns,
    save: Annotated[Path | None, _file("RULE.json", "Save the rule in this new file.")] = None,
    out: Annotated[
        Path | None, _file("NEW_FILE", "Copy FILE to here, with each row's decision.")
    ] = None,
    apply: Annotated[
        Path | None, _file("OTHER_FILE", "Copy this file to --out instead; it needs no labels.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Choose which rows to flag, clear and send to review, or apply a saved rule."""
    options = {
        "max_risk": max_risk,
        "review_budget": review_budget,
        "rule": rule,
        "delta": delta,
        "risk": risk,
        "min_group_size": min_group_size,
        "separate": separate or None,
        "flag_share": flag_share,
        "positive_class": positive_class,
        "save": save,
    }
    given = {name: value for name, value in options.items() if value is not None}
    with exit_on_bad_input(), reporting():
        _check_options(given, columns, out, apply)
        given.pop("save", None)

        from fairsel_fast.decisions.rule import ThresholdRule
        from fairsel_fast.inputs.columns import checked_device
        from fairsel_fast.report.rules import counts_report, decided_line, rule_report
        from fairsel_fast.tables.writer import check_new_file

        with keywords_as_flags(["device"]):
            place = checked_device(device)
        if out is not None:
            check_new_file(out)
        if rule is None:
            chosen = _choose(file, columns, place, given)
            result, report = chosen.to_dict(), rule_report(chosen)
        else:
            chosen = ThresholdRule.load(rule)
            columns = columns_for(chosen, columns)
            # What the saved file says of other rows would be taken for a finding about these.
            chosen = replace(chosen, counts=None, certificate=None, review=None)
            chosen = chosen if columns.label is None else _counted(chosen, file, columns, place)
            result, report = chosen.to_dict(), counts_report(chosen)

        is_usable = chosen.certificate is None or chosen.certificate.certified
        decided = None
        if is_usable and out is not None:
            decided = _write_decisions(chosen, apply or file, columns, place, out)
        if is_usable and save is not None:
            chosen.save(save)

    saved = str(save) if save and is_usable else None
    if as_json:
        print_json({**result, "saved": saved, "applied": decided and {**decided, "out": str(out)}})
    else:
        show(report)
        if decided is not None:
            typer.echo(f"Wrote {decided['rows']:,} rows to {out}: {decided_line(decided)}")
        if saved is not None:
            typer.echo(f"Saved the rule to {saved}")
    if not is_usable and (save or out):
        typer.echo("Nothing was written, since no rule was certified.", err=True)
        raise typer.Exit(1)


def _check_options(
    given: dict[str, Any], columns: Columns, out: Path | None, apply: Path | None
) -> None:
    ways = [way for way in WAYS if way in given]
    if len(ways) != 1:
        raise ValueError("give exactly one of --max-risk R, --review-budget B and --rule RULE.json")
    if stray := [name for name in given if name not in (*ways, *WAYS[ways[0]])]:
        raise ValueError(f"{flag_of(stray[0])} does not go with {flag_of(ways[0])}")
    if apply is not None and out is None:
        raise ValueError("--apply needs --out NEW_FILE")
    if "rule" in given and out is None and columns.label is None:
        raise ValueError("--rule needs --out NEW_FILE, or --label and --group to count decisions")
    if out is not None and out.suffix.lower() == ".json":
        raise ValueError("--out is a table of decisions; --save RULE.json saves the rule")
    if (save := given.get("save")) is not None:
        check_new_path(save)
        if out is not None and save.resolve() == out.resolve():
            raise ValueError("--save and --out name the same file")


def _choose(
    file: Path, columns: Columns, device: "torch.device", options: dict[str, Any]
) -> "ThresholdRule":
    from fairsel_fast.decisions.budget import budget_threshold
    from fairsel_fast.decisions.certify import certify_threshold

    choose = certify_threshold if "max_risk" in options else budget_threshold
    predictions = columns.read(file)
    with keywords_as_flags(options), errors_in_flags(predictions):
        rule = choose(**predictions.arguments_on(device), **options)
    return replace(rule, columns=predictions.score_columns)


def _counted(
    rule: "ThresholdRule", file: Path, columns: Columns, device: "torch.device"
) -> "ThresholdRule":
    predictions = columns.read(file)
    with errors_in_flags(predictions):
        return replace(rule, counts=rule.count(**predictions.arguments_on(device)))


def _write_decisions(
    rule: "ThresholdRule", file: Path, columns: Columns, device: "torch.device", out: Path
) -> dict[str, int]:
    from fairsel_fast.decisions.rule import name_decisions, tally_decisions

    predictions = columns.read(file, labels=False, groups=False)
    with errors_in_flags(predictions):
        rows = rule.read(**predictions.arguments_on(device))
    decisions = rule.decide_on(rows)
    added = {} if rule.classes is None else {"prediction": rows.predictions.cpu()}
    predictions.write(out, {**added, "decision": name_decisions(decisions)})
    return {"rows": len(decisions), **tally_decisions(decisions)}
