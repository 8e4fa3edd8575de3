"""SufficiencyHead as users call it, in their own models and under torch's tools."""

import copy

import pytest
import torch
from generated import batch, on, relative_error
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.checkpoint import checkpoint

import fairsel_fast as fs


def rows(classes=2, dtype=torch.float64, device="cpu"):
    tensors = on(device, batch(50, 8, 3, classes, dtype, ignored=0.2))
    return tensors["features"].requires_grad_(), tensors["labels"], tensors["groups"]


def results(head, inputs, call=None, **options):
    torch.manual_seed(1)
    out = (head if call is None else call)(*inputs, **options)
    objective = out.loss + out.logits.sin().mean()
    return *out, *torch.autograd.grad(objective, [inputs[0], *head.parameters()])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "options", [{}, {"exact": True}, {"group_probs": [0.2, 0.3, 0.5]}], ids=str
)
def test_it_equals_its_two_parts_called_in_turn(device, classes, options):
    head = fs.SufficiencyHead(8, 3, classes, lam=2, **options).to(device, torch.float64)
    parts, inputs = copy.deepcopy(head), rows(classes, device=device)

    def in_turn(features, labels, groups):
        logits = parts.classifier(features).squeeze(1)
        if classes == 2:
            task = binary_cross_entropy_with_logits(logits, labels.double())
        else:
            task = cross_entropy(logits, labels)
        penalty, head_loss = parts.regularizer(features, labels, groups)
        return fs.HeadOutput(task + 2 * penalty + head_loss, logits, task, penalty, head_loss)

    torch.testing.assert_close(
        results(head, inputs), results(parts, inputs, in_turn), rtol=0, atol=1e-14
    )
    torch.testing.assert_close(head.state_dict(), parts.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("classes", [2, 4])
def test_it_predicts_from_features_alone_in_full_precision(classes):
    head, inputs = fs.SufficiencyHead(8, 3, classes), rows(classes, torch.bfloat16)
    with torch.autocast("cpu"):
        alone, trained = head(inputs[0]), head(*inputs)
    assert alone.loss is None and alone.logits.shape == ((50,) if classes == 2 else (50, 4))
    assert alone.logits.dtype is trained.loss.dtype is torch.float32
    torch.testing.assert_close(alone.logits, trained.logits)


def test_a_whole_weight_counts_as_so_many_rows():
    head = fs.SufficiencyHead(8, 3, group_probs=[0.2, 0.3, 0.5], exact=True).double()
    inputs, weights = rows(), torch.randint(4, (50,))
    repeated = head(*(column.repeat_interleave(weights, 0) for column in inputs))
    torch.testing.assert_close(
        head(*inputs, weights=weights).loss, repeated.loss, rtol=0, atol=1e-14
    )


def test_second_derivatives():
    head, (features, *ids) = fs.SufficiencyHead(8, 3, exact=True).double().eval(), rows()

    def outputs(x):
        out = head(x, *(column[:4] for column in ids))
        return out.task_loss + out.penalty, out.logits

    assert torch.autograd.gradgradcheck(outputs, features[:4].detach().requires_grad_())


@pytest.mark.parametrize(("classes", "exact"), [(2, True), (3, False)])
def test_compiled_equals_eager(device, classes, exact):
    head = fs.SufficiencyHead(8, 3, classes, exact=exact).to(device)
    other, inputs = copy.deepcopy(head), rows(classes, torch.float32, device)
    torch.compiler.reset()
    compiled = torch.compile(other, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(other, inputs, compiled), results(head, inputs))
    torch.testing.assert_close(other.state_dict(), head.state_dict())
    torch.testing.assert_close(compiled(inputs[0]).logits, head(inputs[0]).logits)


def test_checkpointed_profiled_or_offloaded_equals_plain():
    head, inputs = fs.SufficiencyHead(8, 3).double().eval(), rows()
    expected = results(head, inputs)
    found = [results(head, inputs, lambda *x: checkpoint(head, *x, use_reentrant=False))]
    with torch.profiler.profile():
        found.append(results(head, inputs))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: torch.stack([x, x], -1), lambda x: x[..., 0]
    ):
        found.append(results(head, inputs))
    torch.testing.assert_close(found, [expected] * 3, rtol=0, atol=1e-14)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_under_autocast_or_cast_whole(device, dtype):
    head, inputs = fs.SufficiencyHead(8, 3).to(device).eval(), rows(2, torch.float32, device)
    expected = results(head, inputs)
    narrow = inputs[0].detach().to(dtype).requires_grad_(), *inputs[1:]
    with torch.autocast(device.type, dtype):
        mixed = results(head, narrow)
    for found in mixed, results(head.to(dtype), narrow):
        assert max(map(relative_error, found, expected)) < 0.05


