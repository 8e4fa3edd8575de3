"""`train`, `compare` and `predict` on a table with people, identities, images or text."""

import subprocess
import sys
from pathlib import Path

import downloads
import numpy as np
import pytest
import torch
from commands import fairsel, parsed

import fairsel_fast as fs
from fairsel_fast.data.sources import Resources
from fairsel_fast.data.text_encoder import TextEncoder
from fairsel_fast.training import load, load_data, make_settings, train

XRAYS = Path(__file__).parents[3] / "shared/data/images/nih_chest/index.csv"


def logits_of(path):
    return [float(row["logit"]) for row in downloads.read_csv(path)]


def assert_predicts_as_it_tested(table):
    parsed(f"predict run {table} --out new.csv")
    by_id = {row["id"]: float(row["logit"]) for row in downloads.read_csv("new.csv")}
    again = [by_id[row["id"]] for row in downloads.read_csv("run/predictions.csv")]
    assert again == pytest.approx(logits_of("run/predictions.csv"), abs=1e-4)


def test_a_coin_toss_for_each_patient_cannot_be_learned():
    rows = [row | {"id": f"=v{n}"} for n, row in enumerate(downloads.visits())]
    downloads.write_csv(Path("visits.csv"), rows)
    command = "train visits.csv --label sick --group sex --out run --epochs 5"
    refused = fairsel(command)
    assert (refused.exit_code, "--cluster patient" in refused.stderr) == (2, True)
    result = parsed(f"{command} --cluster patient --id id")
    assert result["accuracy"] < 0.7
    tested = downloads.read_csv("run/predictions.csv")
    assert list(tested[0]) == ["label", "group", "logit", "id", "patient"]
    for row in tested:  # An id is escaped, so that no spreadsheet runs it.
        own = rows[int(row["id"].removeprefix("'=v"))]
        assert (row["patient"], row["label"]) == (str(own["patient"]), str(own["sick"]))

    audit = "audit run/predictions.csv --label label --group group --logit logit --resamples 200"
    by_patient, by_row = (parsed(audit + flag)["intervals"] for flag in (" --cluster patient", ""))
    assert result["intervals"]["accuracy_area"] == pytest.approx(by_patient["accuracy_area"])
    assert np.ptp(by_patient["accuracy"]) > 1.5 * np.ptp(by_row["accuracy"])
    compared = parsed(
        "compare visits.csv --label sick --group sex --cluster patient --epochs 5 --seeds 1"
        " --methods sufficiency,erm+platt"
    )
    width = np.ptp(compared["results"][0]["intervals"]["accuracy_area"])
    assert width > 1.5 * np.ptp(by_row["accuracy_area"])


@pytest.fixture
def identities():
    random = np.random.default_rng(0)
    rows = [
        row
        | {"is_old": int(row["age"] > 50), "is_rare": "" if n % 9 == 0 else random.random() ** 3}
        for n, row in enumerate(downloads.people(600))
    ]
    downloads.write_csv(Path("people.csv"), rows)
    return "people.csv --label outcome --identity is_* --identity-cut 0.5 --lr 0.01 --epochs 4"


@pytest.mark.parametrize("method", ["erm", "parity", "sufficiency"])
def test_overlapping_identities_train_and_are_measured_as_an_audit_does(identities, method):
    result = parsed(f"train {identities} --method {method} --out run")
    assert (result["groups"], result["accuracy"] > 0.9) == (["is_old", "is_rare"], True)
    assert list(load("run").preprocessing["numbers"]) == ["age", "income"]
    assert "" in {row["is_rare"] for row in downloads.read_csv("run/predictions.csv")}
    audit = parsed("audit run/predictions.csv --label label --identity is_* --logit logit")
    for key in ("accuracy_area", "precision_gap_area", "group_rows", "group_precision"):
        assert audit[key] == pytest.approx(result[key])


def test_a_comparison_on_identities_has_the_methods_that_take_them(identities):
    results = parsed(f"compare {identities} --seeds 1 --class-weight balanced")["results"]
    assert [row["method"] for row in results] == ["erm", "sufficiency", "parity", "snn", "eiil"]
    for methods in ("erm,dro", "erm+platt"):
        result = fairsel(f"compare {identities} --methods {methods} --out other")
        assert (result.exit_code, "identities may overlap" in result.stderr) == (2, True)
        assert not Path("other").exists()


