"""fs.ParityPenalty, as a user's own loop calls it."""

import copy
import math
import warnings

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

import fairsel_fast as fs
from fairsel_fast.ops.parity_fallback import ONE_ROW, THRESHOLDS
from fairsel_fast.training import make_settings, train


def rows(size=600, count=2):
    """The higher a group's id, the likelier its rows are positive at any score."""
    groups, logits = torch.arange(size) % count, 2 * torch.randn(size, dtype=torch.float64)
    return logits, (torch.rand(size) < (logits - 1 + 2 * groups).sigmoid()).long(), groups


def called(penalty, logits, *rest):
    logits = logits.clone().requires_grad_()
    value = penalty(logits, *rest)
    return value, torch.autograd.grad(0.7 * value, logits)[0] / 0.7


def test_every_way_to_write_the_rows_gives_one_result(device):
    logits, labels, groups = (x.to(device) for x in rows(count=3))
    groups[::7] = -100
    members = groups[:, None] == torch.arange(3, device=device)
    unrated = members.float().masked_fill((groups < 0)[:, None], math.nan)
    value, gradient = called(fs.ParityPenalty(3).to(device), logits, labels, groups)
    assert value > 0.1 and (gradient[::7] == 0).all() and gradient[1::7].any()
    for form in (
        (logits[:, None], labels.float()[:, None], groups.int()[:, None]),
        (logits, labels.bool(), members),
        (logits, labels, unrated),
    ):
        found = called(fs.ParityPenalty(3).to(device), *form)
        torch.testing.assert_close((found[0], found[1].flatten()), (value, gradient))

    flipped = called(fs.ParityPenalty(3, positive_class=0).to(device), -logits, 1 - labels, groups)
    torch.testing.assert_close(flipped, (value, -gradient))
    classes = torch.stack([logits * 0 - 50, logits * 0, logits], 1)
    found = called(fs.ParityPenalty(3, positive_class=2).to(device), classes, 2 * labels, groups)
    torch.testing.assert_close(found, (value, torch.stack([0 * gradient, -gradient, gradient], 1)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("columns", "positive"), [(1, 1), (1, 0), (2, 0), (3, 2)])
def test_rows_with_the_ignored_label_are_as_good_as_absent(device, compiled, columns, positive):
    _, labels, groups = (x.to(device) for x in rows())
    logits = 2 * torch.randn(600, columns, dtype=torch.float64, device=device)
    labels, kept = labels * max(positive, 1), torch.arange(600, device=device) % 3 > 0
    plain, penalty = (fs.ParityPenalty(2, positive_class=positive).to(device) for _ in range(2))
    value, gradient = called(plain, logits[kept], labels[kept], groups[kept])
    torch.compiler.reset()
    call = torch.compile(penalty, fullgraph=True, backend="aot_eager") if compiled else penalty
    found = called(call, logits.where(kept[:, None], math.nan), labels.where(kept, -100), groups)
    assert found[0] == value > 0 and torch.equal(penalty.counts, plain.counts)
    assert torch.equal(found[1][kept], gradient) and not found[1][~kept].any()


def test_an_ignore_index_that_is_a_class_ignores_only_groups():
    logits, labels, groups = torch.randn(600, 3), torch.randint(3, (600,)), torch.arange(600) % 3
    penalty, usual = fs.ParityPenalty(2, ignore_index=2), fs.ParityPenalty(2)
    expected = called(usual, logits, labels, groups.where(groups < 2, -100))
    torch.testing.assert_close(called(penalty, logits, labels, groups), expected, rtol=0, atol=0)
    assert penalty.counts[-1].sum() == 600 * ONE_ROW


def test_a_bad_class_is_not_taken_for_an_ignored_one():
    penalty, (_, labels, groups) = fs.ParityPenalty(2, ignore_index=-1), rows(4)
    labels[1], labels[2] = -1, 3
    for call in (penalty, torch.compile(penalty, fullgraph=True, backend="aot_eager")):
        with pytest.raises(fs.RowError, match="labels has 3 at row 2"):
            call(torch.randn(4, 3), labels, groups)


def test_a_row_of_two_identities_is_pushed_by_both():
    logits, labels, groups = rows(4000, 3)
    members = one_hot(groups)
    logits[:3], labels[:3], members[:3] = 1.0, 0, torch.tensor([[1, 0, 0], [0, 0, 1], [1, 0, 1]])
    first, last, both = called(fs.ParityPenalty(3), logits, labels, members)[1][:3]
    assert first > 0 > last and both == pytest.approx(first + last)


def test_the_counts_are_saved_survive_half_and_rest_in_evaluation():
    penalty, restored = fs.ParityPenalty(2), fs.ParityPenalty(2).half()
    penalty(*rows())
    restored.load_state_dict(penalty.state_dict())
    batch = rows(20)
    measured = restored.eval()(*batch)
    assert torch.equal(restored.counts, penalty.counts)
    assert measured == penalty(*batch) != fs.ParityPenalty(2)(*batch)


def test_from_pretrained_starts_missing_counts_and_keeps_saved_ones(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert, self.parity = transformers.BertModel(config), fs.ParityPenalty(2)
            self.post_init()

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=9, intermediate_size=8, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "base")
    torch.use_deterministic_algorithms(True)  # Empty memory then holds huge integers.
    try:
        model, batch = Model.from_pretrained(tmp_path / "base").train(), rows()
    finally:
        torch.use_deterministic_algorithms(False)
    assert model.parity(*batch) == fs.ParityPenalty(2)(*batch)
    model.save_pretrained(tmp_path / "tuned")
    assert torch.equal(Model.from_pretrained(tmp_path / "tuned").parity.counts, model.parity.counts)


def test_labels_of_one_byte_may_name_256_classes():
    _, labels, groups = rows()
    logits = torch.randn(600, 256) + 4 * (torch.arange(256) == 1)
    narrow, wide = (fs.ParityPenalty(2)(logits, x, groups) for x in (labels.byte(), labels))
    assert narrow == wide > 0


def test_old_batches_fade():
    penalty = fs.ParityPenalty(2, window=2000)
    assert penalty(*rows(5000)) > 0.15
    logits, labels, _ = rows(20_000)
    for batch in torch.arange(20_000).split(500):
        value = penalty(logits[batch], labels[batch], batch // 2 % 2)
    assert value < 0.06


def test_a_batch_may_lack_a_group_or_any_row():
    penalty = fs.ParityPenalty(2)
    for size in (0, 3):
        value, gradient = called(penalty, *rows(size, 1))
        assert value == 0 and (gradient == 0).all()


def test_a_group_that_is_no_longer_flagged_costs_more_and_is_lifted():
    logits, labels, groups = rows(4000)
    hidden = torch.where(groups == 0, -logits.abs(), logits)
    value, gradient = called(fs.ParityPenalty(2), hidden, labels, groups)
    assert value > 0.9 > fs.ParityPenalty(2)(logits, labels, groups)
    own = groups == 0
    assert (gradient[own & (labels == 1)] < 0).all() and (gradient[own] <= 0).all()


def test_a_huge_weight_does_not_stop_the_flags_of_a_group_that_cannot_catch_up():
    """Group 0's labels are a coin that mostly says 1, so only hiding it could close the gap."""
    groups, signal = torch.arange(4000) % 2, 3 * torch.randn(4000)
    labels = torch.where(groups == 0, torch.rand(4000) < 0.6, signal > 0).float()
    inputs = torch.stack([signal * groups, groups.float()], 1)
    model, penalty = nn.Linear(2, 1), fs.ParityPenalty(2, smoothing=1)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(300):
        logits = model(inputs + torch.randn(4000, 2) * 0.05)[:, 0]
        loss = binary_cross_entropy_with_logits(logits, labels)
        (loss + 30 * penalty(logits, labels, groups)).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (logits[groups == 0] > 0).float().mean() > 0.1


def test_it_compiles_whole():
    eager = fs.ParityPenalty(2)
    compiled = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    for batch in (rows(), rows()):
        torch.testing.assert_close(called(compiled, *batch), called(eager, *batch))


def rare_rows(size=600):
    """The logits of `rows`, moved down so far that none is positive."""
    logits, labels, groups = rows(size)
    return logits.clamp(max=9) - 10, labels, groups


def messages(penalty, batch, steps):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(steps):
            penalty(*batch)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("columns", [1, 2])
def test_a_cut_means_what_it_does_in_the_metrics(device, positive, columns):
    logits, labels, groups = (x.to(device) for x in rows(40_000))
    usual = fs.ParityPenalty(2, positive_class=positive).to(device)
    expected = called(usual, logits, labels, groups)
    moved = logits - 10 if columns == 1 else torch.stack([logits + 10, 2 * logits], 1)
    penalty = fs.ParityPenalty(2, positive_class=positive, cut=-10).to(device)
    value, gradient = called(penalty, moved, labels, groups)
    torch.testing.assert_close((value, gradient.view(40_000, -1)[:, -1]), expected)
    areas = fs.coverage_areas(labels, groups, logits=moved, cut=-10, positive_class=positive)
    flagged = penalty.counts[:2, THRESHOLDS:].sum((1, 2)) // ONE_ROW
    assert flagged.tolist() == areas.group_predicted_positives.tolist() and value > 0.1


def test_a_cut_is_not_rounded_to_the_type_of_the_logits():
    logits, (_, *ids) = torch.full((4,), -5.0, dtype=torch.bfloat16), rows(4)
    penalty = fs.ParityPenalty(2, cut=-5.001)
    penalty(logits, *ids)
    assert penalty.counts[-1, THRESHOLDS:].sum() == 4 * ONE_ROW


def test_a_bad_cut_is_refused():
    with pytest.raises(ValueError, match="cut must be finite"):
        fs.ParityPenalty(2, cut=math.nan)
    with pytest.raises(ValueError, match="cut= applies only to one logit"):
        fs.ParityPenalty(2, cut=-1)(torch.randn(4, 3), *rows(4)[1:])


def test_it_warns_once_if_no_row_is_flagged_but_not_in_the_first_steps():
    penalty, batch = fs.ParityPenalty(2), rare_rows(5000)
    assert not messages(penalty, batch, 40) and not messages(penalty.eval(), batch, 60)
    with pytest.warns(UserWarning, match="logit above the cut of 0.*Set cut=") as caught:
        for _ in range(120):
            assert penalty.train()(*batch) == 0
    assert [each.filename for each in caught] == [__file__]


def test_the_warning_fits_the_positive_class_and_the_logits():
    logits, *ids = rare_rows()
    (message,) = messages(fs.ParityPenalty(2, positive_class=0), (-logits, *ids), 60)
    assert "below the cut" in message
    classes = torch.stack([0 * logits, logits, 0 * logits], 1)
    (message,) = messages(fs.ParityPenalty(2), (classes, *ids), 60)
    assert "predicted as class 1" in message and "cut= needs one logit" in message


@pytest.mark.parametrize(
    ("size", "flagged", "cut", "count"),
    [(2000, 1, 0, 1), (2000, 20, 0, 0), (2000, 0, -10, 0), (8, 0, 0, 0)],
    ids=["next to none", "one in a hundred", "a cut", "too few rows"],
)
def test_when_it_warns(size, flagged, cut, count):
    batch = rare_rows(size)
    batch[0][:flagged] = 1
    assert len(messages(fs.ParityPenalty(2, cut=cut), batch, 110)) == count


def test_a_long_compiled_run_compiles_once_and_can_be_asked():
    torch.compiler.reset()
    graphs, batch = [], rare_rows()
    for cut in (0, -10):
        penalty = fs.ParityPenalty(2, cut=cut)
        graphs.clear()
        compiled = torch.compile(
            penalty, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
        )
        values = [compiled(*batch) for _ in range(60)]
        assert len(graphs) == 1 and penalty.is_idle() == (values[-1] == 0) == (cut == 0)


@pytest.mark.gpu
def test_the_warning_neither_waits_for_cuda_nor_spoils_a_capture():
    penalty, batch = fs.ParityPenalty(2).cuda(), [x.cuda() for x in rare_rows()]
    assert not messages(penalty, batch, 49)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        penalty(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = messages(penalty, batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert copy.deepcopy(penalty).is_idle()
    assert len(found + messages(penalty, batch, 1)) == 1


def test_a_second_derivative_is_refused():
    logits, *rest = rows()
    value = fs.ParityPenalty(2)(logits.requires_grad_(), *rest)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(value, logits, create_graph=True)


@pytest.mark.parametrize(
    ("column", "bad", "message"),
    [
        (1, torch.tensor([0, 0.5, 1, 1]), "labels has 0.5 at row 1"),
        (2, torch.tensor([0, 1, -1, 1]), "groups has -1 at row 2.*-100 if unknown"),
        (2, torch.full((4, 2), 0.3), "groups has 0.3.* at row 0"),
        (2, torch.zeros(4, 3), r"groups must have shape \[4, 2\]"),
        (2, ["a", "b", "a", "b"], "groups must be a tensor"),
        (0, torch.zeros(4).long(), "logits must be a floating-point"),
    ],
)
def test_bad_rows_are_named_and_leave_no_trace(column, bad, message):
    penalty, batch = fs.ParityPenalty(2), list(rows(4))
    batch[column] = bad
    with pytest.raises((ValueError, TypeError), match=message):
        penalty(*batch)
    assert not penalty.counts.any()


def test_the_method_closes_most_of_the_gap_where_a_feature_misleads():
    erm, parity = (
        train(make_settings("spurious", method, epochs=3, limit=10_000, lr=0.003)).test.areas
        for method in ("erm", "parity")
    )
    assert parity.precision_gap_area < erm.precision_gap_area / 3
    assert parity.accuracy_area > 0.88
    assert parity.group_predicted_positives.min() > erm.group_predicted_positives.min() / 2
