"""The stand-in catches each kind of fault, when it is planted in a copy of the real sources."""

import re
import shutil
from typing import NamedTuple

import pytest
from cuda_on_host.host_build import CSRC, build_module, run_pytest

pytestmark = pytest.mark.cuda_on_host


class Op(NamedTuple):
    kernels: list[str]
    test: str


BINS = Op(["score_bins.cu"], "test_score_bins_kernel.py::test_gaps_match_the_reference")
COVERAGE = Op(
    ["sort_rows.cu", "coverage_areas.cu", "coverage_curves.cu"],
    "test_coverage_kernels.py::test_sizes_around_a_warp_and_a_tile",
)
REGULARIZER = Op(
    ["sufficiency.cu", "sufficiency_backward.cu", "draw_groups.cu"],
    "test_sufficiency_kernels.py::test_features_in_any_layout",
)


class Fault(NamedTuple):
    op: Op
    file: str
    right: str
    wrong: str
    report: str  # A pattern in the failed test's output.
    order: str = "ascending"


WRONG_RESULT = "AssertionError:.*Not equal to tolerance"

FAULTS = {
    "index past the input": Fault(
        BINS,
        "score_bins.cu",
        "row < end;",
        "row <= end;",
        r"AddressSanitizer: heap-buffer-overflow.*score_bins\.cu",
    ),
    "index past a shared array": Fault(
        COVERAGE,
        "tag_counts.cuh",
        "atomicAdd(histogram + ",
        "atomicAdd(histogram + kSharedTags - 1 + ",
        "AddressSanitizer: global-buffer-overflow.*variable 'histogram'",
    ),
    "misaligned packet": Fault(
        REGULARIZER, "packets.cuh", "addresses % 16 == 0", "true", "misaligned address"
    ),
    "missing block barrier": Fault(
        BINS, "score_bins.cu", "__syncthreads();  // No cell is flushed", "//", WRONG_RESULT
    ),
    "ticket trusted to start at 0": Fault(
        REGULARIZER._replace(test="test_head_kernels.py::test_wide_rows_and_several_chunks"),
        "warp.cuh",
        "atomicCAS(ticket, found, kMark);",
        ";",
        r"FAILED \S*test_wide_rows",  # No block is the last, so no loss is written.
    ),
    "missing warp barrier": Fault(
        COVERAGE,
        "segment_scan.cuh",
        "__syncwarp();  // Every lane has read its group's tally",
        "//",
        WRONG_RESULT,
        order="descending",
    ),
    "shared memory not cleared": Fault(
        BINS, "score_bins.cu", "counts[cell] = 0;", "", WRONG_RESULT
    ),
    "shuffle that some lanes miss": Fault(
        BINS,
        "score_bins.cu",
        "totals.scores[cell].add(sum);",
        "totals.scores[cell].add_warp(sum);",
        r"deadlock in block 0: .*waits for its warp at \S*warp\.cuh",
    ),
    "empty grid": Fault(
        BINS,
        "score_bins.cu",
        "ceil_div(rows.size, kTileRows)",
        "rows.size / kTileRows",
        "illegal launch of 0 blocks",
    ),
}


# Each fault costs a build and a sanitized process, so a plain run plants only these.
ALWAYS = ("index past the input", "missing block barrier")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_one_place_in_the_sources(name):
    fault = FAULTS[name]
    found = (CSRC / "cuda" / fault.file).read_text().count(fault.right)
    assert found == 1, f"{fault.file} must hold {fault.right!r} once; plant this fault elsewhere"


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ALWAYS else pytest.mark.slow) for name in FAULTS],
)
def test_a_planted_fault_is_caught(stand_in, tmp_path, name):
    fault = FAULTS[name]
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    source = csrc / "cuda" / fault.file
    source.write_text(source.read_text().replace(fault.right, fault.wrong))
    build_module(tmp_path, stand_in, csrc, fault.op.kernels)
    run = run_pytest(tmp_path, fault.order, "-x", f"tests/kernels/{fault.op.test}")
    assert run.returncode != 0, run.stdout
    assert re.search(fault.report, run.stdout, re.DOTALL), run.stdout
