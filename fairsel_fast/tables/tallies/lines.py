"""The lines of a tally: how they add, and how they are saved.

Labels and groups stay text, as the rows had them. The usual readers interpret them when the tally
is used, so a sum of tallies means what its rows would have meant in one file.
"""

import json
import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.atomic import new_file
from fairsel_fast.common.values import FITTED_COLUMN
from fairsel_fast.counts.grid import Grid
from fairsel_fast.tables.formats.base import connect, database_errors, escaped_path
from fairsel_fast.tables.formats.parquet import is_parquet
from fairsel_fast.tables.header import ColumnNames, name_key
from fairsel_fast.tables.parts import find_parts
from fairsel_fast.tables.predictions.labels import Classes
from fairsel_fast.tables.table import number_integers

FORMAT, VERSION = "fairsel tally", 1
_KINDS = {"logit": "logits", "prob": "probs", "score": "scores", "confidence": "confidence"}


class Untallied(ValueError):
    """The columns may suit an audit of the rows, but not a tally."""


@dataclass(frozen=True)
class TallyColumns:
    """What the rows' columns hold, under the names of the flags in docs/files.md."""

    label: str | None = None
    label_cut: float | None = None
    positive: str | None = None
    classes: tuple[str, ...] = ()
    correct: str | None = None
    group: tuple[str, ...] = ()
    bins: tuple[str, ...] = ()
    unknown_group: tuple[str, ...] = ()
    identity: tuple[str, ...] = ()
    identity_cut: float | None = None
    by_label: bool = False
    logit: str | None = None
    prob: str | None = None
    score: str | None = None
    confidence: str | None = None
    prediction: str | None = None
    cut: float | None = None

    @classmethod
    def of(cls, **given: Any) -> "TallyColumns":
        """Takes one value or a list wherever a flag can be repeated."""
        for name, default in ((each.name, each.default) for each in fields(cls)):
            value = given.get(name)
            if value is None:
                given.pop(name, None)
                continue
            values = list(value) if isinstance(value, list | tuple) else [value]
            if default == ():
                given[name] = tuple(map(str, values))
            elif len(values) != 1:
                raise Untallied(ONE_COLUMN.format(name))
            elif name != "by_label":
                given[name] = (float if name.endswith("cut") else str)(values[0])
        columns = cls(**given)
        if sum(name in given for name in _KINDS) != 1:
            raise Untallied("name exactly one kind of score: logit, prob, score or confidence")
        if ("label" in given) == ("correct" in given):
            raise ValueError("name the column of labels, or else one that says what is correct")
        if ("prediction" in given) + ("correct" in given) != ("confidence" in given):
            raise ValueError("a confidence goes with either a prediction or `correct`")
        if columns.group and columns.identity:
            raise ValueError("give groups or identities, not both")
        if columns.by_label and not (columns.label and (columns.group or columns.identity)):
            raise ValueError("dividing groups by label needs labels, and groups or identities")
        return replace(columns, cut=columns.grid.cut)

    @property
    def score_flag(self) -> str:
        return next(flag for flag in _KINDS if getattr(self, flag) is not None)

    @property
    def scored(self) -> str:
        return str(getattr(self, self.score_flag))

    @property
    def outcome(self) -> str:
        return str(self.label or self.correct)

    @property
    def grid(self) -> Grid:
        return Grid(_KINDS[self.score_flag], self.cut)

    @property
    def given_cut(self) -> float | None:
        """The cut, unless it is the usual one."""
        return None if self.cut == {"logit": 0, "prob": 0.5}.get(self.score_flag) else self.cut

    @property
    def texts(self) -> list[str]:
        """Lists the columns whose cells are kept as text."""
        return list(dict.fromkeys(filter(None, [*self.group, self.outcome, self.prediction])))

    @property
    def names(self) -> list[str]:
        return [*self.texts, self.scored, *self.identity]

    def class_reader(self) -> Classes:
        return Classes(self.label_cut, self.positive, self.classes)

    def spelled_out(self, header: ColumnNames) -> "TallyColumns":
        """Expands lists and patterns of columns."""
        for flag in (self.score_flag, "label" if self.label else "correct"):
            if len(header.matching([getattr(self, flag)])) > 1:
                raise Untallied(ONE_COLUMN.format(flag))
        [scored], [outcome] = header.matching([self.scored]), header.matching([self.outcome])
        changes: dict[str, Any] = {
            self.score_flag: scored,
            "label" if self.label else "correct": outcome,
            "group": tuple(dict.fromkeys(header.matching(self.group))),
            "identity": tuple(sorted(set(header.matching(self.identity)))),
        }
        return replace(self, **changes)

    def check_same(self, other: "TallyColumns") -> None:
        if self.score_flag != other.score_flag:
            kinds = f"{self.grid.kind} and {other.grid.kind}"
            raise ValueError(f"the tallies differ in their kind of score: {kinds}")
        for name, ours in asdict(self).items():
            if ours != (theirs := getattr(other, name)):
                raise ValueError(f"the tallies differ in {name}: {ours!r} and {theirs!r}")


