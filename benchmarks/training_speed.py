"""Time an epoch on Adult: the package's ERM, sufficiency and parity, beside hand-written torch.

python benchmarks/training_speed.py --threads 1

The rivals are written for speed: fused Adam, one gather of the rows an epoch, every head in one
matrix product, and no record of the losses. They start from the same weights and see the same
batches, and must give the same predictions after an epoch before anything is timed.
"""

import copy
from collections.abc import Iterator
from itertools import count

import torch
from timing import Report, argument_parser, medians, time_together
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import linear

from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.ops import parity_fallback
from fairsel_fast.training import load_data, make_settings
from fairsel_fast.training.loop import fit, seed_stage
from fairsel_fast.training.methods import METHODS
from fairsel_fast.training.methods.base import Method
from fairsel_fast.training.recipes import recipe_of

SETTINGS = make_settings("adult")
# A network, and an iterator whose every step trains it for an epoch.
Training = tuple[nn.Module, Iterator[object]]


def build(name: str, data: Splits, device: str) -> Method:
    seed_stage(0, 0)
    model = recipe_of(SETTINGS).model(data.preprocessing, data.num_classes)
    return METHODS[name](model, data, **make_settings("adult", name).method_options).to(device)


def packaged(method: Method, rows: Split) -> Training:
    optimizer = method.optimizer(SETTINGS.lr)
    epochs = fit(method, optimizer, rows, epochs=10**6, batch_size=SETTINGS.batch_size, seed=0)
    return method.model, epochs


def batches(order: Tensor, *columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
    order = order.to(columns[0].device)
    parts = (column.index_select(0, order).split(SETTINGS.batch_size) for column in columns)
    return zip(*parts, strict=True)


def plain_network(method: Method) -> nn.Sequential:
    return copy.deepcopy(nn.Sequential(*method.model.featurizer, method.model.output))


def plain_erm(method: Method, rows: Split, fused: bool = True) -> Training:
    network, labels = plain_network(method), rows.labels.float()[:, None]
    optimizer = torch.optim.Adam(network.parameters(), lr=SETTINGS.lr, fused=fused or None)

    def epoch(number: int) -> None:
        seed_stage(0, number)
        for x, y in batches(torch.randperm(len(rows)), rows.inputs, labels):
            cross_entropy(network(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()

    return network, map(epoch, count(1))


def plain_sufficiency(method: Method, rows: Split) -> Training:
    network, labels = plain_network(method), rows.labels.float()[:, None]
    featurizer, output, heads = network[:-1], network[-1], method.regularizer
    weight, bias = (x[:, 0].detach().clone().requires_grad_() for x in (heads.weight, heads.bias))
    groups = [
        {"params": network.parameters()},
        method.regularizer.param_group(method.head_lr) | {"params": [weight, bias]},
    ]
    optimizer = torch.optim.Adam(groups, lr=SETTINGS.lr, fused=True)
    group_probs = heads.group_probs
    columns = rows.inputs, labels, rows.groups[:, None], 1 / group_probs[rows.groups, None]
    first_share = group_probs[0].item()

    def epoch(number: int) -> None:
        seed_stage(0, number)
        for x, y, own, scale in batches(method.order(), *columns):
            features = featurizer(x)
            drawn = (torch.rand(own.shape, device=x.device) >= first_share).long()
            fixed = linear(features, weight.detach(), bias.detach())
            penalty = cross_entropy(fixed.gather(1, drawn), y)
            penalty = penalty - cross_entropy(fixed.gather(1, own), y)
            head_logits = linear(features.detach(), weight, bias).gather(1, own)
            loss = cross_entropy(output(features), y) + cross_entropy(head_logits, y, scale)
            loss.add(penalty, alpha=method.lam).backward()
            optimizer.step()
            optimizer.zero_grad()

    return network, map(epoch, count(1))


def plain_parity(method: Method, rows: Split) -> Training:
    """The package's plain PyTorch form of the penalty, in the loop by hand."""
    network, penalty = plain_network(method), method.penalty
    optimizer = torch.optim.Adam(network.parameters(), lr=SETTINGS.lr, fused=True)

    def epoch(number: int) -> None:
        seed_stage(0, number)
        columns = rows.inputs, rows.labels, rows.labels.float(), rows.groups
        for x, ids, y, groups in batches(torch.randperm(len(rows)), *columns):
            logits = network(x)[:, 0]
            batch = parity_fallback.ParityRows(logits.detach(), ids, groups, 2, -100)
            state = parity_fallback.tally(batch), penalty.counts, penalty.window, 0.0, 1
            _, gradient, penalty.counts = parity_fallback.gradient(batch, *state)
            cross_entropy(logits, y).add(logits @ gradient, alpha=method.lam).backward()
            optimizer.step()
            optimizer.zero_grad()

    return network, map(epoch, count(1))


def main() -> None:
    options = argument_parser(__doc__.splitlines()[0]).parse_args()
    report, device = Report(options), options.device
    data = load_data(SETTINGS)
    data = data.limited(1000) if options.quick else data
    rows = data.train.to(device)
    trainings = {
        "erm": packaged(build("erm", data, device), rows),
        "sufficiency": packaged(build("sufficiency", data, device), rows),
        "parity": packaged(build("parity", data, device), rows),
        "plain parity": plain_parity(build("parity", data, device), rows),
        "plain erm": plain_erm(build("erm", data, device), rows),
        "plain erm, default Adam": plain_erm(build("erm", data, device), rows, fused=False),
        "plain sufficiency": plain_sufficiency(build("sufficiency", data, device), rows),
    }

    logits = {}
    for name, (network, epochs) in trainings.items():
        next(epochs)
        logits[name] = network(rows.inputs).detach().flatten()
    for name, found in logits.items():
        ours = logits[name.removeprefix("plain ").partition(",")[0]]
        torch.testing.assert_close(found, ours, rtol=0, atol=2e-3, msg=f"{name} disagrees")

    contenders = {name: epochs.__next__ for name, (_, epochs) in trainings.items()}
    times = time_together(contenders, device, rounds=3 if options.quick else 37)
    ms = medians(times)
    report.add(
        f"an epoch of {len(rows):,} rows",
        times,
        sufficiency_over_erm=ms["sufficiency"] / ms["erm"],
        parity_over_erm=ms["parity"] / ms["erm"],
        plain_parity_over_plain_erm=ms["plain parity"] / ms["plain erm"],
        erm_over_plain=ms["erm"] / min(ms["plain erm"], ms["plain erm, default Adam"]),
        sufficiency_over_plain=ms["sufficiency"] / ms["plain sufficiency"],
        plain_sufficiency_over_plain_erm=ms["plain sufficiency"] / ms["plain erm"],
    )


if __name__ == "__main__":
    main()
