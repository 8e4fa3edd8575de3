"""Try ways of training with the sufficiency penalty, and measure each on the validation split.

python benchmarks/training_search.py adult

The test split is never read. Most of these variants are not in the package, so they are written
here in plain PyTorch, with every seed and λ of a variant trained together as one stack of networks.
"""

import argparse
import sys
from dataclasses import dataclass
from statistics import mean
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, selu

import fairsel_fast as fs
from fairsel_fast.data import adult, spurious
from fairsel_fast.data.splits import Split, Splits

WIDTH, BATCH = 80, 128


def unthinned_adult() -> Splits:
    """Adult as collected, so that the training and validation rows are alike."""
    with patch.object(adult, "HIGH_INCOME_WOMEN", sys.maxsize):
        return adult.load()


DATA = {
    "adult": (adult.load, 20),
    "spurious": (spurious.load, 10),
    "adult-unthinned": (unthinned_adult, 20),
}


@dataclass(frozen=True)
class Variant:
    exact: bool = False
    head_lr: float = 1e-2
    solved: bool = False  # Newton's method fits the heads before each epoch.
    pretrained: bool = False  # The first half of the epochs runs with no penalty.
    balance: str = "groups"  # What is evened out: "groups", or (label, group) "cells".
    power: float = 0.0  # A row counts as its group's or cell's size to the power of minus this.
    scope: str = "draws"  # Rows are drawn by that weight, or it weighs "all" losses or "penalty".


VARIANTS = {
    "paper": Variant(),
    "exact": Variant(exact=True),
    "solved-heads": Variant(solved=True),
    "solved-frozen-heads": Variant(solved=True, head_lr=0),
    "pretrained": Variant(pretrained=True),
    "pretrained-solved-exact": Variant(pretrained=True, solved=True, exact=True),
    "groups-in-penalty": Variant(power=1, scope="penalty"),
    "cells-in-penalty": Variant(balance="cells", power=1, scope="penalty"),
    "groups": Variant(power=1),
    "cells-0.25": Variant(balance="cells", power=0.25),
    "cells-0.5": Variant(balance="cells", power=0.5),
    "cells-0.75": Variant(balance="cells", power=0.75),
    "cells-1": Variant(balance="cells", power=1),
    "cells-0.5-weighted": Variant(balance="cells", power=0.5, scope="all"),
}


def layer(models: int, inputs: int, outputs: int) -> list[Tensor]:
    """The weights and biases of a stack of linear layers, started as nn.Linear starts."""
    shapes = (models, inputs, outputs), (models, 1, outputs)
    return [((2 * torch.rand(shape) - 1) * inputs**-0.5).requires_grad_() for shape in shapes]


def apply(stack: list[Tensor], inputs: Tensor) -> Tensor:
    return torch.baddbmm(stack[1], inputs, stack[0])


def surprise(logits: Tensor, labels: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, labels.expand_as(logits), reduction="none")


@torch.no_grad()
def solve_heads(hidden: list[Tensor], heads: list[Tensor], rows: Split) -> None:
    """Minimise each head's cross-entropy, with a small ridge since the features are collinear."""
    ridge = 1e-4
    for group in range(heads[0].shape[2]):
        inputs, labels = rows.inputs[rows.groups == group], rows.labels[rows.groups == group]
        labels = labels.float()
        for model in range(len(hidden[0])):
            features = selu(torch.addmm(hidden[1][model], inputs, hidden[0][model]))
            features = torch.cat([features, torch.ones(len(features), 1)], 1)
            head = torch.cat([part[model, :, group] for part in heads])

            def cost(head: Tensor, features: Tensor = features, labels: Tensor = labels) -> Tensor:
                return surprise(features @ head, labels).mean() + ridge / 2 * head @ head

            for _ in range(25):
                p = (features @ head).sigmoid()
                slope = (p - labels) @ features / len(p) + ridge * head
                curvature = (features.T * (p * (1 - p))) @ features / len(p)
                step = torch.linalg.solve(curvature + ridge * torch.eye(len(head)), slope)
                if slope @ step < 1e-4:  # Twice the loss that is left to gain.
                    break
                before = cost(head)
                while cost(head - step) > before:
                    step /= 2
                head = head - step
            heads[0][model, :, group], heads[1][model, 0, group] = head[:-1], head[-1]


