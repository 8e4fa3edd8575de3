"""Input past a limit is refused before anything large is allocated."""

import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from generated import predictions

import fairsel_fast as fs

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")


@contextmanager
def memory_cap(spare_bytes):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def repeated(rows, dtype=torch.float32):
    return torch.ones(1, dtype=dtype).expand(rows)


LABELS, LOGITS, EACH_ITS_OWN = torch.ones(20_000), torch.arange(20_000.0), torch.arange(20_000)
TOO_LARGE = {
    "rows": lambda: fs.coverage_areas(repeated(2**31), repeated(2**31), logits=repeated(2**31)),
    "rows in NumPy": lambda: fs.score_gaps([1], [1], probs=np.broadcast_to(0.5, 2**31)),
    "rows to rank": lambda: fs.Audit(repeated(2**30 + 1), logits=repeated(2**30 + 1)),
    "weighted rows": lambda: fs.coverage_areas(
        *[repeated(2**30 + 1)] * 2, logits=repeated(2**30 + 1), weights=repeated(2**30 + 1)
    ),
    "identities": lambda: fs.Identities(np.broadcast_to(True, (10**6, 10**7))),
    "points": lambda: fs.coverage_curves(LABELS, EACH_ITS_OWN, logits=LOGITS, points=10**6),
    "thresholds": lambda: fs.coverage_curves(LABELS, EACH_ITS_OWN, logits=LOGITS, points=None),
    "ranked thresholds": lambda: fs.Audit(LABELS, EACH_ITS_OWN, logits=LOGITS).curves(None),
    "bins": lambda: fs.score_gaps(LABELS, EACH_ITS_OWN, logits=LOGITS, bins=10**6),
    "margins": lambda: fs.Audit(LABELS, EACH_ITS_OWN, logits=LOGITS).margins(10**6),
    "resamples": lambda: fs.coverage_areas(LABELS, EACH_ITS_OWN, logits=LOGITS, resamples=10**5),
    "shuffles": lambda: fs.coverage_areas(LABELS, EACH_ITS_OWN, logits=LOGITS, permutations=10**5),
    "heads": lambda: fs.SufficiencyRegularizer(8, 2**24, 2**20),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_input_past_a_limit_is_refused_under_a_memory_cap(name, set_threads):
    set_threads(1)  # A new thread's stack would count against the cap.
    with memory_cap(2**27), pytest.raises(ValueError, match=r"must be from|pass the limit"):
        TOO_LARGE[name]()


def test_running_out_of_memory_inside_a_kernel_is_an_error_that_leaves_it_usable(set_threads):
    set_threads(1)
    labels, groups, logits = predictions(1000)
    expected = fs.coverage_areas(labels, groups, logits=logits).accuracy_area
    zeros, scores = torch.empty(2**26, dtype=torch.uint8), torch.empty(2**26, dtype=torch.half)
    with memory_cap(2**26), pytest.raises(RuntimeError, match="allocate memory"):
        torch.ops.fairsel_fast.coverage_areas(
            scores, zeros, zeros, None, "margin", 0.0, 2, 1, 0, 1, -1, 1
        )
    assert fs.coverage_areas(labels, groups, logits=logits).accuracy_area == expected
