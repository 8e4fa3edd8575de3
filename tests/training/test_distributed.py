"""Two real processes under torchrun, over gloo on loopback."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fairsel_fast.training import make_settings, read_run, train

SCRIPT = Path(__file__).with_name("distributed_worker.py")
worker = runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    any_free_port = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, *any_free_port, SCRIPT, folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    (folder / "stdout").write_text(result.stdout)
    return folder


@pytest.mark.parametrize("case", worker["CASES"])
def test_two_processes_stay_in_step_and_train_as_one_does(folder, case):
    first, second = (load_file(folder / f"{case}-{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    alone = worker["run"](changes=worker["CASES"][case])
    torch.testing.assert_close(first, alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("shards", ["uneven", "empty"])
def test_the_parity_penalty_shares_its_counts_in_a_users_own_loop(folder, shards):
    alone = worker["own_loop"]()
    assert alone["gradient"].norm() > 0.01
    for rank in range(2):
        torch.testing.assert_close(load_file(folder / f"{shards}-{rank}"), alone)


@pytest.mark.parametrize("rank", range(2))
def test_they_resume_together_with_batch_statistics(folder, rank):
    resumed, whole = load_file(folder / f"resumed-{rank}"), load_file(folder / "whole-0")
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_only_one_of_them_prints_and_saves(folder):
    printed = json.loads((folder / "stdout").read_text())
    saved = read_run(folder / "cli")
    assert printed == saved.metrics | {"run": str(folder / "cli")}
    alone = train(make_settings("spurious", epochs=2, limit=500))
    torch.testing.assert_close(saved.predictions()[2], alone.test.logits, atol=1e-5, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names from /proc")
@pytest.mark.parametrize("rank", range(2))
def test_no_thread_of_the_group_is_left_to_abort_the_exit(folder, rank):
    threads = (folder / f"threads-{rank}").read_text()
    assert threads and "gloo" not in threads
