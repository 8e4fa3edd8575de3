import importlib
import sys

import pytest


@pytest.mark.parametrize("extra", ["sklearn", "torchmetrics"])
def test_a_missing_library_names_its_extra(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"fairsel_fast.integrations.{extra}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"fairsel_fast\[{extra}\]"):
        importlib.import_module(f"fairsel_fast.integrations.{extra}")
