"""Each command's `--device cuda` path, on a pretend GPU. A new case is one line in a list."""

import json
from functools import partial
from pathlib import Path

import downloads
import numpy as np
import pytest
import typer
from commands import fairsel, overriding, parsed
from pretend_cuda import pretend_cuda

from fairsel_fast.bench import timing
from fairsel_fast.cli import app
from fairsel_fast.training.methods import METHODS

AUDIT = "audit rows.csv --resamples 20 --permutations 20"
NO_CLASSES = "audit rows.csv --resamples 20"
SCORED = "rows.csv --label y --logit z"
CLASSES = "--label class --logit z --logit other --logit third"
RULE = f"threshold {SCORED} --group g --review-budget 0.2 --save rule.json"
TABLE = "people.csv --label outcome --group region --ignore id --epochs 2 --batch-size 32"
TRAIN = f"train {TABLE} --out run"
TEXT = "train civilcomments --data text --encoder {bert} --epochs 1 --batch-size 8 --out run"
IMAGES = "--encoder {backbone} --image-size 40 --epochs 1 --batch-size 8 --workers 0 --out run"
QUICK = {"fams": " --hidden 8 --rounds 2", "snn": " --hidden 8"}
NOT_REPLAYED = "fams", "eiil"

# In every list, " && " joins commands that run in turn. These must give the CPU's results.
MEASURING = [
    f"{AUDIT} --label y --logit z --group g --report page.html --fail-on fpr=0.9 --fail-above 0.9",
    f"{AUDIT} --label y --logit z --group half --against other",
    f"{AUDIT} --label y --prob p --group g --unknown-group c --min-group-size 5 --by-label",
    f"{AUDIT} --label y --score z --cut 0.5 --group g --weight w",
    f"{AUDIT} --label y --logit z --group g --cluster patient",
    f"{AUDIT} --label y --logit z --group g --cluster patient --weight w --against other",
    f"{AUDIT} --label y --logit z --identity is_*",
    f"{AUDIT} --label y --logit z --identity is_* --weight w --cluster patient",
    f"{AUDIT} --label y --logit z --each g --each half",
    f"{AUDIT} {CLASSES} --group g",
    f"{NO_CLASSES} --correct y --confidence p --group g",
    f"{NO_CLASSES} --loss loss --uncertainty p --group g --against other --against w",
    f"{NO_CLASSES} --loss loss --confidence p --identity is_* --weight w --cluster patient",
    f"{RULE} && {AUDIT} --label y --group g --rule rule.json",
    f"{RULE} && threshold rows.csv --rule rule.json --out decided.csv",
    f"threshold {SCORED} --group g --review-budget 0.2 --flag-share 0.3 --weight w",
    f"threshold {SCORED} --group g --limit fpr=0.4 --limit fnr=0.4 --review-budget 0.8",
    f"threshold {SCORED} --identity is_* --limit error=0.3 --plot limits.png",
    f"threshold {SCORED} --group g --limit error=0.4 --cluster patient",
    f"threshold rows.csv {CLASSES} --group g --review-budget 0.3 --out decided.csv",
    f"threshold {SCORED} --group g --by g --limit error=0.3 --save rule.json --out decided.csv"
    f" && threshold {SCORED} --group g --rule rule.json --check",
    f"threshold {SCORED} --group g --limit error=0.3 --save rule.json"
    f" && threshold {SCORED} --group g --rule rule.json --check",
]
OTHERS = [
    *(
        f"{TRAIN} --method {method}{QUICK.get(method, '')} && predict run people.csv --out new.csv"
        for method in METHODS
    ),
    *(f"{TRAIN} --method {name} --cuda-graph" for name in METHODS if name not in NOT_REPLAYED),
    f"{TRAIN} --schedule alternating --balance 0.5 --precision bfloat16 --cuda-graph",
    f"{TRAIN} --precision float16",
    f"{TRAIN} --lam auto",
    f"{overriding(TRAIN, '--label job')} --cuda-graph && predict run people.csv --out new.csv",
    f"{TRAIN} && threshold run/predictions.csv --label label --logit logit --group group"
    " --review-budget 0.2 --save rule.json && predict run people.csv --rule rule.json --out a.csv",
    f"{TRAIN} --text job --encoder {{bert}} && predict run people.csv --threshold 0.1 --out a.csv",
    TEXT,
    f"train celeba --data faces {IMAGES} && predict run faces/celebA_v1.0/new.csv --out new.csv",
    f"train celeba --data faces {IMAGES} --method fams --hidden 8 --rounds 1",
    f"train chexpert --data chests {IMAGES} --method dro",
    f"compare {TABLE} --methods erm+platt,sufficiency --seeds 2 --cuda-graph --out compared",
    "bench areas --rows 2000",
    "bench regularizer --shape 32,8,3 --no-compile --exact --classes 3",
    "bench regularizer --shape 32,8,2 --no-compile --cuda-graph",
    "bench head --shape 32,8,2 --no-compile --cuda-graph --dtype bfloat16",
]
TAKE_A_DEVICE = {
    name
    for name, command in typer.main.get_command(app).commands.items()
    if any("--device" in parameter.opts for parameter in command.params)
}