ONE_COLUMN = (
    "a tally takes one column as its {}. For several classes, give a confidence and a prediction; "
    "for several tasks, make a tally of each"
)


@dataclass(frozen=True, eq=False)
class Lines:
    """Counts of rows, with a line for each combination of texts and rounded score.

    Attributes:
        texts: the distinct combinations of the cells in `columns.texts`.
        text_ids, scores: each line's index into `texts`, and its score.
        counts: [lines, 1 + 2 × identities]: the rows, each identity's members among them, and
            the rows that were not rated for each.
        is_fitted: whether a model was fitted on some of the rows, which bars a certificate.
    """

    columns: TallyColumns
    texts: list[tuple[str, ...]]
    text_ids: NDArray[np.intp]
    scores: NDArray[np.float64]
    counts: NDArray[np.int64]
    is_fitted: bool = False

    def __add__(self, other: "Lines") -> "Lines":
        self.columns.check_same(other.columns)
        return Lines(
            self.columns,
            self.texts + other.texts,
            np.concatenate([self.text_ids, other.text_ids + len(self.texts)]),
            np.concatenate([self.scores, other.scores]),
            np.concatenate([self.counts, other.counts]),
            self.is_fitted or other.is_fitted,
        ).merged()

    def merged(self) -> "Lines":
        """Sorts the lines and joins equal ones, so that equal tallies are equal line by line."""
        texts = sorted({self.texts[at] for at in np.flatnonzero(np.bincount(self.text_ids))})
        places = {text: place for place, text in enumerate(texts)}
        ids = np.array([places.get(text, -1) for text in self.texts], np.intp)[self.text_ids]
        order = self.scores.argsort()
        order = order[ids[order].astype(np.min_scalar_type(len(texts))).argsort(kind="stable")]
        ids, scores = ids[order], self.scores[order]
        is_new = np.append(True, (ids[1:] != ids[:-1]) | (scores[1:] != scores[:-1]))
        starts = np.flatnonzero(is_new[: len(ids)])
        counts = np.add.reduceat(self.counts[order], starts)
        return Lines(self.columns, texts, ids[starts], scores[starts], counts, self.is_fitted)

    def table(self) -> dict[str, NDArray[Any]]:
        texts = np.array(self.texts, object)[self.text_ids].T
        return dict(zip(_titles(self.columns), [*texts, self.scores, *self.counts.T], strict=True))

    def as_rows(self) -> tuple[dict[str, NDArray[Any]], str]:
        """Returns columns like the rows' own, and the name of the one that counts each line."""
        table, identities = self.table(), self.columns.identity
        count = list(table)[len(self.columns.texts) + 1]
        if identities:
            line, sizes, flags = _spread(self.counts)
            table = {name: table[name][line] for name in (*self.columns.texts, self.columns.scored)}
            table |= dict(zip(identities, flags, strict=True)) | {count: sizes}
        return table | ({FITTED_COLUMN: table[count] > 0} if self.is_fitted else {}), count

    def save(self, path: Path) -> None:
        titles = ['"' + title.replace('"', '""') + '"' for title in _titles(self.columns)]
        numbers = {f"n{at}": x.copy() for at, x in enumerate([self.scores, *self.counts.T])}
        facts = {"version": VERSION, "columns": asdict(self.columns), "is_fitted": self.is_fitted}
        # Text goes in as hexadecimal JSON: it cannot be bound here, and so it stays text.
        stored, about = (f"unhex('{json.dumps(x).encode().hex()}')" for x in (self.texts, facts))
        cells = [*(f"cells[{at + 1}]" for at in range(len(self.columns.texts))), *numbers]
        selected = ", ".join(f"{x} AS {title}" for x, title in zip(cells, titles, strict=True))
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            connect(1) as db,
            new_file(path) as partial,
            database_errors(db, f"cannot write {path}"),
        ):
            db.register(
                "lines", numbers | {"id": self.text_ids, "line": np.arange(len(self.scores))}
            )
            db.execute(
                f"""COPY (SELECT {selected} FROM lines JOIN (
                        SELECT unnest(every) AS cells, unnest(range(len(every))) AS id
                        FROM (SELECT decode({stored})::JSON::VARCHAR[][] AS every)) USING (id)
                        ORDER BY lines.line)
                    TO $path (FORMAT parquet, USE_TMP_FILE false,
                              KV_METADATA {{'{FORMAT}': {about}}})""",
                {"path": str(partial.absolute())},
            )


