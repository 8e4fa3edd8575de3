"""The flags of the commands that train. Defaults belong to the recipes, and are only quoted."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.errors import keywords_as_flags
from fairsel_fast.cli.output import warn

if TYPE_CHECKING:
    from fairsel_fast.training.frontier import Goal

# The repeatable flags, whose keywords in Python are plurals.
_FLAGS = {
    "features": "--feature",
    "categories": "--category",
    "texts": "--text",
    "identities": "--identity",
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


MaxCost = Annotated[
    float | None,
    typer.Option(help="In choosing, the most accuracy area to give up.", show_default="0.01"),
]
MinCount = Annotated[
    int | None,
    typer.Option(
        help="Flags that a precision must rest on. A choice always asks for 30 to 100.",
        show_default="1",
    ),
]
Coverage = Annotated[
    float | None, typer.Option(help="Where each group's rates are shown.", show_default="0.8")
]


def goal_of(**flags: Any) -> "Goal":
    from fairsel_fast.training.frontier import Goal

    with keywords_as_flags(flags):
        return Goal(**{name: value for name, value in flags.items() if value is not None})


def lam_of(text: str) -> float | str:
    """A number, or "auto"."""
    try:
        return "auto" if text.strip().lower() == "auto" else float(text)
    except ValueError:
        raise ValueError(f"--lam takes a number or auto, not {text!r}") from None


@dataclass(frozen=True)
class TrainingFlags:
    """Each is a keyword of `make_settings`, or None to leave that at its default."""

    schedule: Annotated[str | None, training_option("joint or alternating.", "joint")] = None
    head_lr: Annotated[
        float | None,
        training_option("The group heads' learning rate.", "0.01; lower on an encoder"),
    ] = None
    lr: Annotated[float | None, training_option("The model's learning rate.", "by data set")] = None
    batch_size: Annotated[int | None, training_option("Rows in a step.", "by data set")] = None
    epochs: Annotated[int | None, training_option("Epochs to train.", "by data set")] = None
    lr_schedule: Annotated[
        str | None,
        training_option("constant, or cosine after a warm-up.", "constant"),
    ] = None
    weight_decay: Annotated[float | None, training_option("Decay, as in AdamW.", "0")] = None
    class_weight: Annotated[
        str | None, training_option("Give each class equal weight in the loss.", metavar="balanced")
    ] = None
    keep: Annotated[
        str | None,
        training_option("last, or best: the epoch with the best validation accuracy area.", "last"),
    ] = None
    device: Annotated[str | None, training_option("cpu, cuda or cuda:N.", "by data set")] = None
    precision: Annotated[
        str | None,
        training_option("float32, bfloat16 or float16.", "16 bits to fine-tune on a GPU"),
    ] = None
    cuda_graph: Annotated[
        bool | None, training_option("Replay each step from a CUDA graph.", "off")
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
    fine_tune: Annotated[
        bool | None, _data("Train the text encoder too. Image models always are.", "frozen")
    ] = None
    augment: Annotated[
        bool | None, _data("Zoom, shift, turn and light each training image at random.", "off")
    ] = None
    image_size: Annotated[int | None, _data("The side of an image, in pixels.", "224")] = None
    unknown: Annotated[
        str | None, _data("Comments with no identity rating: keep, drop or negative.", "keep")
    ] = None
    reviewers: Annotated[int | None, _data("How many of amazon's reviewers to draw.", "200")] = None

    label: Annotated[str | None, _column("The class to predict.")] = None
    group: Annotated[
        list[str] | None,
        _column("The group; repeat to intersect. It is an input only if --feature names it."),
    ] = None
    identities: Annotated[
        list[str] | None,
        _column(
            "In place of --group: groups that overlap, as a,b,c or 'is_*'. civilcomments takes a "
            "list too.",
            "--identity",
            metavar="COLS",
        ),
    ] = None
    identity_cut: Annotated[
        float | None, _column("A row has an identity from this value up.", metavar="X")
    ] = None
    cluster: Annotated[
        str | None, _column("A person's id. Their rows stay in one split, and it is no input.")
    ] = None
    id: Annotated[str | None, _column("A row's id, for predictions.csv. It is no input.")] = None
    image: Annotated[
        str | None,
        _column("Paths of images, from the table's folder. Other inputs must then be named."),
    ] = None
    bins: Annotated[
        list[str] | None, _column("Cut a group's numbers into bands.", metavar="COL=A,B,C")
    ] = None
    where: Annotated[
        list[str] | None, _column("Read only these rows. Repeatable.", metavar="COL=VALUE")
    ] = None
    drop_missing: Annotated[
        bool | None, _column("Leave out rows with no label or group.", "--drop-missing")
    ] = None
    features: Annotated[
        list[str] | None,
        _column("An input. Repeatable; '*' stands for the default ones.", "--feature"),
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
    from fairsel_fast.training.methods import METHODS

    usual = [make_settings(dataset, method) for method in methods]
    # Every method of a comparison reads the same data, so none may drop an option of the data.
    known = [
        {*vars(each), *each.method_options}.difference(METHODS[each.method].unused_settings)
        | each.data_options.keys()
        for each in usual
    ]
    given = {name: value for name, value in flags.items() if value is not None}
    if len(groups := list(dict.fromkeys(given.get("group", ())))) == 1:
        given["group"] = groups[0]  # As saved runs have it.
    for name in given:
        without = [
            method for method, names in zip(methods, known, strict=True) if name not in names
        ]
        # Only some methods have a λ, as users expect, but a setting should hold for all.
        if without == methods or (without and name in vars(usual[0])):
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            warn(f"{flag} has no effect on {' or '.join(without)} with {usual[0].name}")
    return [{name: given[name] for name in given if name in names} for names in known]
