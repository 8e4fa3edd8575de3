"""Civil Comments (Borkan et al., 2019): predict toxicity, with Christian identity as the group."""

from pathlib import Path

import numpy as np

from fairsel_fast.data.comments import TEXT, read_comments
from fairsel_fast.data.sampling import LEFT_OUT
from fairsel_fast.data.splits import Splits
from fairsel_fast.data.text import text_splits
from fairsel_fast.data.text_encoder import BERT
from fairsel_fast.tables.names import UNKNOWN

IDENTITY = "christian"
GROUPS = ["Christian", "Other"]
UNKNOWN_CHOICES = {
    "keep": "They count in the task's loss and the overall figures, and in no group.",
    "drop": "They are left out.",
    "negative": "They count as Other.",
}


def load(
    path: Path | None = None, validation: bool = True, *, encoder: str = BERT, unknown: str = "keep"
) -> Splits:
    if unknown not in UNKNOWN_CHOICES:
        raise ValueError(f"unknown must be one of {', '.join(UNKNOWN_CHOICES)}, not {unknown!r}")
    comments = read_comments("civilcomments", path, [IDENTITY])
    identity = comments.identities[:, 0]
    labels, unrated = (comments.toxicity >= 0.5).astype(np.int64), np.isnan(identity)
    groups = np.where(unrated, UNKNOWN, identity < 0.5)
    notes: list[str] = []
    # Divided before `unknown` applies, so that its choices are compared on the same rows.
    parts = comments.divided(labels, groups, validation, notes)
    if count := int(unrated.sum()):
        notes.append(
            f"{count:,} of {len(labels):,} comments were never rated for identity. "
            + UNKNOWN_CHOICES[unknown]
        )
    groups = np.where(unrated, 1, groups) if unknown == "negative" else groups
    parts = np.where(unrated, LEFT_OUT, parts) if unknown == "drop" else parts
    return text_splits(
        TEXT,
        comments.texts,
        labels,
        groups,
        parts,
        validation=validation,
        encoder=encoder,
        group_names=GROUPS,
        notes=notes,
        noun="Comments",
    )
