"""What only the CUDA kernels do. test_cuda_on_host.py runs this file, under host_plugin.py."""

import pytest
import torch
from generated import batch, predictions, relative_error

import fairsel_fast as fs
from fairsel_fast.ops import sufficiency as ops
from fairsel_fast.ops.class_confidence import class_confidence
from fairsel_fast.ops.shuffle_blocks import shuffle_blocks

MAX_BLOCKS = 8192  # kMaxBlocks in csrc/cuda/stream.cuh. A kernel that needs more strides.


def losses_and_gradients(tensors, reduction):
    leaves = [tensors[name].requires_grad_() for name in ("features", "weight", "bias")]
    losses = ops.sufficiency(*tensors.values(), -100, reduction, False)[:2]
    return *losses, *torch.autograd.grad(losses, leaves, [torch.ones_like(losses[0])] * 2)


@pytest.mark.parametrize("classes", [1, 4])
@pytest.mark.parametrize("value", [-1, 4, 2**32, -(2**63)])
@pytest.mark.parametrize(
    ("exact", "column"),
    [(exact, column) for exact in (False, True) for column in ("labels", "groups")]
    + [(False, "other_groups")],
)
def test_a_bad_id_gives_nan_and_touches_no_other_row(classes, value, exact, column):
    tensors = batch(70, 16, 4, classes, exact=exact)
    ignored = tensors | {"groups": tensors["groups"].index_fill(0, torch.tensor(57), -100)}
    expected = losses_and_gradients(ignored, "none")
    for by_row in expected[:3]:
        by_row.detach()[57] = torch.nan
    tensors[column][57] = value
    found = losses_and_gradients(tensors, "none")
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert all(loss.isnan() for loss in losses_and_gradients(tensors, "mean")[:2])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("count", "distinct"), [(2, None), (20, 3), (70, 900)])
def test_metrics_have_the_cpus_bits(use_cpu_kernels, dtype, count, distinct):
    labels, groups, logits = predictions(20_001, count, distinct, dtype)

    def results():
        return (
            fs.coverage_areas(labels, groups, logits=logits).to_dict(),
            fs.coverage_curves(labels, groups, logits=logits).to_dict(),
            fs.score_gaps(labels, groups, probs=logits.sigmoid()).to_dict(),
        )

    found = results()
    use_cpu_kernels()
    assert found == results()


@pytest.mark.parametrize(
    ("rows", "count"),
    [(2**20 + 999, 2), (6000, MAX_BLOCKS // 4 + 50)],
    ids=["pieces past one tile", "tags past the grid"],
)
def test_areas_of_large_tables(use_cpu_kernels, rows, count):
    labels, groups, logits = predictions(rows, count, distinct=50_000)
    groups[:count] = torch.arange(count)
    found = fs.coverage_areas(labels, groups, logits=logits).to_dict()
    use_cpu_kernels()
    assert found == fs.coverage_areas(labels, groups, logits=logits).to_dict()


def longest_path(**arguments):
    """An audit's work if every thread ran at once: each launch's busiest thread's; and all work."""
    from _cuda_on_host import _take_work

    _take_work()
    audit = fs.Audit(**arguments)
    audit.areas(), audit.bias_aucs(), audit.risk_areas(), audit.own_coverage_gap(), audit.harms()
    shuffle_blocks(torch.tensor([0, len(arguments["labels"])]), len(arguments["labels"]), 0, 0, 1)
    return torch.tensor(_take_work()).sum(0).tolist()


@pytest.mark.parametrize("overlap", [False, True], ids=["weights", "identities"])
def test_ties_leave_no_thread_more_work(overlap):
    rows, paths = 60_000, {}
    for distinct in None, 10, 1:
        labels, groups, logits = predictions(rows, 2, distinct)
        others = {"groups": groups, "weights": torch.rand(rows) + 0.5}
        others = {"groups": torch.rand(rows, 24) < 0.03} if overlap else others
        paths[distinct], total = longest_path(labels=labels, logits=logits, **others)
        print(f"distinct {distinct}: busiest threads {paths[distinct]:,}, all threads {total:,}")
        assert 0 < paths[distinct] < total / 100
    assert max(paths.values()) < 1.3 * paths[None]


def test_class_confidence_strides_over_the_grid(use_cpu_kernels):
    logits = torch.randn(MAX_BLOCKS * 128 + 77, 2)
    found = class_confidence(logits)
    use_cpu_kernels()
    torch.testing.assert_close(found, class_confidence(logits), rtol=0, atol=0)


@pytest.mark.parametrize(("groups", "exact"), [(3, False), (14, True)])
def test_a_bad_id_spoils_every_loss_of_the_head(groups, exact):
    head, ids = fs.SufficiencyHead(8, groups, exact=exact), torch.tensor([0, groups, 1])
    features = torch.randn(3, 8, requires_grad=True)
    out = head(features, torch.ones(3), ids)
    out.loss.backward()
    assert all(loss.isnan() for loss in (out.loss, *out[2:]))
    assert features.grad.isnan().any(1).tolist() == [False, True, False]


def test_regularizer_strides_over_the_grid(use_cpu_kernels):
    # Narrow rows go 64 to a block. The heads' gradient then takes several rounds in each chunk too.
    tensors = batch(MAX_BLOCKS * 64 + 77, 2, 2, 1, torch.float64, ignored=0.1)
    found = losses_and_gradients(tensors, "mean")
    use_cpu_kernels()
    for result, expected in zip(found, losses_and_gradients(tensors, "mean"), strict=True):
        assert relative_error(result, expected) < 1e-11
