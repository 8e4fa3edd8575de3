"""Civil Comments as Shui et al. use it: predict toxicity, with the race mentioned as the group."""

from pathlib import Path

import numpy as np

from fairsel_fast.data.comments import TEXT, read_comments
from fairsel_fast.data.sampling import LEFT_OUT
from fairsel_fast.data.splits import Splits
from fairsel_fast.data.text import text_splits
from fairsel_fast.data.text_encoder import DISTILBERT
from fairsel_fast.tables.names import UNKNOWN

# Each group's identity columns.
RACES = {
    "Asian": ["asian"],
    "Black": ["black"],
    "Latino or other": ["latino", "other_race_or_ethnicity"],
    "White": ["white"],
}
TOXIC_ABOVE, MENTIONED_ABOVE = 0.4, 0.5
UNKNOWN_CHOICES = {"keep": "They are in no group either.", "drop": "They are left out."}


def load(
    path: Path | None = None,
    validation: bool = True,
    *,
    encoder: str = DISTILBERT,
    fine_tune: bool = False,
    unknown: str = "keep",
) -> Splits:
    if unknown not in UNKNOWN_CHOICES:
        raise ValueError(f"unknown must be keep or drop for toxic-race, not {unknown!r}")
    columns = [column for race in RACES.values() for column in race]
    comments = read_comments("toxic-race", path, columns)
    held = dict(zip(columns, comments.identities.T > MENTIONED_ABOVE, strict=True))
    mentions = np.stack([np.any([held[name] for name in race], 0) for race in RACES.values()], 1)
    unrated = np.isnan(comments.identities).any(1)
    groups = np.where((mentions.sum(1) == 1) & ~unrated, mentions.argmax(1), UNKNOWN)
    notes = [
        f"{((groups == UNKNOWN) & ~unrated).sum():,} of {len(groups):,} comments mention no race, "
        "or several. They count in the task's loss and the overall figures, and in no group."
    ]
    if count := int(unrated.sum()):
        notes.append(f"{count:,} more were never rated for identity. {UNKNOWN_CHOICES[unknown]}")
    labels = (comments.toxicity > TOXIC_ABOVE).astype(np.int64)
    parts = comments.divided(labels, groups, validation, notes)
    parts = np.where(unrated, LEFT_OUT, parts) if unknown == "drop" else parts
    return text_splits(
        TEXT,
        comments.texts,
        labels,
        groups,
        parts,
        validation=validation,
        encoder=encoder,
        fine_tune=fine_tune,
        group_names=list(RACES),
        notes=notes,
        noun="Comments",
    )
