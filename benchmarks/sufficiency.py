"""fairsel_fast.sufficiency_loss, forward and backward, against four torch rivals.

The rivals compute all heads in one matrix product or gather each row's two heads, each eagerly
and under torch.compile. The features are generated.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from timing import Report, argument_parser, keep_freed_memory, medians, time_together
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

import fairsel_fast as fs
from fairsel_fast.ops.sufficiency import run_backward, run_forward
from fairsel_fast.ops.sufficiency_batch import SufficiencyBatch

SHAPES = [
    (128, 80, 2),
    (4096, 80, 2),
    (65536, 80, 2),
    (256, 2048, 2),
    (4096, 768, 16),
    (4096, 80, 200),
]
STREAMING_SHAPE = (262144, 768, 2)  # Far larger than a GPU's cache.


class Case(NamedTuple):
    classes: int = 1
    exact: bool = False
    heads: bool = False  # Whether the heads' gradient is wanted as well as the features'.
    dtype: torch.dtype = torch.float32


CASES = {
    "one logit": Case(),
    "with heads": Case(heads=True),
    "two logits": Case(classes=2),
    "exact": Case(exact=True),
    "bfloat16": Case(dtype=torch.bfloat16),
}

# Each contender takes features, weight, bias, labels, groups, and either other groups or P(group).


def ours(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, d: Tensor, other: Tensor) -> Tensor:
    if other.is_floating_point():
        return fs.sufficiency_loss(x, weight, bias, y, d, group_probs=other)
    return fs.sufficiency_loss(x, weight, bias, y, d, other_groups=other)


def log_likelihoods(logits: Tensor, y: Tensor) -> Tensor:
    """From logits [n, heads, C] to [n, heads]."""
    logits = logits.float()
    if logits.shape[2] == 1:
        return logsigmoid(logits.squeeze(2) * (2 * y - 1)[:, None])
    return logits.log_softmax(2).take_along_dim(y[:, None, None], 2).squeeze(2)


def all_heads(
    x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, d: Tensor, other: Tensor
) -> Tensor:
    logits = linear(x, weight.flatten(0, 1).to(x.dtype), bias.flatten().to(x.dtype)).view(
        -1, *bias.shape
    )
    if other.is_floating_point():
        every = log_likelihoods(logits, y)
        return (every.gather(1, d[:, None]).squeeze(1) - every @ other).mean()
    heads = torch.stack([d, other], 1)[:, :, None].expand(-1, -1, bias.shape[1])
    own, drawn = log_likelihoods(logits.gather(1, heads), y).unbind(1)
    return (own - drawn).mean()


def gathered(
    x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, d: Tensor, other: Tensor
) -> Tensor:
    def under(heads: Tensor) -> Tensor:
        logits = (x[:, None] * weight.index_select(0, heads)).sum(2) + bias.index_select(0, heads)
        return log_likelihoods(logits[:, None], y)

    return (under(d) - under(other)).mean()


def generate(shape: tuple[int, int, int], case: Case, device: str) -> list[Tensor]:
    rows, width, groups = shape
    torch.manual_seed(0)
    with torch.device(device):
        return [
            torch.randn(rows, width, dtype=case.dtype, requires_grad=True),
            (torch.randn(groups, case.classes, width) / width**0.5).requires_grad_(case.heads),
            torch.randn(groups, case.classes, requires_grad=case.heads),
            torch.randint(2, (rows,)),
            torch.randint(groups, (rows,)),
            torch.full((groups,), 1 / groups) if case.exact else torch.randint(groups, (rows,)),
        ]


def step(
    loss: Callable[..., Tensor], inputs: list[Tensor], leaves: list[Tensor]
) -> tuple[Tensor, ...]:
    value = loss(*inputs)
    return value, *torch.autograd.grad(value, leaves)


class Nothing(torch.autograd.Function):
    """The least that an op with its backward written in Python can cost."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.x = x
        return x.new_empty(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Tensor:
        return torch.empty_like(ctx.x)


def floors(inputs: list[Tensor]) -> dict[str, Callable[[], object]]:
    """Where our time goes, for one logit in the sampled form."""
    batch, x = SufficiencyBatch(*inputs, None, -100, "mean", False), inputs[:1]
    one, gradient = x[0].new_ones(()), torch.empty_like(x[0])
    return {
        "kernels": lambda: run_backward(batch, one, None, *run_forward(batch, 2)[2:], gradient, []),
        "empty function": partial(step, super(torch.autograd.Function, Nothing).apply, x, x),
    }


def measure(
    report: Report, name: str, shape: tuple[int, int, int], device: str, compiled: bool
) -> float:
    """Returns how many times as fast we are as the fastest rival."""
    case = CASES[name]
    inputs = generate(shape, case, device)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    rivals = {"all heads": all_heads} | ({} if case.exact else {"gathered": gathered})
    if compiled:
        torch.compiler.reset()
        rivals |= {
            f"{key} compiled": torch.compile(rival, dynamic=False) for key, rival in rivals.items()
        }
    steps = {
        key: partial(step, loss, inputs, leaves) for key, loss in ({"ours": ours} | rivals).items()
    }

    value, *gradients = steps["ours"]()
    tolerance = 1e-3 if case.dtype is torch.float32 else 3e-2
    for key in rivals:
        rival_value, *rival_gradients = steps[key]()
        assert abs(value - rival_value) < tolerance, key
        for found, expected in zip(gradients, rival_gradients, strict=True):
            assert (found - expected).float().norm() < tolerance * expected.float().norm(), key

    copy = partial(torch.empty_like(inputs[0]).copy_, inputs[0].detach())
    times = time_together(
        steps | {"copy": copy} | (floors(inputs) if case == Case() else {}), device
    )
    took = medians(times)
    speedup = min(took[key] for key in rivals) / took["ours"]
    # A copy reads and writes the features once, which is the least that the two passes can do.
    report.add(
        f"{name} {shape}", times, speedup=speedup, share_of_copy_speed=took["copy"] / took["ours"]
    )
    return speedup


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--compile",
        nargs="*",
        choices=CASES,
        default=list(CASES),
        help="the cases that also get the compiled rivals, which are slow to build",
    )
    options = parser.parse_args()
    report = Report(options)
    keep_freed_memory()
    for name in options.cases:
        run = partial(
            measure, report, name, device=options.device, compiled=name in options.compile
        )
        speedups = [run(shape) for shape in (SHAPES[:1] if options.quick else SHAPES)]
        report.add(f"{name}, geometric mean", {}, speedup=statistics.geometric_mean(speedups))
        if options.device == "cuda":
            run(STREAMING_SHAPE)


if __name__ == "__main__":
    main()
