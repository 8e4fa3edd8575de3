"""What does not come with the package: optional libraries, pretrained encoders and data sets."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error.name} is not installed; run: pip install "fairsel_fast[{extra}]"'
        ) from error


def encoder_name(given: str) -> str:
    """A hub name as it is, and a folder by a path that holds from anywhere."""
    return str(Path(given).absolute()) if Path(given).is_dir() else given


def unloadable(encoder: str, error: Exception) -> ValueError:
    cause = next(filter(None, str(error).splitlines()), type(error).__name__)
    return ValueError(
        f"cannot load the encoder {encoder!r}: {cause}\n"
        "Name a model on the Hugging Face hub, or a folder with its config.json and "
        "model.safetensors."
    )


def find_download(dataset: str, path: Path | None, layouts: Sequence[str], source: str) -> Path:
    """The file `path`, or else the first of `layouts` that is in the folder `path`.

    `source` says where the data set can be downloaded.
    """
    if path is None:
        raise ValueError(
            f"{dataset} is not bundled; download it from {source}, and name its folder with --data"
        )
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    for candidate in (path, *(path / layout for layout in layouts)):
        if candidate.is_file():
            return candidate
    raise ValueError(
        f"found no copy of {dataset} in {path}; looked for {', '.join(layouts)}. "
        f"Download it from {source}"
    )
