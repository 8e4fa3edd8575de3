"""The flags of the commands that train. Defaults belong to the recipes, and are only quoted."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairsel_fast.cli.output import warn

if TYPE_CHECKING:
    from fairsel_fast.training import Settings

# The repeatable flags, whose keywords in Python are plurals.
_FLAGS = {
    "features": "--feature",
    "categories": "--category",
    "texts": "--text",
    "unknown_groups": "--unknown-group",
}


def _option(
    panel: str, text: str, default: str | bool = False, *names: str, metavar: str | None = None
) -> Any:
    return typer.Option(
        *names, help=text, show_default=default, metavar=metavar, rich_help_panel=panel
    )


def _column(text: str, *names: str, metavar: str = "COL") -> Any:
    return _option("Your own table", text, False, *names, metavar=metavar)


Dataset = Annotated[
    str,
    typer.Argument(
        metavar="DATASET",
        help="adult, adult-race-sex, spurious, many-groups, civilcomments, toxic-race, amazon, "
        "celeba, chexpert, or your own table: CSV, JSON Lines, NPZ, or Parquet as a file, a folder "
        "or a quoted pattern.",
    ),
]

Lam = Annotated[
    float | None,
    _option("Training", "The weight of the penalty, or of FAMS's divergence.", "by method"),
]
Balance = Annotated[
    float | None,
    _option("Training", "0 to 1: draw rare mixes of label and group more often.", "by data set"),
]
Schedule = Annotated[str | None, _option("Training", "joint or alternating.", "joint")]
HeadLr = Annotated[float | None, _option("Training", "The group heads' learning rate.", "0.01")]
Lr = Annotated[float | None, _option("Training", "The model's learning rate.", "by data set")]
BatchSize = Annotated[int | None, _option("Training", "Rows in a step.", "by data set")]
Epochs = Annotated[int | None, _option("Training", "Epochs to train.", "by data set")]
Device = Annotated[str | None, _option("Training", "cpu, cuda or cuda:N.", "by data set")]
Precision = Annotated[
    str | None,
    _option("Training", "float32, bfloat16 or float16.", "16 bits for images on a GPU"),
]
Workers = Annotated[int | None, _option("Training", "Processes that read images.", "up to 8")]

_MANY = "FAMS and its baselines"
Divergence = Annotated[str | None, _option(_MANY, "wasserstein or kl.", "wasserstein")]
SampledGroups = Annotated[int | None, _option(_MANY, "Groups that train in a round.", "20")]
Rounds = Annotated[int | None, _option(_MANY, "Rounds in an epoch.", "10")]
GroupLr = Annotated[float | None, _option(_MANY, "The group models' learning rate.", "0.05")]
Hidden = Annotated[
    str | None, _option(_MANY, "Hidden layers of fams and snn.", "by data set", metavar="N,N")
]
IrmWeight = Annotated[float | None, _option(_MANY, "The weight of eiil's penalty.", "10")]

Data = Annotated[Path | None, _option("Data", "The folder with the data set's files.")]
Validation = Annotated[bool, _option("Data", "Keep rows aside for validation.", True)]
Limit = Annotated[int | None, _option("Data", "Use this many rows of each split, for a trial.")]
Encoder = Annotated[
    str | None,
    _option("Data", "The pretrained text or image model: a hub name or a folder.", "by data set"),
]
ImageSize = Annotated[int | None, _option("Data", "The side of an image, in pixels.", "224")]
Unknown = Annotated[
    str | None, _option("Data", "Comments with no identity rating: keep, drop or negative.", "keep")
]
Reviewers = Annotated[int | None, _option("Data", "How many of amazon's reviewers to draw.", "200")]

Label = Annotated[str | None, _column("The class to predict.")]
Group = Annotated[str | None, _column("The group. It is an input only if --feature names it.")]
Features = Annotated[
    list[str] | None, _column("An input. Repeatable; all other columns by default.", "--feature")
]
Ignore = Annotated[list[str] | None, _column("Not an input. Repeatable.")]
Categories = Annotated[
    list[str] | None, _column("An input of categories. Repeatable.", "--category")
]
Texts = Annotated[list[str] | None, _column("An input of text. Repeatable.", "--text")]
SplitColumn = Annotated[str | None, _column("Says train, val or test for each row.")]
Positive = Annotated[str | None, _column("The class whose precision counts.", metavar="VALUE")]
UnknownGroups = Annotated[
    list[str] | None,
    _column(
        'A group that means "not known"; "" for empty cells. Repeatable.',
        "--unknown-group",
        metavar="VALUE",
    ),
]


def settings_from_flags(dataset: str, method: str, **flags: Any) -> "Settings":
    from fairsel_fast.training import make_settings

    return make_settings(dataset, method, **applicable(dataset, [method], flags)[0])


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
