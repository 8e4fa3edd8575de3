"""Checks the risk-coverage areas against MAPIE and TorchUncertainty, which must be installed."""

import torch
from mapie.metrics.uncertainty import auarc
from torch_uncertainty.metrics.classification import AUGRC, AURC, CovAtxRisk, RiskAtxCov

import fairsel_fast as fs


def main() -> None:
    torch.manual_seed(0)
    probs = (torch.randn(5000, 4, dtype=torch.float64) * 2).softmax(1)  # Generated, with no ties.
    labels = probs.multinomial(1)[:, 0]
    audit = fs.Audit(labels, probs=probs)
    confidence, predictions = probs.max(1)
    right = (predictions == labels).long().numpy()
    by_their_rule = audit.risk_areas("torch-uncertainty")
    pairs = {
        "MAPIE auarc": (audit.areas().accuracy_area, auarc(right, confidence.numpy())),
        "TorchUncertainty AURC": (by_their_rule.aurc, AURC()(probs, labels)),
        "TorchUncertainty AUGRC": (by_their_rule.augrc, AUGRC()(probs, labels)),
        "TorchUncertainty RiskAtxCov": (audit.risk_at(0.8), RiskAtxCov(0.8)(probs, labels)),
        "TorchUncertainty CovAtxRisk": (audit.coverage_at(0.1), CovAtxRisk(0.1)(probs, labels)),
    }
    for name, (ours, theirs) in pairs.items():
        difference = abs(ours - float(theirs))
        print(f"{name}: {ours:.9f}, differing by {difference:.1e}")
        assert difference < 1e-6  # TorchUncertainty sums in float32.


if __name__ == "__main__":
    main()
