"""The pairs of real data set and attribute in real_data.py, as rows to train on.

Each file is Parquet, with a 0/1 `label`. The attribute is never an input, and nor is any other
column of groups. Rows are divided 50/20/30 by a fixed shuffle, or by `fold` where a person has
several rows.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from fairsel_fast.data.features import Encoding
from fairsel_fast.data.sampling import TRAIN
from fairsel_fast.training import UNKNOWN, Split, Splits

MOST_ROWS = 100_000
RARE = 0.002  # A category with a smaller share of the training rows is not an input.
TEXT_WIDTH = 200


@dataclass(frozen=True)
class Pair:
    file: str
    attribute: str
    groups: tuple[str, ...] = ()  # All by default. Other rows are kept, in no group.
    numbers: tuple[str, ...] = ()  # If any are named, the other columns are codes.
    unused: tuple[str, ...] = ()


_ACS = {"unused": ("race", "sex", "split")}
_INCOME = _ACS | {"numbers": ("AGEP", "WKHP")}
_COVERAGE = _ACS | {"numbers": ("AGEP", "PINCP")}
_RACES = ("white", "black", "asian")
PAIRS = {
    "income-sex": Pair("acs_income", "sex", **_INCOME),
    "income-race": Pair("acs_income", "race", _RACES, **_INCOME),
    "coverage-sex": Pair("acs_public_coverage", "sex", **_COVERAGE),
    "coverage-race": Pair("acs_public_coverage", "race", _RACES, **_COVERAGE),
    "credit-sex": Pair("taiwan_credit", "sex"),
    "law-race": Pair("law_school", "race", unused=("sex",)),
    "oulad-disability": Pair("oulad", "disability", unused=("gender", "fold")),
    "hatexplain-race": Pair("hatexplain", "race", ("African", "Arab", "Caucasian")),
    "davidson-dialect": Pair("davidson_dialect", "dialect", ("aae", "white")),
    "reddit-target": Pair("redditbias", "target"),
}


def load(folder, pair):
    rows = pd.read_parquet(folder / f"{pair.file}.parquet")
    if pair.file.startswith("acs"):  # The penalty was developed on the other half.
        rows = rows[rows["split"] == "test"]
    rows = rows.sample(min(len(rows), MOST_ROWS), random_state=0)
    tenths = rows["fold"].to_numpy() if "fold" in rows else np.arange(len(rows)) % 10
    parts = np.searchsorted([5, 7], tenths, side="right")
    names = sorted(pair.groups or rows[pair.attribute].unique())
    ids = rows[pair.attribute].map({name: index for index, name in enumerate(names)})
    inputs = (_words if "text" in rows else _columns)(rows, pair, parts == TRAIN)
    labels, groups = (torch.tensor(x.to_numpy()).long() for x in (rows.label, ids.fillna(UNKNOWN)))
    facts = {"group_names": names, "preprocessing": {"width": inputs.shape[1]}}
    return Splits.of(Split(inputs, labels, groups), parts, True, **facts)


def _columns(rows, pair, training):
    columns = {}
    for name in rows.columns.drop(["label", pair.attribute, *pair.unused]):
        values = rows[name]
        if name in pair.numbers or (not pair.numbers and values.dtype.kind in "if"):
            columns[name] = values.to_numpy(float)
        else:
            shares = values[training].value_counts(normalize=True)
            common = values.isin(shares.index[shares >= RARE])
            columns[name] = values.astype(str).where(common, "rare").to_numpy(str)
    return Encoding.fit({name: x[training] for name, x in columns.items()}).apply(columns)


def _words(rows, pair, training):
    """TF-IDF, reduced by a singular value decomposition. Both see only the training rows."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    reduce = TruncatedSVD(TEXT_WIDTH, n_iter=3, random_state=0)
    steps = make_pipeline(TfidfVectorizer(min_df=3, sublinear_tf=True), reduce)
    vectors = steps.fit(rows["text"][training]).transform(rows["text"])
    vectors -= vectors[training].mean(0)
    return torch.from_numpy(vectors / vectors[training].std()).float()
