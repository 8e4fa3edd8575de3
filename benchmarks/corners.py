"""Unusual inputs, through the public functions: what each costs beside the plain one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import Report, argument_parser, keep_freed_memory, time_together
from torch import Tensor

import fairsel_fast as fs

Run = Callable[[], Any]

CORNERS: dict[str, dict[str, Any]] = {
    "plain": {},
    "float64": {"dtype": torch.float64},
    "bfloat16": {"dtype": torch.bfloat16},
    "10 classes": {"classes": 10},
    "1,000 classes": {"classes": 1000, "rows": 20_000, "batch": 512},
    "10,000 groups": {"count": 10_000, "batch": 256},
    "string groups": {"as_text": True},
    "strided": {"stride": 2},
    "100 rows": {"rows": 100, "batch": 100},
}


def metrics(
    rows: int = 1_000_000,
    count: int = 2,
    classes: int = 1,
    dtype: torch.dtype = torch.float32,
    stride: int = 1,
    as_text: bool = False,
    **_: Any,
) -> Iterator[tuple[str, Run]]:
    logits = (torch.randn(rows * stride, classes) * 2).to(dtype)[::stride].squeeze(1)
    labels = torch.randint(max(classes, 2), (rows * stride,))[::stride]
    ids = (torch.randperm(rows * stride) % count)[::stride]
    groups = np.array(["men", "women"])[ids.cpu()] if as_text else ids

    given = {"labels": labels, "groups": groups, "logits": logits}
    runs = {"areas": lambda: fs.coverage_areas(**given).accuracy_area}
    if classes == 1:
        runs["score gaps"] = lambda: fs.score_gaps(**given).sufficiency
    weights = torch.rand(rows) + 0.5
    runs["weighted areas"] = lambda: fs.coverage_areas(**given, weights=weights).accuracy_area
    yield from runs.items()


def regularizer(
    batch: int = 4096,
    count: int = 2,
    classes: int = 1,
    dtype: torch.dtype = torch.float32,
    stride: int = 1,
    as_text: bool = False,
    **_: Any,
) -> Iterator[tuple[str, Run]]:
    real = torch.promote_types(dtype, torch.float32)
    features = torch.randn(batch, 256 * stride, dtype=dtype)[:, ::stride].requires_grad_()
    weight = (torch.randn(count, classes, 256, dtype=real) / 16).requires_grad_()
    bias = torch.randn(count, classes, dtype=real, requires_grad=True)
    labels, (groups, others) = (
        torch.randint(max(classes, 2), (batch,)),
        torch.randint(count, (2, batch)),
    )
    rows = features, weight, bias, labels, groups

    def ours(**form: Tensor) -> Tensor:
        return torch.autograd.grad(fs.sufficiency_loss(*rows, **form), rows[:3])[1]

    forms = {"sampled": {"other_groups": others}}
    forms["exact"] = {"group_probs": torch.full((count,), 1 / count, dtype=real)}
    for name, form in {} if as_text else forms.items():
        yield f"regularizer, {name}", partial(ours, **form)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=["metrics", "regularizer"])
    options = parser.parse_args()
    report, parts = Report(options), {"metrics": metrics, "regularizer": regularizer}
    keep_freed_memory()
    if options.device != "cpu":
        torch.set_default_device(options.device)
    for corner, settings in CORNERS.items():
        torch.manual_seed(0)
        settings = settings | ({"rows": 100, "batch": 20, "count": 2} if options.quick else {})
        for name, run in (each for part in options.parts for each in parts[part](**settings)):
            report.add(f"{name}: {corner}", time_together({"ours": run}, options.device, 5))


if __name__ == "__main__":
    main()
