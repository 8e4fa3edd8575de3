"""Finding a data set that the user has downloaded."""

from collections.abc import Sequence
from pathlib import Path


def find_download(dataset: str, path: Path | None, layouts: Sequence[str]) -> Path:
    """The file `path`, or else the first of `layouts` that is in the folder `path`."""
    if path is None:
        raise ValueError(f"{dataset} is not bundled; download it, and name its folder with --data")
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    for candidate in (path, *(path / layout for layout in layouts)):
        if candidate.is_file():
            return candidate
    raise ValueError(f"found no copy of {dataset} in {path}; looked for {', '.join(layouts)}")
