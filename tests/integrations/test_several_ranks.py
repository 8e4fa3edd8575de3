"""The Metric and the examples in three real processes, over gloo on loopback."""

import json
import os
import runpy
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    if not all(map(find_spec, ["lightning", "transformers", "accelerate"])):
        pytest.skip("needs lightning, transformers and accelerate")
    folder = tmp_path_factory.mktemp("ranks")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("ranks_worker.py"), str(port)],
        cwd=folder,
        env=os.environ
        | {
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        },
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    found = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]
    return {case: [each[case] for each in found] for case in found[0]}


def test_ranks_of_three_two_and_no_rows_give_the_result_of_one_process(ranks):
    for found in ranks["uneven_shards"]:
        assert found["synced"] == found["whole"]
        assert found["first"].items() <= found["whole"].items()
        assert found["second"]["rows"] == 6  # Although only one rank had a new row.
        assert found["step"]["rows"] == found["sharing"]["rows"] == 3
        assert (found["nobody"]["rows"], found["nobody"]["accuracy_area"]) == (0, None)
    assert [found["pair"]["rows"] for found in ranks["uneven_shards"][1:]] == [2, 2]


def test_identities_and_weights_survive_the_gathering(ranks):
    for gathered, whole in ranks["identities_and_weights"]:
        assert gathered == whole


def test_the_counts_of_three_ranks_add_up_to_those_of_all_rows(ranks):
    for summed, whole in ranks["summed_counts"]:
        assert summed == whole
        assert 0 < summed["accuracy_area"] < 1


def test_rank_0_alone_neither_hangs_nor_passes_its_rows_off_as_all(ranks):
    found = ranks["uneven_shards"][0]
    for message in (*found["unsynced"], found["after_unsync"]):
        assert "call sync() on every rank" in message
    assert found["local"]["local_rows"] == 3
    assert "accuracy_area" not in found["local"]
    assert "unsync()" in found["update_while_synced"]


def test_ranks_that_disagree_all_raise(ranks):
    assert all("differ in their columns" in found["unlike"] for found in ranks["uneven_shards"])


def test_padding_without_ids_is_noticed(ranks):
    for found in ranks["padding_without_ids"]:
        assert found["30"] == []
        assert "count twice" in found["31"][0]
        assert "count twice" in found["32"][0]


def test_evaluation_under_torchrun_matches_one_process_down_to_the_intervals(ranks):
    gathered, whole = ranks["torchrun_example"][0]
    assert gathered == whole


def test_lightning_computes_and_resets_a_logged_metric(ranks):
    for logged, whole, chunks_left in ranks["logged_metric"]:
        assert logged == pytest.approx(whole, abs=1e-7)
        assert chunks_left == 0


@pytest.mark.parametrize(
    ("example", "prefix", "steps"),
    [("lightning_example", "", 2 * 21), ("hugging_face_example", "eval_", 32)],
)
def test_the_heads_train_and_stay_equal_across_ranks(ranks, example, prefix, steps):
    first, *others = ranks[example]
    assert "head.regularizer.weight" in first["state"]
    assert all(other["state"] == first["state"] for other in others)
    assert first["steps"] == steps  # A step for every two batches of each of three ranks.
    assert max(first["losses"].values()) < 0.55  # Untrained, either gives log 2.
    assert first["areas"]["accuracy_area"] > 0.85
    for found in ranks[example]:
        assert found["logged"][f"{prefix}rows"] == 1001
        area = found["logged"][f"{prefix}accuracy_area"]
        assert area == pytest.approx(first["areas"]["accuracy_area"], abs=2e-4)


def test_the_penalty_in_ones_own_loop_narrows_the_gap(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    main = runpy.run_path(str(EXAMPLES / "own_loop.py"))["main"]
    without, regularized = main(lam=0), main()
    assert regularized.groups == ["minority", "young"]
    assert regularized.unknown_rows == 2000
    assert regularized.precision_gap_area < 0.8 * without.precision_gap_area
