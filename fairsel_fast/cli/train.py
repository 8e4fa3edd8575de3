"""`fairsel train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from fairsel_fast.cli import options
from fairsel_fast.cli.output import JsonFlag, exit_on_bad_input, print_json, show, warn
from fairsel_fast.cli.progress import reporting

EPOCH_FIGURES = {
    "loss": "loss",
    "penalty": "penalty",
    "validation_accuracy_area": "validation accuracy area",
    "validation_precision_gap_area": "gap area",
}


def train(
    dataset: options.Dataset,
    method: Annotated[
        str, typer.Option(help="sufficiency, erm, dro, fams, snn or eiil.")
    ] = "sufficiency",
    seed: Annotated[int, typer.Option(help="Seeds the weights and the order of rows.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder.", show_default="under runs/")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with this run if it was begun before.")
    ] = False,
    lam: options.Lam = None,
    balance: options.Balance = None,
    schedule: options.Schedule = None,
    head_lr: options.HeadLr = None,
    lr: options.Lr = None,
    batch_size: options.BatchSize = None,
    epochs: options.Epochs = None,
    device: options.Device = None,
    precision: options.Precision = None,
    workers: options.Workers = None,
    divergence: options.Divergence = None,
    sampled_groups: options.SampledGroups = None,
    rounds: options.Rounds = None,
    group_lr: options.GroupLr = None,
    hidden: options.Hidden = None,
    irm_weight: options.IrmWeight = None,
    data: options.Data = None,
    validation: options.Validation = True,
    limit: options.Limit = None,
    encoder: options.Encoder = None,
    image_size: options.ImageSize = None,
    unknown: options.Unknown = None,
    reviewers: options.Reviewers = None,
    label: options.Label = None,
    group: options.Group = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    categories: options.Categories = None,
    texts: options.Texts = None,
    split: options.SplitColumn = None,
    positive: options.Positive = None,
    unknown_groups: options.UnknownGroups = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, measure it on the test split, and save the run."""
    # Every other parameter is a keyword of make_settings.
    flags = {name: x for name, x in locals().items() if name not in ("out", "resume", "as_json")}

    from fairsel_fast import training
    from fairsel_fast.report.tables import areas_report
    from fairsel_fast.training.comparison.results import option_texts
    from fairsel_fast.training.distributed import is_main_process
    from fairsel_fast.training.folder import default_folder

    with exit_on_bad_input(), reporting(quiet=not is_main_process()) as reporter:
        settings = options.settings_from_flags(**flags)
        out = out or default_folder(settings, resume)
        run = training.train(
            settings,
            out=out,
            resume=resume,
            on_epoch=lambda epoch: reporter.say(_summary(epoch, settings.epochs)),
            on_progress=reporter.advance,
        )
    if not is_main_process():
        return

    for warning in run.warnings:
        warn(warning)
    result = run.to_dict()
    if as_json:
        print_json({**result, "run": str(out)})
        return
    extra = {"Sufficiency gap": run.test.sufficiency_gap}
    for name, value in (result["reweighted"] or {}).items():
        extra[f"Reweighted {name.replace('_', ' ')}"] = float("nan") if value is None else value
    show(Text(f"Test split of {settings.name}, trained with {method}", style="bold"))
    if settings.method_options:
        show(Text(f"Options: {', '.join(option_texts(settings.method_options.items()))}"))
    typer.echo()
    show(areas_report(run.test.areas, extra))
    typer.echo(f"Trained in {run.train_seconds:.1f} s. Saved in {out}")


def _summary(epoch: dict[str, Any], epochs: int) -> str:
    figures = [
        f"{title} {'undefined' if epoch[key] is None else format(epoch[key], '.3f')}"
        for key, title in EPOCH_FIGURES.items()
        if key in epoch
    ]
    return f"Epoch {epoch['epoch']}/{epochs}: {', '.join(figures)}"
