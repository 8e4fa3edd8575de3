"""FAMS (Shui et al., 2022): a Gaussian network for each group, and one prior that predicts."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor

from fairsel_fast.data.splits import Batch, Splits
from fairsel_fast.nn.gaussian import DIVERGENCES
from fairsel_fast.training.methods.base import Epoch, EpochPlan, Losses, check_count, check_number
from fairsel_fast.training.methods.fams_groups import GroupTrainer
from fairsel_fast.training.methods.snn import MAX_NOISE, SNN
from fairsel_fast.training.model import Classifier

# A last loss above this share of a constant prediction's means that next to nothing was learned.
STUCK_SHARE = 0.95
MAX_GROUP_STEPS = 1000


class FAMS(SNN):
    """Rows of unknown group train as one more group."""

    defaults: ClassVar[dict[str, Any]] = SNN.defaults | {
        "divergence": "wasserstein",
        "lam": None,  # the divergence's own
        "group_lr": 0.05,
        "sampled_groups": 20,
        "rounds": 10,
        "group_steps": 10,
        "prior_steps": 5,
    }
    usual_settings: ClassVar[dict[str, Any]] = {"epochs": 20, "batch_size": 50, "lr": 0.005}
    unused_settings = (*SNN.unused_settings, "class_weight")
    takes_identities = False

    def __init__(
        self,
        model: Classifier,
        data: Splits,
        *,
        divergence: str,
        lam: float,
        group_lr: float,
        sampled_groups: int,
        rounds: int,
        group_steps: int,
        prior_steps: int,
        **network: Any,
    ) -> None:
        super().__init__(model, data, **network)
        self.trainer = GroupTrainer(self.gaussians, DIVERGENCES[divergence], lam, group_lr)
        self.rounds, self.group_steps, self.prior_steps = rounds, group_steps, prior_steps
        groups, self.rows_by_group = data.train.groups.cpu().sort(stable=True)
        self.sizes = groups.unique_consecutive(return_counts=True)[1]
        self.sampled = min(sampled_groups, len(self.sizes))
        weights = (1 / (len(self.sizes) * self.sizes)).repeat_interleave(self.sizes)
        mix = data.train.labels.cpu()[self.rows_by_group].bincount(weights)
        self.constant_loss = float(torch.special.entr(mix).sum())

    @classmethod
    def settle_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        if (name := options["divergence"]) not in DIVERGENCES:
            raise ValueError(f"divergence must be {' or '.join(DIVERGENCES)}, not {name!r}")
        lam = DIVERGENCES[name].default_lam if options["lam"] is None else options["lam"]
        check_number("lam", lam, zero=True)
        check_number("group_lr", options["group_lr"])
        for count in ("sampled_groups", "rounds", "prior_steps"):
            check_count(count, options[count])
        check_count("group_steps", options["group_steps"], MAX_GROUP_STEPS)
        return super().settle_options(options) | {"lam": lam}

    def optimizer(self, lr: float) -> torch.optim.Optimizer:
        return torch.optim.Adagrad([self.gaussians.gaussian], lr=lr)

    def steps_in_pass(self, batch_size: int) -> int:
        return self.rounds * self.prior_steps

    def steps(self, plan: EpochPlan) -> Iterator[Losses]:
        # A round keeps the noise of every step. Rows repeat, so a small table does not bound it.
        most = MAX_NOISE // (self.group_steps * self.draws * sum(self.gaussians.sizes[1:]))
        if plan.batch_size > most:
            raise ValueError(
                f"batch_size is the rows that fams draws from each group; with these layers, draws "
                f"and group_steps it can be at most {most:,}, not {plan.batch_size:,}"
            )
        for _ in range(self.rounds):
            centre, loss = self._train_groups(plan)
            for _ in range(self.prior_steps):
                yield self.trainer.divergence(centre, self.gaussians.gaussian), {"loss": loss}

    def warnings(self, history: Sequence[Epoch]) -> list[str]:
        if (loss := history[-1]["loss"]) < STUCK_SHARE * self.constant_loss:
            return []
        return [
            f"the group models have hardly learned: their loss is {loss:.3f}, and a constant "
            f"prediction's is {self.constant_loss:.3f}. If other methods do learn, lower group_lr "
            f"or lam (the default for this divergence is {self.trainer.divergence.default_lam})."
        ]

    def draw_round(self, rows: int) -> Tensor:
        """[sampled groups, rows] of training rows. Groups are equally likely, and none repeats."""
        chosen = torch.randperm(len(self.sizes))[: self.sampled, None]
        places = torch.randint(2**62, (self.sampled, rows)) % self.sizes[chosen]
        return self.rows_by_group[(self.sizes.cumsum(0) - self.sizes)[chosen] + places]

    def _train_groups(self, plan: EpochPlan) -> tuple[Tensor, Tensor]:
        """One round of the lower level: the centre of the sampled groups, and their mean loss."""
        rows, divergence = plan.batch_size, self.trainer.divergence
        prior = self.gaussians.gaussian.detach()
        noises = [self.gaussians.noise(self.draws, rows) for _ in range(self.group_steps)]
        moments, loss = torch.zeros_like(prior, dtype=torch.float64), prior.new_zeros(())
        batches = plan.batches(self.draw_round(rows).flatten())  # one for each group
        while chunk := list(islice(batches, self.trainer.chunk_size(self.draws, rows))):
            posteriors, chunk_loss = self._train_chunk(chunk, noises)
            moments += divergence.moments(posteriors).sum(0)
            loss += chunk_loss * len(posteriors)
        return divergence.centre(moments / self.sampled).to(prior.dtype), loss / self.sampled

    def _train_chunk(self, chunk: list[Batch], noises: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        """A group's Gaussian and Adagrad's sums wait in main memory, and visit the device here."""
        prior = self.gaussians.gaussian.detach()
        groups = torch.stack([batch.groups[0] for batch in chunk]).tolist()
        keys = [f"group.{group}" for group in groups]
        state = prior.new_zeros(2, len(keys), *prior.shape)
        for index, key in enumerate(keys):
            if key in self.workspace:
                state[:, index] = self.workspace[key]
            else:  # A group starts from the prior of the round that first samples it.
                state[0, index] = prior
        inputs = torch.stack([self.features(batch) for batch in chunk])
        labels = torch.stack([batch.labels for batch in chunk])
        loss = self.trainer.train(state[0], state[1], inputs, labels, noises)
        for index, key in enumerate(keys):
            self.workspace[key] = state[:, index].to("cpu", copy=True)
        return state[0], loss
