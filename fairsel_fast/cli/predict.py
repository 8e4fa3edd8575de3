"""`fairsel predict`."""

from pathlib import Path
from typing import Annotated

import typer

from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json
from fairsel_fast.cli.progress import reporting


def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder from `train` or `mend`.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of new rows.")],
    out: Annotated[Path, typer.Option(metavar="NEW_FILE", help="A CSV or Parquet file to write.")],
    threshold: Annotated[
        float | None, typer.Option(help="Abstain on rows whose confidence is below this.")
    ] = None,
    rule: Annotated[
        Path | None,
        typer.Option(metavar="RULE.json", help="Decide by a rule from `fairsel threshold --save`."),
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="Where the run's pretrained model is, if it has moved.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="a GPU if there is one")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Apply a saved run or remedy to new rows."""
    from fairsel_fast.report.rules import decided_line
    from fairsel_fast.training import predict_file

    with exit_on_bad_input(), reporting() as reporter:
        counts = predict_file(
            run,
            file,
            out,
            threshold=threshold,
            rule=rule,
            encoder=encoder,
            device=device,
            on_progress=reporter.advance,
        )
    if as_json:
        print_json({**counts, "out": str(out)})
        return
    decided = "" if rule is None else f": {decided_line(counts)}"
    typer.echo(f"Wrote {counts['rows']:,} rows to {out}{decided}")
    if threshold is not None:
        typer.echo(f"Accepted {counts['accepted']:,}, a coverage of {counts['coverage']:.4f}")