def test_frozen_parts_get_no_gradient_and_changed_features_are_noticed():
    head, (features, *ids) = fs.SufficiencyHead(8, 3).double(), rows()
    head.regularizer.requires_grad_(False)
    head(features, *ids).loss.backward()
    assert [each.grad is None for each in head.parameters()] == [False, False, True, True]
    loss = head(hidden := features * 2, *ids).loss
    hidden.relu_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_no_rows_give_zero():
    out = fs.SufficiencyHead(8, 3).double()(*(column[:0] for column in rows()))
    assert out.loss == 0 and out.logits.shape == (0,)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"groups": None}, TypeError, "give both labels and groups"),
        ({"labels": torch.tensor([0, 2])}, ValueError, "labels has 2 at row 1"),
        ({"groups": torch.tensor([3, 0])}, ValueError, "groups has 3 at row 0"),
        ({"weights": torch.tensor([1, -1])}, ValueError, "weights has -1.0 at row 1"),
        ({"weights": torch.ones(3)}, ValueError, r"weights must have shape \[2\]"),
        ({"weights": torch.ones(2, requires_grad=True)}, TypeError, "needs no gradient"),
        ({"features": torch.ones(2, 5)}, ValueError, "must have shape"),
    ],
)
def test_bad_input_is_named_and_leaves_no_trace(changes, error, message):
    head = fs.SufficiencyHead(8, 3)
    given = {
        "features": torch.ones(2, 8),
        "labels": torch.ones(2),
        "groups": torch.tensor([0, -100]),
    }
    with pytest.raises(error, match=message):
        head(**given | changes)
    assert not head.regularizer.group_counts.any()


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="lam must be finite"):
        fs.SufficiencyHead(8, 3, lam=-1)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("change", ["wrapped", "hooked"])
def test_a_changed_classifier_is_called(classes, reduction, change):
    head = fs.SufficiencyHead(8, 3, classes, reduction=reduction).double().eval()
    inputs, weights, calls = rows(classes), torch.rand(50), []
    inputs[1][::7] = -100

    def outputs():
        torch.manual_seed(1)
        out = head(*inputs, weights=weights)
        gradients = torch.autograd.grad(out.loss.sum(), [inputs[0], *head.parameters()])
        return *out, *gradients, head(inputs[0]).logits

    expected = outputs()
    head.classifier.register_forward_pre_hook(lambda *_: calls.append(1))
    if change == "wrapped":
        head.classifier = nn.Sequential(head.classifier)
    torch.testing.assert_close(outputs(), expected, rtol=0, atol=1e-14)
    assert len(calls) == 2


def test_saved_tensors_may_be_compressed():
    head, inputs = fs.SufficiencyHead(8, 3).eval(), rows(2, torch.float32)
    expected = results(head, inputs)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: (x.bfloat16() if x.is_floating_point() else x, x.dtype), lambda x: x[0].to(x[1])
    ):
        assert max(map(relative_error, results(head, inputs), expected)) < 0.05


def test_a_learned_lam_gets_its_gradient_and_forward_mode_is_refused():
    head, (features, *ids) = fs.SufficiencyHead(8, 3).double().eval(), rows()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: head(x, *ids).logits, (features,), (features,))
    head.lam = nn.Parameter(torch.ones((), dtype=torch.float64))
    out = head(features, *ids)
    assert torch.autograd.grad(out.loss, head.lam) == (out.penalty,)


def test_counts_that_were_never_filled_are_refused_with_the_remedy():
    head = fs.SufficiencyHead(8, 3).double()
    head.regularizer.group_counts.copy_(torch.tensor([-500, 900, 100]))
    with pytest.raises(ValueError, match="reset_parameters"):
        head(*rows())


def test_given_frequencies_follow_a_load_from_the_meta_device():
    source, inputs = fs.SufficiencyHead(8, 3, group_probs=[0.2, 0.3, 0.5]).double(), rows()
    with torch.device("meta"):
        head = fs.SufficiencyHead(8, 3, group_probs=[0.2, 0.3, 0.5])
    assert head.regularizer.group_probs.is_meta
    head.load_state_dict(source.state_dict(), assign=True)
    with torch.inference_mode():
        head(*inputs)
    torch.testing.assert_close(results(head, inputs), results(source, inputs), rtol=0, atol=0)


def test_a_replica_on_another_device_gets_frequencies_of_its_own():
    module = fs.SufficiencyRegularizer(8, 2, group_probs=[0.1, 0.9])
    assert module.group_probs.is_cpu
    replica = module._replicate_for_data_parallel()
    replica.weight = module.weight.detach().to("meta")
    assert replica.group_probs.is_meta and module.group_probs.is_cpu
    assert module.__getstate__()["_placed"] == {}  # A pickle holds nothing of another device.


@pytest.mark.parametrize("group_probs", [None, [0.2, 0.3, 0.5]])
def test_from_pretrained_starts_missing_heads_and_keeps_saved_ones(tmp_path, group_probs):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = transformers.BertModel(config)
            self.head = fs.SufficiencyHead(8, 3, group_probs=group_probs)
            self.post_init()

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=9, intermediate_size=8, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "base")
    torch.use_deterministic_algorithms(True)  # Empty memory then holds NaN and huge integers.
    try:
        model = Model.from_pretrained(tmp_path / "base").train()
    finally:
        torch.use_deterministic_algorithms(False)
    regularizer = model.head.regularizer
    assert 0 < regularizer.weight.abs().max() < 8**-0.5 and not regularizer.group_counts.any()
    assert 0 < model.head(*rows(2, torch.float32)).loss < 10
    model.save_pretrained(tmp_path / "tuned")
    loaded = Model.from_pretrained(tmp_path / "tuned")
    torch.testing.assert_close(loaded.head.state_dict(), model.head.state_dict(), rtol=0, atol=0)
