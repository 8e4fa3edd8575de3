"""The downloads of Civil Comments, from which `civilcomments` and `toxic-race` are both made."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.extras import find_download
from fairsel_fast.data.sampling import (
    TEST,
    TEST_SHARE,
    TRAIN,
    divide,
    hold_out,
    places_within,
    read_split_column,
)
from fairsel_fast.tables.table import Table

SOURCE = (
    "https://wilds.stanford.edu/datasets/ or "
    "https://www.kaggle.com/c/jigsaw-unintended-bias-in-toxicity-classification/data"
)
LAYOUTS = (
    "all_data_with_identities.csv",
    "civilcomments_v1.0/all_data_with_identities.csv",
    "all_data.csv",
    "train.csv",
)
KAGGLE_TESTS = ("test_public_expanded.csv", "test_private_expanded.csv")
TEXT = "comment_text"


class Comments(NamedTuple):
    texts: list[str]
    toxicity: NDArray[np.float64]
    identities: NDArray[np.float64]  # [comments, columns], NaN where no one rated them
    parts: NDArray[Any]

    def divided(
        self, labels: NDArray[Any], groups: NDArray[Any], validation: bool, notes: list[str]
    ) -> NDArray[Any]:
        """`parts`, with rows held out for each split that the download lacks."""
        places = places_within(labels, groups)
        if (self.parts == TRAIN).all():
            notes.append(f"Found no test rows, so {TEST_SHARE:.0%} of the comments are held out.")
            return divide(places, validation)
        return hold_out(self.parts, places, validation)


def read_comments(dataset: str, path: Path | None, identities: Sequence[str]) -> Comments:
    """Every comment of the download at `path`, with these identity columns."""
    try:
        path = find_download(dataset, path, LAYOUTS, SOURCE)
    except ValueError:
        if path is not None and any(path.glob("data/train-*.parquet")):
            raise _no_identity(path, identities[0]) from None
        raise
    files = [_read(path, TRAIN, identities)]
    tests = [path.with_name(name) for name in KAGGLE_TESTS]
    # With one of Kaggle's two test files, the other is an error, or half the test would be lost.
    if (files[0].parts == TRAIN).all() and any(test.exists() for test in tests):
        files += [_read(test, TEST, identities) for test in tests]
    texts, *numbers = zip(*files, strict=True)
    return Comments([text for column in texts for text in column], *map(np.concatenate, numbers))


def _no_identity(path: Path, column: str) -> ValueError:
    return ValueError(
        f"{path} has no column {column!r}, so its comments have no group. The copy at "
        "google/civil_comments on Hugging Face lacks the identity columns: use WILDS's or Kaggle's"
    )


def _read(path: Path, part: int, identities: Sequence[str]) -> Comments:
    """One file. Its rows belong to `part`, unless it has a column that says otherwise."""
    table = Table(path, [], optional=[TEXT, *identities, "toxicity", "target", "split"])
    for column in identities:
        if not table.has(column):
            if table.has("christian"):  # The download has identities, so the name is at fault.
                raise table.header.absent(path, column)
            raise _no_identity(path, column)
    label = "target" if table.has("target") and not table.has("toxicity") else "toxicity"
    toxicity = _fractions(table, label, allow_missing=False)
    ratings = np.stack([_fractions(table, name, allow_missing=True) for name in identities], 1)
    parts = read_split_column(table, "split") if table.has("split") else np.full(len(table), part)
    texts = table.texts(TEXT)
    table.close()
    return Comments(texts, toxicity, ratings, parts)


def _fractions(table: Table, column: str, allow_missing: bool) -> NDArray[np.float64]:
    values = table.numbers(column, allow_missing=allow_missing)
    bad = (values < 0) | (values > 1) | (np.isnan(values) & (not allow_missing))
    if bad.any():
        raise table.cell_error(column, int(bad.argmax()), "a share of raters, from 0 to 1")
    return values
