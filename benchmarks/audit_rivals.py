"""The audit's parts in NumPy, as fast as we can make them there.

Each takes uint8 labels and float32 logits, treats ties exactly and checks nothing. The rows are
packed into 64-bit words with the score on top, since NumPy sorts those several times as fast as it
finds an order, and nothing has to be gathered afterwards.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
STEPS, BUCKETS = 64, 256


def sorted_by(keys: Column, payload: Column) -> tuple[Column, Column]:
    """The uint32 payloads by rising key, and whether each row is the last of its ties."""
    words = np.empty((len(keys), 2), np.uint32)
    words[:, 0], words[:, 1] = payload, keys
    words.view(np.uint64).ravel().sort()
    return words[:, 0].copy(), np.append(words[1:, 1] != words[:-1, 1], True)


def running(chosen: Column) -> Column:
    """How many are chosen before each place, and in all."""
    counts = np.zeros(len(chosen) + 1, np.int32)
    np.cumsum(chosen, out=counts[1:])
    return counts


def bias_aucs(labels: Column, identities: Sequence[Column], logits: Column) -> list[float]:
    """The overall AUC, then subgroup, BPSN and BNSP for each of up to 24 identities."""
    planes = np.zeros((4, len(labels)), np.uint8)
    for at, member in enumerate(identities):
        planes[at // 8] += member.view(np.uint8) * np.uint8(1 << at % 8)
    planes[3] = labels
    bits = logits.view(np.int32)
    keys = (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)
    payload, is_last = sorted_by(keys, np.stack(planes, 1).view(np.uint32).ravel())

    planes, positive = payload.view(np.uint8).reshape(-1, 4).T, payload >= 2**24
    run_of, bounds = running(is_last), np.flatnonzero(np.append(True, is_last)).astype(np.int32)
    below = running(positive)[bounds]
    # For each run, twice the rows of a label below it, with those in it counted half.
    positives_below = below[:-1] + below[1:]
    negatives_below = bounds[:-1] + bounds[1:] - positives_below
    positives, negatives = int(below[-1]), len(labels) - int(below[-1])
    found = [negatives_below[run_of[:-1][positive]].sum() / 2 / positives / negatives]
    for at in range(len(identities)):
        if at % 8 == 0:
            some = np.flatnonzero(planes[at // 8] != 0)
            plane = planes[at // 8][some]
        rows = some[np.flatnonzero(plane & np.uint8(1 << at % 8) != 0)]
        runs, is_positive = run_of[rows], positive[rows]
        ups, downs = runs[is_positive], runs[~is_positive]
        own = (downs.searchsorted(ups) + downs.searchsorted(ups, "right")).sum() / 2
        bpsn = positives * len(downs) - positives_below[downs].sum() / 2 - own
        bnsp = negatives_below[ups].sum() / 2 - own
        found += [
            own / len(ups) / len(downs),
            bpsn / (positives - len(ups)) / len(downs),
            bnsp / len(ups) / (negatives - len(downs)),
        ]
    return found


def by_confidence(labels: Column, logits: Column, rest: Column) -> tuple[Column, Column]:
    """Tags of 4 * rest + 2 * predicted positive + right, surest first, and where ties end."""
    positive = logits > 0
    tags = rest * np.uint32(4) + (positive * np.uint8(2) + (positive == labels))
    return sorted_by(~np.abs(logits).view(np.uint32), tags)


def area(right: Column, seen: Column) -> Column:
    """From running counts along the first axis."""
    return (np.diff(seen, axis=0, prepend=0) * (right / np.maximum(seen, 1))).sum(0) / seen[-1]


def areas_of_counts(counts: Sequence[Column]) -> list[Column]:
    """From running counts of all rows and right ones, the same of group 1, and each group's
    predicted and true positives: the accuracy area, the gap area and the groups' areas."""
    seen, right, seen_1, right_1, positives_0, true_0, positives_1, true_1 = counts
    with np.errstate(invalid="ignore"):
        gap = abs(true_0 / positives_0 - true_1 / positives_1)
    spans = np.diff(seen, axis=0, prepend=0) * (gap == gap)
    gap_area = np.nansum(spans * gap, 0) / spans.sum(0)
    return [
        area(right, seen),
        gap_area,
        area(right - right_1, seen - seen_1),
        area(right_1, seen_1),
    ]


