"""A column's conditions for the search for slices. Only the searched rows decide which exist."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.common.wording import exact, printable
from fairsel_fast.counts.table import Array
from fairsel_fast.ops.best_slices import MAX_CODES, excess_score

MIN_ROWS = 10  # A slice needs this many of the searched rows that its rate is a share of.
WORDS_AT_ONCE = 12
_QUANTILES = 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95
_FEW_NUMBERS, _SAMPLE = 12, 50_000

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Texts(NamedTuple):
    """A column's distinct cells, and each row's index into them. A missing cell is empty."""

    values: Sequence[str]
    ids: NDArray[Any]


class Coded(NamedTuple):
    """Each row's code, and the words for each range [low, high) of codes that is a condition."""

    column: str
    codes: NDArray[np.uint8]
    conditions: dict[tuple[int, int], str]
    choices: int  # The number of conditions that these were picked from.


class Words:
    """Which rows of a text column hold each word, in lower case."""

    def __init__(self, column: str, texts: Texts) -> None:
        from scipy.sparse import csr_array

        places: defaultdict[str, int] = defaultdict(count().__next__)
        words: list[int] = []
        starts = [0]
        for text in texts.values:
            words += map(places.__getitem__, dict.fromkeys(re.findall(r"\w+", text.lower())))
            starts.append(len(words))
        shape = len(texts.values), len(places)
        self.column, self._ids, self._words = column, texts.ids, list(places)
        self._holds = csr_array((np.ones(len(words), bool), words, starts), shape).tocsc()

    def likeliest(self, rows: Rows, events: Mask) -> list[Coded]:
        """The words whose own rates are most in excess, since all their triples are too many."""
        hits, totals = (
            torch.from_numpy(np.bincount(ids, minlength=self._holds.shape[0]) @ self._holds)
            for ids in (self._ids[rows[events]], self._ids[rows])
        )
        enough = totals >= MIN_ROWS
        scores = excess_score(hits.double(), totals.double(), int(events.sum()), len(rows)) * enough
        best = scores.argsort(descending=True, stable=True)[:WORDS_AT_ONCE]
        return [self._coded(word, int(enough.sum())) for word in best[scores[best] > 0].tolist()]

    def _coded(self, word: int, choices: int) -> Coded:
        holds = self._holds[:, [word]].toarray()[:, 0].astype(np.uint8)
        where = f"{printable(self.column)} has {self._words[word]!r}"
        return Coded(self.column, holds[self._ids], {(1, 2): where}, choices)


def conditions_of(column: str, values: Array | Texts, searched: Rows) -> Coded | Words:
    if not isinstance(values, Texts):
        return _ranges(column, values, searched)
    rows = np.bincount(values.ids[searched], minlength=len(values.values))
    used = [values.values[at] for at in np.flatnonzero(rows)[:_SAMPLE]]
    if len(used) >= MAX_CODES and sum(len(text.split()) for text in used) >= 3 * len(used):
        return Words(column, values)
    common = np.argsort(-rows, kind="stable")[: MAX_CODES - 1]
    common = common[rows[common] >= MIN_ROWS]
    codes = np.full(len(rows), len(common), np.uint8)
    codes[common] = np.arange(len(common))
    texts = (values.values[at] for at in common)
    tests = (f"= {text!r}" if text else "is missing" for text in texts)
    conditions = {(at, at + 1): f"{printable(column)} {test}" for at, test in enumerate(tests)}
    return Coded(column, codes[values.ids], conditions, len(conditions))


def _ranges(column: str, values: Array, searched: Rows) -> Coded:
    name, sample = printable(column), values[searched[:: len(searched) // _SAMPLE + 1]]
    sample = np.sort(sample[np.isfinite(sample)])
    distinct = np.unique(sample)
    edges = distinct[1:].tolist()
    if len(distinct) > _FEW_NUMBERS:
        # Each edge lies just above its quantile, so that a pile of zeros gets a band of its own.
        quantiles = sample[(np.array(_QUANTILES) * (len(sample) - 1)).astype(int)]
        above = np.searchsorted(distinct, quantiles, "right").clip(max=len(distinct) - 1)
        marks = distinct[np.unique([0, *above])]
        gaps = np.diff(marks, append=np.inf)
        room = np.minimum(gaps[:-1], gaps[1:]).clip(max=1e300).tolist()
        digits = (-math.floor(math.log10(gap) - 0.5) for gap in room)  # An edge should read well.
        edges = [round(x, n) + 0.0 for x, n in zip(marks[1:].tolist(), digits, strict=True)]
    codes, bands = np.zeros(len(values), np.uint8), len(edges) + 1
    for edge in edges:
        codes += values >= edge
    conditions = {}
    for low, high in combinations(range(bands + 1), 2):
        if low == 0 and high < bands:
            conditions[low, high] = f"{name} < {exact(edges[high - 1])}"
        elif low > 0 and high == bands:
            conditions[low, high] = f"{name} >= {exact(edges[low - 1])}"
        elif low > 0:
            conditions[low, high] = f"{exact(edges[low - 1])} <= {name} < {exact(edges[high - 1])}"
    if (missing := np.isnan(values)).any():
        codes[missing] = bands
        conditions[0, bands] = f"{name} is not missing"
        conditions[bands, bands + 1] = f"{name} is missing"
    if 1 < len(distinct) <= _FEW_NUMBERS:
        for at, value in enumerate(distinct.tolist()):
            if np.array_equal(codes == at, values == value):  # The sample may have missed a value.
                conditions[at, at + 1] = f"{name} = {exact(value)}"
    return Coded(column, codes, conditions, len(conditions))
