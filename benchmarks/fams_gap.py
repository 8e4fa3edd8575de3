"""The estimated sufficiency gap against the true one, on the generated set `many-groups`."""

from functools import partial

import torch

import fairsel_fast as fs
from fairsel_fast.data import many_groups
from fairsel_fast.training import make_settings, train


def best_blind_logits(inputs):
    """Of P(label | inputs): each group's rule, weighed by how likely the row is to be its own."""
    centres, weights, biases = many_groups.rules()
    inputs = inputs.double()
    shares = (inputs @ centres.T - centres.square().sum(1) / 2).softmax(1)
    return (shares * (inputs @ weights.T + biases).sigmoid()).sum(1).logit()


def main():
    model = train(make_settings("many-groups", "erm")).method.model.requires_grad_(False)
    print(f"True gap of erm: {many_groups.true_gap(model):.3f}")
    print("| Rows of each group | Estimate | Permutation baseline | Interpolated estimate |")
    for rows_each in (20, 50, 200, 1000, 10_000):
        rows = many_groups.generate(rows_each, seed=5)
        logits = torch.cat([model(batch.inputs) for batch in rows.batches(8192)])
        measure = partial(fs.score_gaps, rows.labels, rows.groups, logits=logits)
        gaps, authors = measure(permutations=200), measure(estimator="interpolated")
        cells = [f"{x:.3f}" for x in (gaps.sufficiency, gaps.null_gap, authors.sufficiency)]
        print(f"| {rows_each:,} | {' | '.join(cells)} |")

    test = many_groups.load().test
    accuracy = ((best_blind_logits(test.inputs) > 0) == test.labels).double().mean()
    print(
        f"The best model that is blind to groups: test accuracy {accuracy:.3f}, "
        f"true gap {many_groups.true_gap(best_blind_logits):.3f}"
    )


if __name__ == "__main__":
    main()
