"""The summary and the figures that a comparison leaves beside its runs."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairsel_fast.common.atomic import atomic
from fairsel_fast.training.comparison.results import FORMAT, Comparison

SUMMARY = "comparison.json"
# A summary that does not list its pictures came with these.
_UNLISTED = ("accuracy", "precision", "margins", "tradeoff")
PICTURES = {name: f"{name}.png" for name in (*_UNLISTED, "sufficiency", "subgroups", "reliability")}
DPI = 130


def check_folder(folder: Path) -> None:
    """Only an earlier comparison's files may be replaced, since its runs can make them again."""
    taken = [name for name in (SUMMARY, *PICTURES.values()) if (folder / name).exists()]
    own = _own_files(folder / SUMMARY)
    if taken := [name for name in taken if name not in own]:
        raise ValueError(
            f"{folder / taken[0]} would be replaced, and no comparison of this release wrote it; "
            "name another folder"
        )


def summary_of(comparison: Comparison) -> dict[str, Any]:
    return comparison.to_dict() | {"pictures": list(PICTURES.values())}


def save_comparison(comparison: Comparison, folder: Path | str) -> None:
    """Write the summary and the figures."""
    from fairsel_fast.report.figures import comparison_figures  # Matplotlib is slow to import.

    folder = Path(folder)
    check_folder(folder)
    figures = comparison_figures(comparison)
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(summary_of(comparison), indent=2, allow_nan=False)
    # None is replaced until all are written. The summary goes in first, as the stack unwinds,
    # since it is what marks the pictures as a comparison's own.
    with ExitStack() as files:
        for name, file in PICTURES.items():
            figures[name].savefig(files.enter_context(atomic(folder / file)), format="png", dpi=DPI)
        files.enter_context(atomic(folder / SUMMARY)).write_text(text + "\n", encoding="utf-8")


def _own_files(path: Path) -> list[str]:
    """The files that the summary at `path` vouches for, if it is one."""
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return []
    if not (isinstance(summary, dict) and summary.get("format") == FORMAT and "results" in summary):
        return []
    listed = summary.get("pictures")
    return [SUMMARY, *(listed if isinstance(listed, list) else (PICTURES[x] for x in _UNLISTED))]
