"""What the commands share: results go to standard output, and all else to standard error."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType

from fairsel_fast.common.errors import is_interrupt

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def print_json(result: Mapping[str, Any]) -> None:
    typer.echo(json.dumps(result, indent=2, allow_nan=False))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1.


def show(report: RenderableType) -> None:
    _Console().print(report)


def warn(message: str) -> None:
    typer.echo(f"Warning: {message}", err=True)


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ModuleNotFoundError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from error


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """Around a whole command, for what can go wrong anywhere, even while it prints."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except (OSError, UnicodeError, MemoryError) as error:
        _abandon_output()
        if isinstance(error, BrokenPipeError):  # As after `| head`, which needs no word.
            raise typer.Exit(141) from error
        is_printing = isinstance(error, OSError) and error.errno and not error.filename
        cause = f"cannot write to standard output: {error}" if is_printing else str(error)
        with suppress(OSError):
            typer.echo(f"Error: {cause or 'out of memory'}", err=True)
        raise typer.Exit(2) from error
    except Exception as error:
        if is_interrupt(error):
            raise typer.Exit(130) from error
        raise


def _abandon_output() -> None:
    """Python flushes once more as it exits, and would report the same failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
