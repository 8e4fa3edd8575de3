"""The op ``best_slices``, against a loop over every conjunction."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency

from fairsel_fast.ops.best_slices import best_slices, best_slices_fallback

pytestmark = pytest.mark.native_only


def search(rows, sizes, seed=0):
    random = np.random.default_rng(seed)
    codes = np.stack([random.integers(size, size=rows, dtype=np.uint8) for size in sizes])
    events = random.random(rows) < 0.2 + 0.4 * (codes[0] < sizes[0] / 2) * (codes[-1] > 0)
    ranges = np.stack([np.sort(random.integers(min(x + 2, 65), size=(6, 2))) for x in sizes])
    ranges[:, 0] = 0, 64
    tensors = map(torch.from_numpy, (codes, events, ranges, random.random((len(sizes), 6))))
    return [*tensors, torch.combinations(torch.arange(len(sizes)), 3), 5]


def score_of(arguments, triple, picks):
    codes, events, ranges, costs = (x.numpy() for x in arguments[:4])
    low, high = ranges[triple, picks].T[..., None]
    inside = ((low <= codes[triple]) & (codes[triple] < high)).all(0)
    if not arguments[5] <= inside.sum() < len(inside):
        return 0
    if events[inside].mean() <= events[~inside].mean():
        return 0
    table = [np.bincount(events[side], minlength=2) for side in (inside, ~inside)]
    return chi2_contingency(table, False, "log-likelihood")[0] / 2 - costs[triple, picks].sum()


@pytest.mark.parametrize("op", [best_slices, best_slices_fallback])
@pytest.mark.parametrize(
    ("rows", "sizes"), [(1, [1, 1, 1]), (513, [4, 1, 2, 7]), (9000, [64, 64, 3, 64])]
)
def test_it_finds_the_best_conjunction(op, rows, sizes):
    arguments = search(rows, sizes)
    for triple, score, picks in zip(
        *(x.tolist() for x in (arguments[4], *op(*arguments))), strict=True
    ):
        every = itertools.product(range(6), repeat=3)
        assert score == pytest.approx(max(0, *(score_of(arguments, triple, x) for x in every)))
        if score:
            assert score == pytest.approx(score_of(arguments, triple, picks))
        else:
            assert picks == [-1] * 3


def test_threads_change_nothing():
    arguments, threads = search(20_000, [5, 9, 2, 30, 4]), torch.get_num_threads()
    expected = best_slices(*arguments)
    torch.set_num_threads(threads + 2)
    try:
        assert all(map(torch.equal, best_slices(*arguments), expected))
    finally:
        torch.set_num_threads(threads)


def test_opcheck():
    assert set(torch.library.opcheck(best_slices, search(50, [3, 3, 3])).values()) == {"SUCCESS"}


@pytest.mark.parametrize("op", [best_slices, best_slices_fallback])
@pytest.mark.parametrize(("at", "value"), [(0, 64), (2, -1), (2, 65), (3, np.nan), (4, 3), (4, -1)])
def test_bad_values_are_refused(op, at, value):
    arguments = search(50, [3, 3, 3])
    arguments[at].view(-1)[1] = value
    with pytest.raises(ValueError, match=r"code|ranges|costs|triples"):
        op(*arguments)
