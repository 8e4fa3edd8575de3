"""sufficiency_loss and SufficiencyRegularizer, as users call them."""

import copy

import pytest
import reference
import torch
from generated import batch, on

import fairsel_fast as fs
from fairsel_fast.data import spurious


def rows(count=128, groups=2, classes=1):
    tensors = batch(count, 8, groups, classes, torch.float64)
    return tensors["features"].requires_grad_(), tensors["labels"], tensors["groups"]


def regularizer(**options):
    return fs.SufficiencyRegularizer(8, 2, **options).double()


@pytest.mark.parametrize("classes", [2, 4])
def test_exact_module_matches_the_reference(classes):
    module = regularizer(num_classes=classes, group_probs=[0.3, 0.7], exact=True)
    features, labels, groups = rows(classes=classes)
    expected = reference.regularizer(
        features, module.weight, module.bias, labels, groups, group_probs=[0.3, 0.7]
    )
    assert module.weight.shape == (2, 1 if classes == 2 else 4, 8)
    found = module(features, labels, groups)
    torch.testing.assert_close(found, [loss.mean() for loss in expected], rtol=0, atol=1e-14)


def test_each_loss_reaches_only_its_own_target():
    module, (features, labels, groups) = regularizer(), rows()
    leaves = [features, module.weight, module.bias]
    reached = [
        [
            grad is not None
            for grad in torch.autograd.grad(loss, leaves, None, True, False, True, True)
        ]
        for loss in module(features, labels, groups)
    ]
    assert reached == [[True, False, False], [False, True, True]]


def test_draws_follow_the_training_frequencies_not_the_batch():
    module = fs.SufficiencyRegularizer(1, 3, group_probs=[0.2, 0, 0.8], reduction="none")
    torch.nn.init.normal_(module.weight)
    zeros = torch.zeros(40_000, dtype=torch.long)
    penalty, _ = module(torch.ones(40_000, 1), zeros, zeros)
    assert len(penalty.unique()) == 2
    assert (penalty == 0).float().mean() == pytest.approx(0.2, abs=0.01)


def test_running_counts_estimate_frequencies_and_are_saved():
    module, (features, labels, _) = regularizer(), rows(4)
    for groups in ([0, 0, 0, 0], [0, 1, -100, 0], [0, 0, 0, -100]):
        penalty, head_loss = module(features, labels, torch.tensor(groups))
        gradients = torch.autograd.grad(penalty + head_loss, [features, module.weight])
        assert all(tensor.isfinite().all() for tensor in (penalty, head_loss, *gradients))
    with pytest.raises(fs.RowError):
        module(features, labels, torch.tensor([0, 1, 1, 2]))
    module.eval()(features, labels, torch.ones(4, dtype=torch.long))

    restored = regularizer()
    restored.load_state_dict(module.state_dict())
    assert restored.group_counts.tolist() == [9, 1]
    assert restored.group_probs.tolist() == [10 / 12, 2 / 12]


def test_given_frequencies_survive_casts_and_copies():
    module = copy.deepcopy(regularizer(group_probs=[0.1, 0.9]).bfloat16()).double()
    assert module.group_probs.tolist() == [0.1, 0.9]


def test_micro_batches_accumulate_to_one_batch():
    module, (features, labels, groups) = regularizer(group_probs=[0.4, 0.6], exact=True), rows()
    leaves = [features, *module.parameters()]
    whole = torch.autograd.grad(sum(module(features, labels, groups)), leaves)
    for part in torch.arange(128).split(2):
        (sum(module(features[part], labels[part], groups[part])) / 64).backward()
    torch.testing.assert_close([leaf.grad for leaf in leaves], whole, rtol=0, atol=1e-15)


def test_ignored_rows_are_as_good_as_absent():
    module = regularizer(group_probs=[0.4, 0.6], exact=True, ignore_index=7)
    features, labels, groups = rows()
    groups[100:] = 7
    expected = module(features[:100], labels[:100], groups[:100])
    torch.testing.assert_close(module(features, labels, groups), expected, rtol=0, atol=1e-15)


