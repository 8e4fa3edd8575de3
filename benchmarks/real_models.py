"""Ordinary models of the pairs in real_pairs.py, with their scores for rows that they never saw.

A model is boosted trees for a table, and TF-IDF with a logistic regression for text. It is fitted
on a third of up to 120,000 rows, and never reads a column of groups.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

MOST_ROWS = 120_000
NO_GROUP = "no group"


def model_and_inputs(rows, features, seed):
    if features == ["text"]:
        words = TfidfVectorizer(min_df=2, sublinear_tf=True)
        return make_pipeline(words, LogisticRegression(C=4, max_iter=1000)), rows["text"]
    inputs = rows[features].apply(lambda x: x if x.dtype.kind in "if" else x.factorize()[0])
    return HistGradientBoostingClassifier(random_state=seed), inputs


def scored_halves(folder, pair, seed):
    """Two frames of held-out rows, each with `label`, `group` and `logit`; and the features."""
    rows = pd.read_parquet(folder / f"{pair.file}.parquet")
    if pair.file.startswith("acs"):  # The remedies were developed on the other half.
        rows = rows[rows["split"] == "test"]
    rows = rows.sample(min(len(rows), MOST_ROWS), random_state=seed)
    thirds = np.arange(len(rows)) % 3
    if "fold" in rows:  # One person's rows stay together.
        thirds = np.random.RandomState(seed).permutation(10)[rows["fold"]] % 3
    groups = rows[pair.attribute]
    groups = groups.astype(str).where(groups.isin(pair.groups or groups.dropna()), NO_GROUP)
    unused = ["label", pair.attribute, *pair.unused]
    features = ["text"] if "text" in rows else list(rows.columns.drop(unused))
    model, inputs = model_and_inputs(rows, features, seed)
    model.fit(inputs[thirds == 0], rows["label"][thirds == 0])
    rows = rows[["label", *features]].assign(group=groups, logit=model.decision_function(inputs))
    return *(rows[thirds == third].reset_index(drop=True) for third in (1, 2)), features


def estimated_groups(rows, fresh, features):
    """Each group's probability: cross-fitted for `rows`, and from all of those for `fresh`."""
    model, inputs = model_and_inputs(pd.concat([rows, fresh]), features, 0)
    own, groups = inputs.iloc[: len(rows)], rows["group"].to_numpy(str)
    crossed = cross_val_predict(model, own, groups, cv=3, method="predict_proba")
    return crossed, model.fit(own, groups).predict_proba(inputs.iloc[len(rows) :])
