"""Tallies files and frames, and has the usual readers judge the few distinct cells that result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fairsel_fast.common.values import FITTED_COLUMN
from fairsel_fast.tables.bands import parse_bins, read_bands
from fairsel_fast.tables.formats.frame import Frame
from fairsel_fast.tables.names import missing_names, read_group_column
from fairsel_fast.tables.selection import DROP_MISSING, complete_rows, keep_where, parse_where
from fairsel_fast.tables.table import Table
from fairsel_fast.tables.tallies.engines import Engine, FileEngine, Progress, engine_for
from fairsel_fast.tables.tallies.lines import Lines, TallyColumns
from fairsel_fast.tables.tallies.query import NO_COUNT, OUT_OF_RANGE, count_rows

log = logging.getLogger(__name__)


def tally_rows(
    tables: Sequence[Any],
    given: TallyColumns,
    where: Sequence[str] = (),
    drop_missing: bool = False,
    count: str | None = None,
    progress: Progress | None = None,
) -> Lines:
    conditions = parse_where(where)
    hints = [*given.names, *conditions, *filter(None, [count])]
    hints += [part for each in hints for part in each.replace("&", ",").split(",")]

    def counted(place: int) -> tuple[Path, Lines]:
        engine = engine_for(tables[place], hints)
        columns = given.spelled_out(engine.header)
        advance = progress and (lambda share: progress((place + share) / len(tables)))
        if advance:
            advance(0)
        lines = count_rows(engine, columns, list(conditions), advance, count).lines
        return engine.path, replace(lines, is_fitted=FITTED_COLUMN in engine.header)

    path, lines = counted(0)
    for place in range(1, len(tables)):
        path, lines = Path("the files"), lines + counted(place)[1]
    if not len(lines.scores):
        raise ValueError(f"{path} has no rows")
    lines = lines.merged() if len(tables) > 1 else _without_unused_texts(lines)
    try:
        kept = _Distinct(path, lines, list(conditions)).judge(conditions, drop_missing, count)
    except _BadCell as bad:
        engines = (engine_for(table, hints) for table in tables)
        found = (bad.located(engine, lines.columns, list(conditions), count) for engine in engines)
        raise next(filter(None, found), ValueError(f"{path} changed while it was read")) from None
    if not (chosen := np.isin(lines.text_ids, kept) & (lines.counts[:, 0] > 0)).any():
        raise ValueError(f"{path} has no rows: every count is 0")
    return Lines(
        lines.columns,
        [texts[: len(lines.columns.texts)] for texts in lines.texts],
        lines.text_ids[chosen],
        lines.scores[chosen],
        lines.counts[chosen],
        lines.is_fitted,
    ).merged()


def _without_unused_texts(lines: Lines) -> Lines:
    is_used = np.bincount(lines.text_ids) > 0
    texts = [lines.texts[at] for at in np.flatnonzero(is_used)]
    return replace(lines, texts=texts, text_ids=(is_used.cumsum() - 1)[lines.text_ids])


class _BadCell(ValueError):
    """The rows with these `texts` have a bad cell, in `column` or else an identity or count."""

    def __init__(
        self, texts: tuple[str, ...], column: str | None, cell: str, expected: str
    ) -> None:
        self.texts, self.column, self.cell, self.expected = texts, column, cell, expected

    def located(
        self, engine: Engine, columns: TallyColumns, where: list[str], count: str | None
    ) -> ValueError | None:
        lines, first_rows = count_rows(engine, columns, where, None, count, for_error=True)
        alike = [x[:-1] == self.texts[:-1] and bool(x[-1] or self.column) for x in lines.texts]
        if not len(places := np.flatnonzero(np.array(alike)[lines.text_ids])):
            return None
        line = places[0 if first_rows is None else first_rows[places].argmin()]
        column = self.column or lines.texts[lines.text_ids[line]][-1]
        if column == count:
            self.expected = "a count of rows: a whole number from 0 to 10^13"
        if isinstance(engine, FileEngine) and first_rows is not None:
            engine.table.missing_advice = DROP_MISSING if self.column else ""
            return engine.table.cell_error(column, int(first_rows[line]), self.expected)
        content = {"": "is empty", "NaN": "is empty", OUT_OF_RANGE: "is out of range"}
        return ValueError(
            f"{engine.path}: in some rows, column {column!r} "
            f"{content.get(self.cell, f'holds {self.cell[:60]!r}')}; expected {self.expected}"
        )


class _Distinct(Table):
    """The distinct combinations of cells, as a table whose length is that of all their rows."""

    def __init__(self, path: Path, lines: Lines, where: list[str]) -> None:
        self._columns, self._texts = lines.columns, lines.texts
        self._rows = np.bincount(lines.text_ids, lines.counts[:, 0]).astype(np.int64)
        *cells, scores, _ = map(list, zip(*lines.texts, strict=True))
        own = dict(zip(lines.columns.texts, cells, strict=False))
        own[lines.columns.scored] = [text or "0" for text in scores]
        self._chosen = dict(zip(where, cells[len(cells) - len(where) :], strict=True))
        super().__init__(Frame(own, path=path), [], every_column=True)

    def __len__(self) -> int:
        return int(self._rows[self._places()].sum())

    def _places(self) -> Any:
        return np.arange(len(self._texts)) if self.taken is None else self.taken

    def cell_error(self, column: str, row: int, expected: str) -> ValueError:
        return _BadCell(
            self._texts[self._places()[row]], column, self.written(column, row), expected
        )

    def judge(self, conditions: Any, drop_missing: bool, count: str | None) -> Any:
        """Returns the combinations to keep, and raises if any of those is bad."""
        columns, classes = self._columns, self._columns.class_reader()
        bins, unknown = parse_bins(columns.bins, columns.group), columns.unknown_group
        if conditions:
            chosen = Table(Frame(self._chosen, path=self.path), [], every_column=True)
            keep_where(chosen, conditions)
            self.taken = chosen.taken
        if drop_missing:
            missing = {x: missing_names(self, x, unknown, x in bins) for x in columns.group}
            for name in filter(None, [columns.outcome, columns.prediction]):
                missing[name] = classes.missing(self, name)
            [missing[columns.scored]] = self.missing_numbers([columns.scored], stray_word=True)
            if count is not None:
                missing[count] = np.array([self._texts[x][-1] == NO_COUNT for x in self._places()])
            kept, notes = complete_rows(self.path, missing, self._rows[self._places()])
            self.take(np.flatnonzero(kept))
            for note in notes:
                log.warning("Warning: %s", note)

        readers: dict[str, Callable[..., Any]] = {columns.outcome: classes.labels}
        readers |= {columns.prediction: classes.predictions} if columns.prediction else {}
        for name, read in readers.items():
            ids = read(self, name)
            if not columns.prediction and (ids > 1).any():
                raise self.cell_error(name, int(ids.argmax()), "0 or 1" + classes.advice(ids))
        if not columns.prediction:
            classes.check_count(1)
        for name in columns.group:
            if name in bins:
                read_bands(self, name, bins[name], unknown)
            else:
                read_group_column(self, name, unknown)
        for row, place in enumerate(self._places()):
            *_, bad_score, bad_identity = texts = self._texts[place]
            if bad_score:
                expected = "a probability from 0 to 1" if columns.prob else "a number"
                raise self.cell_error(columns.scored, row, expected)
            if bad_identity:
                expected = "a number, and a share from 0 to 1 if the cut-off is one"
                if columns.identity_cut is None:
                    expected = "0 or 1 (--identity-cut X reads fractions)"
                raise _BadCell(texts, None, OUT_OF_RANGE, expected)
        return self._places()
