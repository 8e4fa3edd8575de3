"""Signatures that list the keywords which a function takes through ``**``.

A module with public functions also imports `annotations` from `__future__`, so that `help()` shows
each type as the source writes it. NumPy's `ArrayLike` alone would expand to 300 characters.
"""

from collections.abc import Callable, Collection
from inspect import Parameter, signature
from typing import Any, TypeVar, is_typeddict

Function = TypeVar("Function", bound=Callable[..., Any])


def keywords_of(
    *sources: Any, without: Collection[str] = (), varies: bool = False
) -> Callable[[Function], Function]:
    """Shows the optional keywords of `sources` in place of the decorated function's ``**``.

    A source is a TypedDict, or the callable that the keywords are passed on to. The function is
    not wrapped: only its `__signature__` is set, which `help()` and notebooks read. If the keywords
    and their defaults depend on other arguments, `varies` keeps the ``**`` and hides the defaults.
    """

    def decorate(function: Function) -> Function:
        own = signature(function)
        *named, rest = own.parameters.values()
        shown = {parameter.name: parameter for parameter in named}
        for name, default, hint in (keyword for each in sources for keyword in _keywords(each)):
            if name not in shown and name not in without and (varies or default is not rest.empty):
                # A type that was evaluated has lost its short name, and is left out.
                text = hint if isinstance(hint, str) else rest.empty
                value = ... if varies else default
                shown[name] = Parameter(name, rest.KEYWORD_ONLY, default=value, annotation=text)
        parameters = [*shown.values(), rest] if varies else list(shown.values())
        vars(function)["__signature__"] = own.replace(parameters=parameters)
        return function

    return decorate


def _keywords(source: Any) -> list[tuple[str, Any, Any]]:
    if is_typeddict(source):
        hints = source.__annotations__.items()
        return [(name, None, getattr(hint, "__forward_arg__", hint)) for name, hint in hints]
    return [(x.name, x.default, x.annotation) for x in signature(source).parameters.values()]
