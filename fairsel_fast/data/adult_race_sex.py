"""UCI Adult with a group for each mix of race and sex. The training rows are not thinned."""

from pathlib import Path

import numpy as np

from fairsel_fast.data import adult
from fairsel_fast.data.splits import Splits


def load(path: Path | None = None, validation: bool = True) -> Splits:
    parts = adult.read_complete_rows(path, validation)
    names = {
        part: np.char.add(np.char.add(columns["race"], " "), columns["sex"])
        for part, columns in parts.items()
    }
    return adult.encoded(parts, names, np.unique(np.concatenate(list(names.values()))).tolist())
