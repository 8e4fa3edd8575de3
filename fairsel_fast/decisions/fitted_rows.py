"""What a fit remembers of its rows, so that their scores are not certified as if they were new.

Rows have no names, so each is known by a hash of its inputs. Different rows can share their inputs,
so one match proves nothing. The fit keeps a sample of the hashes that occur only once among its
rows. New rows would match few of those, at a rate that Good and Turing's estimate gives.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.values import FITTED_COLUMN

COLUMN = FITTED_COLUMN
KEPT = 1000
WARNING = (
    "about {share:.0%} of these rows were used in fitting, so their new scores look better than "
    "those of new rows will. A certificate on them would not hold; certify on other rows."
)


def row_keys(columns: Iterable[Any]) -> NDArray[np.uint32]:
    """A hash of each row's numbers and texts. Numbers count as float32, as files round them."""
    keys = np.zeros(1, np.uint64)
    for column in columns:
        if isinstance(column, np.ndarray) and column.dtype.kind == "f":
            with np.errstate(over="ignore"):
                cells = np.nan_to_num(column.astype(np.float32) + 0, nan=-0.0).view(np.uint32)
        else:
            cells = np.array([zlib.crc32(text.encode()) for text in column], np.uint32)
        keys = (keys ^ cells) * np.uint64(0x9E3779B97F4A7C15)
        keys = (keys ^ keys >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return (keys >> np.uint64(32)).astype(np.uint32)


@dataclass(frozen=True)
class FittedRows:
    """A small record from which a later table's overlap with the fitted rows can be told.

    Attributes:
        rows: how many rows were fitted.
        singles: the smallest keys that occur once, in hexadecimal.
        doubles: how many keys in the same range occur twice.
        table: the count and the sum of the keys of the whole table. It tells that table even if
            its scores are so few that none occurs only once.
    """

    rows: int
    singles: str
    doubles: int
    table: list[int]

    @classmethod
    def of(cls, keys: NDArray[np.uint32], fitted: Any = slice(None)) -> FittedRows:
        """`keys` are those of a whole table, and `fitted` selects the rows that the fit saw."""
        distinct, counts = np.unique(keys[fitted], return_counts=True)
        last = np.searchsorted((counts == 1).cumsum(), KEPT) + 1
        singles = distinct[:last][counts[:last] == 1].astype(">u4").tobytes().hex()
        return cls(int(counts.sum()), singles, int((counts[:last] == 2).sum()), _total(keys))

    def share_of(self, keys: NDArray[np.uint32]) -> float:
        """The share of these rows that were fitted, roughly. It is 0 if chance explains it."""
        if _total(keys) == self.table:
            return self.rows / len(keys)
        singles = np.frombuffer(bytes.fromhex(self.singles), ">u4")
        if not len(singles):
            return 0.0
        matches = np.isin(singles, keys[keys <= singles[-1]]).sum()
        # The count of doubles is noisy, so it is taken at three standard errors more.
        rate = 2 * (self.doubles + 3 * math.sqrt(self.doubles + 1)) / len(singles)
        by_chance = -len(singles) * math.expm1(-rate * len(keys) / self.rows)
        if matches <= by_chance + 4 * math.sqrt(by_chance) + 2:
            return 0.0
        return float(min(matches / len(singles) * self.rows / len(keys), 1))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any] | None) -> FittedRows | None:
        """Earlier releases remembered no rows."""
        if saved is None:
            return None
        if len(bytes.fromhex(saved["singles"])) % 4 or saved["rows"] < 1 or saved["doubles"] < 0:
            raise ValueError("its record of the fitted rows is not whole")
        return cls(saved["rows"], saved["singles"], saved["doubles"], saved["table"])


def _total(keys: NDArray[np.uint32]) -> list[int]:
    return [len(keys), int(keys.sum(dtype=np.uint64)) % 2**53]  # JSON's readers keep 53 bits.
