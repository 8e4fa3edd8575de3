"""The regularizer and the fused head, forward and backward, against torch on generated features.

The rivals compute all heads in one matrix product or gather each row's two heads, each eagerly and
under torch.compile.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, linear, logsigmoid

from fairsel_fast.bench.timing import Timing, check_agreement, check_memory, race
from fairsel_fast.nn import SufficiencyHead, sufficiency_loss
from fairsel_fast.ops.checks import MAX_GROUPS, MAX_ROWS, check_between
from fairsel_fast.ops.sufficiency_batch import compute_dtype

Loss = Callable[..., Tensor]
Step = Callable[[], tuple[Tensor, ...]]


@dataclass(frozen=True)
class Case:
    rows: int
    width: int
    groups: int
    logits: int = 1  # 1 is a binary label.
    exact: bool = False
    dtype: torch.dtype = torch.float32
    device: str = "cpu"

    def __post_init__(self) -> None:
        for name, most in ("rows", MAX_ROWS), ("width", MAX_ROWS), ("groups", MAX_GROUPS):
            check_between(name, getattr(self, name), 1 + (name == "groups"), most)
        numbers = self.rows * max(self.width, self.groups) + self.groups * self.width
        check_memory(10 * compute_dtype(self.dtype).itemsize * numbers * self.logits, self.device)

    def generate(self) -> tuple[Tensor, Tensor, Tensor]:
        """Generates features, labels and groups."""
        torch.manual_seed(0)
        rows, device = (self.rows,), self.device
        features = torch.randn(*rows, self.width, dtype=self.dtype, device=device)
        labels = torch.randint(max(self.logits, 2), rows, device=device)
        return features.requires_grad_(), labels, torch.randint(self.groups, rows, device=device)


# Each rival takes features, weight, bias, labels, groups, and either other groups or P(group).


def _log_likelihoods(logits: Tensor, y: Tensor) -> Tensor:
    """Turns logits [n, heads, C] into log-likelihoods [n, heads]."""
    logits = logits.to(compute_dtype(logits.dtype))
    if logits.shape[2] == 1:
        return logsigmoid(logits.squeeze(2) * (2 * y - 1)[:, None])
    return logits.log_softmax(2).take_along_dim(y[:, None, None], 2).squeeze(2)


def _every_logit(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    logits = linear(x, weight.flatten(0, 1).to(x.dtype), bias.flatten().to(x.dtype))
    return logits.view(-1, *bias.shape)


def _penalty(logits: Tensor, y: Tensor, d: Tensor, other: Tensor) -> Tensor:
    if other.is_floating_point():
        every = _log_likelihoods(logits, y)
        return (every.gather(1, d[:, None]).squeeze(1) - every @ other).mean()
    heads = torch.stack([d, other], 1)[:, :, None].expand(-1, -1, logits.shape[2])
    own, drawn = _log_likelihoods(logits.gather(1, heads), y).unbind(1)
    return (own - drawn).mean()


def _under(heads: Tensor, x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> Tensor:
    logits = (x[:, None] * weight.index_select(0, heads)).sum(2) + bias.index_select(0, heads)
    return _log_likelihoods(logits[:, None], y).squeeze(1)


def all_heads(
    x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, d: Tensor, other: Tensor
) -> Tensor:
    return _penalty(_every_logit(x, weight, bias), y, d, other)


def gathered(
    x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, d: Tensor, other: Tensor
) -> Tensor:
    return (_under(d, x, weight, bias, y) - _under(other, x, weight, bias, y)).mean()


# The head's rivals take the module for its parameters, and P(group) too.


def all_heads_objective(
    head: SufficiencyHead, x: Tensor, y: Tensor, d: Tensor, other: Tensor, probs: Tensor
) -> Tensor:
    """The classifier shares the heads' product, so the features get one gradient and not two."""
    classifier, weight, bias = head.classifier, head.regularizer.weight, head.regularizer.bias
    weights = torch.cat([weight.detach(), classifier.weight[None]])
    logits = _every_logit(x, weights, torch.cat([bias.detach(), classifier.bias[None]]))
    fitted = _every_logit(x.detach(), weight, bias).take_along_dim(d[:, None, None], 1)
    own = _log_likelihoods(fitted, y).squeeze(1) / probs[d]
    task = _log_likelihoods(logits[:, -1:], y).squeeze(1)
    return head.lam * _penalty(logits[:, :-1], y, d, other) - (task + own).mean()


def gathered_objective(
    head: SufficiencyHead, x: Tensor, y: Tensor, d: Tensor, other: Tensor, probs: Tensor
) -> Tensor:
    classifier, weight, bias = head.classifier, head.regularizer.weight, head.regularizer.bias
    logits = (x[:, None] * classifier.weight).sum(2) + classifier.bias
    task = _log_likelihoods(logits[:, None], y).squeeze(1)
    own = _under(d, x.detach(), weight, bias, y) / probs[d]
    return head.lam * gathered(x, weight.detach(), bias.detach(), y, d, other) - (task + own).mean()