def train(variant: Variant, rows: Split, lams: Tensor, epochs: int) -> list[list[Tensor]]:
    """One network for each entry of `lams`, each with its own start and order of rows."""
    models, num_groups = len(lams), int(rows.groups.max()) + 1
    keys = rows.groups if variant.balance == "groups" else 2 * rows.groups + rows.labels
    weights = keys.bincount().float()[keys] ** -variant.power
    weights /= weights.mean()
    group_probs = rows.groups.bincount(weights) / len(rows)
    drawn = variant.power > 0 and variant.scope == "draws"
    ones = torch.ones(len(rows))
    penalty_weights = ones if drawn else weights
    task_weights = weights if variant.scope == "all" else ones
    head_weights = penalty_weights / group_probs[rows.groups]

    hidden, output = layer(models, rows.inputs.shape[1], WIDTH), layer(models, WIDTH, 1)
    heads = layer(models, WIDTH, num_groups)
    parameters = [{"params": hidden + output}, {"params": heads, "lr": variant.head_lr}]
    optimizer = torch.optim.Adam(parameters, lr=1e-3, fused=True)
    for epoch in range(epochs):
        penalised = not variant.pretrained or epoch >= epochs // 2
        if variant.solved and penalised:
            solve_heads(hidden, heads, rows)
        chances = (weights if drawn else ones).expand(models, -1)
        order = torch.multinomial(chances, len(rows), replacement=drawn)
        for batch in order.split(BATCH, 1):
            labels, groups = rows.labels[batch, None].float(), rows.groups[batch, None]
            inputs = rows.inputs.index_select(0, batch.flatten()).view(*batch.shape, -1)
            features = selu(apply(hidden, inputs))
            # One product gives the task's logit and those of the heads, which are held fixed.
            both = [torch.cat([a, b.detach()], 2) for a, b in zip(output, heads, strict=True)]
            task, fixed = surprise(apply(both, features), labels).split([1, num_groups], 2)
            if variant.exact:
                other = fixed @ group_probs[:, None]
            else:
                draws = torch.multinomial(group_probs, groups.numel(), replacement=True)
                other = fixed.gather(2, draws.view_as(groups))
            penalty = (other - fixed.gather(2, groups)) * penalty_weights[batch, None]
            head_loss = surprise(apply(heads, features.detach()).gather(2, groups), labels)
            loss = task * task_weights[batch, None] + head_loss * head_weights[batch, None]
            (loss + penalised * lams[:, None, None] * penalty).mean(1).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    return [hidden, output]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", choices=DATA)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--lams", nargs="+", type=float, default=[0, 0.7, 3, 10])
    parser.add_argument("--seeds", type=int, default=3, help="networks for each variant and λ")
    options = parser.parse_args()

    torch.set_flush_denormal(True)  # Adam's averages for rare inputs decay into slow numbers.
    load, epochs = DATA[options.dataset]
    data = load()
    held_out = data.validation
    lams = torch.tensor(options.lams).repeat_interleave(options.seeds)
    print("variant, λ: accuracy area, gap area (each network's), fewest predicted positives")
    for name in options.variants:
        torch.manual_seed(0)
        hidden, output = train(VARIANTS[name], data.train, lams, epochs)
        with torch.no_grad():
            logits = apply(output, selu(apply(hidden, held_out.inputs.expand(len(lams), -1, -1))))
        for lam, stack in zip(options.lams, logits[..., 0].split(options.seeds), strict=True):
            areas = [fs.coverage_areas(held_out.labels, held_out.groups, logits=z) for z in stack]
            gaps = [area.precision_gap_area for area in areas]
            print(
                f"{name}, {lam:g}: {mean(area.accuracy_area for area in areas):.3f}, "
                f"{mean(gaps):.3f} ({' '.join(f'{gap:.3f}' for gap in gaps)}), "
                f"{min(int(area.group_predicted_positives.min()) for area in areas)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
