"""Table 2 of Lee, Bu et al., "Fair Selective Classification via Sufficiency" (ICML 2021)."""

from fairsel_fast.training.comparison_results import Published
from fairsel_fast.training.settings import Settings

PAPER_LAM = 0.7
TABLE_2 = {
    "adult": {"erm": (0.931, 0.220), "dro": (0.911, 0.116), "sufficiency": (0.887, 0.021)},
    "celeba": {"erm": (0.852, 0.094), "dro": (0.965, 0.018), "sufficiency": (0.975, 0.013)},
    "civilcomments": {"erm": (0.888, 0.026), "dro": (0.944, 0.013), "sufficiency": (0.943, 0.010)},
    "chexpert": {"erm": (0.929, 0.064), "dro": (0.933, 0.080), "sufficiency": (0.934, 0.031)},
}


def published(settings: Settings) -> Published | None:
    """The paper's areas for this data set, method and λ, if it gives any."""
    areas = TABLE_2.get(settings.dataset, {}).get(settings.method)
    if areas is None or settings.method_options.get("lam", PAPER_LAM) != PAPER_LAM:
        return None
    return Published(*areas)
