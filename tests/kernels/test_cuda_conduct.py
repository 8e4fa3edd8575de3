"""What the CUDA kernels owe to the program around them."""

import pytest
import torch
from generated import batch, on, predictions

import fairsel_fast as fs
from fairsel_fast.ops import sufficiency as ops

pytestmark = pytest.mark.gpu


def training_step(regularizer, features, labels, groups):
    penalty, head_loss = regularizer(features, labels, groups)
    leaves = features, *regularizer.parameters()
    return penalty.detach(), *torch.autograd.grad(0.7 * penalty + head_loss, leaves)


def step_inputs(rows=3000):
    tensors = on("cuda", batch(rows, 64, 3, 1))
    return tensors["features"].requires_grad_(), tensors["labels"], tensors["groups"]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("group_probs", [None, [0.2, 0.3, 0.5]])
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_training_does_not_wait_for_the_device(exact, group_probs):
    regularizer = fs.SufficiencyRegularizer(64, 3, group_probs=group_probs, exact=exact).cuda()
    inputs = step_inputs()
    training_step(regularizer, *inputs)
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    asleep = torch.cuda.Event()
    asleep.record()
    training_step(regularizer, *inputs)
    assert not asleep.query()


@pytest.mark.parametrize("exact", [False, True])
def test_a_step_replays_from_a_cuda_graph(exact):
    regularizer = fs.SufficiencyRegularizer(64, 3, group_probs=[0.2, 0.3, 0.5], exact=exact).cuda()
    inputs, graph, stream = step_inputs(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        training_step(regularizer, *inputs)
    with torch.cuda.graph(graph, stream=stream):
        captured = training_step(regularizer, *inputs)
    for tensor, fresh in zip(inputs, step_inputs(), strict=True):
        tensor.detach().copy_(fresh.detach())
    torch.manual_seed(1)
    graph.replay()
    torch.manual_seed(1)
    torch.testing.assert_close(captured, training_step(regularizer, *inputs), rtol=0, atol=0)


def test_kernels_follow_the_current_stream():
    labels, groups, logits = on("cuda", predictions(50_000))
    regularizer, inputs = fs.SufficiencyRegularizer(64, 3, exact=True).cuda().eval(), step_inputs()

    def late(tensor):
        """A copy that is all zeros until long after the next kernel is queued."""
        copy = torch.zeros_like(tensor)
        torch.cuda._sleep(50_000_000)
        return copy.copy_(tensor.detach())

    expected = training_step(regularizer, *inputs)
    arguments = labels, groups, None, "margin", 0.0, 2, 1, 0, 3, -1, 1
    expected_areas = torch.ops.fairsel_fast.coverage_areas(logits, *arguments)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        found = training_step(regularizer, late(inputs[0]).requires_grad_(), *inputs[1:])
        found_areas = torch.ops.fairsel_fast.coverage_areas(late(logits), *arguments)
    torch.cuda.synchronize()
    torch.testing.assert_close((found, found_areas), (expected, expected_areas), rtol=0, atol=0)


def test_scratch_comes_from_torch_and_goes_back():
    labels, groups, logits = on("cuda", predictions(1_000_000))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fs.coverage_areas(labels, groups, logits=logits)
    assert 10e6 <= torch.cuda.max_memory_allocated() - before <= 13e6
    assert torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("column", "value"), [("groups", -1), ("groups", 3), ("groups", 2**40), ("labels", 4)]
)
def test_a_bad_id_gives_nan_or_raises_on_request(exact, column, value):
    tensors = on("cuda", batch(100, 16, 3, 4, exact=exact))
    tensors[column][57] = value
    features = tensors["features"].requires_grad_()
    tensors["weight"].requires_grad_()
    penalty, head_loss, _, _ = ops.sufficiency(*tensors.values(), -100, "mean", False)
    (penalty + head_loss).backward()
    assert penalty.isnan() and head_loss.isnan()
    assert features.grad.isnan().any(1).nonzero().tolist() == [[57]]
    del tensors["other_groups" if exact else "group_probs"]
    with pytest.raises(ValueError, match=f"{column} has {value} at row 57"):
        fs.sufficiency_loss(**tensors, check=True)


@pytest.mark.parametrize("stray", ["features", "weight", "labels"])
def test_a_tensor_left_on_the_cpu_is_refused(stray):
    tensors = on("cuda", batch(10, 8, 2, 1))
    tensors[stray] = tensors[stray].cpu()
    with pytest.raises(ValueError, match="must be on"):
        ops.sufficiency(*tensors.values(), -100, "mean", False)


def test_offsets_past_32_bits():
    rows, width, tail = 2**21 + 64, 2048, 64  # Over 2**32 elements, in 17 GB with the gradient.
    small = on("cuda", batch(tail, width, 2, 1, torch.bfloat16))
    large = dict(small)
    for name, filler in (("features", 0), ("labels", 0), ("groups", -100), ("other_groups", 0)):
        large[name] = small[name].new_full((rows, *small[name].shape[1:]), filler)
        large[name][-tail:] = small[name]

    def results(tensors):
        leaves = [tensors[name].requires_grad_() for name in ("features", "weight")]
        loss = sum(ops.sufficiency(*tensors.values(), -100, "mean", False)[:2])
        features, weight = torch.autograd.grad(loss, leaves)
        return loss, features[-tail:], weight

    torch.testing.assert_close(results(large), results(small))


@pytest.mark.parametrize(("count", "distinct"), [(2, None), (1000, None), (20, 7), (300_000, None)])
def test_millions_of_rows_give_the_cpus_bits(count, distinct):
    labels, groups, logits = predictions(9_000_001, count, distinct)
    expected = fs.coverage_areas(labels, groups, logits=logits).to_dict()
    assert fs.coverage_areas(labels, groups, logits=logits.cuda()).to_dict() == expected
