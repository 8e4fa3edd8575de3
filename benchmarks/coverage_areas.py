"""fairsel_fast.coverage_areas against its rivals and on other inputs, on generated predictions."""

from functools import partial

import torch
from timing import Report, argument_parser, medians, time_together

from fairsel_fast.bench.areas import Columns, generate, ours, time_areas


def variants(rows: int, device: str) -> dict[str, Columns]:
    labels, groups, logits = generate(rows, device)
    order = logits.abs().argsort(descending=True)
    many = torch.randint(1000, (rows,), dtype=torch.int16, device=device)
    return {
        "plain": (labels, groups, logits),
        "1,000 groups": (labels, many, logits),
        "int64 labels and groups": (labels.long(), groups.long(), logits),
        "half predicted positive": generate(rows, device, mean=0.0),
        "heavy ties": (labels, groups, logits.round(decimals=1)),
        "sorted": (labels[order], groups[order], logits[order]),
        "bfloat16": (labels, groups, logits.bfloat16()),
        "float64": (
            labels,
            groups,
            logits.double() * (1 + 1e-7 * torch.rand_like(logits).double()),
        ),
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+")
    options = parser.parse_args()
    report, device = Report(options), options.device
    default_sizes = [2_000_000, 20_000_000] + ([200_000_000] if device == "cuda" else [])
    sizes = options.rows or ([50_000] if options.quick else default_sizes)

    for rows in sizes:
        timing = time_areas(rows, device=device)
        report.add(
            f"{rows:,} rows",
            timing.milliseconds,
            speedup=timing.speed_up,
            times_the_sort=timing.medians["ours"] / timing.medians["sort alone"],
            extra_bytes_per_row=timing.peak_bytes["ours"] / rows,
        )
        cases = {name: partial(ours, *columns) for name, columns in variants(rows, device).items()}
        times = time_together(cases, device, rounds=5)
        took = medians(times)
        report.add(
            f"{rows:,} rows, other inputs", times, many_groups=took["1,000 groups"] / took["plain"]
        )


if __name__ == "__main__":
    main()
