"""A table's features as a correction reads them: a few numbers, and codes to look up."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairsel_fast.data.features import ColumnArrays, Encoding, bucket, cell_notes, read_columns
from fairsel_fast.tables.table import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Prose = Mapping[str, Sequence[str]]
NOTHING = 0  # The code of a missing number, an unseen category, or the room after a text's words.
MOST_BANDS, FRACTION_BANDS, BAND_ROWS = 255, 10, 100
MOST_WORDS, WORD_ROWS, WORDS_A_CELL = 2000, 10, 40
GRID = 1024  # The places for an edge within one standard deviation.
MOST_DEVIATIONS = 5.0


class Encoded(NamedTuple):
    numbers: Tensor  # [rows, width] of float32
    codes: Tensor  # [rows, 1 or more] of int32


@dataclass(frozen=True)
class Features:
    """Numbers are also cut into bands. Whole ones get many bands, since they are often codes."""

    encoding: Encoding
    edges: dict[str, list[float]]
    words: dict[str, list[str]]

    @classmethod
    def fit(cls, columns: ColumnArrays, prose: Prose) -> Features:
        encoding, edges = Encoding.fit(columns, hashed=True), {}
        for name in encoding.numbers:
            known = columns[name][~np.isnan(columns[name])]
            most = MOST_BANDS if (known == known.round()).all() else FRACTION_BANDS
            bands = min(max(len(known) // BAND_ROWS, 2), most)
            quantiles = np.quantile(known, np.arange(1, bands) / bands, method="lower")
            # Each edge moves up to a grid, so that no cell's own value is saved.
            mean, step = encoding.numbers[name][0], encoding.numbers[name][1] / GRID
            edges[name] = np.unique(
                mean + (np.floor((quantiles - mean) / step) + 1.5) * step
            ).tolist()
        return cls(encoding, edges, {name: _vocabulary(cells) for name, cells in prose.items()})

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Features:
        return cls(Encoding.described(saved["encoding"]), saved["edges"], saved["words"])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def columns(self) -> list[str]:
        return [*self.encoding.numbers, *self.encoding.categories, *self.words]

    @property
    def sizes(self) -> tuple[int, int]:
        """How many numbers a row has, and how many codes there are."""
        named = *self.encoding.categories.values(), *self.words.values()
        codes = 1 + sum(len(edges) + 1 for edges in self.edges.values()) + sum(map(len, named))
        return len(self.encoding.numbers) + len(self.encoding.missing), codes

    def read(self, table: Table) -> tuple[Encoded, list[str]]:
        """A table's rows, and notes on the cells that were missing or never seen."""
        table.want(self.columns)
        columns = read_columns(table, self.encoding.numbers, self.encoding.categories)
        prose = {name: table.texts(name) for name in self.words}
        return self.apply(columns, prose, len(table)), cell_notes(columns, self.encoding, prose)

    def matrix(self, rows: Encoded) -> csr_array:
        """A sparse matrix with the numbers first, and then a column of 0 or 1 for each code."""
        from scipy.sparse import csr_array, hstack

        codes = rows.codes.numpy()
        present = codes != NOTHING
        starts = np.append(0, present.sum(1).cumsum())
        ones = (np.ones(starts[-1]), codes[present], starts)
        looked_up = csr_array(ones, shape=(len(codes), self.sizes[1]))
        return csr_array(hstack([csr_array(rows.numbers.double().numpy()), looked_up], "csr"))

    def owners(self) -> NDArray[np.object_]:
        """For each column of `matrix`, the name of the feature that it comes from."""
        widths = [(name, len(edges) + 1) for name, edges in self.edges.items()]
        widths += [(x, len(seen)) for x, seen in (self.encoding.categories | self.words).items()]
        by_code = (name for name, width in widths for _ in range(width))
        return np.array([*self.encoding.numbers, *self.encoding.missing, None, *by_code], object)

    def apply(self, columns: ColumnArrays, prose: Prose, rows: int) -> Encoded:
        numbers = torch.empty(rows, 0)
        if self.encoding.numbers:
            numbers = replace(self.encoding, categories={}).apply(columns)
        codes: list[NDArray[Any]] = [] if self.sizes[1] > 1 else [np.full(rows, NOTHING)]
        first = NOTHING + 1
        for name, edges in self.edges.items():
            bands = first + np.searchsorted(edges, columns[name])
            codes.append(np.where(np.isnan(columns[name]), NOTHING, bands))
            first += len(edges) + 1
        for name, seen in self.encoding.categories.items():
            places = self.encoding.places(name, columns[name])
            codes.append(np.where(places < 0, NOTHING, first + places))
            first += len(seen)
        for name, words in self.words.items():
            code_of = {word: code for code, word in enumerate(words, first)}
            codes.append(_word_codes(prose[name], code_of, self.encoding.hashed))
            first += len(words)
        stacked = torch.from_numpy(np.column_stack(codes).astype(np.int32))
        return Encoded(numbers.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS), stacked)


def _words(cell: str, hashed: bool = True) -> set[str]:
    words = re.findall(r"\w+", cell.casefold())
    return set(map(bucket, words) if hashed else words)


def _vocabulary(cells: Iterable[str]) -> list[str]:
    """The buckets of the commonest words, the commonest first."""
    counts = Counter(word for cell in cells for word in _words(cell))
    ranked = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_WORDS]
    return [word for word in ranked if counts[word] >= WORD_ROWS]


def _word_codes(
    cells: Sequence[str], code_of: Mapping[str, int], hashed: bool
) -> NDArray[np.int32]:
    """A long text keeps its rarer words, which say more."""
    codes = np.full((len(cells), WORDS_A_CELL), NOTHING, np.int32)
    for row, cell in zip(codes, cells, strict=True):
        rarest = sorted(code_of[x] for x in _words(cell, hashed) & code_of.keys())[-WORDS_A_CELL:]
        row[: len(rarest)] = rarest
    return codes