def _rivals(case: Case, compiled: bool, dense: Loss, sparse: Loss) -> dict[str, Loss]:
    rivals = {"all heads": dense} | ({} if case.exact else {"gathered": sparse})
    if compiled:
        torch.compiler.reset()
        rivals |= {
            f"{x} compiled": torch.compile(each, dynamic=False) for x, each in rivals.items()
        }
    return rivals


def _step(loss: Callable[[], Tensor], leaves: Sequence[Tensor]) -> tuple[Tensor, ...]:
    value = loss()
    return value, *torch.autograd.grad(value, leaves)


def _race(
    task: str, case: Case, steps: Mapping[str, Step], beside: Mapping[str, Step], graph: bool
) -> Timing:
    tolerance = 3e-2 if case.dtype.itemsize == 2 else 1e-3
    results, notes = {}, []
    for name, step in steps.items():
        torch.manual_seed(1)
        try:
            results[name] = [each.detach().double() for each in step()]
        except RuntimeError as error:  # torch.compile needs a compiler, which may be missing.
            if not name.endswith("compiled"):
                raise
            notes.append(f"the rival {name!r} is left out: {str(error).strip().splitlines()[0]}")
    for name, (value, *gradients) in results.items():
        our_value, *ours = results["ours"]
        # Float16 loses the small gradients of a mean over many rows.
        floor = 2**-24 * case.rows**0.5 if case.dtype is torch.float16 else 1e-9
        agrees = abs(value - our_value) <= tolerance * (1 + abs(value)) and all(
            (a - b).norm() <= tolerance * b.norm() + floor * b.numel() ** 0.5
            for a, b in zip(ours, gradients, strict=True)
        )
        check_agreement(name, bool(agrees))
    facts: dict[str, Any] = asdict(case) | {"dtype": str(case.dtype).removeprefix("torch.")}
    timing = race(task, facts, {name: steps[name] for name in results}, beside, graph=graph)
    return replace(timing, notes=tuple(notes))


def time_regularizer(
    case: Case, *, heads: bool = False, compiled: bool = True, graph: bool = False
) -> Timing:
    """Times `sufficiency_loss` with the features' gradient and, with `heads`, the heads' too."""
    x, y, d = case.generate()
    like: dict[str, Any] = {"dtype": compute_dtype(case.dtype), "device": case.device}
    weight = torch.randn(case.groups, case.logits, case.width, **like) / case.width**0.5
    bias = torch.randn(case.groups, case.logits, **like)
    leaves = [x, weight.requires_grad_(), bias.requires_grad_()] if heads else [x]
    form, other = "other_groups", torch.randint_like(d, case.groups)
    if case.exact:
        form, other = "group_probs", torch.full((case.groups,), 1 / case.groups, **like)
    options: dict[str, Any] = {form: other}
    losses = {"ours": partial(sufficiency_loss, x, weight, bias, y, d, **options)}
    for name, rival in _rivals(case, compiled, all_heads, gathered).items():
        losses[name] = partial(rival, x, weight, bias, y, d, other)
    steps = {name: partial(_step, loss, leaves) for name, loss in losses.items()}
    # A copy reads and writes the features once, which is the least that the two passes can do.
    copy = torch.empty_like(x)
    return _race("regularizer", case, steps, {"copy": lambda: (copy.copy_(x.detach()),)}, graph)


def time_head(case: Case, *, compiled: bool = True, graph: bool = False) -> Timing:
    """Times `SufficiencyHead` with every gradient, and a plain linear layer with its loss."""
    x, y, d = case.generate()
    real = compute_dtype(case.dtype)
    head = SufficiencyHead(case.width, case.groups, max(case.logits, 2), exact=case.exact)
    head.to(case.device, real)
    # Ours counts the groups in each call. After so many, one more hardly moves their frequencies.
    head.regularizer.group_counts.fill_(2**40)
    probs = head.regularizer.group_probs
    boundaries = probs[:-1].cumsum(0)

    def objective(rival: Loss) -> Tensor:
        other = probs
        if not case.exact:
            draws = torch.rand(d.shape, dtype=real, device=d.device)
            other = torch.bucketize(draws, boundaries, right=True)
        return rival(head, x, y, d, other, probs)

    losses: dict[str, Callable[[], Tensor]] = {"ours": lambda: head(x, y, d).loss}
    for name, rival in _rivals(case, compiled, all_heads_objective, gathered_objective).items():
        losses[name] = partial(objective, rival)
    leaves = [x, *head.parameters()]
    steps = {name: partial(_step, loss, leaves) for name, loss in losses.items()}

    layer = torch.nn.Linear(case.width, case.logits, dtype=case.dtype, device=case.device)
    loss: Loss = binary_cross_entropy_with_logits if case.logits == 1 else cross_entropy
    targets = y[:, None].to(case.dtype) if case.logits == 1 else y
    plain = partial(_step, lambda: loss(layer(x), targets), [x, *layer.parameters()])
    return _race("head", case, steps, {"plain linear": plain}, graph)
