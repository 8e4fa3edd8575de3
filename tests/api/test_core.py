"""Loading the compiled core, and calling it from threads and child processes."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from generated import predictions

import fairsel_fast as fs
from fairsel_fast.ops import core

OPS = torch.ops.fairsel_fast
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


def figures_of(labels, groups, logits):
    """Something from each kernel."""
    areas = fs.coverage_areas(labels, groups, logits=logits, resamples=9, permutations=9)
    labels, groups, logits = map(torch.as_tensor, (labels, groups, logits))
    features = logits.view(-1, 100)
    heads = torch.arange(300.0).view(3, 1, 100) / 300, torch.zeros(3, 1)
    ids = labels[: len(features)], groups[: len(features)]
    probs = torch.tensor([0.2, 0.3, 0.5])
    penalty = fs.sufficiency_loss(features, *heads, *ids, group_probs=probs)
    # Not backward(): once any earlier test has started autograd's threads, it refuses to run in a
    # forked child.
    batch = features, *heads, *ids, None, probs, -100, "mean", False
    gradients = OPS.sufficiency_backward(*batch, *OPS.sufficiency(*batch), True, True)
    gap = fs.score_gaps(labels, groups, logits=logits).sufficiency
    return (
        areas.accuracy_area,
        areas.intervals["accuracy"],
        areas.null_gap,
        gap,
        penalty.item(),
        gradients[0][0].tolist(),
    )


def test_python_threads_do_not_disturb_each_other():
    def run(columns):
        labels, groups, logits = columns
        features = logits.view(-1, 100).clone().requires_grad_()
        heads = torch.arange(300.0).view(3, 1, 100) / 300, torch.zeros(3, 1)
        ids = labels[: len(features)], groups[: len(features)]
        fs.sufficiency_loss(features, *heads, *ids, group_probs=[0.2, 0.3, 0.5]).backward()
        return figures_of(*columns), features.grad[0].tolist()

    inputs = [predictions(60_000) for _ in range(6)]
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(run, inputs))
    assert found == list(map(run, inputs))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_hang(set_threads):
    set_threads(2)
    columns = [column.numpy() for column in predictions(100_000)]
    expected = figures_of(*columns)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(figures_of, columns).get(timeout=30) == expected


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_data_loader_workers(set_threads):
    set_threads(2)
    inputs = [predictions(60_000) for _ in range(2)]
    expected = [figures_of(*columns) for columns in inputs]
    loader = torch.utils.data.DataLoader(
        inputs,
        batch_size=None,
        collate_fn=lambda columns: figures_of(*columns),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert list(loader) == expected


def test_other_threads_run_during_a_kernel():
    labels, groups, logits = predictions(100_000)
    order, _, flags = torch.ops.fairsel_fast.rank_rows(logits, labels, None, "margin", 0.0, 2, 1)
    groups, totals = groups.int(), torch.full((200, 4, 10), -1, dtype=torch.float64)
    rows = len(flags), flags.data_ptr(), core.array(groups), 0, 3, 0
    allocated, scratch, seen = threading.Event(), [], []

    def allocate(size):
        scratch.append(torch.empty(size, dtype=torch.uint8))
        allocated.set()
        return scratch[0].data_ptr()

    # The kernel writes its output last, so a watcher that finds none has run in the meantime.
    output, usual = totals.numpy(), sys.getswitchinterval()
    watcher = threading.Thread(target=lambda: seen.append(allocated.wait() and output[0, 0, 0]))
    watcher.daemon = True
    watcher.start()
    sys.setswitchinterval(60)
    try:
        scan = 1, 0, order.data_ptr(), 0, 0, 0, 1.0, 200, totals.data_ptr()
        core._core.cpu.scan_ranked((1, 0, 0, allocate), rows, *scan)
    finally:
        sys.setswitchinterval(usual)
    watcher.join()
    assert seen == [-1] and output[0, 0, 0] > 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("call", ["audit", "intersect", "polars"])
def test_a_forked_child_can_use_what_its_parent_made(set_threads, call):
    set_threads(2)
    labels, groups, logits = predictions(100_000)
    text = pytest.importorskip("polars").Series(["a", "b"] * 50_000)
    audit = fs.Audit(labels, text, logits=logits)
    run = {
        "audit": audit.risk_areas,
        "intersect": lambda: fs.intersect(labels, groups),
        "polars": lambda: fs.coverage_areas(labels, text, logits=logits),
    }
    child = multiprocessing.get_context("fork").Process(target=run[call], daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
