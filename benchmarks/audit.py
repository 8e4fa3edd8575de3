"""The whole audit against a sort, and its parts against their rivals, on generated predictions."""

from collections.abc import Callable
from functools import partial

import audit_rivals
import numpy as np
import torch
from timing import Report, argument_parser, keep_freed_memory, medians, time_together
from torch import Tensor

import fairsel_fast as fs
from fairsel_fast.bench.areas import Columns, generate
from fairsel_fast.bench.areas import ours as our_areas
from fairsel_fast.report.audit import summarize

IDENTITIES = 24


def generate_identities(rows: int, device: str) -> dict[str, Tensor]:
    """Shares from 12% of the rows down to 0.1%, with every row rated."""
    shares = np.geomspace(0.12, 0.001, IDENTITIES)
    return {f"{j:02}": torch.rand(rows, device=device) < share for j, share in enumerate(shares)}


def our_aucs(labels: Tensor, identities: dict[str, Tensor], logits: Tensor) -> list[float]:
    found = fs.Audit(labels, identities, logits=logits).bias_aucs()
    three = torch.stack([found.subgroup_auc, found.bpsn_auc, found.bnsp_auc], 1)
    return [found.auc, *three.flatten().tolist()]


def our_bootstrap(labels: Tensor, groups: Tensor, logits: Tensor) -> np.ndarray:
    found = fs.coverage_areas(labels, groups, logits=logits, resamples=1000)
    names = "accuracy_area", "precision_gap_area", "group_accuracy_area"
    return np.column_stack([np.array([getattr(found, x), *found.intervals[x]]) for x in names])


def agree_exactly(ours: list[float], theirs: list[float]) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11)


def agree_as_samples(ours: np.ndarray, theirs: np.ndarray) -> None:
    """The figures are exact. The draws differ, so the accuracy areas' intervals agree roughly."""
    agree_exactly(ours[0], theirs[0])
    ours, theirs = ours[:, [0, 2, 3]], theirs[:, [0, 2, 3]]
    assert (abs(ours - theirs) < 0.2 * (ours[2] - ours[1])).all()


def against_rivals(report: Report, columns: Columns, identities: dict[str, Tensor]) -> None:
    labels, _, logits = columns
    many = (
        labels,
        torch.randint(min(10_000, len(labels) // 50), labels.shape).short().to(labels.device),
        logits,
    )
    y, g, z = (column.cpu().numpy() for column in columns)
    members = [member.cpu().numpy() for member in identities.values()]
    cases: dict[str, tuple[Callable, Callable, Callable]] = {
        "Jigsaw's AUCs, 24 identities": (
            partial(our_aucs, labels, identities, logits),
            partial(audit_rivals.bias_aucs, y, members, z),
            agree_exactly,
        ),
        "1,000 resamples, two groups": (
            partial(our_bootstrap, *columns),
            partial(audit_rivals.bootstrap, y, g, z, 1000),
            agree_as_samples,
        ),
        "Both areas, 10,000 groups": (
            partial(our_areas, *many),
            partial(audit_rivals.many_groups, y, many[1].cpu().numpy().view(np.uint16), z),
            agree_exactly,
        ),
    }
    for case, (ours, rival, agree) in cases.items():
        agree(ours(), rival())
        times = time_together({"ours": ours, "numpy": rival}, logits.device.type, pause=0.2)
        report.add(case, times, speedup=medians(times)["numpy"] / medians(times)["ours"])


def against_a_sort(report: Report, columns: Columns, identities: dict[str, Tensor]) -> None:
    labels, groups, logits = columns
    size, device = len(labels), logits.device
    ten = (logits.abs().clamp(max=9.5).floor() + 0.5).copysign(logits)
    weights, clusters = (
        torch.rand(size, device=device) + 0.5,
        torch.arange(size, device=device) // 5,
    )
    areas = partial(fs.coverage_areas, labels)

    def audit(*given: object, **options: object) -> None:
        summarize(fs.Audit(labels, *given, **options)).to_dict()

    cases = {
        "The whole audit, 24 identities": partial(audit, identities, logits=logits),
        "The same, ten distinct confidences": partial(audit, identities, logits=ten),
        "The same, weights": partial(audit, identities, logits=logits, weights=weights),
        "The same, clusters of 5": partial(audit, identities, logits=logits, clusters=clusters),
        "The whole audit, two groups": partial(audit, groups, logits=logits),
        "Areas, weights": partial(areas, groups, logits=logits, weights=weights),
        "Areas, 24 identities": partial(areas, identities, logits=logits),
        "Areas, 24 identities, ten distinct confidences": partial(areas, identities, logits=ten),
        "certify_threshold": partial(
            fs.certify_threshold, labels, groups, logits=logits, max_risk=0.05
        ),
    }
    sort = partial(np.sort, logits.numpy()) if logits.is_cpu else logits.sort
    for case, run in cases.items():
        times = time_together({"ours": run, "sort": sort}, device.type, rounds=5)
        report.add(case, times, sorts=medians(times)["ours"] / medians(times)["sort"])


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--no-rivals", action="store_true")
    options = parser.parse_args()
    report, rows = Report(options), 150_000 if options.quick else options.rows
    keep_freed_memory()
    columns, identities = generate(rows, options.device), generate_identities(rows, options.device)
    if not options.no_rivals:
        against_rivals(report, columns, identities)
    against_a_sort(report, columns, identities)


if __name__ == "__main__":
    main()
