"""The `fairsel` command. Each command imports torch only once it runs, so help is quick."""

import traceback
from collections import Counter
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from fairsel_fast import __version__
from fairsel_fast.cli.audit import audit
from fairsel_fast.cli.bench import bench
from fairsel_fast.cli.calibrate import calibrate
from fairsel_fast.cli.compare import compare
from fairsel_fast.cli.info import info
from fairsel_fast.cli.mend import mend
from fairsel_fast.cli.output import exit_on_failure
from fairsel_fast.cli.predict import predict
from fairsel_fast.cli.tally import tally
from fairsel_fast.cli.threshold import threshold
from fairsel_fast.cli.train import train

__all__ = ["main"]


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Typer's help would show <bool> after a flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


def _contradicts_itself(flag: Any, times: int, args: list[str]) -> bool:
    """Whether a flag that holds one value was given different ones. Only the last would count."""
    if flag.is_flag:
        return all(set(args) & set(names) for names in (flag.opts, flag.secondary_opts))
    values = [value for name, value in pairwise(args) if name in flag.opts]
    return not flag.multiple and values != values[:1] * times


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        words = [x for arg in args for x in (arg.split("=", 1) if arg[:2] == "--" else [arg])]
        for flag, times in Counter(given).items():
            if times > 1 and _contradicts_itself(flag, times, words):
                problem = f"{flag.opts[0]} was given more than once, but takes one value"
                typer.echo(f"Error: {problem}", err=True)
                raise typer.Exit(2)
        return super().parse_args(ctx, args)


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with exit_on_failure():  # This prints the help and the version.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with exit_on_failure():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Group,
    help="Fair selective classification: audit predictions, and train models that abstain fairly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (audit, tally, threshold, calibrate, mend, train, compare, predict, bench, info):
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
    try:
        app(prog_name="fairsel")
    except Exception:  # Python would exit with 1, which a pipeline reads as a failed gate.
        traceback.print_exc()
        raise SystemExit(3) from None
