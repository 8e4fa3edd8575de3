"""Loading the compiled core, and calling it from threads and child processes."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from generated import predictions

import fairsel_fast as fs
from fairsel_fast.ops import core

SOURCES = Path(__file__).parents[2] / "csrc"


def test_backend_info_says_what_was_built():
    info = fs.backend_info()
    assert info["cpu_isa"] in info["cpu_isas"] and info["threads"] >= 1
    assert info["cuda_built"] == bool(info["cuda_architectures"])
    assert info["cuda_usable"] == (info["cuda_problem"] is None)


def test_the_environment_forces_an_instruction_set():
    program = "import fairsel_fast as fs; print(fs.backend_info()['cpu_isa'])"
    environment = os.environ | {"FAIRSEL_CPU_ISA": "baseline"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == "baseline\n"
    with pytest.raises(ValueError, match="this processor runs"):
        core.select_isa("avx1024")


def test_a_core_built_from_other_sources_is_refused(tmp_path):
    sources = shutil.copytree(SOURCES, tmp_path / "csrc")
    core.refuse_stale_core(sources)
    with (sources / "common" / "coverage.h").open("a") as header:
        header.write("// changed\n")
    with pytest.raises(ImportError, match="pip install"):
        core.refuse_stale_core(sources)


def area_of(labels, groups, logits):
    return fs.coverage_areas(labels, groups, logits=logits).accuracy_area


def test_python_threads_do_not_disturb_each_other():
    inputs = [predictions(60_000) for _ in range(6)]
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(area_of, *zip(*inputs, strict=True)))
    assert found == [area_of(*columns) for columns in inputs]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_hang(set_threads):
    set_threads(2)
    columns = [column.numpy() for column in predictions(100_000)]
    expected = area_of(*columns)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(area_of, columns).get(timeout=30) == expected
