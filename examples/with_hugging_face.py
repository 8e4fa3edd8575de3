"""The fused head in the Hugging Face Trainer, with gradient accumulation, autocast and DDP.

python examples/with_hugging_face.py
torchrun --nproc-per-node 2 examples/with_hugging_face.py
"""

import tempfile

import torch
from generated_rows import FEATURES, GROUP_PROBS, generate
from torch import nn
from torch.utils.data import StackDataset
from transformers import BertConfig, BertModel, Trainer, TrainingArguments, set_seed

import fairsel_fast as fs

LEVELS = 8


class FairClassifier(nn.Module):
    """The heads are part of the model, so the Trainer syncs, moves and saves them."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        width = encoder.config.hidden_size
        self.encoder = encoder
        self.head = fs.SufficiencyHead(width, 2, group_probs=GROUP_PROBS, exact=True)

    # With no **kwargs here, the Trainer itself divides the loss by the accumulation steps.
    def forward(self, input_ids, labels, groups):
        out = self.head(self.encoder(input_ids).last_hidden_state.mean(1), labels, groups)
        return {"loss": out.loss, "logits": out.logits}


def tokenized(rows: int, seed: int) -> StackDataset:
    """Stands in for text: each generated feature becomes one token."""
    data = generate(rows, seed).datasets
    levels = (data["inputs"] + LEVELS / 2).clamp(0, LEVELS - 1).long()
    tokens = 1 + levels + LEVELS * torch.arange(FEATURES)
    return StackDataset(input_ids=tokens, labels=data["labels"], groups=data["groups"])


def compute_metrics(found) -> dict[str, float]:
    """The Trainer has gathered the ranks' rows, and dropped those that padded them."""
    labels, groups = found.label_ids
    areas = fs.coverage_areas(labels, groups, logits=found.predictions)
    return {name: getattr(areas, name) for name in ("accuracy_area", "precision_gap_area", "rows")}


def main(folder: str) -> tuple[Trainer, dict[str, float]]:
    set_seed(0)
    # A tiny encoder with random weights. For real text, use BertModel.from_pretrained.
    config = BertConfig(
        vocab_size=1 + LEVELS * FEATURES,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    model = FairClassifier(BertModel(config, add_pooling_layer=False))
    network = {"params": [*model.encoder.parameters(), *model.head.classifier.parameters()]}
    optimizer = torch.optim.AdamW([network, model.head.regularizer.param_group(lr=3e-2)], lr=1e-2)
    arguments = TrainingArguments(
        folder,
        label_names=["labels", "groups"],  # So that compute_metrics gets both.
        num_train_epochs=1,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=256,
        gradient_accumulation_steps=2,
        bf16=True,
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
        report_to="none",
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=tokenized(3000, seed=1),
        eval_dataset=tokenized(1001, seed=2),
        optimizers=(optimizer, None),
        compute_metrics=compute_metrics,
    )
    trainer.train()
    return trainer, trainer.evaluate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trainer, metrics = main(folder)
    trainer.log_metrics("eval", metrics)
