"""The Metric in one process. test_several_ranks.py has it over several."""

import copy
import io
import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import fairsel_fast as fs

torchmetrics = pytest.importorskip("torchmetrics")

from fairsel_fast.integrations.torchmetrics import CoverageMetric  # noqa: E402

ROWS = 300
rng = np.random.default_rng(0)
Z = torch.from_numpy(rng.normal(size=ROWS).round(1)).float()
Y = torch.from_numpy(rng.random(ROWS) < Z.sigmoid().numpy()).long()
G = torch.from_numpy(rng.integers(0, 3, ROWS))
CLASS_LOGITS = torch.from_numpy(rng.normal(size=(ROWS, 3))).float()
WEIGHTS = np.r_[rng.integers(0, 3, 100), rng.random(ROWS - 100)]
SHARES = rng.random((ROWS, 35))
SHARES[150:][rng.random((ROWS - 150, 35)) < 0.2] = np.nan

# The kind, its column, the labels, the constructor's options and further columns.
SCORES = {
    "logits": ("logits", Z, Y, {}, {}),
    "bfloat16": ("logits", Z.bfloat16(), Y, {"min_count": 5}, {}),
    "probs": ("probs", Z.sigmoid(), Y, {"cut": 0.3, "positive_class": 0}, {}),
    "deciles": ("scores", (Z * 3).long(), Y, {"cut": 1}, {}),
    "confidence": ("confidence", Z, G, {}, {"predictions": CLASS_LOGITS.argmax(1)}),
    "class logits": ("logits", CLASS_LOGITS, G, {"positive_class": 2}, {}),
    "class probs": ("probs", CLASS_LOGITS.softmax(1), G, {}, {}),
    "weights": ("logits", Z, Y, {}, {"weights": WEIGHTS}),
    "fractional labels": ("logits", Z, rng.random(ROWS), {"label_cut": 0.5}, {}),
}
# From rows to their groups, and the constructor's options.
WORDS = np.array(sorted(rng.choice(list("zyx<"), ROWS), reverse=True), dtype=object)
GROUPS = {
    "integers": (lambda rows: (G * 1000 - 7)[rows], {"unknown_group": -7}),
    "words that come late": (lambda rows: WORDS[rows].tolist(), {"unknown_group": "y"}),
    "many": (lambda rows: torch.arange(ROWS)[rows] // 2, {}),
    "missing": (lambda rows: np.where(G == 0, np.nan, G)[rows], {"unknown_group": math.nan}),
    "named": (lambda rows: fs.NamedGroups(G[rows] - 1, ["z", "a", "unused"]), {}),
    "crossed": (lambda rows: fs.intersect(WORDS[rows], G[rows]), {}),
    "identities": (lambda rows: fs.Identities(SHARES[rows], cut=0.6), {}),
    "none": (lambda rows: None, {}),
}
BATCHES = [slice(0, 0), *(slice(at, at + 3) for at in range(0, 105, 3)), slice(105, None)]


def assert_same(metric, audit):
    assert metric.audit().areas(resamples=5).to_dict() == audit.areas(resamples=5).to_dict()
    if audit.has_aucs:
        assert metric.audit().bias_aucs().to_dict() == audit.bias_aucs().to_dict()
    areas = audit.areas()
    for name, value in metric.compute().items():
        assert value.item() == pytest.approx(getattr(areas, name), abs=1e-14, nan_ok=True)


def filled(metric, rows=slice(None), **columns):
    metric.update(Z[rows], Y[rows], G[rows], **columns)
    return metric


@pytest.mark.parametrize("case", SCORES)
def test_every_kind_of_score_gives_the_result_of_one_call(case, device):
    kind, scores, labels, options, columns = SCORES[case]
    metric = CoverageMetric(kind, **options).to(device)
    for rows in BATCHES:
        more = {name: column[rows] for name, column in columns.items()}
        metric.update(scores[rows].to(device), labels[rows], G[rows], **more)
    assert_same(metric, fs.Audit(labels, G, **{kind: scores.to(device)}, **options, **columns))


@pytest.mark.parametrize("case", GROUPS)
def test_every_kind_of_group_gives_the_result_of_one_call(case):
    groups_of, options = GROUPS[case]
    metric = CoverageMetric("logits", **options)
    for rows in BATCHES:
        metric.update(Z[rows], Y[rows], groups_of(rows))
    assert_same(metric, fs.Audit(Y, groups_of(slice(None)), logits=Z, **options))


def test_forward_gives_the_batch_and_keeps_the_total_until_reset():
    metric = CoverageMetric("logits", figure="accuracy_area")
    for rows in slice(0, 100), slice(100, None):
        alone = fs.coverage_areas(Y[rows], G[rows], logits=Z[rows])
        assert metric(Z[rows].requires_grad_(), Y[rows], G[rows]) == alone.accuracy_area
    assert metric.compute() == fs.coverage_areas(Y, G, logits=Z).accuracy_area
    metric.reset()
    assert metric.compute().isnan()
    assert filled(metric, weights=WEIGHTS).compute() > 0.5
    assert metric.higher_is_better
    assert not CoverageMetric("logits", figure="precision_gap_area").higher_is_better


@pytest.mark.parametrize(
    "cast",
    [
        nn.Module.half,
        lambda parent: parent.to(torch.bfloat16),
        lambda parent: parent.type(torch.float16),
        lambda parent: parent[0].set_dtype(torch.float16),
    ],
)
def test_a_cast_of_the_model_merges_no_scores(cast):
    parent = nn.Sequential(CoverageMetric("logits"))
    parent[0].update(torch.tensor([1 + 1e-12], dtype=torch.float64), [1], [0])
    cast(parent)
    parent[0].update(torch.ones(1), [0], [0])
    assert parent[0].compute()["accuracy_area"] == 0.75


def test_the_state_is_a_compact_copy():
    def bytes_a_row(scores, groups):
        metric = CoverageMetric("logits")
        for _ in range(65):
            metric.update(scores, Y, groups)
        return sum(chunk.nbytes for chunk in metric.metric_state["chunks"]) / (65 * ROWS)

    assert bytes_a_row(Z, WORDS) < 6.2
    assert bytes_a_row(Z, SHARES[:, :24] > 0.5) < 8.2
    assert bytes_a_row(torch.randn(ROWS, 100), G) < 11.2

    buffer, metric = Z.clone(), CoverageMetric("logits")
    metric.update(buffer, Y, G)
    buffer.zero_()
    assert_same(metric, fs.Audit(Y, G, logits=Z))


def test_the_state_can_be_saved_copied_and_merged():
    first, file = filled(CoverageMetric("logits"), slice(0, 100)), io.BytesIO()
    first.persistent(True)
    torch.save(first.state_dict(), file)
    loaded = CoverageMetric("logits")
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    merged = filled(CoverageMetric("logits"), slice(100, None))
    merged.merge_state(first)
    resumed = (filled(metric, slice(100, None)) for metric in (loaded, copy.deepcopy(first)))
    for metric in (*resumed, merged):
        assert_same(metric, fs.Audit(Y, G, logits=Z))
    assert first.compute()["rows"] == 100


@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_collection_shares_rows_only_between_metrics_that_read_them_alike(call):
    options = {"plain": {}, "strict": {"min_count": 30}, "without_2": {"unknown_group": 2}}
    ours = {
        name: CoverageMetric("logits", figure="precision_gap_area", **options[name])
        for name in options
    }
    collection = torchmetrics.MetricCollection(ours | {"auc": torchmetrics.AUROC("binary")})
    order = G.argsort(stable=True)  # The first batch has no row of group 2.
    for _ in range(2):
        collection.reset()
        for rows in order.split(50):
            getattr(collection, call)(Z[rows], Y[rows], groups=G[rows])
        found = collection.compute()
        for name in options:
            areas = fs.coverage_areas(Y, G, logits=Z, **options[name])
            assert found[name] == pytest.approx(areas.precision_gap_area, abs=1e-14)
    assert found["auc"] == pytest.approx(fs.Audit(Y, logits=Z).bias_aucs().auc)
    assert (["plain", "strict"] in collection.compute_groups.values()) == (call == "update")


def test_ids_undo_shuffling_and_repeats():
    metric, order = CoverageMetric("logits"), torch.randperm(ROWS)
    for rows in (*order.split(70), order[:2]):
        filled(metric, rows, ids=rows + 2**40)
    with warnings.catch_warnings(action="error"):
        assert_same(metric, fs.Audit(Y, G, logits=Z))

    metric.update(Z[:1] + 1, Y[:1], G[:1], ids=[2**40])
    with pytest.warns(UserWarning, match="reset"):
        assert metric.compute()["rows"] == ROWS
    metric.update(Z[:1], 1 - Y[:1], G[:1], ids=[2**40])
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="their labels"):
        metric.compute()


