"""The summary and the figures that a comparison leaves beside its runs."""

import json
from pathlib import Path

from fairsel_fast.data.files import atomic
from fairsel_fast.training.comparison_results import FORMAT, Comparison

SUMMARY = "comparison.json"
PICTURES = {name: f"{name}.png" for name in ("accuracy", "precision", "margins", "tradeoff")}
DPI = 130


def check_folder(folder: Path) -> None:
    """Only an earlier comparison's files may be replaced, since its runs can make them again."""
    taken = [name for name in (SUMMARY, *PICTURES.values()) if (folder / name).exists()]
    if taken and not _is_summary(folder / SUMMARY):
        raise ValueError(
            f"{folder / taken[0]} would be replaced, and no comparison of this release wrote it; "
            "name another folder"
        )


def save_comparison(comparison: Comparison, folder: Path | str) -> None:
    """Write the summary and the four figures."""
    from fairsel_fast.report.figures import comparison_figures  # Matplotlib is slow to import.

    folder = Path(folder)
    check_folder(folder)
    figures = comparison_figures(comparison)
    folder.mkdir(parents=True, exist_ok=True)
    # First, since it is what marks the pictures as a comparison's own.
    with atomic(folder / SUMMARY) as partial:
        text = json.dumps(comparison.to_dict(), indent=2, allow_nan=False)
        partial.write_text(text + "\n", encoding="utf-8")
    for name, file in PICTURES.items():
        with atomic(folder / file) as partial:
            figures[name].savefig(partial, format="png", dpi=DPI)


def _is_summary(path: Path) -> bool:
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(summary, dict) and summary.get("format") == FORMAT and "results" in summary