def outcome(module, features, labels, groups):
    features = features.detach().requires_grad_()
    losses = [loss.sum() for loss in module(features, labels, groups)]
    return *losses, *torch.autograd.grad(sum(losses), [features, *module.parameters()])


@pytest.mark.parametrize("route", ["eager", "op", "compiled"])
@pytest.mark.parametrize(("classes", "ignore_index"), [(2, -100), (4, 255)])
def test_rows_with_the_ignored_label_are_as_good_as_absent(device, route, classes, ignore_index):
    options = {"num_classes": classes, "ignore_index": ignore_index, "check": route == "op"}
    module = regularizer(exact=True, **options).to(device)
    plain, (features, labels, groups) = copy.deepcopy(module), on(device, rows(classes=classes))
    kept = torch.arange(128, device=device) % 3 > 0
    expected = list(outcome(plain, features[kept], labels[kept], groups[kept]))
    expected[2] = torch.zeros_like(features).index_put((kept,), expected[2])
    called = module
    if route == "compiled":
        called = torch.compile(module, fullgraph=True, backend="aot_eager")
    padded = features.where(kept[:, None], torch.nan), labels.where(kept, ignore_index), groups
    torch.testing.assert_close(outcome(called, *padded), expected, rtol=0, atol=1e-14)
    assert module.group_counts.tolist() == groups[kept].bincount().tolist()


@pytest.mark.parametrize("check", [False, True], ids=["eager", "op"])
def test_an_ignore_index_that_is_a_class_ignores_only_groups(check):
    module = regularizer(num_classes=4, exact=True, ignore_index=2, check=check)
    usual, (features, labels, groups) = copy.deepcopy(module), rows(classes=4)
    usual.ignore_index, groups[::5] = -100, 2
    expected = outcome(usual, features, labels, groups.where(groups < 2, -100))
    torch.testing.assert_close(outcome(module, features, labels, groups), expected, rtol=0, atol=0)
    assert module.group_counts.tolist() == groups.bincount()[:2].tolist()


def test_an_unlabelled_row_may_be_of_an_impossible_group_but_not_of_a_bad_one():
    module, (features, labels, _) = regularizer(group_probs=[1, 0], reduction="none"), rows(3)
    labels[2] = -100
    assert module(features, labels, torch.tensor([0, 0, 1]))[1].ne(0).tolist() == [1, 1, 0]
    with pytest.raises(fs.RowError, match="groups has 2 at row 2"):
        module(features, labels, torch.tensor([0, 0, 2]))


def test_a_weight_of_zero_removes_a_row():
    module, (features, labels, groups) = regularizer(), rows(2)
    losses = fs.sufficiency_loss(
        features,
        module.weight,
        module.bias,
        labels,
        groups,
        other_groups=1 - groups,
        reduction="none",
    )
    (losses * torch.tensor([0, 1])).sum().backward()
    assert features.grad.ne(0).all(1).tolist() == [False, True]
    assert not features.grad[0].any()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.float32])
def test_ids_of_any_type(dtype):
    module, (features, labels, groups) = regularizer(exact=True).eval(), rows()
    assert module(features, labels.to(dtype), groups.to(dtype)) == module(features, labels, groups)


