"""Rules and calibrators as each format version was first saved, with outputs. Never remake them."""

import json
from pathlib import Path

import numpy as np
import pytest

import fairsel_fast as fs

RELEASED = Path(__file__).with_name("released")
CALLS = json.loads((RELEASED / "calls.json").read_text())


def load(name):
    kind = fs.ThresholdRule if name.endswith("rule") else fs.GroupCalibrator
    return kind.load(RELEASED / f"{name}.json")


def assert_holds(now, before, path):
    """A later format may add keys, but must keep each value."""
    if isinstance(before, dict):
        for key in before:
            assert_holds(now[key], before[key], f"{path}.{key}")
    elif isinstance(before, list):
        for index, pair in enumerate(zip(now, before, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    else:
        # Some numbers are derived on loading, and the last bit of a logarithm varies.
        assert now == (pytest.approx(before, rel=1e-14) if type(before) is float else before), path


@pytest.mark.parametrize("name", CALLS)
def test_it_gives_what_it_gave(name):
    inputs = {key: np.array(values) for key, values in CALLS[name]["inputs"].items()}
    loaded = load(name)
    found = loaded.decide(**inputs) if name.endswith("rule") else loaded.transform(**inputs)
    assert found.tolist() == pytest.approx(CALLS[name]["outputs"], rel=1e-12)


@pytest.mark.parametrize("name", CALLS)
def test_it_loads_whole(name, tmp_path):
    load(name).save(tmp_path / "again.json")
    before = json.loads((RELEASED / f"{name}.json").read_text())
    del before["version"]
    assert_holds(json.loads((tmp_path / "again.json").read_text()), before, name)
