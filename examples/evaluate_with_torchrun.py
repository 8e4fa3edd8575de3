"""Each process scores its share of a test set, and one prints the audit of all rows.

torchrun --nproc-per-node 2 examples/evaluate_with_torchrun.py
"""

import torch
import torch.distributed as dist
from generated_rows import generate
from torch.utils.data import DataLoader, DistributedSampler

import fairsel_fast as fs
from fairsel_fast.integrations.torchmetrics import CoverageMetric


def model(inputs: torch.Tensor) -> torch.Tensor:
    """Stands in for a trained network."""
    return inputs[:, 0] + inputs[:, 1]


def main() -> fs.CoverageAreas | None:
    rows = generate(5003, seed=2)
    metric = CoverageMetric("logits")
    for batch in DataLoader(rows, batch_size=256, sampler=DistributedSampler(rows)):
        # With the ids, rows that the sampler repeats to even out the ranks count once.
        metric.update(model(batch["inputs"]), batch["labels"], batch["groups"], ids=batch["ids"])

    metric.sync()  # The only collective. Every rank calls it, and any may then go on alone.
    if dist.get_rank() != 0:
        return None
    areas = metric.audit().areas(resamples=200, permutations=200)
    print(areas)
    return areas


if __name__ == "__main__":
    dist.init_process_group("gloo")  # Under NCCL, move the metric to this rank's GPU.
    main()
    dist.destroy_process_group()
