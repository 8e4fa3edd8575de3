"""What three ranks do for test_several_ranks.py. Each saves what it found as JSON.

They are started by torchrun's own launcher, but forked, so that the libraries load only once.
"""

import json
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import evaluate_with_torchrun
import lightning
import torch
import torch.distributed as dist
import with_hugging_face
import with_lightning
from generated_rows import generate
from torch.distributed.launcher import LaunchConfig, elastic_launch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics import MetricCollection
from torchmetrics.utilities.exceptions import TorchMetricsUserError

import fairsel_fast as fs
from fairsel_fast.integrations.torchmetrics import CoverageMetric, TalliedCoverageMetric
from fairsel_fast.metrics.result import json_value

LOGITS = torch.tensor([3, -2, 1 + 1e-12, 1, 2], dtype=torch.float64)
LABELS, GROUPS = torch.tensor([1, 1, 1, 0, 0]), ["b", "c", "b", "a", "c"]
SHARDS = [slice(0, 3), slice(3, 5), None]  # The last rank never calls update.


def filled(rank, **options):
    metric = CoverageMetric("logits", **options)
    if rows := SHARDS[rank]:
        metric.update(LOGITS[rows].to(torch.float16 if rank else None), LABELS[rows], GROUPS[rows])
    return metric


def refusal(call):
    try:
        call()
    except (TorchMetricsUserError, ValueError) as error:
        return str(error)


def uneven_shards(rank):
    found = {"whole": fs.coverage_areas(LABELS, GROUPS, logits=LOGITS)}
    metric = filled(rank)
    if rank == 0:
        found["unsynced"] = [refusal(metric.compute), refusal(metric.audit)]
        found["local"] = filled(rank, sync_on_compute=False).compute()
    with metric.sync_context():
        found["synced"] = metric.audit().areas()
        found["update_while_synced"] = refusal(lambda: metric.update([1.0], [1], ["a"]))
    found["after_unsync"] = refusal(metric.compute)

    collection = MetricCollection([filled(rank, sync_on_compute=True)])
    found["first"] = collection.compute()
    if rank == 1:
        collection.update([5.0], [1], groups=["a"])
    found["second"] = collection.compute()
    found["nobody"] = CoverageMetric("logits", sync_on_compute=True).compute()
    found["step"] = CoverageMetric("logits", dist_sync_on_step=True)([1.0] * rank, [1] * rank)

    sharing = MetricCollection({name: CoverageMetric("logits") for name in "ab"})
    sharing.update([1.0], [1])
    synced = sharing["b"]
    synced.sync()
    for _ in range(2):  # The second time, the collection hands b the rows of a.
        sharing.values(copy_state=False)
    found["sharing"] = synced.compute()

    pair = dist.new_group([1, 2])
    if rank:
        found["pair"] = filled(rank, sync_on_compute=True, process_group=pair).compute()
    unlike = CoverageMetric("logits")
    unlike.update([1.0], [1], weights=[2] if rank else None)
    return found | {"unlike": refusal(unlike.sync)}


def identities_and_weights(rank):
    random = torch.Generator().manual_seed(0)
    logits, weights, draws = torch.rand(3, 100, dtype=torch.float64, generator=random)
    labels, shares = draws < logits, torch.rand(100, 9, generator=random)
    shares[90:, 3] = torch.nan
    metric, rows = CoverageMetric("probs"), [slice(0), slice(70), slice(70, None)][rank]
    members = fs.Identities(shares[rows], cut=0.5)
    metric.update(logits[rows], labels[rows], members, weights=weights[rows])
    metric.sync()
    whole = fs.Audit(labels, fs.Identities(shares, cut=0.5), probs=logits, weights=weights)
    return [[audit.areas(), audit.bias_aucs()] for audit in (metric.audit(), whole)]


def summed_counts(rank):
    data, rows = generate(500, seed=1).datasets, [slice(0), slice(70), slice(70, None)][rank]
    columns = data["inputs"][:, 0], data["labels"], data["groups"]
    metric = TalliedCoverageMetric("logits", 2, sync_on_compute=True)
    whole = TalliedCoverageMetric("logits", 2, sync_on_compute=False)
    whole.update(*columns)
    if rank:
        metric.update(*(column[rows] for column in columns))
    return [metric.compute(), whole.compute()]


def padding_without_ids(rank):
    found = {}
    for size in 30, 31, 32:
        rows, metric = generate(size, 0), CoverageMetric("logits")
        for batch in DataLoader(rows, 4, sampler=DistributedSampler(rows)):
            metric.update(batch["inputs"][:, 0], batch["labels"], batch["groups"])
        with warnings.catch_warnings(record=True, action="always") as caught:
            metric.sync()
        found[size] = [str(warning.message) for warning in caught]
    return found


def torchrun_example(rank):
    data = generate(5003, seed=2).datasets
    logits = evaluate_with_torchrun.model(data["inputs"])
    draws = {"resamples": 200, "permutations": 200}
    whole = fs.coverage_areas(data["labels"], data["groups"], logits=logits, **draws)
    return [evaluate_with_torchrun.main(), whole]


def trained(model, features, data, logged):
    """The weights, and what this rank alone finds on all the validation rows."""
    labels, groups, heads = data["labels"], data["groups"], model.head.regularizer
    logits = {
        "output": model.head(features).logits,
        "heads": (features * heads.weight[groups, 0]).sum(1) + heads.bias[groups, 0],
    }
    losses = {name: cross_entropy(z, labels.float()) for name, z in logits.items()}
    areas = fs.coverage_areas(labels, groups, logits=logits["output"])
    return {"state": model.state_dict(), "losses": losses, "areas": areas, "logged": logged}


def lightning_example(rank):
    trainer, data = with_lightning.main(), generate(1001, seed=2).datasets
    model = trainer.lightning_module.cpu()
    found = trained(model, model.featurizer(data["inputs"]), data, dict(trainer.callback_metrics))
    return found | {"steps": trainer.global_step}


class LogsTheMetricItself(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.area = CoverageMetric("logits", figure="accuracy_area", sync_on_compute=True)

    def validation_step(self, batch):
        self.area(batch["inputs"][:, 0], batch["labels"], ids=batch["ids"])
        self.log("area", self.area)


def logged_metric(rank):
    rows, module = generate(100, 0), LogsTheMetricItself()
    trainer = lightning.Trainer(accelerator="cpu", devices=3, logger=False)
    (logged,) = trainer.validate(module, DataLoader(rows, 16))
    whole = fs.Audit(rows.datasets["labels"], logits=rows.datasets["inputs"][:, 0]).areas()
    return [logged["area"], whole.accuracy_area, len(module.area.chunks)]


def hugging_face_example(rank):
    trainer, logged = with_hugging_face.main("trainer")
    model, data = trainer.model.cpu().eval(), trainer.eval_dataset.datasets
    features = model.encoder(data["input_ids"]).last_hidden_state.mean(1)
    return trained(model, features, data, logged) | {"steps": trainer.state.global_step}


CASES = [
    uneven_shards,
    identities_and_weights,
    summed_counts,
    padding_without_ids,
    torchrun_example,
    lightning_example,
    logged_metric,
    hugging_face_example,
]


def work():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    found = {case.__name__: json_value(case(rank)) for case in CASES}
    Path(f"{rank}.json").write_text(json.dumps(found))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=3,
        rdzv_backend="static",
        rdzv_endpoint=f"127.0.0.1:{sys.argv[1]}",
        rdzv_configs={"rank": 0},
        run_id="test",
        max_restarts=0,
        start_method="fork",
    )
    elastic_launch(config, work)()
