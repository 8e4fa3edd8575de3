"""Civil Comments (Borkan et al., 2019): predict toxicity, with Christian identity as the group."""

from collections.abc import Sequence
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
    "negative": "They count as mentioning no identity.",
}


def load(
    path: Path | None = None,
    validation: bool = True,
    *,
    encoder: str = BERT,
    fine_tune: bool = False,
    unknown: str = "keep",
    identities: Sequence[str] = (),
) -> Splits:
    """With `identities`, those columns are groups that overlap, in place of the paper's two."""
    if unknown not in UNKNOWN_CHOICES:
        raise ValueError(f"unknown must be one of {', '.join(UNKNOWN_CHOICES)}, not {unknown!r}")
    names = sorted({name.strip() for each in identities for name in each.split(",")})
    if len(names) == 1:
        raise ValueError("a gap needs two identities or more; name them all with --identity")
    comments = read_comments("civilcomments", path, names or [IDENTITY])
    shares = comments.identities if names else comments.identities[:, 0]
    labels = (comments.toxicity >= 0.5).astype(np.int64)
    unrated = np.asarray(np.isnan(comments.identities).all(1))
    groups = np.where(np.isnan(shares), UNKNOWN, shares >= 0.5 if names else shares < 0.5)
    notes: list[str] = []
    # Divided before `unknown` applies, so that its choices are compared on the same rows.
    parts = comments.divided(labels, groups, validation, notes)
    if count := int(unrated.sum()):
        notes.append(
            f"{count:,} of {len(labels):,} comments were never rated for identity. "
            + UNKNOWN_CHOICES[unknown]
        )
    if unknown == "negative":
        groups[groups == UNKNOWN] = 0 if names else GROUPS.index("Other")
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
        group_names=names or GROUPS,
        notes=notes,
        noun="Comments",
    )