def scored_rows(rows=900):
    random = np.random.default_rng(0)
    for row in range(rows):
        z, other, third = random.normal(0, 3, size=3).round(2)
        p = 1 / (1 + np.exp(-z))
        yield (
            {"y": int(random.random() < p), "z": z, "p": p, "other": other, "third": third}
            | {"class": random.integers(3), "loss": random.random(), "w": random.uniform(0.5, 2)}
            | {"g": "abc"[row % 3], "half": row % 2, "patient": row // 4}
            | {"is_old": random.integers(2), "is_tall": random.integers(2)}
        )


def faces():
    downloads.celeba(Path("faces"), "wilds", downloads.faces())
    names = [{"image": f"img_align_celeba/00000{number}.jpg"} for number in range(1, 5)]
    downloads.write_csv(Path("faces/celebA_v1.0/new.csv"), names)


# Each is written only for a case that names it.
FILES = {
    "rows.csv": lambda: downloads.write_csv(Path("rows.csv"), list(scored_rows())),
    "people.csv": lambda: downloads.write_csv(Path("people.csv"), downloads.people()),
    "text": lambda: downloads.civilcomments(Path("text"), "wilds", downloads.comments()),
    "faces": faces,
    "chests": lambda: downloads.chexpert(Path("chests"), "kaggle", patients=20),
}


def prepared(case, request):
    """Writes the files that a case needs, and returns its commands."""
    for name in "bert", "backbone":
        if f"{{{name}}}" in case:
            case = case.replace(f"{{{name}}}", request.getfixturevalue(name))
    for name in FILES.keys() & case.split():
        FILES[name]()
    return case.split(" && ")


def on_gpu(command):
    """The command's JSON, once it has used the device and broken none of its rules."""
    if command.split()[0] not in TAKE_A_DEVICE:
        return parsed(command)
    with pretend_cuda() as gpu:
        result = fairsel(f"{command} --device cuda --json")
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    assert (result.exit_code, gpu.faults) == (0, []), result.output
    assert gpu.calls > 0
    assert gpu.kernels or not command.startswith(("audit", "bench"))
    assert (gpu.replays > 0) == ("--cuda-graph" in command)
    return json.loads(result.stdout)


def flattened(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: x for key, each in items for at, x in flattened(each, f"{path}/{key}").items()}


@pytest.mark.parametrize("case", MEASURING, ids=str)
def test_a_measurement_agrees_with_the_cpu(case, request, monkeypatch, tmp_path_factory):
    found = list(map(on_gpu, prepared(case, request)))
    monkeypatch.chdir(tmp_path_factory.mktemp("cpu"))
    expected = list(map(parsed, prepared(case, request)))
    assert flattened(found) == pytest.approx(flattened(expected), abs=1e-9)


@pytest.mark.parametrize("case", OTHERS, ids=str)
def test_a_command_keeps_the_rules_of_the_device(case, request, monkeypatch):
    # The times mean nothing here, so each turn of `bench` need only call its contender once.
    monkeypatch.setattr(timing, "time_together", partial(timing.time_together, warm_up=False))
    for command in prepared(case, request):
        assert on_gpu(command)


@pytest.mark.parametrize("method", NOT_REPLAYED)
def test_a_method_that_cannot_be_replayed_says_so(method):
    FILES["people.csv"]()
    with pretend_cuda():
        result = fairsel(f"{TRAIN} --method {method} --device cuda --cuda-graph")
    assert result.exit_code == 2 and "cannot replay" in result.stderr


def test_every_command_with_a_device_has_a_case():
    commands = {each.split()[0] for case in MEASURING + OTHERS for each in case.split(" && ")}
    assert "train" in TAKE_A_DEVICE and commands >= TAKE_A_DEVICE
