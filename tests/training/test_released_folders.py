"""Remedies of versions 1 and 2, and a run folder of format 2, all from generated rows.

Each `predicted.csv` comes from the code that wrote the folder. Never remake these files.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from fairsel_fast.training import load, make_settings, read_run, train

REMEDIES = Path(__file__).with_name("released_remedies")
FORMAT_2 = Path(__file__).with_name("released_format2")


def assert_predicts(folder, rows, before):
    now = pd.DataFrame(load(folder).predict(rows))
    columns = ["prediction", "confidence", "probability", "logit"]
    pd.testing.assert_frame_equal(now[columns], pd.read_csv(before)[columns], atol=1e-5)


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("kind", ["shift", "rerank", "platt", "own"])
def test_a_remedy_of_each_kind_predicts_as_it_did(kind, as_frame):
    """The rows include missing numbers, a new category and a new group."""
    rows = pd.read_csv(REMEDIES / "rows.csv") if as_frame else REMEDIES / "rows.csv"
    assert load(REMEDIES / kind).name.startswith(kind)
    assert_predicts(REMEDIES / kind, rows, REMEDIES / kind / "predicted.csv")


@pytest.mark.parametrize("kind", ["shift-2", "by-group-2"])
def test_a_remedy_of_version_2_predicts_as_it_did(kind):
    assert_predicts(REMEDIES / kind, REMEDIES / "rows.csv", REMEDIES / kind / "predicted.csv")


def test_a_run_with_identities_and_clusters_opens_and_predicts_as_it_did():
    assert read_run(FORMAT_2 / "run").group_names == ["rural", "young"]
    rows = pd.read_csv(FORMAT_2 / "visits.csv").head(12)
    assert_predicts(FORMAT_2 / "run", rows, FORMAT_2 / "predicted.csv")


def test_that_run_is_measured_again_on_the_same_test_rows(tmp_path):
    folder = shutil.copytree(FORMAT_2, tmp_path / "copy")
    columns = {"label": "y", "identities": ["young", "rural"], "cluster": "patient"}
    settings = make_settings(folder / "visits.csv", **columns, epochs=2, device="cpu")
    run = train(settings, out=folder / "run", resume=True)
    before = torch.tensor(pd.read_csv(FORMAT_2 / "run/predictions.csv")["logit"])
    torch.testing.assert_close(run.test.logits.double(), before, atol=1e-5, rtol=0)