def bootstrap(labels: Column, groups: Column, logits: Column, resamples: int) -> Column:
    """The four areas of two groups, and their 95% intervals, as [3, 4].

    It resamples a table by step of coverage and random bucket of rows, as the library does.
    """
    random = np.random.default_rng(0)
    tags, is_last = by_confidence(labels, logits, groups)
    tags, ends = tags.astype(np.uint8), np.flatnonzero(is_last)
    masks = [(0, 0), (1, 1), (4, 4), (5, 5), (6, 2), (7, 3), (6, 6), (7, 7)]
    counts = [(tags & mask == value).cumsum(dtype=np.int32)[ends] for mask, value in masks[1:]]
    exact = np.array(areas_of_counts([ends + 1, *counts]))

    cells = random.integers(BUCKETS, size=len(tags), dtype=np.uint16) * 8 + tags
    steps = np.split(cells, ends[len(ends) * np.arange(1, STEPS) // STEPS] + 1)
    table = np.cumsum([np.bincount(step, minlength=8 * BUCKETS) for step in steps], 0, float)
    sums = np.array([np.arange(8) & mask == value for mask, value in masks], float)
    table = np.einsum("sbt,kt->ksb", table.reshape(STEPS, BUCKETS, 8), sums, optimize=True)
    copies = np.c_[np.ones(BUCKETS), random.poisson(size=(BUCKETS, resamples))]
    drawn = np.array(areas_of_counts((table.reshape(-1, BUCKETS) @ copies).reshape(8, STEPS, -1)))
    return np.vstack([exact, exact + np.quantile(drawn[:, 1:] - drawn[:, :1], [0.025, 0.975], 1)])


def many_groups(labels: Column, groups: Column, logits: Column) -> list[float]:
    """The accuracy area, the gap area and each group's area, with no loop over uint16 groups."""
    tags, is_last = by_confidence(labels, logits, groups)
    size, ends, right = len(tags), np.flatnonzero(is_last) + 1, tags & 1 == 1
    overall = area(running(right)[ends], ends)
    ids = (tags >> 2).astype(np.uint16)
    order = ids.argsort(kind="stable")
    ids, runs, tags = ids[order], running(is_last)[order], tags[order]

    def at_run_ends(ids: Column, runs: Column, right: Column) -> tuple[Column, ...]:
        """For each run of each group: the group, the run, and its rows and share right so far."""
        last = np.flatnonzero(np.append((ids[1:] != ids[:-1]) | (runs[1:] != runs[:-1]), True))
        first, rights = running(np.bincount(ids))[ids[last]], running(right)
        shares = (rights[last + 1] - rights[first]) / (last + 1 - first)
        return ids[last], runs[last], np.diff(last, prepend=-1), shares

    of, _, entering, accuracy = at_run_ends(ids, runs, tags & 1 == 1)
    own = np.bincount(of, entering * accuracy) / np.bincount(ids)

    # A precision holds over a stretch of the runs with positives. Each stretch is two of a length
    # 2^k, and the extremes of long stretches are handed down to their halves.
    flagged = np.flatnonzero(tags & 2)
    of, runs, _, precision = at_run_ends(ids[flagged], runs[flagged], tags[flagged] & 1 == 1)
    changes, begin = np.unique(runs, return_inverse=True)
    end = np.where(np.append(of[1:] == of[:-1], False), np.roll(begin, -1), len(changes))
    lengths, gap = np.frexp(end - begin)[1] - 1, 0
    for sign in 1, -1:
        best = np.full(len(changes), -2.0)
        for power in range(lengths.max(), -1, -1):
            best[2**power :] = np.maximum(best[2**power :], best[: -(2**power)])
            chosen = np.flatnonzero(lengths == power)
            for start in begin[chosen], end[chosen] - 2**power:
                np.maximum.at(best, start, sign * precision[chosen])
        gap = gap + best
    starts = np.append(0, ends)[changes]
    second = np.partition(begin[np.append(True, of[1:] != of[:-1])], 1)[1]
    return [overall, gap @ np.diff(starts, append=size) / (size - starts[second]), *own]
