"""`fs.tally` and its result. They are here, as `Audit` is, because a tally makes an audit.

Making, adding and saving a tally needs no torch, so the rest is imported when it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairsel_fast.common.errors import unexpected_keyword
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.common.wording import counted, listed
from fairsel_fast.tables.bands import parse_bins
from fairsel_fast.tables.formats.frame import Frame
from fairsel_fast.tables.header import ColumnNames
from fairsel_fast.tables.tallies.lines import Lines, TallyColumns, load_tallies

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fairsel_fast.decisions.rule import ThresholdRule
    from fairsel_fast.inputs.groups import NamedGroups
    from fairsel_fast.report.audit.tallied import TalliedAudit
    from fairsel_fast.tables.predictions import Predictions

# These keywords of an audit hold something of each row that counts do not keep.
UNTALLIED = {
    "cluster": "it does not keep which rows share a cluster",
    "weight": "it counts rows, and keeps no weights",
    "loss": "it keeps only whether a row is right",
    "uncertainty": "it takes a confidence, so negate the column",
    "each": "it has one set of groups, so make one for each column",
    "join": "it reads one table, so join them first",
    "id": "it keeps no ids",
}


class Tally:
    """Counts of rows by group, label and rounded score. :func:`tally` makes one.

    Tallies of the same columns add, and the sum equals the tally of all their rows.
    """

    def __init__(self, lines: Lines) -> None:
        self.lines, self.columns = lines, lines.columns

    @property
    def rows(self) -> int:
        return int(self.lines.counts[:, 0].sum())

    def __repr__(self) -> str:
        lines = counted(len(self.lines.scores), "line")
        return f"<Tally of {counted(self.rows, 'row')} in {lines}>"

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.lines + other.lines) if isinstance(other, Tally) else NotImplemented

    def __radd__(self, other: object) -> Tally:
        return self if other == 0 else NotImplemented  # `sum` starts from 0.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tally) or self.columns != other.columns:
            return False
        pairs = zip(self.table().values(), other.table().values(), strict=True)
        return all(ours.tolist() == theirs.tolist() for ours, theirs in pairs)

    def table(self) -> dict[str, NDArray[Any]]:
        """Returns the columns of the saved file, which any data frame library takes."""
        return self.lines.table()

    def save(self, path: str | Path) -> None:
        """Writes a new Parquet file. An existing one is never overwritten."""
        self.lines.save(Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Tally:
        """Reads a saved tally, or the sum of those in a folder or a pattern."""
        return cls(load_tallies(Path(path)))

    def audit(self, **options: Any) -> TalliedAudit:
        """Returns an :class:`Audit`, with an `area_error`. The keywords are that class's."""
        from fairsel_fast.report.audit.tallied import TalliedAudit

        read = self.predictions()
        names = read.class_names if "labels" in read.arguments else None
        with read.errors_in_file_terms():
            options = {"class_names": names} | options
            return TalliedAudit(self.columns.grid, **read.arguments, **options)

    def certify_threshold(self, **options: Any) -> ThresholdRule:
        """As :func:`certify_threshold`, with `by` as a column's name. It holds for real scores."""
        from fairsel_fast.decisions.certify import certify_threshold

        if self.lines.is_fitted:
            raise ValueError("a model was fitted on some of these rows, so they cannot certify it")
        return self._rule(certify_threshold, options)

    def budget_threshold(self, **options: Any) -> ThresholdRule:
        """As :func:`budget_threshold`."""
        from fairsel_fast.decisions.budget import budget_threshold

        return self._rule(budget_threshold, options)

    def _rule(self, choose: Callable[..., ThresholdRule], options: dict[str, Any]) -> ThresholdRule:
        read = self.predictions()
        by = options.pop("by", None)
        options |= {} if by is None else {"by": self.by_column(read, by)}
        with read.errors_in_file_terms():
            rule = choose(**{"labels": None} | read.arguments, **options)
        return replace(self.for_real_scores(rule), by_column=by, columns=read.score_columns)

    def by_column(self, read: Predictions, name: str) -> NamedGroups:
        """Reads the column whose values get their own cut-offs. It must be as the rows had it."""
        columns = self.columns
        bins = parse_bins(columns.bins, columns.group)
        if name not in ColumnNames(usable := [x for x in columns.group if x not in bins]):
            choices = f"that is {listed(usable)}" if usable else "this one has none"
            raise ValueError(
                f"cut-offs by {name!r} need the rows. A tally keeps each row's value only for a "
                f"column of groups with no bins, and {choices}"
            )
        return read.text_column(name)

    def for_real_scores(self, rule: ThresholdRule) -> ThresholdRule:
        """Moves a rule's cut-offs to the edges of their cells.

        A cut-off inside a cell would split rows that the tally counted together. On the edge, it
        decides every real score as the rule decided the rounded one, so a certificate carries over.
        """
        grid, signs = self.columns.grid, (rule.scale.sign(False), rule.scale.sign(True))

        def moved(*pair: float | None) -> tuple[float | None, ...]:
            # Where the two sides meet, the lower one owns the number, and so its edge serves both.
            meet = grid.cut is not None and pair[0] == pair[1]
            return tuple(
                x if x is None or x == grid.cut else grid.edge(x, -1 if meet else sign)
                for x, sign in zip(pair, signs, strict=True)
            )

        clear, flag = moved(rule.clear, rule.flag)
        by: Any = rule.by and {value: moved(*pair) for value, pair in rule.by.items()}
        return replace(rule, clear=clear, flag=flag, by=by)

    def predictions(self, path: Path = Path("the tally")) -> Predictions:
        """Reads the lines as any table of counts is read. Errors call it `path`."""
        from fairsel_fast.tables.predictions import Predictions

        columns, (table, count) = self.columns, self.lines.as_rows()
        scores = {columns.grid.kind: [columns.scored]}
        scores |= {"predictions": [columns.prediction]} if columns.prediction else {}
        return Predictions(
            Frame(table, path=path),
            scores=scores,
            label=columns.outcome,
            outcome="labels" if columns.label else "correct",
            classes=columns.class_reader(),
            group=columns.group,
            bins=columns.bins,
            unknown_groups=columns.unknown_group,
            identities=columns.identity,
            by_label=columns.by_label,
            cut=columns.given_cut,
            count=count,
            drop_missing=None,
        )


