"""The search for slices: its speed beside pysubgroup's, its false alarms, and a real text model.

python benchmarks/slices.py speed | level | posts hatexplain.parquet
"""

import sys
import time

import numpy as np
import pandas as pd
import torch

import fairsel_fast as fs


def generated(rows, seed, excess, cluster_size=1):
    """Four columns of numbers and four of categories. The error rate is 15% outside one slice."""
    random, units = np.random.default_rng(seed), rows // cluster_size
    frame = pd.DataFrame({f"x{at}": random.normal(size=units) for at in range(4)})
    for at, size in enumerate([2, 5, 9, 20]):
        frame[f"c{at}"] = random.choice([f"v{value}" for value in range(size)], units)
    planted = ((frame.x0 > 0) & (frame.c0 == "v1") & (frame.c1 == "v2")).to_numpy()
    labels, wrong = random.integers(2, size=units), random.random(units) < 0.15 + excess * planted
    logits = (2 * (labels ^ wrong) - 1) * random.exponential(2, units)
    ids = np.arange(units).repeat(cluster_size)
    return frame.iloc[ids], labels[ids], logits[ids], ids if cluster_size > 1 else None


def timed(name, call):
    start = time.perf_counter()
    found = call()
    print(f"{name}: {time.perf_counter() - start:.2f} s; {found}", flush=True)


def speed():
    import pysubgroup as ps

    torch.set_num_threads(2)
    frame, labels, logits, _ = generated(1_000_000, 0, 0.2)

    def ours(rates=None):
        return [x.where for x in fs.Audit(labels, logits=logits).slices(frame, rates=rates)]

    def theirs():
        """Its beam search and its Apriori are slower on these rows."""
        data = frame.assign(wrong=(logits > 0) != labels)
        selectors = ps.create_selectors(data, nbins=10, ignore=["wrong"])
        target, quality = ps.BinaryTarget("wrong", True), ps.StandardQF(0.5)
        task = ps.SubgroupDiscoveryTask(data, target, selectors, quality, 8, depth=3)
        return ps.DFS().execute(task).to_descriptions()[0][1]

    for name in "first call", "second call", "third call":
        timed(f"nine rates, {name}", ours)
    timed("error at two coverages", lambda: ours(["error"]))
    score = (frame.x0 + frame.x1 * frame.x2 + frame.x3 * (frame.c0 == "v1")).to_numpy()
    noisy = score + np.random.default_rng(1).logistic(size=len(score)) > 0
    timed("slices everywhere", lambda: len(fs.Audit(noisy, logits=score).slices(frame)))
    timed("pysubgroup's DFS, error alone", theirs)


def level(searches=200):
    for excess, cluster_size in (0, 1), (0, 10), (0.2, 1):
        gaps = []
        for seed in range(searches):
            frame, labels, logits, ids = generated(10_000, seed, excess, cluster_size)
            found = fs.Audit(labels, logits=logits, clusters=ids).slices(frame, seed=seed)
            gaps += [x.value - x.others for x in found[:1]]
        print(
            f"excess {excess}, clusters of {cluster_size}: {len(gaps)} of {searches} name a slice"
        )
        if excess:
            print(f"mean gap of the first: {np.mean(gaps):.3f}")


def posts(path):
    from real_models import model_and_inputs

    rows = pd.read_parquet(path).sample(frac=1, random_state=0)
    fitted, rows = rows[: len(rows) // 3], rows[len(rows) // 3 :]
    model, texts = model_and_inputs(fitted, ["text"], 0)
    logits = model.fit(texts, fitted["label"]).decision_function(rows["text"])
    audit = fs.Audit(rows["label"].to_numpy(), logits=logits)
    for rates in None, ["fpr"]:
        for seed in range(5):
            found = audit.slices(rows[["text"]], rates=rates, seed=seed)
            print(
                rates, seed, [f"{x.where}: {x.figure} {x.value:.2f}, {x.others:.2f}" for x in found]
            )


if __name__ == "__main__":
    {"speed": speed, "level": level, "posts": posts}[sys.argv[1]](*sys.argv[2:])
