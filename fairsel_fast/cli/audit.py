"""`fairsel audit`."""

import itertools
import os
import shlex
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.columns import AuditColumns, Columns, File
from fairsel_fast.cli.errors import errors_in_flags, flag_of, keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn
from fairsel_fast.cli.progress import reporting
from fairsel_fast.cli.saved import AuditedRule
from fairsel_fast.cli.selection import audit_unlabelled
from fairsel_fast.cli.startup import load_while_reading
from fairsel_fast.cli.tally import tally_if_too_large
from fairsel_fast.common.wording import listed
from fairsel_fast.counts.rates import RATES, rates_named

if TYPE_CHECKING:
    from fairsel_fast.report.audit import Audit
    from fairsel_fast.report.audit.gate import Gate
    from fairsel_fast.report.audit.joint import Part
    from fairsel_fast.report.audit.summary import Summary
    from fairsel_fast.tables.predictions import Predictions

_DRAWS = "1,000, or 200 past 250,000 rows"
_RATES = "; ".join(f"{name} is {rate.definition}" for name, rate in RATES.items())
_USUAL_RATES = ", ".join(name for name, rate in RATES.items() if rate.by_default)
_CLASSES = "1; harms cover all of 3 to 100 classes"


def _option(panel: str, metavar: str, text: str, default: str | bool = True) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default, rich_help_panel=panel)


_MEASURED, _CHANCE, _RESULTS = "What is measured", "Chance", "Comparing, reporting and gating"


