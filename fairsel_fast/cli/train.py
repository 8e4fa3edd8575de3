"""`fairsel train`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn


def _option(text: str, default: str) -> Any:
    """An option whose default belongs to the recipe or the method, and is only quoted here."""
    return typer.Option(help=text, show_default=default)


def train(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="adult or spurious.")],
    method: Annotated[str, typer.Option(help="sufficiency, erm or dro.")] = "sufficiency",
    lam: Annotated[float | None, _option("The weight of the sufficiency penalty.", "0.7")] = None,
    schedule: Annotated[str | None, _option("joint or alternating.", "joint")] = None,
    head_lr: Annotated[float | None, _option("The group heads' learning rate.", "0.01")] = None,
    lr: Annotated[float | None, _option("The model's learning rate.", "0.001")] = None,
    batch_size: Annotated[int | None, _option("Rows in a step.", "128")] = None,
    epochs: Annotated[int | None, _option("Epochs to train.", "by data set")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the weights and the order of rows.")] = 0,
    device: Annotated[str | None, _option("cpu, cuda or cuda:N.", "cpu")] = None,
    data: Annotated[
        Path | None, _option("The folder with the data set's files.", "bundled")
    ] = None,
    validation: Annotated[bool, typer.Option(help="Keep rows aside for validation.")] = True,
    out: Annotated[Path | None, _option("A new or empty folder.", "under runs/")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, measure it on the test split, and save the run."""
    from fairsel_fast import training
    from fairsel_fast.report.tables import areas_report
    from fairsel_fast.training.folder import claim_folder, save_run

    common = _given(epochs=epochs, lr=lr, batch_size=batch_size, device=device, data=data)
    options = _given(lam=lam, schedule=schedule, head_lr=head_lr)
    with exit_on_bad_input():
        known = training.make_settings(dataset, method).method_options
        for name in [name for name in options if name not in known]:
            warn(f"--{name.replace('_', '-')} has no effect on {method}")
            del options[name]
        settings = training.make_settings(
            dataset, method, seed=seed, validation=validation, **common, **options
        )
        with claim_folder(settings, out) as folder:
            with _progress(f"{method} on {dataset}", settings.epochs) as advance:
                run = training.train(settings, on_epoch=advance)
            save_run(run, folder)

    for warning in run.warnings:
        warn(warning)
    if as_json:
        print_json({**run.to_dict(), "run": str(folder)})
    else:
        show(Text(f"Test split of {dataset}, trained with {method}\n", style="bold"))
        show(areas_report(run.test.areas, {"Sufficiency gap": run.test.sufficiency_gap}))
        typer.echo(f"Trained in {run.train_seconds:.1f} s. Saved in {folder}")


def _given(**flags: object) -> dict[str, object]:
    return {name: value for name, value in flags.items() if value is not None}


@contextmanager
def _progress(title: str, epochs: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """A bar that is drawn once an epoch, so that no thread competes with the loop."""
    progress = Progress(
        "{task.description}",
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.fields[losses]}",
        console=Console(stderr=True),
        auto_refresh=False,
    )
    task = progress.add_task(title, total=epochs, losses="")

    def advance(epoch: dict[str, float]) -> None:
        losses = " ".join(f"{name} {epoch[name]:.3f}" for name in list(epoch)[:2])
        progress.start()  # not earlier, or an empty bar would precede every error about the input
        progress.update(task, advance=1, losses=losses, refresh=True)

    try:
        yield advance
    finally:
        if progress.live.is_started:
            progress.stop()
