"""`fairsel bench`: what it reports and refuses. No test here is about speed."""

import pytest
import torch
from commands import fairsel, parsed

from fairsel_fast.bench import regularizer, timing


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    time_together = timing.time_together
    monkeypatch.setattr(timing, "time_together", lambda *x: time_together(*x[:2], 2, warm_up=False))
    monkeypatch.setattr(timing, "keep_freed_memory", lambda: None)


@pytest.mark.parametrize("task", ["regularizer", "head"])
@pytest.mark.parametrize(
    "flags", ["", "--exact --classes 3 --dtype float64", "--dtype bfloat16", "--dtype float16"]
)
def test_each_shape_gets_a_speed_up_over_its_fastest_rival(device, task, flags):
    shapes = "--shape 300,16,2 --shape 200,9,5"
    results = parsed(f"bench {task} {shapes} --no-compile --device {device} {flags}")["results"]
    assert [(each["rows"], each["width"], each["groups"]) for each in results] == [
        (300, 16, 2),
        (200, 9, 5),
    ]
    for result in results:
        took = {name: x["milliseconds"]["median"] for name, x in result["contenders"].items()}
        rival = min(took["all heads"], took.get("gathered", float("inf")))
        assert result["speed_up"] == pytest.approx(rival / took["ours"])
        assert result["rows_per_second"] == pytest.approx(result["rows"] / took["ours"] * 1e3)
        assert result["peak_memory_bytes"] >= 2 * result["rows"] * result["width"]  # The gradient.


@pytest.mark.gpu
def test_steps_replay_from_a_cuda_graph():
    assert (
        parsed("bench head --no-compile --device cuda --cuda-graph")["results"][0]["speed_up"] > 0
    )


def test_the_areas_verdict_comes_first():
    (result,) = parsed("bench areas --rows 20000")["results"]
    assert {"ours", "torch", "numpy"} < set(result["contenders"])
    assert (
        8 * 20_000
        <= result["peak_memory_bytes"]
        < result["contenders"]["numpy"]["peak_memory_bytes"]
    )
    assert fairsel("bench areas --rows 2000").stdout.startswith("Areas, 2,000 rows, float32: ")


def test_a_rival_that_disagrees_stops_it(monkeypatch):
    right = regularizer.gathered
    monkeypatch.setattr(regularizer, "gathered", lambda *x: 1.01 * right(*x))
    result = fairsel("bench regularizer --no-compile")
    assert result.exit_code == 2 and "'gathered' differ from ours" in result.stderr


def test_rivals_that_cannot_be_compiled_are_left_out_with_a_warning(monkeypatch):
    def broken(*_):
        raise RuntimeError("no C++ compiler")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    result = fairsel("bench regularizer --shape 64,8,2")
    assert result.exit_code == 0 and "no C++ compiler" in result.stderr
    assert "compiled" not in result.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("regularizer --shape 128,80", "--shape must be rows, width and groups"),
        ("regularizer --shape 0,80,2", "rows must be from 1"),
        ("head --shape 1000000000,100000,2", "would need about"),
        ("regularizer --rows 5000", "--rows does not apply"),
        ("areas --shape 1,2,3", "--shape does not apply"),
        ("areas --rows 10", "rows must be from 1,000"),
        ("areas --device tpu", "'tpu' is not available"),
        ("head --cuda-graph", "needs --device cuda"),
    ],
)
def test_bad_flags_are_named(command, message):
    result = fairsel(f"bench {command}")
    assert result.exit_code == 2 and message in result.stderr