def _titles(columns: TallyColumns) -> list[str]:
    own = [*columns.texts, columns.scored]
    count = "count"
    while count in map(name_key, (*own, *columns.identity)):
        count += "_"
    identities = columns.identity
    titles = [*own, count, *identities, *(f"{name} unrated" for name in identities)]
    if len(set(map(name_key, titles))) < len(titles):
        raise ValueError("a tally's score and identities each need a column of their own")
    return titles


def _spread(counts: NDArray[np.int64]) -> tuple[Any, Any, list[NDArray[np.float32]]]:
    """Splits each line into runs of rows that have the same identities.

    A tally keeps each identity's counts, and not their overlaps, whose number grows with the rows.
    Here the unrated rows come first, and the identities take the others in turn, starting again
    when they run out. Returns each run's line and size, and its flags for each identity.
    """
    rows, (members, unrated) = counts[:, :1], np.split(counts[:, 1:], 2, axis=1)
    rated = np.maximum(rows - unrated, 1)
    ends = members.cumsum(1)
    starts = (ends - members) % rated
    edges = [0 * rows, rows, unrated, unrated + starts, unrated + ends % rated]
    places = np.sort(np.minimum(np.concatenate(edges, 1), rows), 1)
    sizes = np.diff(places)
    line, run = sizes.nonzero()
    flags = []
    for at in range(members.shape[1]):
        place = places[line, run] - unrated[line, at]
        belongs = (place - starts[line, at]) % rated[line, at] < members[line, at]
        flags.append(np.where(place < 0, np.float32("nan"), belongs))
    return line, sizes[line, run], flags


def saved_tallies(path: Path) -> list[tuple[Path, bytes]]:
    """Lists the tallies that a path stands for, with their metadata. It is empty for rows."""
    parts = [part.path for part in find_parts(path)]
    if not (parts and all(map(is_parquet, parts))):
        return []
    with connect(1) as db, database_errors(db, f"cannot read {path}"):
        query = f"SELECT value FROM parquet_kv_metadata($path) WHERE key = '{FORMAT}'"
        marks = [db.execute(query, {"path": escaped_path(part)}).fetchone() for part in parts]
    tallies = [(part, mark[0]) for part, mark in zip(parts, marks, strict=True) if mark]
    if 0 < len(tallies) < len(parts):
        raise ValueError(f"{path} holds both rows and a tally, {tallies[0][0]}; keep them apart")
    return tallies


def load_tallies(path: Path) -> Lines:
    """Loads a tally, or the sum of those in a folder or a pattern."""
    if not (saved := saved_tallies(path)):
        problem = "is not a tally; `fairsel tally` makes one" if path.exists() else "does not exist"
        raise ValueError(f"{path} {problem}")
    return reduce(operator.add, (_load(*each) for each in saved))


def _load(path: Path, about: bytes) -> Lines:
    try:
        facts = json.loads(about)
        if (version := facts["version"]) == VERSION:
            columns = TallyColumns.of(**facts["columns"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is a damaged tally: {error}") from error
    if version != VERSION:
        raise ValueError(
            f"{path} is a tally of version {version}, and this release reads version {VERSION}; "
            "upgrade fairsel_fast"
        )
    with connect(1) as db, database_errors(db, f"cannot read {path}"):
        query = "FROM read_parquet($path, hive_partitioning = false)"
        read: list[Any] = list(
            db.execute(query, {"path": escaped_path(path)}).fetchnumpy().values()
        )
    width = len(columns.texts)
    if len(read) != len(_titles(columns)) or any(map(np.ma.is_masked, read)):
        raise ValueError(f"{path} is a damaged tally: it lacks some cells")
    texts, ids = numbered(read[:width])
    counts = np.stack(read[width + 1 :], 1)
    members, unrated = np.split(counts[:, 1:], 2, axis=1)
    if counts.dtype.kind != "i" or (counts < 0).any() or (members + unrated > counts[:, :1]).any():
        raise ValueError(f"{path} is a damaged tally: its counts are not counts of rows")
    return Lines(columns, texts, ids, read[width], counts, bool(facts.get("is_fitted")))


def numbered(columns: Sequence[NDArray[Any]]) -> tuple[list[tuple[Any, ...]], NDArray[np.intp]]:
    """Returns the distinct rows of these columns, and each row's index into them."""
    ids = np.zeros(len(columns[0]), np.intp)
    places: Any
    for column in columns if len(ids) else ():
        if column.dtype.kind in "biu" and column.dtype != np.uint64 and not np.ma.is_masked(column):
            places, codes = number_integers(np.asarray(column, np.int64))
        else:
            values = column.tolist()
            places = {value: place for place, value in enumerate(dict.fromkeys(values))}
            codes = np.fromiter(map(places.__getitem__, values), np.intp, len(ids))
        ids = number_integers(ids * len(places) + codes)[1].astype(np.intp)
    examples = np.zeros(ids.max(initial=-1) + 1, np.intp)
    examples[ids] = np.arange(len(ids))
    return list(zip(*(column[examples].tolist() for column in columns), strict=True)), ids
