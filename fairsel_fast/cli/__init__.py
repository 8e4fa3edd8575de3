"""The `fairsel` command. Each command imports torch only once it runs, so help is quick."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from fairsel_fast import __version__
from fairsel_fast.cli.audit import audit
from fairsel_fast.cli.calibrate import calibrate
from fairsel_fast.cli.compare import compare
from fairsel_fast.cli.info import info
from fairsel_fast.cli.predict import predict
from fairsel_fast.cli.threshold import threshold
from fairsel_fast.cli.train import train

__all__ = ["main"]


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Typer's help would show <bool> after a flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Fair selective classification: audit predictions, and train models that abstain fairly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (audit, threshold, calibrate, train, compare, predict, info):
    app.command(cls=_Command)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fairsel {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="fairsel")
