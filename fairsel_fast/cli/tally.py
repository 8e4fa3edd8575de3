"""`fairsel tally`, and how other commands read a tally or fall back on one."""

import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.columns import Columns
from fairsel_fast.cli.errors import flag_of, keywords_as_flags
from fairsel_fast.cli.flags import takes_flags
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, warn
from fairsel_fast.cli.progress import Reporter, reporting
from fairsel_fast.common.atomic import check_new_path
from fairsel_fast.common.wording import counted

if TYPE_CHECKING:
    from fairsel_fast.report.tally import Tally

_Hidden = Annotated[str | None, typer.Option(hidden=True)]
_HiddenSwitch = Annotated[bool, typer.Option(hidden=True)]
_STEPS = 1000  # The progress bar has this many.


@dataclass(frozen=True)
class CountedColumns(Columns):
    """A tally parses these flags only to give a clear error."""

    weight: _Hidden = None
    cluster: _Hidden = None
    join: Annotated[Path | None, typer.Option(hidden=True)] = None
    id: _Hidden = None
    join_id: _Hidden = None
    drop_unmatched: _HiddenSwitch = False
    unmatched_negative: _HiddenSwitch = False


@takes_flags
def tally(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Files, folders or patterns of rows, or tallies."),
    ],
    out: Annotated[Path, typer.Option(metavar="COUNTS.parquet", help="The new file.")],
    columns: CountedColumns,
    as_json: JsonFlag = False,
) -> None:
    """Count any number of rows in one pass, into a small file that audit and threshold take."""
    with exit_on_bad_input(), reporting() as reporter, keywords_as_flags([]):
        if out.suffix.lower() != ".parquet":
            raise ValueError(f"a tally is Parquet, so name a .parquet file, not {out.name}")
        check_new_path(out)
        if len({file.resolve() for file in files}) < len(files):
            warn("a file is named more than once, and its rows count each time.")
        # These flags say how to read rows, so they are no concern of the tallies beside them.
        shared = replace(columns, where=None, count=None)
        saved = [(file, shared.saved_tally(file)) for file in files]
        tallies = [each for _, each in saved if each is not None]
        if rows := [file for file, each in saved if each is None]:
            columns = columns.filled_from(tallies[0]) if tallies else columns
            tallies.append(_tally_of(rows, columns, reporter))
        elif shared != columns:
            raise ValueError("--where and --count apply to rows, and every file is a tally")
        total = reduce(operator.add, tallies)
        total.save(out)
    lines = len(total.lines.scores)
    if as_json:
        print_json({"out": str(out), "rows": total.rows, "lines": lines} | asdict(total.columns))
    else:
        typer.echo(f"Counted {counted(total.rows, 'row')} into {counted(lines, 'line')} of {out}")


def _tally_of(files: Sequence[Path], columns: Columns, reporter: Reporter) -> "Tally":
    from fairsel_fast.report.tally import UNTALLIED, Tally
    from fairsel_fast.tables.tallies.lines import TallyColumns
    from fairsel_fast.tables.tallies.reader import tally_rows

    for name in (name for name in UNTALLIED if getattr(columns, name)):
        raise ValueError(f"a tally takes no {flag_of(name)}: {UNTALLIED[name]}")
    columns.check(labels=True)
    given = TallyColumns.of(**{x.name: getattr(columns, x.name) for x in fields(TallyColumns)})

    def progress(share: float) -> None:
        reporter.advance("Counting", min(int(share * _STEPS), _STEPS - 1), _STEPS)

    lines = tally_rows(
        files, given, columns.where or (), columns.drop_missing, columns.count, progress
    )
    reporter.end_task()
    return Tally(lines)


def tally_if_too_large(
    file: Path, columns: Columns, reporter: Reporter, **by_row: Any
) -> "Tally | None":
    """Returns None where the rows fit. `by_row` holds other flags that need every row."""
    from fairsel_fast.report.tally import UNTALLIED
    from fairsel_fast.tables.memory import LIMIT, bytes_free, bytes_needed
    from fairsel_fast.tables.tallies.lines import Untallied

    named = [*(columns.group or ()), *(columns.identity or ()), *(columns.each or ())]
    named += [*(columns.logit or ()), *(columns.prob or ()), columns.label or ""]
    # Only the header knows how many columns a pattern stands for, so many are assumed.
    width = sum(1 + name.count(",") + 24 * ("*" in name) for name in named)
    with_ids = any((columns.cluster, columns.weight, columns.id, *by_row.values()))
    others = [columns.join] if columns.join else []
    needed = sum(bytes_needed(path, width, with_ids) for path in (file, *others))
    if needed <= (free := bytes_free()):
        return None
    problem = f"{file} has too many rows for an exact audit in {free / 2**30:.2g} GB of memory"
    way_on = (
        f"Audit a random sample of {'whole clusters' if columns.cluster else 'the rows'}, or use "
        f"a machine with more memory. {LIMIT}=64GB sets how much the rows may take."
    )
    if not columns.has_labels:
        raise ValueError(f"{problem}, and a tally of it needs labels. {way_on}")
    no_ids = replace(columns, id=None)  # Without a join, ids only serve a warning about repeats.
    reasons = {name: UNTALLIED[name] for name in UNTALLIED if getattr(no_ids, name)}
    reasons |= {name: "it keeps no single rows" for name, value in by_row.items() if value}
    for name, reason in reasons.items():
        raise ValueError(
            f"{problem}, and a tally of it takes no {flag_of(name)}: {reason}. {way_on}"
        )
    try:
        tally = _tally_of([file], no_ids, reporter)
    except Untallied as error:
        raise ValueError(f"{problem}, and it cannot be tallied: {error}. {way_on}") from error
    unchecked = " No repeats of --id were looked for." if columns.id else ""
    warn(
        f"{problem}, so it is tallied. Decisions stay exact, and the audit bounds its areas."
        + unchecked
    )
    return tally