def test_the_penalty_narrows_the_gap_between_identities():
    def run(method):
        data = load_data(make_settings("spurious", limit=5000))
        splits = {
            name: type(x)(x.inputs, x.labels, torch.stack([1 - x.groups, x.inputs[:, 5] > 0], 1))
            for name, x in data.named().items()
        }
        data = type(data)(**splits, group_names=["minority", "other"])
        body = torch.nn.Sequential(torch.nn.Linear(10, 80), torch.nn.SELU())
        options = {"lam": 3.0} if method == "sufficiency" else {}
        return train(make_settings("custom", method, **options), data=data, featurizer=body).test

    assert run("sufficiency").areas.precision_gap_area < 0.6 * run("erm").areas.precision_gap_area


@pytest.fixture
def scans(backbone):
    rows = []
    for n, (pixels, label, group, _) in enumerate(downloads.cued_images(60, 0, 0)):
        downloads.save_image(Path(f"data/files/{n}.png"), pixels)
        rows.append(
            {"id": n, "scan": f"files/{n}.png", "y": label, "g": n % 2, "hint": label + group}
        )
    downloads.write_csv(Path("data/scans.csv"), rows)
    return f"data/scans.csv --label y --group g --id id --encoder {backbone} --epochs 2"


@pytest.mark.parametrize("flags", ["", "--feature hint --augment"])
def test_own_images_train_predict_and_export(scans, flags):
    parsed(f"train {scans} --image scan --image-size 40 --out run {flags}")
    assert_predicts_as_it_tested("data/scans.csv")
    saved = load("run")
    assert "pixels from 0 to 255" in saved.model_inputs
    saved.export("model.pt2")
    data = load_data(saved.settings)
    exported = torch.export.load("model.pt2").module()
    for size in (1, 12):
        found = exported(next(data.test.batches(size)).inputs).tolist()
        assert found == pytest.approx(logits_of("run/predictions.csv")[:size], abs=1e-4)
    if not flags:
        pixels, model = next(data.test.batches(3)).inputs, saved.model()
        assert model(pixels.float()).equal(model(pixels))
        with pytest.raises(ValueError, match="pixels from 0 to 255"):
            model(pixels / 255)


def test_an_augmented_run_resumes_exactly_with_other_workers(scans, backbone):
    def interrupt(epoch):
        raise KeyboardInterrupt

    def run(augment=True, workers=0, **keywords):
        options = {"label": "y", "group": "g", "image": "scan", "encoder": backbone, "epochs": 2}
        options |= {"image_size": 40, "augment": augment, "workers": workers}
        return train(make_settings("data/scans.csv", **options), **keywords).test.logits

    with pytest.raises(KeyboardInterrupt):
        run(out="run", on_epoch=interrupt)
    resumed = run(workers=1, out="run", resume=True)
    assert resumed.equal(run()) and not resumed.equal(run(augment=False))


def test_a_transformer_backbone_takes_any_size(scans):
    vit = downloads.untrained_backbone(Path("vit"), "test_vit")
    command = "train data/scans.csv --label y --group g --image scan --epochs 1 --workers 0"
    parsed(f"{command} --encoder {vit} --image-size 48 --out run")
    assert load("run").settings.lr == 1e-4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--encoder needs text or images"),
        ("--augment", "name their column with --image"),
        ("--image scan --text hint", "cannot read both images and text"),
        ("--image scan --augment --method snn", "--augment does not apply to snn"),
    ],
)
def test_no_flag_for_images_is_ignored(scans, flags, message):
    result = fairsel(f"train {scans} {flags}")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_paths_that_are_not_read_are_pointed_out(scans):
    (warning,) = parsed("train data/scans.csv --label y --group g --method erm")["warnings"]
    assert "column 'scan' holds the paths of images" in warning


@pytest.mark.slow
@pytest.mark.skipif(not XRAYS.exists(), reason="needs the real X-rays")
@pytest.mark.parametrize("method", ["erm", "dro", "sufficiency", "parity", "eiil"])
def test_each_method_tells_the_view_of_real_x_rays(method):
    parsed(
        f"train {XRAYS} --image image --label view --positive AP --group sex --method {method}"
        " --encoder timm/resnet18.a1_in1k --image-size 96 --epochs 4 --out run"
    )
    labels, _, logits = load("run").predictions()
    assert (logits[labels == 1, None] > logits[labels == 0]).double().mean() >= 0.95


