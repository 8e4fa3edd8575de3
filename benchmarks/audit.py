"""Jigsaw's AUCs and the bootstrap against their rivals, on generated predictions."""

from functools import partial

import coverage_rivals
import numpy as np
import torch
from coverage_areas import Columns, generate
from timing import Report, argument_parser, medians, time_together
from torch import Tensor

import fairsel_fast as fs

IDENTITIES = 24
RIVAL_RESAMPLES = 10  # Each costs the same, so the rival's time is scaled up from these few.


def generate_identities(rows: int, device: str) -> dict[str, Tensor]:
    """Shares from 12% of the rows down to 0.1%, with every row rated."""
    shares = np.geomspace(0.12, 0.001, IDENTITIES)
    return {f"{j:02}": torch.rand(rows, device=device) < share for j, share in enumerate(shares)}


def our_aucs(labels: Tensor, identities: dict[str, Tensor], logits: Tensor) -> list[float]:
    found = fs.Audit(labels, identities, logits=logits).bias_aucs()
    three = torch.stack([found.subgroup_auc, found.bpsn_auc, found.bnsp_auc], 1)
    return [found.auc, *three.flatten().tolist()]


def aucs_subset_by_subset(labels: Tensor, identities: dict[str, Tensor], logits: Tensor) -> list:
    from sklearn.metrics import roc_auc_score

    positive, scores = labels.cpu().numpy() == 1, logits.cpu().numpy()
    members = [member.cpu().numpy() for member in identities.values()]
    subsets = [
        rows for member in members for rows in (member, member ^ positive, member == positive)
    ]
    return [roc_auc_score(positive[rows], scores[rows]) for rows in (slice(None), *subsets)]


def resample_and_sort(arrays: list[np.ndarray], resamples: int) -> np.ndarray:
    """The accuracy area of each resample, along with the gap and the groups' areas."""
    random, size = np.random.default_rng(0), len(arrays[0])
    draws = (random.integers(size, size=size) for _ in range(resamples))
    return np.array([coverage_rivals.with_numpy(*(a[rows] for a in arrays))[0] for rows in draws])


def against_rivals(report: Report, columns: Columns, identities: dict[str, Tensor]) -> None:
    labels, groups, logits = columns
    device = logits.device.type
    aucs = {"ours": our_aucs, "scikit-learn": aucs_subset_by_subset}
    contenders = {name: partial(run, labels, identities, logits) for name, run in aucs.items()}
    np.testing.assert_allclose(*(run() for run in contenders.values()), rtol=0, atol=1e-12)
    times = time_together(contenders, device, rounds=2, warm_up=False)
    took = medians(times)
    report.add("Jigsaw's AUCs, 24 identities", times, speedup=took["scikit-learn"] / took["ours"])

    areas = partial(fs.coverage_areas, labels, logits=logits)
    arrays = [column.cpu().numpy() for column in (labels, groups, logits)]
    # The draws differ, so the two agree as samples do: in their centre and their spread.
    low, high = areas(groups, resamples=1000).intervals["accuracy_area"]
    theirs, spread = resample_and_sort(arrays, 30), (high - low) / 3.92
    assert abs(theirs.mean() - (low + high) / 2) < spread and 0.6 < theirs.std() / spread < 1.4
    contenders = {
        "ours": partial(areas, groups, resamples=1000),
        f"numpy, {RIVAL_RESAMPLES} resamples": partial(resample_and_sort, arrays, RIVAL_RESAMPLES),
    }
    times = time_together(contenders, device, rounds=3, warm_up=False)
    ours, rival = medians(times).values()
    report.add("1,000 resamples, two groups", times, speedup=rival * 1000 / RIVAL_RESAMPLES / ours)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--no-rivals", action="store_true", help="they take minutes")
    options = parser.parse_args()
    report, device = Report(options), options.device
    rows = 50_000 if options.quick else 2_000_000
    labels, groups, logits = columns = generate(rows, device)
    identities = generate_identities(rows, device)
    if not options.no_rivals:
        against_rivals(report, columns, identities)

    areas = partial(fs.coverage_areas, labels, logits=logits)
    weights = torch.rand(rows, device=device) + 0.5
    contenders = {
        "weights": partial(areas, groups, weights=weights),
        "24 identities": partial(areas, identities),
        "24 identities, 200 resamples": partial(areas, identities, resamples=200),
        "24 identities, 200 permutations": partial(areas, identities, permutations=200),
    }
    report.add("Areas, other inputs", time_together(contenders, device, rounds=3, warm_up=False))


if __name__ == "__main__":
    main()
