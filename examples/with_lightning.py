"""The fused head and the metric in Lightning, with gradient accumulation, autocast and DDP.

python examples/with_lightning.py
torchrun --nproc-per-node 2 examples/with_lightning.py
"""

import os

import lightning
import torch
from generated_rows import FEATURES, GROUP_PROBS, generate
from torch import nn
from torch.utils.data import DataLoader

import fairsel_fast as fs
from fairsel_fast.integrations.torchmetrics import CoverageMetric

WIDTH = 32


class FairModule(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.featurizer = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.SELU())
        # As a submodule, the heads are synced by DDP and saved in checkpoints. In the exact form,
        # with given frequencies, small batches add up to the gradient of a large one.
        self.head = fs.SufficiencyHead(WIDTH, 2, group_probs=GROUP_PROBS, exact=True)
        self.areas = CoverageMetric("logits", sync_on_compute=True)

    def training_step(self, batch):
        return self.head(self.featurizer(batch["inputs"]), batch["labels"], batch["groups"]).loss

    def validation_step(self, batch):
        logits = self.head(self.featurizer(batch["inputs"])).logits  # Float32, also under autocast.
        # With the ids, rows that the sampler repeats to even out the ranks count once.
        self.areas.update(logits, batch["labels"], batch["groups"], ids=batch["ids"])

    def on_validation_epoch_end(self):
        self.log_dict(self.areas.compute(), sync_dist=True)  # Every rank runs this hook.
        self.areas.reset()

    def configure_optimizers(self):
        network = {"params": [*self.featurizer.parameters(), *self.head.classifier.parameters()]}
        return torch.optim.Adam([network, self.head.regularizer.param_group()], lr=3e-3)


def main() -> lightning.Trainer:
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        precision="bf16-mixed",
        accumulate_grad_batches=2,
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
    )
    training = DataLoader(generate(4000, seed=1), batch_size=32, shuffle=True)
    trainer.fit(FairModule(), training, DataLoader(generate(1001, seed=2), batch_size=256))
    trainer.print({name: round(x.item(), 4) for name, x in trainer.callback_metrics.items()})
    return trainer


if __name__ == "__main__":
    main()
