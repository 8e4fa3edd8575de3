"""The `balance` option of the sufficiency method."""

import pytest
import torch

from fairsel_fast.training import UNKNOWN, Split, Splits, make_settings
from fairsel_fast.training.methods.sufficiency import Sufficiency
from fairsel_fast.training.model import perceptron

# (label, group) -> rows
CELLS = {(0, 0): 6400, (1, 0): 100, (0, 1): 1600, (2, 1): 400, (1, UNKNOWN): 900}


def method_and_cells(balance):
    sizes = torch.tensor(list(CELLS.values()))
    labels, groups = torch.tensor(list(CELLS)).repeat_interleave(sizes, 0).T
    rows = Split(torch.zeros(len(labels), 1), labels, groups)
    data = Splits(rows, None, rows, ["a", "b"], class_names=[0, 1, 2])
    options = Sufficiency.defaults | {"balance": balance}
    return Sufficiency(perceptron(1, 2, 3), data, **options), torch.repeat_interleave(sizes)


@pytest.mark.parametrize(
    ("balance", "parts"),
    [(0, [64, 1, 16, 4, 9]), (0.5, [8, 1, 4, 2, 3]), (1, [1, 1, 1, 1, 1])],
)
def test_cells_are_drawn_by_a_power_of_their_size_and_the_penalty_knows_it(balance, parts):
    method, cells = method_and_cells(balance)
    drawn = cells[method.order()].bincount() / len(cells)
    assert drawn.tolist() == pytest.approx([part / sum(parts) for part in parts], abs=0.015)
    first = sum(parts[:2]) / sum(parts[:4])
    assert method.regularizer.group_probs.tolist() == pytest.approx([first, 1 - first])


def test_without_it_every_row_comes_once():
    method, cells = method_and_cells(0)
    assert method.order().sort().values.tolist() == list(range(len(cells)))


def test_it_is_the_default_only_where_it_was_chosen():
    names = ("adult", "spurious", "civilcomments", "custom")
    assert [make_settings(name).method_options["balance"] for name in names] == [0.5, 0.5, 0, 0]
    assert make_settings("adult", balance=0).method_options["balance"] == 0