@takes_flags
def audit(
    context: typer.Context,
    file: File,
    columns: AuditColumns,
    against: Annotated[
        list[str] | None, _option(_RESULTS, "FILE|COL", "Another model's scores for these rows.")
    ] = None,
    rule: Annotated[
        Path | None, _option(_MEASURED, "RULE.json", "Look for harm in a saved rule's decisions.")
    ] = None,
    report: Annotated[
        Path | None, _option(_RESULTS, "OUT.html", "Also write one self-contained page.")
    ] = None,
    save_table: Annotated[
        Path | None,
        _option(_RESULTS, "OUT.csv", "Also write the subgroup table, as .csv, .md or .tex."),
    ] = None,
    search: Annotated[
        list[str] | None,
        _option(_MEASURED, "COLS", "Find the slices of these columns where a rate is worst."),
    ] = None,
    within: Annotated[
        str | None, _option(_MEASURED, "COL", "Compare again among rows alike in this column.")
    ] = None,
    shown: Annotated[
        str | None,
        typer.Option(
            "--show",
            metavar="COL",
            help="Print this column for the surest mistakes behind each harm and slice.",
            rich_help_panel=_RESULTS,
        ),
    ] = None,
    tables: Annotated[
        bool,
        typer.Option("--tables", help="Print every table too.", rich_help_panel=_RESULTS),
    ] = False,
    rate: Annotated[
        list[str] | None,
        _option(_MEASURED, "RATE", f"Compare only this. Repeatable. {_RATES}.", _USUAL_RATES),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        _option(
            _RESULTS,
            "RATE=X",
            "Exit with 1 if a group's rate is worse than the other rows' by more than X, beyond "
            "chance. It takes the names of --rate. Repeatable.",
        ),
    ] = None,
    fail_above: Annotated[
        float | None,
        _option(
            _RESULTS,
            "X",
            "Exit with 1 if the precision gap, or a group's precision, is worse than chance by "
            "more than X.",
        ),
    ] = None,
    min_ratio: Annotated[
        list[str] | None,
        _option(
            _RESULTS,
            "selection=X",
            "Exit with 1 if a group's share flagged is under X times the highest group's, beyond "
            "chance. It needs no labels.",
        ),
    ] = None,
    min_count: Annotated[
        int, _option(_MEASURED, "N", "Predicted positives that a group needs to have a precision.")
    ] = 1,
    min_group_size: Annotated[
        int, _option(_MEASURED, "N", "Set aside groups with fewer rows, as not judged.")
    ] = 0,
    positive_class: Annotated[
        str | None,
        _option(_MEASURED, "K", "The flagged class: a number, a name, or all.", _CLASSES),
    ] = None,
    at_coverage: Annotated[
        float, _option(_MEASURED, "C", "Look for harm here, as well as at full coverage.")
    ] = 0.8,
    at_recall: Annotated[
        float | None,
        _option(_MEASURED, "R", "Choose each label's cut to find this share of its positives."),
    ] = None,
    at_risk: Annotated[
        float | None,
        _option(
            _MEASURED, "R", "Find the most coverage within this risk.", "0.05; none for a loss"
        ),
    ] = None,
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
    label_chance: Annotated[
        str | None, _option(_CHANCE, "COL", "With --rule: each row's chance of being labelled.")
    ] = None,
    seed: Annotated[int, _option(_CHANCE, "N", "For resamples and shuffles.")] = 0,
    device: Annotated[str, _option(_MEASURED, "D", "cpu, cuda or cuda:N.")] = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Find which groups a model harms beyond chance, and whether abstaining makes it worse."""
    options: dict[str, Any] = {
        "at_coverage": at_coverage,
        "at_risk": at_risk,
        "convention": convention,
        "resamples": resamples,
        "permutations": permutations,
        "level": level,
        "seed": seed,
    }
    settings: dict[str, Any] = {
        "min_count": min_count,
        "min_group_size": min_group_size,
        "device": device,
        "at_recall": at_recall,
    }
    flags = [*options, *settings, "fail_above", "fail_on", "min_ratio", "positive_class", "rate"]
    flags.append("within")
    with exit_on_bad_input(), reporting() as reporter, keywords_as_flags(flags):
        if fail_above is not None and permutations == 0:
            raise ValueError("--fail-above needs shuffles, which --permutations 0 turns off")
        if fail_above is not None and columns.by_label:
            raise ValueError("--fail-above needs a precision gap, and --by-label leaves none")
        if at_recall is not None and (columns.cut is not None or rule):
            raise ValueError(
                f"--at-recall chooses the cut, so give no --{'rule' if rule else 'cut'}"
            )
        if min_ratio and columns.by_label:
            raise ValueError("--min-ratio compares whole groups, and --by-label divides them")
        limits, ratios = (
            _limits(fail_on or []),
            _limits(min_ratio or [], "--min-ratio", "selection=0.8"),
        )
        if ratios:
            from fairsel_fast.report.audit.gate import checked_ratios

            checked_ratios(ratios)

        by_row = {"against": against, "rule": rule, "at_recall": at_recall is not None}
        by_row |= {"show": shown is not None, "within": within is not None, "search": search}
        if search and (against or rule):
            raise ValueError(f"--search cannot go with --{'against' if against else 'rule'}")
        if (tally := columns.saved_tally(file)) is None:
            tally = tally_if_too_large(file, columns, reporter, **by_row)
            if not columns.has_labels:
                audit_unlabelled(context, file, columns, ratios, _class_index)
                return
            if at_recall is not None and columns.score:
                columns = replace(columns, cut=0.0)  # Any cut serves to read the scores.
        elif needs_rows := [name for name, value in by_row.items() if value]:
            raise ValueError(f"{flag_of(needs_rows[0])} needs rows, not a tally")
        else:
            columns = columns.filled_from(tally)
        opened = (
            None
            if tally is not None
            else load_while_reading("fairsel_fast.report.audit", file, columns)
        )

        from fairsel_fast.counts.inputs import checked_level
        from fairsel_fast.report.audit.gate import (
            check_applies,
            checked_limit,
            checked_limits,
            gated_rates,
        )
        from fairsel_fast.report.audit.joint import JointSummary, shuffles_to_gate
        from fairsel_fast.report.audit.page import check_page_name
        from fairsel_fast.report.audit.slices import file_columns
        from fairsel_fast.report.audit.subgroups import check_table_name
        from fairsel_fast.report.audit.terminal import Screen, tables_report

        checked_limits(limits, columns.outcome == "loss")
        check_applies(columns.outcome == "labels", fail_above, limits)
        named = rates_named(rate, columns.outcome == "labels", "rate")
        options["rates"] = [*(each.name for each in named), *gated_rates(fail_above, limits)]
        if fail_above is not None:
            checked_limit(fail_above)
        if report is not None:
            check_page_name(report)
        if save_table is not None:
            check_table_name(save_table)
        deployed = None
        if rule is not None:
            clashes = {"--against": bool(against), "--at-coverage": at_coverage != 0.8}
            deployed = AuditedRule.load(rule, clashes=clashes)
            columns = deployed.columns(columns, file)
            positive_class = deployed.positive_class(positive_class)
        elif label_chance is not None:
            raise ValueError(
                "--label-chance needs --rule; without one, give 1 / chance as --weight"
            )
        if tally is None:
            predictions = columns.read(file, partly=rule is not None, opened=opened)
        else:
            predictions = columns.read_tally(tally, file)
        options["name"] = file.name
        summary: Summary | JointSummary
        if predictions.readings > 1:
            for name in (x for x, given in by_row.items() if given and x != "at_recall"):
                raise ValueError(f"{flag_of(name)} is for one audit at a time")
            audits = _several(columns.read_several(predictions), positive_class, settings)
            if fail_above is not None and permutations is None:
                options["permutations"] = shuffles_to_gate(len(audits), checked_level(level))
            summary = JointSummary.of(audits, **options)
        else:
            settings |= {} if tally is None else {"grid": tally.columns.grid}
            decisions = deployed.decisions(predictions, columns, label_chance) if deployed else None
            texts = None if shown is None else predictions.text_column(shown)
            strata = None if within is None else predictions.text_column(within)
            ours = _audit_of(predictions, positive_class, settings)
            slices = None
            if search:
                searched = file_columns(predictions, search)
                slices = ours.slices(searched, at_coverage, level, rates=rate or None, seed=seed)
            if against:
                other = columns.read_against(predictions, against)
                options["against"] = _audit_of(other, positive_class, settings)
                names = _model_names(predictions, other, columns, against)
                options["name"], options["against_name"] = names
            summary = ours.summary(**options)
            if deployed is not None and decisions is not None:
                summary = deployed.applied_to(summary, decisions)
            if slices is not None:
                summary = summary.with_slices(slices)
            if strata is not None:
                summary = summary.with_strata(strata, within)
            if texts is not None:
                summary = summary.with_mistakes(texts, locate=predictions.table.locate)
        is_gated = fail_above is not None or bool(limits or ratios)
        gate = summary.gate(fail_above, fail_on=limits, min_ratio=ratios) if is_gated else None
        if save_table is not None:
            summary.table().save(save_table)
        if report is not None:
            summary.write_html(report, gate=gate)

    for finding in summary.findings if predictions.weights is not None else ():
        if finding.topic == "weights":
            warn(str(finding))
    if as_json:
        print_json({**summary.to_dict(), "gate": None if gate is None else gate.to_dict()})
    elif isinstance(summary, JointSummary):
        show(summary)
        for part in summary.parts.values() if tables else ():
            typer.echo()
            show(Screen(part))
            show(tables_report(part))
        if not (tables or report):
            typer.echo("--report OUT.html or --tables shows each audit.")
    else:
        footer = _next_step(context, summary, gate, columns)
        show(Screen(summary, footer))
        if sections := summary.section_texts():
            typer.echo("\n".join(sections) + "\n")
        if ratios:
            typer.echo(f"\n{summary.selection_ratios}\n")
        for line in footer:  # Not through Rich, whose line breaks would spoil a pasted command.
            typer.echo(line)
        if tables:
            show(tables_report(summary))
    if report is not None:
        typer.echo(f"Wrote the report to {report}", err=True)
    if save_table is not None:
        typer.echo(f"Wrote the table to {save_table}", err=True)
    if gate is not None:
        typer.echo(str(gate), err=True)
        raise typer.Exit(0 if gate.passed else 1)


def _limits(
    texts: list[str], flag: str = "--fail-on", example: str = "fpr=0.05"
) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in texts:
        rate, _, limit = (part.strip() for part in text.partition("="))
        if rate in limits:
            raise ValueError(f"{flag} names {rate!r} twice; give each rate one limit")
        try:
            limits[rate] = float(limit)
        except ValueError:
            raise ValueError(
                f"{flag} takes RATE=X, such as {example}, once for each rate, not {text!r}"
            ) from None
    return limits


def _audit_of(
    predictions: "Predictions", positive_class: str | None, settings: dict[str, Any]
) -> "Audit":
    from fairsel_fast.report.audit import Audit
    from fairsel_fast.report.audit.tallied import TalliedAudit

    kind = TalliedAudit if "grid" in settings else Audit
    names = predictions.class_names if "labels" in predictions.arguments else None
    index = _class_index(positive_class, names or [])
    arguments = predictions.arguments
    if settings["at_recall"] is not None:
        arguments.pop("cut", None)
    with errors_in_flags(predictions):
        audit = kind(**arguments, **settings, class_names=names, positive_class=index)
    covers_all = audit.num_classes in (2, len(audit.tested_classes))
    if positive_class is not None and index is None and not covers_all:
        raise ValueError(f"--positive-class all cannot cover {audit.num_classes:,} classes")
    return audit


def _several(
    readings: Iterable["Predictions"], positive_class: str | None, settings: dict[str, Any]
) -> dict["Part", "Audit"]:
    from fairsel_fast.report.audit.joint import Part

    return {
        Part(each.label if each.has_several_labels else None, each.attribute): _audit_of(
            each, positive_class, settings
        )
        for each in readings
    }


def _class_index(text: str | None, names: list[str]) -> int | None:
    """A class's number comes before a name that looks like one. None stands for all."""
    if text is None:
        return None
    try:
        index = int(text)
    except ValueError:
        index = None
    if text in names and index not in range(len(names)):
        return names.index(text)
    if index is None and text != "all":
        named = f", one of {listed(names)}," if names else ""
        raise ValueError(f"--positive-class must be a class's number{named} or all, not {text!r}")
    return index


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


def _next_step(
    context: typer.Context, summary: "Summary", gate: "Gate | None", columns: Columns
) -> list[str]:
    """What to do next, and the command for it, made of the user's own flags."""
    from fairsel_fast.report.audit.suggestion import suggestion
    from fairsel_fast.tables.tallies.lines import saved_tallies

    given = context.params
    can_act = given["rule"] is None and not (columns.uncertainty or columns.each)
    is_usual = len([*_typed(context, ["rate", "fail_on", "min_group_size", "level"])]) == 1
    step = suggestion(summary, gate, is_usual) if can_act else None
    if step is not None and summary.area_error is not None:
        # Mending needs the rows, and a rule is chosen on a tally only once that has been saved.
        is_saved = bool(saved_tallies(Path(given["file"])))
        step = step if is_saved and step.command == "threshold" else None
    if step is not None:
        purpose, typed = step.purpose, _typed(context, [field.name for field in fields(columns)])
        if step.command == "audit":
            typed = _typed(context, given.keys() - {"cut"})
        words = [step.command, *typed, *step.flags]
        words += ["--cut", str(chosen.cut)] if (chosen := summary.inputs.at_recall) else []
        if step.command == "mend":
            words += ["--coverage", str(given["at_coverage"])] * (given["at_coverage"] != 0.8)
            names = (f"mended-{number}".removesuffix("-1") for number in itertools.count(1))
            words += ["--out", next(name for name in names if not Path(name).exists())]
    elif given["report"] is None and not Path("audit.html").exists():
        purpose = "see each group's intervals and curves"
        words = ["audit", *_typed(context, given.keys() - {"tables"}), "--report", "audit.html"]
    elif not given["tables"]:
        purpose = "see every table"
        words = ["audit", *_typed(context, given.keys() - {"report"}), "--tables"]
    else:
        return []
    return [f"Next, {purpose}:", f"  fairsel {' '.join(map(_for_shell, words))}"]


def _typed(context: typer.Context, names: Collection[str]) -> Iterator[str]:
    """The file, and those of the named flags that differ from their defaults."""
    file = str(context.params["file"])
    yield f"./{file}" if file.startswith("-") else file
    for flag in context.command.params:
        value = context.params.get(flag.name or "")
        if flag.name == "file" or flag.name not in names or value in (None, flag.default):
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            yield from [flag.opts[0]] if each is True else [flag.opts[0], str(each)]


def _for_shell(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A terminal would obey control characters; bash and zsh read them back from this form.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