@keywords_of(TallyColumns)
def tally(
    frame: Any,
    *,
    where: Mapping[str, Any] | None = None,
    drop_missing: bool = False,
    count: str | None = None,
    **columns: Any,
) -> Tally:
    """Counts rows by group, label and rounded score, in the engine that holds them.

    Args:
        frame: a PySpark, DuckDB, polars or pandas frame, a dict of columns, a path, or a list of
            these. Only the counts leave a lazy frame's engine.
        where: maps a column to the value, or list of values, of the rows to count.
        drop_missing: leaves out rows with a missing label, score or group, with a warning.
        count: a column that says how many rows each line of the frame stands for.

    The other keywords name columns, and mean what the flags of docs/files.md mean.
    """
    from fairsel_fast.tables.tallies.reader import tally_rows

    for name in sorted(columns.keys() - TallyColumns.__dataclass_fields__.keys()):
        if name in UNTALLIED:
            raise ValueError(f"a tally takes no {name}=: {UNTALLIED[name]}")
        if name.endswith("s") and name[:-1] in TallyColumns.__dataclass_fields__:
            raise TypeError(f"got the keyword {name!r}; a column is named by {name[:-1]}=")
        raise unexpected_keyword(name)
    for name in (name for name, value in (where or {}).items() if not _listed(value)):
        raise ValueError(f"where= lists no value of {name!r}, so no row would be counted")
    conditions = [f"{x}={each}" for x, value in (where or {}).items() for each in _listed(value)]
    if not (frames := _listed(frame)):
        raise ValueError("there is no frame to tally")
    return Tally(tally_rows(frames, TallyColumns.of(**columns), conditions, drop_missing, count))


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
