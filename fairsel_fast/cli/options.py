"""The flags of the commands that train. Defaults belong to the recipes, and are only quoted."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from fairsel_fast.cli.output import warn

# The repeatable flags, whose keywords in Python are plurals.
_FLAGS = {
    "features": "--feature",
    "categories": "--category",
    "texts": "--text",
    "unknown_groups": "--unknown-group",
}


def _panel(title: str) -> Callable[..., Any]:
    def option(text: str, default: str | bool = False, metavar: str | None = None) -> Any:
        return typer.Option(help=text, show_default=default, metavar=metavar, rich_help_panel=title)

    return option


training_option = _panel("Training")
_fams, _data = _panel("FAMS and its baselines"), _panel("Data")


def _column(text: str, *names: str, metavar: str = "COL") -> Any:
    return typer.Option(
        *names, help=text, show_default=False, metavar=metavar, rich_help_panel="Your own table"
    )


Dataset = Annotated[
    str,
    typer.Argument(
        metavar="DATASET",
        help="adult, adult-race-sex, spurious, many-groups, civilcomments, toxic-race, amazon, "
        "celeba, chexpert, or your own table: CSV, JSON Lines, NPZ, or Parquet as a file, a folder "
        "or a quoted pattern.",
    ),
]


@dataclass(frozen=True)
class TrainingFlags:
    """Each is a keyword of `make_settings`, or None to leave that at its default."""

    schedule: Annotated[str | None, training_option("joint or alternating.", "joint")] = None
    head_lr: Annotated[float | None, training_option("The group heads' learning rate.", "0.01")] = (
        None
    )
    lr: Annotated[float | None, training_option("The model's learning rate.", "by data set")] = None
    batch_size: Annotated[int | None, training_option("Rows in a step.", "by data set")] = None
    epochs: Annotated[int | None, training_option("Epochs to train.", "by data set")] = None
    device: Annotated[str | None, training_option("cpu, cuda or cuda:N.", "by data set")] = None
    precision: Annotated[
        str | None,
        training_option("float32, bfloat16 or float16.", "16 bits for images on a GPU"),
    ] = None
    workers: Annotated[int | None, training_option("Processes that read images.", "up to 8")] = None

    divergence: Annotated[str | None, _fams("wasserstein or kl.", "wasserstein")] = None
    sampled_groups: Annotated[int | None, _fams("Groups that train in a round.", "20")] = None
    rounds: Annotated[int | None, _fams("Rounds in an epoch.", "10")] = None
    group_lr: Annotated[float | None, _fams("The group models' learning rate.", "0.05")] = None
    hidden: Annotated[
        str | None, _fams("Hidden layers of fams and snn.", "by data set", metavar="N,N")
    ] = None
    irm_weight: Annotated[float | None, _fams("The weight of eiil's penalty.", "10")] = None

    data: Annotated[Path | None, _data("The folder with the data set's files.")] = None
    validation: Annotated[bool, _data("Keep rows aside for validation.", True)] = True
    limit: Annotated[int | None, _data("Use this many rows of each split, for a trial.")] = None
    encoder: Annotated[
        str | None,
        _data("The pretrained text or image model: a hub name or a folder.", "by data set"),
    ] = None
    image_size: Annotated[int | None, _data("The side of an image, in pixels.", "224")] = None
    unknown: Annotated[
        str | None, _data("Comments with no identity rating: keep, drop or negative.", "keep")
    ] = None
    reviewers: Annotated[int | None, _data("How many of amazon's reviewers to draw.", "200")] = None

    label: Annotated[str | None, _column("The class to predict.")] = None
    group: Annotated[
        str | None, _column("The group. It is an input only if --feature names it.")
    ] = None
    features: Annotated[
        list[str] | None,
        _column("An input. Repeatable; all other columns by default.", "--feature"),
    ] = None
    ignore: Annotated[list[str] | None, _column("Not an input. Repeatable.")] = None
    categories: Annotated[
        list[str] | None, _column("An input of categories. Repeatable.", "--category")
    ] = None
    texts: Annotated[list[str] | None, _column("An input of text. Repeatable.", "--text")] = None
    split: Annotated[str | None, _column("Says train, val or test for each row.")] = None
    positive: Annotated[
        str | None, _column("The class whose precision counts.", metavar="VALUE")
    ] = None
    unknown_groups: Annotated[
        list[str] | None,
        _column(
            'A group that means "not known"; "" for empty cells. Repeatable.',
            "--unknown-group",
            metavar="VALUE",
        ),
    ] = None


def applicable(dataset: str, methods: list[str], flags: dict[str, Any]) -> list[dict[str, Any]]:
    """For each method, the given flags that it takes. Warns of those that none takes."""
    from fairsel_fast.training import make_settings

    usual = [make_settings(dataset, method) for method in methods]
    known = [{*vars(each), *each.method_options, *each.data_options} for each in usual]
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        if not any(name in names for names in known):
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            warn(f"{flag} has no effect on {' or '.join(methods)} with {usual[0].name}")
    return [{name: given[name] for name in given if name in names} for names in known]
