"""A scikit-learn classifier, and the coverage metrics of any such classifier."""

from fairsel_fast.data.extras import require

require("sklearn", "sklearn")

from fairsel_fast.integrations.sklearn.classifier import FairSelectiveClassifier  # noqa: E402
from fairsel_fast.integrations.sklearn.scoring import CoverageScorer, audit  # noqa: E402

__all__ = ["CoverageScorer", "FairSelectiveClassifier", "audit"]
