"""`fairsel train` on generated copies of the three large data sets."""

import sys
from pathlib import Path

import downloads
import pytest
import torch
from commands import fairsel, parsed

from fairsel_fast.data import images
from fairsel_fast.training import make_settings, read_run, train
from fairsel_fast.training.encoders import Backbone
from fairsel_fast.training.methods import METHODS


def assert_audit_agrees(result):
    audit = parsed(
        "audit run/predictions.csv --label label --group group --logit logit --unknown-group="
        " --resamples 200 --permutations 0"
        + " --cluster patient"
        * (result["reweighted"] is not None)
    )
    shared = audit.keys() & result.keys()
    assert len(shared) > 15 and all(audit[key] == result[key] for key in shared)


@pytest.mark.parametrize("method", ["sufficiency", "erm", "dro"])
def test_civilcomments(bert, method):
    downloads.civilcomments(Path("data"), "wilds", downloads.comments())
    result = parsed(
        f"train civilcomments --data data --encoder {bert} --method {method} --lr 0.01 --out run"
    )
    assert (result["rows"], result["unknown_rows"]) == (30, 6)
    assert result["accuracy"] > 0.8  # two thirds are not toxic
    assert_audit_agrees(result)


@pytest.mark.parametrize(
    ("dataset", "rows", "method"),
    [
        *(("celeba", 4, method) for method in METHODS),
        *(("chexpert", 8, method) for method in ("sufficiency", "erm", "dro")),
    ],
)
def test_images(backbone, dataset, rows, method):
    if dataset == "celeba":
        downloads.celeba(Path("data"), "kaggle", downloads.faces())
    else:
        downloads.chexpert(Path("data"), "kaggle", patients=20)
    options = "--image-size 40 --epochs 1 --batch-size 8 --workers 0"
    result = parsed(
        f"train {dataset} --data data --encoder {backbone} --method {method} {options} --out run"
    )
    assert result["rows"] == rows
    assert (result["reweighted"] is None) == (dataset == "celeba")
    assert_audit_agrees(result)


def test_an_image_run_predicts_a_list_of_files(backbone):
    downloads.celeba(Path("data"), "wilds", downloads.faces())
    parsed(f"train celeba --data data --encoder {backbone} --image-size 40 --epochs 1 --out run")
    names = [{"image": f"img_align_celeba/0000{number}.jpg"} for number in range(21, 25)]
    downloads.write_csv(Path("data/celebA_v1.0/new.csv"), names)
    parsed("predict run data/celebA_v1.0/new.csv --out new.csv")
    logits = [float(row["logit"]) for row in downloads.read_csv("new.csv")]
    assert logits == pytest.approx(read_run("run").predictions()[2].tolist(), abs=1e-5)


def test_missing_images_are_found_before_the_model_is_loaded():
    pytest.importorskip("PIL")
    downloads.celeba(Path("data"), "official", downloads.faces())
    Path("data/img_align_celeba/000023.jpg").unlink()
    Path("data/img_align_celeba/000024.jpg").write_bytes(b"")
    result = fairsel("train celeba --data data --encoder data --out run")
    assert (result.exit_code, Path("run").exists()) == (2, False)
    assert all(part in result.stderr for part in ("2 of 24 images", "000023.jpg", "000024.jpg"))


def test_a_test_image_that_is_found_broken_late_costs_no_training(backbone, monkeypatch):
    monkeypatch.setattr(images, "DECODED_AHEAD", 0)
    downloads.celeba(Path("data"), "official", downloads.faces())
    image = Path("data/img_align_celeba/000023.jpg")
    content = image.read_bytes()
    image.write_bytes(content[:-200])
    command = f"train celeba --data data --encoder {backbone} --image-size 40 --epochs 2 --resume"
    result = fairsel(command)
    assert (result.exit_code, "000023.jpg" in result.stderr) == (2, True)
    image.write_bytes(content)
    result = fairsel(command)
    assert (result.exit_code, "Resuming after epoch 2 of 2" in result.stderr) == (0, True)


def test_a_group_with_no_rows_is_named():
    pytest.importorskip("PIL")
    women = [(pixels, blond, 0, part) for pixels, blond, _, part in downloads.faces()]
    downloads.celeba(Path("data"), "official", women)
    result = fairsel("train celeba --data data")
    assert (result.exit_code, "group 'Male' has no training rows" in result.stderr) == (2, True)


def test_a_pickled_backbone_is_refused(backbone):
    downloads.celeba(Path("data"), "official", downloads.faces())
    weights = downloads.untrained_backbone(Path("encoder")) / "model.safetensors"
    weights.rename("encoder/pytorch_model.bin")
    result = fairsel("train celeba --data data --encoder encoder")
    assert (result.exit_code, "model.safetensors does not exist" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("dataset", "module", "extra"),
    [("civilcomments", "transformers", "text"), ("celeba", "timm", "vision")],
)
def test_an_absent_extra_gives_the_install_command(monkeypatch, dataset, module, extra):
    pytest.importorskip("PIL")
    downloads.civilcomments(Path("data"), "wilds", downloads.comments())
    downloads.celeba(Path("data"), "official", downloads.faces())
    monkeypatch.setitem(sys.modules, module, None)
    result = fairsel(f"train {dataset} --data data")
    assert (result.exit_code, f'install "fairsel_fast[{extra}]"' in result.stderr) == (2, True)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_image_loop_learns_under_mixed_precision(device, backbone, precision):
    downloads.celeba(Path("data"), "official", downloads.faces())
    options = {"image_size": 40, "epochs": 8, "batch_size": 8, "lr": 1e-3, "precision": precision}
    workers = 2 if device.type == "cuda" else 0
    settings = make_settings(
        "celeba", data="data", encoder=backbone, device=device.type, workers=workers, **options
    )
    seen = set()

    def record(module, inputs, output):
        if isinstance(module, Backbone):
            seen.add((module.training, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(record):
        run = train(settings)
    assert seen == {(True, getattr(torch, precision)), (False, torch.float32)}
    assert run.history[-1]["loss"] < run.history[0]["loss"] / 2
