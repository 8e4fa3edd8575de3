"""The `fairsel` command. Each command imports torch only once it runs, so help is quick."""

import typer

from fairsel_fast.cli.audit import audit
from fairsel_fast.cli.calibrate import calibrate
from fairsel_fast.cli.compare import compare
from fairsel_fast.cli.info import info
from fairsel_fast.cli.predict import predict
from fairsel_fast.cli.threshold import threshold
from fairsel_fast.cli.train import train

__all__ = ["main"]

app = typer.Typer(
    help="Fair selective classification: audit predictions, and train models that abstain fairly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(audit)
app.command()(threshold)
app.command()(calibrate)
app.command()(train)
app.command()(compare)
app.command()(predict)
app.command()(info)


def main() -> None:
    app(prog_name="fairsel")
