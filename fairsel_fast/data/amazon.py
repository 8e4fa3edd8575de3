"""Amazon reviews, as WILDS packs them: predict five stars, with each reviewer as a group."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.data.extras import find_download
from fairsel_fast.data.sampling import (
    LEFT_OUT,
    TEST,
    TRAIN,
    VALIDATION,
    hold_out,
    places_within,
    shuffled,
)
from fairsel_fast.data.splits import Splits
from fairsel_fast.data.text import text_splits
from fairsel_fast.data.text_encoder import DISTILBERT
from fairsel_fast.tables.table import Table

SOURCE = "https://wilds.stanford.edu/datasets/"
LAYOUTS = ("reviews.csv", "amazon_v2.1/reviews.csv")
SPLITS = "splits/user.csv"
REVIEWER, STARS, TEXT = "reviewerID", "overall", "reviewText"
# WILDS's train, id_val and id_test. Its other codes mark other reviewers, or unused reviews.
PARTS = {0: TRAIN, 2: VALIDATION, 4: TEST}
CODES = (-1, 0, 1, 2, 3, 4, 11, 12, 13)


def load(
    path: Path | None = None,
    validation: bool = True,
    *,
    encoder: str = DISTILBERT,
    fine_tune: bool = False,
    reviewers: int = 200,
) -> Splits:
    if reviewers < 2:
        raise ValueError(f"reviewers must be at least 2, not {reviewers}")
    path = find_download("amazon", path, LAYOUTS, SOURCE)
    parts = _read_wilds_splits(path.parent / SPLITS)
    table = Table(path, [REVIEWER, STARS, TEXT])
    if len(table) != len(parts):
        raise ValueError(
            f"{path} has {len(table):,} rows and {SPLITS} has {len(parts):,}; they are matched by "
            "position, so both must be whole and from one release"
        )
    names, ids = table.categories(REVIEWER)
    if "" in names:
        raise table.cell_error(REVIEWER, int((ids == names.index("")).argmax()), "a reviewer")
    tested = sorted(np.unique(ids[parts == TEST]).tolist(), key=names.__getitem__)
    if len(tested) < 2:
        raise ValueError(f"{path.parent / SPLITS} marks under two reviewers' rows as 4 (id_test)")
    chosen = [tested[place] for place in sorted(shuffled(len(tested))[:reviewers])]
    group_of = np.full(len(names), LEFT_OUT)
    group_of[chosen] = np.arange(len(chosen))
    used = (group_of[ids] != LEFT_OUT) & (parts != LEFT_OUT)
    table.take(np.flatnonzero(used))  # Of the millions of reviews, only these become strings.
    labels = (table.codes(STARS, range(1, 6)) == 5).astype(np.int64)
    groups, parts, texts = group_of[ids[used]], parts[used], table.texts(TEXT)
    table.close()

    return text_splits(
        TEXT,
        texts,
        labels,
        groups,
        hold_out(parts, places_within(labels, groups), validation),
        validation=validation,
        encoder=encoder,
        fine_tune=fine_tune,
        group_names=[names[index] for index in chosen],
        notes=[f"Drew {len(chosen):,} of the {len(tested):,} reviewers in id_test."],
        noun="Reviews",
    )


def _read_wilds_splits(path: Path) -> NDArray[np.int64]:
    codes = Table(path, ["split"]).codes("split", CODES)
    return np.select([codes == code for code in PARTS], list(PARTS.values()), LEFT_OUT)
