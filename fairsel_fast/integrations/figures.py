"""A logger or a model search can follow any one of these scalar metrics."""

# Each metric's entry says whether higher is better.
FIGURES = {
    "accuracy_area": True,
    "precision_gap_area": False,
    "precision_gap_coverage": True,
    "accuracy": True,
    "worst_group_accuracy": True,
}


def checked_figure(name: str) -> str:
    if name not in FIGURES:
        raise ValueError(f"figure must be one of {', '.join(FIGURES)}, not {name!r}")
    return name