@pytest.fixture
def posts(bert):
    rows = [
        {
            "id": n,
            "text": row["comment_text"] * (1 + n % 4),
            "y": n % 3 == 0,
            "g": n % 2,
            "x": n % 5,
        }
        for n, row in enumerate(downloads.comments())
    ]
    downloads.write_csv(Path("posts.csv"), rows)
    return f"posts.csv --label y --group g --id id --text text --encoder {bert} --fine-tune"


@pytest.mark.parametrize("flags", ["--ignore x", ""])
def test_a_text_encoder_is_fine_tuned_saved_and_exported(posts, bert, flags, embedding_cache):
    assert parsed(f"train {posts} --lr 5e-4 --batch-size 8 --out run {flags}")["accuracy"] > 0.9
    assert not embedding_cache.exists()
    assert_predicts_as_it_tested("posts.csv")
    saved, pretrained = load("run"), TextEncoder(bert)
    name = "encoder.layer.0.output.dense.weight"
    (tuned,) = (x for key, x in saved.model().state_dict().items() if key.endswith(name))
    assert not tuned.equal(pretrained.model.state_dict()[name])
    if flags:
        saved.export("model.pt2")
        texts = {row["id"]: row["text"] for row in downloads.read_csv("posts.csv")}
        tested = [texts[row["id"]] for row in downloads.read_csv("run/predictions.csv")]
        tokens = pretrained.tokenizer(tested, padding=True, return_tensors="pt")
        inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
        found = torch.export.load("model.pt2").module()(inputs).tolist()
        assert found == pytest.approx(logits_of("run/predictions.csv"), abs=1e-4)


def test_batches_hold_texts_of_like_length_and_every_row_once(posts, bert):
    columns = {"label": "y", "group": "g", "features": ["text"], "texts": ["text"]}
    data = load_data(make_settings("posts.csv", **columns, encoder=bert, fine_tune=True))
    data.prepare(Resources())
    rows, order = data.train, torch.randperm(len(data.train))
    grouped = rows.grouped_by_length(order, 8)
    assert sorted(grouped.tolist()) == list(range(len(rows)))

    def padding(order):
        return sum((x.inputs["attention_mask"] == 0).sum() for x in rows.batches(8, order))

    assert padding(grouped) < padding(order) / 3


@pytest.mark.parametrize("flags", ["", "--identity christian,muslim"])
def test_civil_comments_can_be_fine_tuned(bert, flags):
    rows = [row | {"muslim": n % 4 / 3} for n, row in enumerate(downloads.comments())]
    downloads.civilcomments(Path("data"), "wilds", rows)
    command = f"train civilcomments --data data --encoder {bert} --fine-tune --epochs 1 --out run"
    groups = parsed(f"{command} {flags}")["groups"]
    assert groups == (["christian", "muslim"] if flags else ["Christian", "Other"])
    assert "input_ids" in load("run").model_inputs


def test_exported_models_load_without_the_package():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = fs.SufficiencyHead(10, 2)

        def forward(self, inputs):
            output = self.head(inputs)
            assert output.logits is output[1]
            return output

    inputs, model = torch.ones(3, 10), Model().eval()
    torch.export.save(torch.export.export(model, (inputs,)), "head.pt2")
    for method in ("sufficiency", "snn"):
        parsed(f"train spurious --epochs 1 --limit 200 --method {method} --out {method}")
        load(method).export(f"{method}.pt2")
    script = """
import sys, torch
sys.modules["fairsel_fast"] = sys.modules["_fairsel_core"] = None
head, *runs = (torch.export.load(f"{name}.pt2").module() for name in sys.argv[1:])
inputs = torch.ones(3, 10)
print(*(float(logits[0]) for logits in (head(inputs)["logits"], *(run(inputs) for run in runs))))
"""
    command = [sys.executable, "-c", script, "head", "sufficiency", "snn"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    expected = model(inputs).logits, *(load(x).model()(inputs) for x in ("sufficiency", "snn"))
    assert list(map(float, printed.split())) == pytest.approx([x[0].item() for x in expected])
