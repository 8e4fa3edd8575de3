"""Flags that several commands share are declared once, as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def takes_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees the fields of the command's dataclass parameter, and the command an instance."""
    own = inspect.signature(command).parameters.values()
    (shared,) = (each for each in own if is_dataclass(each.annotation))
    flags = inspect.signature(shared.annotation).parameters
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for parameter in own
        for each in (flags.values() if parameter is shared else [parameter])
    ]

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        given[shared.name] = shared.annotation(**{name: given.pop(name) for name in flags})
        command(**given)

    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
