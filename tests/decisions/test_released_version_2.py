"""Rules and a calibrator of version 2, which release ddcc46d saved from generated rows.

`calls.json` holds what that release made of them. Never remake these files.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import fairsel_fast as fs

RELEASED = Path(__file__).with_name("released_v2")
CALLS = json.loads((RELEASED / "calls.json").read_text())
LOGITS = np.array(CALLS["logits"])


@pytest.mark.parametrize("name", ["moved_cut_rule", "clusters_rule", "correct_rule"])
def test_a_rule_decides_as_it_did_and_can_be_saved_again(name, tmp_path):
    before, path = CALLS[name], RELEASED / f"{name}.json"
    assert json.loads(path.read_text())["version"] == 2
    scores = {"confidence": abs(LOGITS)} if name == "correct_rule" else {"logits": LOGITS}
    fs.ThresholdRule.load(path).save(tmp_path / "again.json")
    for rule in map(fs.ThresholdRule.load, (path, tmp_path / "again.json")):
        assert rule.decide(**scores).tolist() == before["decisions"]
        assert rule.moves_cut == (name == "moved_cut_rule")
        assert rule.coverage == pytest.approx(before["coverage"])
        assert rule.certificate.certified and rule.certificate.policy == before["limits"]
        assert rule.certificate.clusters == before["clusters"]


def test_a_calibrator_with_a_cut_predicts_as_it_did():
    before = CALLS["cut_calibrator"]
    calibrator = fs.GroupCalibrator.load(RELEASED / "cut_calibrator.json")
    logits = calibrator.transform(CALLS["groups"], logits=LOGITS)
    np.testing.assert_allclose(logits, before["logits"], rtol=1e-12)
    assert calibrator.predict(CALLS["groups"], logits=LOGITS).tolist() == before["predictions"]
