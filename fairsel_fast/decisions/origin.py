"""What a rule or a calibrator was made for, so that it is never applied to something else."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from fairsel_fast.common.wording import listed

ScoreColumns = Mapping[str, Sequence[str]]  # By keyword, in class order.
_TYPES = {"label_cut": (int, float), "identity_cut": (int, float), "by_label": bool}


@dataclass(frozen=True)
class Origin:
    """How the file was read, under the names of the flags."""

    label: str | None = None
    label_cut: float | None = None
    classes: tuple[str, ...] = ()  # The labels' words in class order, if they were words.
    group: tuple[str, ...] = ()
    unknown_group: tuple[str, ...] = ()
    identity: tuple[str, ...] = ()
    identity_cut: float | None = None
    by_label: bool = False
    bins: tuple[str, ...] = ()
    cluster: str | None = None
    model: str | None = None  # A digest of the weights, if the file was a run's own predictions.

    def to_dict(self) -> dict[str, Any]:
        return {key: list(x) if isinstance(x, tuple) else x for key, x in asdict(self).items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any] | None) -> "Origin | None":
        if saved is None:
            return None
        values: dict[str, Any] = {}
        for name, default in ((each.name, each.default) for each in fields(cls)):
            value = saved.get(name, default)
            if default == ():
                value = tuple(value and _names(value))
            elif value is not None and not isinstance(value, _TYPES.get(name, str)):  # type: ignore[arg-type]
                raise ValueError(f"{value!r} cannot be its {name}")
            values[name] = value
        return cls(**values)


def model_digest(folder: Path) -> str | None:
    """What tells one run's or remedy's weights from another's. None if the folder holds none."""
    for path in filter(Path.is_file, (folder / "weights.safetensors", folder / "calibrator.json")):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None


def frame_columns(scores: Mapping[str, Any]) -> dict[str, list[str]] | None:
    """The names of the classes' columns, where they come in a data frame."""
    columns = {key: list(map(str, getattr(value, "columns", ()))) for key, value in scores.items()}
    return {key: names for key, names in columns.items() if len(names) > 1} or None


def check_column_order(saved: ScoreColumns | None, given: ScoreColumns | None, noun: str) -> None:
    """Columns may have been renamed, but one that keeps its name must keep its class."""
    for keyword, names in (given or {}).items():
        before = list((saved or {}).get(keyword, ()))
        then, now = _class_of(before), _class_of(names)
        for name in (name for name in now if then.get(name, now[name]) != now[name]):
            if len(before) == len(names):
                raise ValueError(
                    f"the {noun} was made for the classes' columns in the order {listed(before)}, "
                    f"not {listed(list(names))}"
                )
            raise ValueError(
                f"the {noun} was made with {name!r} as the score of class {then[name]}, "
                f"not of class {now[name]}"
            )


def _class_of(names: Sequence[str]) -> dict[str, int]:
    """A lone column is the score of class 1."""
    return {name: at for at, name in enumerate(names, len(names) == 1)}


def columns_from_dict(saved: Any) -> dict[str, list[str]] | None:
    return {keyword: _names(names) for keyword, names in (saved or {}).items()} or None


def _names(saved: Any) -> list[str]:
    if not (isinstance(saved, list) and saved and all(isinstance(x, str) for x in saved)):
        raise ValueError(f"expected a list of column names, not {saved!r}")
    return saved
