"""The lower level of FAMS at 200 groups: batched, against loops over the groups.

    python benchmarks/fams.py --out benchmarks/results/cpu_fams.jsonl
    python benchmarks/fams.py --profile

Every contender takes the same steps, on the same rows and noise, with all 5 draws in one tensor.
"""

from collections import Counter
from functools import partial

import torch
from timing import Report, argument_parser, keep_freed_memory, medians, time_together
from torch.nn.functional import binary_cross_entropy_with_logits, elu

from fairsel_fast.nn.gaussian import DIVERGENCES, INITIAL_STD, GaussianNetwork
from fairsel_fast.training.methods.fams_groups import GroupTrainer

# The layers, and how many steps to time. A step costs the same whatever their number.
CASES = {"100-50": ([100, 100, 50, 1], 10), "authors": ([768, 400, 200, 100, 1], 2)}
ROWS, DRAWS, LAM, LR = 50, 5, 0.4, 0.05
PRODUCTS = ("aten::bmm", "aten::baddbmm", "aten::baddbmm_", "aten::mm", "aten::addmm")


class Round:
    """The groups' state, and each way of training it in place."""

    def __init__(self, sizes, groups, steps, device, dtype=torch.float32):
        torch.manual_seed(0)
        self.prior = GaussianNetwork(sizes, 1).to(device, dtype).requires_grad_(False)
        self.trainer = GroupTrainer(self.prior, DIVERGENCES["wasserstein"], LAM, LR)
        self.posteriors = self.prior.gaussian.repeat(groups, 1, 1)
        self.squares = torch.zeros_like(self.posteriors)
        self.inputs = torch.randn(groups, ROWS, sizes[0], device=device, dtype=dtype)
        self.labels = torch.randint(2, (groups, ROWS), device=device)
        self.noises = [self.prior.noise(DRAWS, ROWS) for _ in range(steps)]
        self.chunk = self.trainer.chunk_size(DRAWS, ROWS)

    def contenders(self):
        starts = range(0, len(self.inputs), self.chunk)
        chunks = [slice(start, start + self.chunk) for start in starts]
        return {
            "batched": partial(self.by_hand, self.chunk),
            "loop": self.by_autograd(range(len(self.inputs))),
            "batched autograd": self.by_autograd(chunks),
            "chunks of one": partial(self.by_hand, 1),
        }

    def by_hand(self, chunk):
        tensors = self.posteriors, self.squares, self.inputs, self.labels
        for parts in zip(*(tensor.split(chunk) for tensor in tensors), strict=True):
            self.trainer.train(*parts, self.noises)

    def by_autograd(self, selections):
        """Plain PyTorch, with an optimizer for each selection of groups."""
        work = []
        for groups in selections:
            weights = self.posteriors[groups].detach().requires_grad_()
            optimizer = torch.optim.Adagrad([weights], lr=LR, fused=weights.is_cpu)
            optimizer.state[weights]["sum"] = self.squares[groups]
            work.append((weights, optimizer, self.inputs[groups], self.labels[groups]))

        def run():
            prior = self.prior.gaussian[0], (self.prior.gaussian[1] / 2).exp()
            for weights, optimizer, inputs, labels in work:
                targets = labels.tile(DRAWS)[..., None].to(inputs.dtype)
                for noise in self.noises:
                    self.objective(weights, prior, inputs, targets, noise).backward()
                    optimizer.step()
                    weights.grad = None

        return run

    def objective(self, weights, prior, values, targets, noise):
        means, log_variances = weights.unbind(-2)
        variances = log_variances.exp()
        affine = torch.addmm if values.dim() == 2 else torch.baddbmm
        layers = zip(self.prior.layers(means), self.prior.layers(variances), noise, strict=True)
        for depth, (mean, variance, normal) in enumerate(layers):
            values = elu(values) if depth else values
            centre = affine(mean[1], values, mean[0]).unflatten(-2, (-1, ROWS))
            std = affine(variance[1], values * values, variance[0]).sqrt().view_as(centre)
            values = torch.addcmul(centre, std, normal).flatten(-3, -2)
        distance = partial(torch.nn.functional.mse_loss, reduction="sum")
        divergence = distance(means, prior[0].expand_as(means))
        divergence += distance(variances.sqrt(), prior[1].expand_as(means)) / INITIAL_STD**2
        loss = binary_cross_entropy_with_logits(values, targets, reduction="sum")
        return loss / (DRAWS * ROWS) + LAM * divergence


def check_agreement(sizes, device):
    """In float64, since Adagrad's first step magnifies the rounding of a gradient near 0."""
    results = []
    for name in Round(sizes, 1, 1, device).contenders():
        state = Round(sizes, 3, 3, device, torch.float64)
        state.contenders()[name]()
        results.append(state.posteriors)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], atol=1e-7, rtol=0)


def profile(case, name, run, weights):
    """The shares of the time in operators. Passes over all `weights` are divergence and update."""
    run()
    with torch.profiler.profile(record_shapes=True) as profiler:
        run()
    shares = Counter()
    for event in profiler.key_averages(group_by_input_shape=True):
        if event.key.startswith("aten::"):
            whole = any(shape[-1:] == [weights] for shape in event.input_shapes)
            kind = "passes over the weights" if whole or "adagrad" in event.key else "the rest"
            time = event.self_device_time_total or event.self_cpu_time_total
            shares["matrix products" if event.key in PRODUCTS else kind] += time
    parts = [f"{kind} {time / shares.total():.0%}" for kind, time in sorted(shares.items())]
    print(f"{case}, {name}: {', '.join(parts)}")


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--profile", action="store_true", help="say where the time goes")
    options = parser.parse_args()
    keep_freed_memory()
    report = Report(options)
    for case, (sizes, steps) in CASES.items():
        check_agreement(sizes, options.device)
        groups = 15 if options.quick or options.profile else 200
        state = Round(sizes, groups, steps, options.device)
        if options.profile:
            for name, run in state.contenders().items():
                profile(case, name, run, state.posteriors.shape[2])
            continue
        times = time_together(state.contenders(), options.device, rounds=2 if options.quick else 5)
        ms = medians(times)
        report.add(
            f"{case}, {groups} groups, {steps} steps, chunks of {state.chunk}",
            times,
            speedup=ms["loop"] / ms["batched"],
            from_batching=ms["chunks of one"] / ms["batched"],
            from_hand_gradients=ms["batched autograd"] / ms["batched"],
        )


if __name__ == "__main__":
    main()
