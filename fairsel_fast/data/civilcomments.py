"""Civil Comments (Borkan et al., 2019): predict toxicity, with Christian identity as the group."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.encoding import Encoding
from fairsel_fast.data.files import find_download
from fairsel_fast.data.names import read_parts
from fairsel_fast.data.sampling import TEST, TRAIN, VALIDATION, divide, hold_out, places_within
from fairsel_fast.data.splits import UNKNOWN, Split, Splits
from fairsel_fast.data.table import Table
from fairsel_fast.data.text import TextSource
from fairsel_fast.data.text_encoder import BERT, TextEncoder

LAYOUTS = (
    "all_data_with_identities.csv",
    "civilcomments_v1.0/all_data_with_identities.csv",
    "all_data.csv",
    "train.csv",
)
KAGGLE_TESTS = ("test_public_expanded.csv", "test_private_expanded.csv")
TEXT, IDENTITY = "comment_text", "christian"
GROUPS = ["Christian", "Other"]
UNKNOWN_CHOICES = {
    "keep": "They count in the task's loss and the overall figures, and in no group.",
    "drop": "They are left out.",
    "negative": "They count as Other.",
}
VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2


class Comments(NamedTuple):
    texts: list[str]
    toxicity: NDArray[np.float64]
    identity: NDArray[np.float64]  # NaN where no one rated it
    parts: NDArray[Any]


def load(
    path: Path | None = None, validation: bool = True, *, encoder: str = BERT, unknown: str = "keep"
) -> Splits:
    if unknown not in UNKNOWN_CHOICES:
        raise ValueError(f"unknown must be one of {', '.join(UNKNOWN_CHOICES)}, not {unknown!r}")
    texts, toxicity, identity, parts = _read_all(_find(path))
    labels, unrated = (toxicity >= 0.5).astype(np.int64), np.isnan(identity)
    groups = np.where(unrated, UNKNOWN, identity < 0.5)
    notes = []

    # Divided before `unknown` applies, so that its choices are compared on the same rows.
    places = places_within(labels, groups)
    if (parts == TRAIN).all():
        parts = divide(places, VALIDATION_SHARE if validation else 0, TEST_SHARE)
        notes.append(f"Found no test rows, so {TEST_SHARE:.0%} of the comments are held out.")
    elif validation and VALIDATION not in parts:
        parts = hold_out(parts, places, VALIDATION_SHARE)

    if count := int(unrated.sum()):
        notes.append(
            f"{count:,} of {len(texts):,} comments were never rated for identity. "
            + UNKNOWN_CHOICES[unknown]
        )
    if count := texts.count(""):
        notes.append(f"Comments with no text: {count:,}. They are kept, as empty text.")
    groups = np.where(unrated, 1, groups) if unknown == "negative" else groups
    parts = np.where(unrated, -1, parts) if unknown == "drop" else parts

    source = TextSource({TEXT: texts}, TextEncoder(encoder))
    return Splits.of(
        Split.from_source(source, labels, groups),
        parts,
        validation,
        group_names=GROUPS,
        preprocessing=source.describe(Encoding({}, {})),
        notes=notes,
    )


def _find(path: Path | None) -> Path:
    try:
        return find_download("civilcomments", path, LAYOUTS)
    except ValueError:
        if path is not None and any(path.glob("data/train-*.parquet")):
            raise _no_identities(path) from None
        raise


def _no_identities(path: Path) -> ValueError:
    return ValueError(
        f"{path} has no column {IDENTITY!r}, so its comments have no group. The copy at "
        "google/civil_comments on Hugging Face lacks the identity columns: use WILDS's or Kaggle's"
    )


def _read_all(path: Path) -> Comments:
    files = [_read(path, TRAIN)]
    tests = [path.with_name(name) for name in KAGGLE_TESTS]
    # With one of Kaggle's two test files, the other is an error, or half the test would be lost.
    if (files[0].parts == TRAIN).all() and any(test.exists() for test in tests):
        files += [_read(test, TEST) for test in tests]
    texts, *numbers = zip(*files, strict=True)
    return Comments([text for column in texts for text in column], *map(np.concatenate, numbers))


def _read(path: Path, part: int) -> Comments:
    """One file. Its rows belong to `part`, unless it has a column that says otherwise."""
    table = Table(path, [], optional=[TEXT, IDENTITY, "toxicity", "target", "split"])
    if not table.has(IDENTITY):
        raise _no_identities(path)
    label = "target" if table.has("target") and not table.has("toxicity") else "toxicity"
    toxicity = _fractions(table, label, allow_missing=False)
    identity = _fractions(table, IDENTITY, allow_missing=True)
    parts = read_parts(table, "split") if table.has("split") else np.full(len(table), part)
    texts = table.texts(TEXT)
    table.close()
    return Comments(texts, toxicity, identity, parts)


def _fractions(table: Table, column: str, allow_missing: bool) -> NDArray[np.float64]:
    values = table.numbers(column, allow_missing=allow_missing)
    bad = (values < 0) | (values > 1) | (np.isnan(values) & (not allow_missing))
    if bad.any():
        raise table.cell_error(column, int(bad.argmax()), "a share of raters, from 0 to 1")
    return values
