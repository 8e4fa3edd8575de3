"""Rules and calibrators on disk: strict JSON that names its format and version."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from fairsel_fast.common.atomic import write_text

T = TypeVar("T")
MAX_BYTES = 2**28
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}


def save_json(path: Path | str, name: str, version: int, content: Mapping[str, Any]) -> None:
    """Write `content` under the format `name`. A failure leaves an earlier file whole."""
    path = Path(path)
    text = json.dumps({"format": name, "version": version, **content}, indent=2, allow_nan=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text + "\n")


def load_json(path: Path | str, name: str, version: int, build: Callable[[dict[str, Any]], T]) -> T:
    """What `build` makes of a file of the format `name`, in `version` or an earlier one.

    `build` need not guard its look-ups: whatever it raises is reported as damage to the file.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is not a {name} file: it is larger than {MAX_BYTES:,} bytes")
    try:
        content = json.loads(path.read_bytes(), parse_constant=_refuse, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a {name} file, or is damaged: {error}") from error
    saved_format = content.get("format") if isinstance(content, dict) else None
    if saved_format != name:
        other = f", but a {saved_format!r} file" if isinstance(saved_format, str) else ""
        raise ValueError(f"{path} is not a {name} file{other}")
    saved = content.get("version")
    if type(saved) is not int or not 1 <= saved <= version:
        raise ValueError(f"{path} has version {saved!r}, and this release reads up to {version}")
    try:
        return build(content)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def number_to_json(value: float) -> float | str:
    """JSON has no infinities, so they are stored as "inf" and "-inf"."""
    return str(value) if math.isinf(value) else value


def number_from_json(value: object) -> float:
    if isinstance(value, str) and value in _INFINITIES:
        return _INFINITIES[value]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, not {value!r}")
    return float(value)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not valid JSON")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} appears twice")
        content[key] = value
    return content