def test_heads_get_their_own_learning_rate():
    body, module = torch.nn.Linear(3, 8), regularizer()
    optimizer = torch.optim.Adam([{"params": body.parameters()}, module.param_group()], lr=1e-3)
    assert [(group["lr"], len(group["params"])) for group in optimizer.param_groups] == [
        (1e-3, 2),
        (1e-2, 2),
    ]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"groups": torch.tensor([0, -1, 0])},
            ValueError,
            "groups has -1 at row 1; expected 0 or 1",
        ),
        ({"groups": torch.tensor([0, 0, 2])}, ValueError, "groups has 2 at row 2"),
        ({"labels": torch.tensor([3, 0, 0])}, ValueError, "labels has 3 at row 0"),
        ({"labels": torch.tensor([0, 0.5, 1])}, ValueError, "labels has 0.5 at row 1"),
        ({"other_groups": torch.tensor([0, 9, 0])}, ValueError, "other_groups has 9 at row 1"),
        ({"labels": [0, 1, 0]}, TypeError, "labels must be a tensor"),
        ({"labels": torch.tensor([0, 1])}, ValueError, r"labels must have shape \[3\]"),
        ({"features": torch.ones(3, 5)}, ValueError, r"weight must have shape \[2, 3, 5\]"),
        ({"features": torch.ones(3)}, ValueError, "features must have shape"),
        ({"features": torch.ones(3, 8).long()}, TypeError, "features must be a floating-point"),
        ({"other_groups": None}, TypeError, "give one of"),
        ({"group_probs": [0.5, 0.5]}, TypeError, "give one of"),
        ({"other_groups": None, "group_probs": [30, 70]}, ValueError, "must sum to 1, not 100"),
        (
            {"other_groups": None, "group_probs": [2, -1]},
            ValueError,
            "group_probs has -1.0 at row 1",
        ),
        ({"reduction": "max"}, ValueError, "reduction must be one of"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        fs.sufficiency_loss(**batch(3, 8, 2, 3) | {"group_probs": None} | changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": 1}, "num_classes must be from 2"),
        ({"group_probs": [1.0]}, r"group_probs must have shape \[2\]"),
        ({"group_probs": [0.5, float("nan")]}, "group_probs has nan at row 1"),
        ({"ignore_index": 1}, "ignore_index must not be one of the groups"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        regularizer(**options)


def test_a_row_of_an_impossible_group_is_refused():
    features, labels, _ = rows(3)
    with pytest.raises(fs.RowError, match="groups has 1 at row 2; expected a group of probability"):
        regularizer(group_probs=[1, 0])(features, labels, torch.tensor([0, 0, 1]))


def test_heads_start_equal_and_wide_ones_learn_more_slowly():
    head = fs.SufficiencyHead(800, 3, num_classes=4)
    assert head.regularizer.weight.equal(head.classifier.weight.expand(3, -1, -1))
    assert head.regularizer.param_group()["lr"] == pytest.approx(1e-3)
    module, two_logits = fs.SufficiencyRegularizer(5, 3), torch.nn.Linear(5, 2)
    features, labels, groups = torch.randn(90, 5), torch.arange(90) % 2, torch.arange(90) % 3
    assert module(features, labels, groups)[0] == 0
    module.start_from(two_logits)
    expected = torch.nn.functional.cross_entropy(two_logits(features), labels)
    assert module(features, labels, groups)[1].item() == pytest.approx(3 * expected.item())


@pytest.mark.parametrize("heads_learn", [False, True])
def test_a_loop_whose_heads_are_fooled_gets_one_warning(heads_learn, recwarn):
    data = spurious.load().train
    body = torch.nn.Sequential(torch.nn.Linear(10, 80), torch.nn.SELU())
    head = fs.SufficiencyHead(80, 2)
    groups = [{"params": [*body.parameters(), *head.classifier.parameters()]}]
    if heads_learn:
        groups.append(head.regularizer.param_group())
    else:
        torch.nn.init.normal_(head.regularizer.weight, std=0.1)
    optimizer = torch.optim.Adam(groups, lr=1e-3)
    for _ in range(3):
        for inputs, labels, groups in data.batches(128, torch.randperm(len(data))):
            optimizer.zero_grad()
            head(body(inputs), labels, groups).loss.backward()
            optimizer.step()
    assert sum("heads lag" in str(each.message) for each in recwarn) == (not heads_learn)