@pytest.mark.parametrize(
    ("batch", "more", "message"),
    [
        (([0.1, math.nan], [0, 1], [0, 1]), {}, "probs has nan at row 1"),
        (([0.1, 1.39], [0, 1], [0, 1]), {}, "other kinds of score"),
        (([0.1, 0.2], [0, 256], [0, 1]), {}, "labels has 256 at row 1"),
        (([0.1, 0.2], [0, 1], [0]), {}, "groups has 1 rows"),
        (([0.1], [0], [0]), {"weights": [1]}, "differ in their columns"),
        (([[0.1, 0.9]], [0], [0]), {}, "differ in their columns"),
        (([0.1], [0], {"a": [True]}), {}, "differ in their identities"),
    ],
)
def test_a_bad_batch_is_refused_at_once_and_leaves_no_rows(batch, more, message):
    metric = CoverageMetric("probs")
    metric.update([0.9], [1], [0])
    with pytest.raises(ValueError, match=message):
        metric.update(*batch, **more)
    assert metric.compute()["rows"] == 1


def test_groups_that_change_type_and_unknown_names_are_refused():
    metric = filled(CoverageMetric("logits"))
    metric.update([1.0], [1], ["0"])
    with pytest.raises(ValueError, match="text in some batches"):
        metric.compute()
    with pytest.raises(ValueError, match="kind must be one of"):
        CoverageMetric("logit")
    with pytest.raises(ValueError, match="figure must be one of"):
        CoverageMetric("logits", figure="gap")
