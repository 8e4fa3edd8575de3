"""`fairsel audit` of rows with no labels, which gives only their selection ratios."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from fairsel_fast.cli.columns import AuditColumns
from fairsel_fast.cli.errors import errors_in_flags
from fairsel_fast.cli.output import print_json
from fairsel_fast.cli.saved import AuditedRule
from fairsel_fast.common.wording import printable

# Any other flag is refused, so that one added later cannot be ignored here by oversight.
_TAKEN = {
    *("file", "rule", "min_ratio", "min_group_size", "positive_class", "at_coverage", "level"),
    *("device", "as_json", "positive", "classes", "group", "each", "bins", "unknown_group"),
    *("identity", "identity_cut", "logit", "prob", "score", "confidence", "prediction", "cut"),
    *("where", "drop_missing", "weight", "count", "cluster", "join", "id", "join_id"),
    "drop_unmatched",
}


def audit_unlabelled(
    context: typer.Context,
    file: Path,
    columns: AuditColumns,
    min_ratio: dict[str, float],
    class_index: Callable[[str | None, list[str]], int | None],
) -> None:
    from fairsel_fast.counts.inputs import checked_level
    from fairsel_fast.metrics.result import json_value
    from fairsel_fast.metrics.selection import SelectionRatios, read_unlabelled
    from fairsel_fast.report.audit.gate import Gate, ratio_checks

    given: dict[str, Any] = context.params
    for flag in context.command.params:
        if flag.name not in _TAKEN and given.get(flag.name or "") not in (
            None,
            (),
            [],
            flag.default,
        ):
            raise ValueError(f"{flag.opts[0]} needs the true classes; name them with --label COL")
    if not 0 < (coverage := given["at_coverage"]) <= 1:
        raise ValueError(f"--at-coverage must be above 0 and at most 1, not {coverage}")
    positive_class, deployed = given["positive_class"], None
    if given["rule"] is not None:
        deployed = AuditedRule.load(Path(given["rule"]), clashes={"--at-coverage": coverage != 0.8})
        columns = deployed.columns(columns, file)
        positive_class = deployed.positive_class(positive_class)
    if not (columns.group or columns.identity or columns.each):
        raise ValueError("name the true classes with --label COL, or groups for selection ratios")
    first = columns.read(file, labels=None)
    level = 1 - (1 - checked_level(given["level"])) / first.readings
    found = {}
    for each in columns.read_several(first) if first.readings > 1 else [first]:
        index = class_index(positive_class, each.class_names or [])
        if deployed and index != deployed.saved.rule.positive_class:
            raise ValueError("the rule flags another class; leave out --positive-class")
        decisions = deployed.decisions(each, columns, None) if deployed else None
        settings = {name: given[name] for name in ("min_group_size", "device")}
        with errors_in_flags(each):
            inputs = read_unlabelled(**each.arguments, **settings, positive_class=index)
            found[each.attribute] = SelectionRatios.of(inputs.under(decisions), coverage, level)

    checks = [
        (passed, reason if name is None else f"by {printable(name)}, {reason}")
        for name, ratios in found.items()
        for passed, reason in ratio_checks(ratios, min_ratio)
    ]
    failures = [reason for passed, reason in checks if not passed]
    gate = Gate(not failures, None, failures or [x for _, x in checks], min_ratio=min_ratio)
    if given["as_json"]:
        parts = [
            {"attribute": name, "selection_ratios": x.rows, "small_groups": x.small_groups}
            for name, x in found.items()
        ]
        shown = parts[0] if len(parts) == 1 else {"audits": parts}
        print_json(json_value({"level": given["level"], **shown, "gate": gate if checks else None}))
    else:
        for name, ratios in found.items():
            typer.echo(f"{ratios}\n" if name is None else f"By {printable(name)}:\n{ratios}\n")
        typer.echo("With no labels, only these ratios are measured. --label COL adds the harms.")
    if checks:
        typer.echo(str(gate), err=True)
        raise typer.Exit(0 if gate.passed else 1)
