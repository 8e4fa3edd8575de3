"""The one query that counts rows, in whichever engine holds them.

It groups by cells as they are written, and judges none. Only numbers that are compared with a
cut-off are reduced first, to a text that the readers take as they would take the number.

Note [Packed sums]
With many identities, most of the time goes to updating a sum for each. So three share one 64-bit
sum, with 21 bits each. Those could overflow in a line of two million rows, which takes heavy ties
or over ten billion rows; a bad cell could overflow them too. The rows are then counted again, with
a sum for each identity.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from fairsel_fast.tables.bands import parse_bins
from fairsel_fast.tables.cells import MISSING
from fairsel_fast.tables.names import parse_name
from fairsel_fast.tables.predictions.fractions import bounds_for
from fairsel_fast.tables.tallies.engines import ROW, Engine, Progress
from fairsel_fast.tables.tallies.lines import Lines, TallyColumns, numbered

MAX_LINES = 2**24
_MOST_ROWS = 1e13
_FIELDS, _FIELD = 3, 2**21
NO_COUNT = "\0"  # No column has this name, so it can stand where a bad column's would.
OUT_OF_RANGE = "inf"  # This text stands for every number that is out of range.


class Counted(NamedTuple):
    """Lines whose texts go on with the `where` columns, a bad score and another bad column."""

    lines: Lines
    first_rows: NDArray[Any] | None


class _Key(NamedTuple):
    parts: list[nw.Expr]
    text: Callable[..., str]  # It makes one text from the values of the parts.


def count_rows(
    engine: Engine,
    columns: TallyColumns,
    where: Sequence[str],
    progress: Progress | None = None,
    count: str | None = None,
    for_error: bool = False,
) -> Counted:
    """`count` names a column that says how many rows each line of the input stands for.

    With `for_error`, a slower query also finds which identity or count is bad, and each first row.
    """
    # See Note [Packed sums]. A warehouse's rows are never read twice, so only a file's are packed.
    if engine.has_rows and columns.identity and not (count or for_error):
        with suppress(OverflowError):
            return _count(engine, columns, where, progress, None, False, packs=True)
    return _count(engine, columns, where, progress, count, for_error, packs=False)


def _count(
    engine: Engine,
    columns: TallyColumns,
    where: Sequence[str],
    progress: Progress | None,
    count: str | None,
    for_error: bool,
    packs: bool,
) -> Counted:
    bins = parse_bins(columns.bins, columns.group)
    identities = [
        [name] if name in engine.header else [part.strip() for part in name.split("&")]
        for name in columns.identity
    ]
    parts = list(dict.fromkeys(part for names in identities for part in names))
    is_cut = columns.label_cut is not None
    numbers = [columns.scored, *bins, *[columns.outcome] * is_cut, *parts, *filter(None, [count])]
    has_rows = for_error and engine.has_rows
    frame = engine.frame([*columns.texts, *where, *numbers], numbers, has_rows)
    cells = _Cells(engine, frame.collect_schema())

    keys = {name: cells.raw(name) for name in columns.texts}
    for name, edges in bins.items():
        keys[name] = cells.banded(name, edges, marks=columns.unknown_group)
    if columns.label_cut is not None:
        cut = columns.label_cut
        keys[columns.outcome] = cells.banded(columns.outcome, [cut], bounds_for(cut))
    score, word = engine.number(columns.scored, cells.schema)
    flags = {part: cells.flag(part, columns.identity_cut) for part in parts}
    faults = [fault for _, fault in flags.values()]
    size = None
    if count is not None:
        size, is_bad, is_missing = cells.size(count)
        parts, faults = [*parts, count], [*faults, is_bad]
    if for_error:
        faults = [_where(fault, at, 0) for at, fault in enumerate(faults, 1)]
    fault = nw.max_horizontal(faults) if for_error and faults else None
    if faults and not for_error:
        fault = nw.any_horizontal(faults, ignore_nulls=True)
        if count is not None:  # `drop_missing` may leave such a line out.
            parts = [*parts, NO_COUNT]
            fault = _where(is_missing, len(parts), fault.cast(nw.Int32))
    every = [
        *keys.values(),
        *map(cells.raw, where),
        _Key([nw.col(word)] if word else [], lambda word=None: _text(word)),
        _Key([] if fault is None else [fault], lambda at=0: parts[at - 1] if at else ""),
    ]

    grouped = {f"k{at}": x for at, x in enumerate(x for key in every for x in key.parts)}
    # A product is null where any part is, as an intersection is unrated where any part is.
    members = {
        f"m{at}": math.prod((flags[x][0] for x in names[1:]), start=flags[names[0]][0])
        for at, names in enumerate(identities)
    }
    terms = _packed(list(members.values())) if packs else members
    rated = {f"{x}_rated": nw.col(x).count() for x in members}
    sums = {"rows": nw.len()} | {x: nw.col(x).sum() for x in terms} | rated
    if size is not None:
        terms = {"rows": size} | {x: y * size for x, y in members.items()}
        terms |= {f"{x}_rated": (0 * y + 1) * size for x, y in members.items()}
        sums = {x: nw.col(x).sum() for x in terms}
    grid = columns.grid
    place = grid.place(nw.col(score).cast(nw.Float64), _where)
    counts = (
        frame.with_columns(place=place, **grouped, **members | terms)
        .with_columns(cell=grid.cell(nw.col("place"), _where))
        .group_by(*grouped, "cell")
        .agg(*[nw.col(ROW).min()] * has_rows, **sums)
    )
    schema, totals = counts.collect_schema(), list(sums)
    as_text = [x for x in grouped if not (schema[x].is_integer() or schema[x] == nw.Boolean)]
    counts = counts.with_columns(
        *(nw.col(x).cast(nw.String) for x in as_text),
        *(nw.col(x).fill_null(0).cast(nw.Int64) for x in totals),
    )
    try:
        fetched = engine.fetch(counts.head(MAX_LINES + 1), progress)
    except ValueError as error:  # A packed sum that passes 64 bits is an error of the engine's.
        if packs:
            raise OverflowError from error
        raise
    if len(fetched["cell"]) > MAX_LINES:
        raise ValueError(
            f"{engine.path} makes over {MAX_LINES:,} lines of counts. Is a column of groups or "
            "labels continuous? --bins and --label-cut cut such columns"
        )

    if packs:
        if fetched["rows"].max(initial=0) >= _FIELD:
            raise OverflowError
        fields = (fetched[x] // _FIELD**at % _FIELD for x in terms for at in range(_FIELDS))
        fetched |= dict(zip(members, fields, strict=False))
        totals = ["rows", *members, *rated]

    values, ids = numbered([fetched[name] for name in grouped])
    texts = [
        tuple(key.text(*(next(each) for _ in key.parts)) for key in every)
        for each in map(iter, values)
    ]
    table = np.stack([np.asarray(fetched[name], np.int64) for name in totals], 1)
    table[:, 1 + len(members) :] = table[:, :1] - table[:, 1 + len(members) :]
    # The query cannot fill in NaN, since DuckDB before 2.0 takes that literal for null.
    cell = np.asarray(np.ma.filled(fetched["cell"], math.nan), np.float64)
    # A line with no usable score gets texts of its own, which say so in the last place but one.
    is_out = np.isinf(cell) & (grid.kind == "probs")
    ids += len(texts) * (np.isnan(cell) + 2 * is_out)
    texts += [(*x[:-2], x[-2] or mark, x[-1]) for mark in ("NaN", OUT_OF_RANGE) for x in texts]
    scores = grid.score(np.where(np.isnan(cell) | is_out, 0, cell))
    return Counted(Lines(columns, texts, ids, scores, table), fetched.get(ROW))


def _packed(members: Sequence[nw.Expr]) -> dict[str, nw.Expr]:
    fields = [x.fill_null(0) * _FIELD ** (at % _FIELDS) for at, x in enumerate(members)]
    starts = range(0, len(fields), _FIELDS)
    return {f"packed{at}": reduce(operator.add, fields[at : at + _FIELDS]) for at in starts}


class _Cells:
    def __init__(self, engine: Engine, schema: nw.Schema) -> None:
        self.engine, self.schema = engine, schema

    def raw(self, column: str) -> _Key:
        kind = self.schema[cell := self.engine.cell(column)]
        if kind.is_temporal() and kind != nw.Date and not self.engine.has_rows:
            raise ValueError(
                f"{self.engine.path}: column {column!r} holds {kind}; cast it to a date or to "
                "text, since each engine writes times in its own way"
            )
        return _Key([nw.col(cell)], _text)

    def banded(
        self,
        column: str,
        edges: Sequence[float],
        bounds: tuple[float, float] = (-math.inf, math.inf),
        marks: Sequence[str] = (),
    ) -> _Key:
        """Numbers the bands, and keeps apart the numbers that are marked or out of bounds."""
        number, word = self.engine.number(column, self.schema)
        value, own = nw.col(number).cast(nw.Float64), self._in_own_type(number)
        marked = {float(mark): mark for mark in marks if _is_finite(mark)}
        lowest = (
            [0.0, 1.0] if bounds[1] < math.inf else [math.nextafter(edges[0], -math.inf), *edges]
        )
        texts = [repr(math.nextafter(x, math.inf) if x in marked else x) for x in lowest]
        band = nw.sum_horizontal((value >= own(edge)).cast(nw.Int32) for edge in edges)
        others = [(value == own(x), text) for x, text in marked.items()]
        others.append(((value < own(bounds[0])) | (value > own(bounds[1])), OUT_OF_RANGE))
        others.append((value.is_null() | value.is_nan(), ""))
        for test, text in others:
            band = _where(test, len(texts), band)
            texts.append(text)
        parts = [band, *([nw.col(word)] if word else [])]
        return _Key(parts, lambda band, word=None: _text(word) or texts[band])

    def flag(self, column: str, cut: float | None) -> tuple[nw.Expr, nw.Expr]:
        """Returns 1 for members, 0 for others and null for the unrated; and whether it is bad."""
        number, word = self.engine.number(column, self.schema)
        value, kind, own = nw.col(number), self.schema[number], self._in_own_type(number)
        is_whole = not (kind.is_float() or kind.is_decimal() or kind in (nw.UInt64, nw.Int128))
        if is_whole and (cut is None or 0 < cut < 1):
            value = value.cast(nw.Int64)
            return value, (value < 0) | (value > 1)
        value = value.cast(nw.Float64).fill_nan(None)
        low, high = map(own, bounds_for(cut))
        is_bad = (value != 0) & (value != 1) if cut is None else (value < low) | (value > high)
        if word:
            is_bad = is_bad | ~_means_missing(word)
        return (value >= own(1 if cut is None else cut)).cast(nw.Int64), is_bad

    def size(self, column: str) -> tuple[nw.Expr, nw.Expr, nw.Expr]:
        """Returns a count, or 1 for a bad one; whether it is bad; and whether it is missing."""
        number, word = self.engine.number(column, self.schema)
        value = nw.col(number).cast(nw.Float64).fill_nan(None)
        is_in_range = value.is_between(0, _MOST_ROWS)
        size, is_missing = _where(is_in_range, value, 1.0).cast(nw.Int64), value.is_null()
        if word:
            is_missing = is_missing & _means_missing(word).fill_null(True)
        return size, value.is_null() | ~is_in_range | (size != value), is_missing

    def _in_own_type(self, number: str) -> Callable[[float], float]:
        """A cut-off takes its column's type, so that a float32 0.7 reaches 0.7."""
        return (lambda x: float(np.float32(x))) if self.schema[number] == nw.Float32 else float


def _means_missing(word: str) -> nw.Expr:
    return nw.col(word).str.strip_chars(" ").str.to_lowercase().is_in(MISSING)


def _where(test: nw.Expr, then: Any, otherwise: Any) -> nw.Expr:
    return nw.when(test).then(then).otherwise(otherwise)


def _text(value: object) -> str:
    """Spells a cell in the same way, whichever engine returned it."""
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return "" if (name := parse_name(text)) is None else str(name)


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
