"""The flags that say what a file's columns hold, for every command that reads predictions.

@takes_flags
def command(file: File, columns: Columns, as_json: JsonFlag = False) -> None:
    with exit_on_bad_input():
        predictions = columns.read(file)
        with errors_in_flags(predictions):
            result = metric(**predictions.arguments)

New rows are `columns.read(file, labels=False)`, with `.scores`, `.groups` and `.write(out, added)`.
A second model is `columns.read_against(predictions, against)`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import typer

from fairsel_fast.cli.output import warn

if TYPE_CHECKING:
    from fairsel_fast.inputs.scores import ScoreKind
    from fairsel_fast.tables.predictions import Predictions

_SCORE_FLAGS = (
    "--logit COL, --prob COL, --score COL with --cut X, or --confidence COL with --prediction COL"
)

File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="CSV, TSV, JSON Lines, NPZ, or Parquet (also a quoted pattern)."
    ),
]


def _panel(title: str) -> Callable[..., Any]:
    def option(metavar: str | None, text: str, *names: str) -> Any:
        return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=title)

    return option


_label, _group, _score = _panel("Labels"), _panel("Groups"), _panel("Scores (name one kind)")
_rows = _panel("Weights, clusters, and a second file")


@dataclass(frozen=True)
class Columns:
    takes_clusters: ClassVar[bool] = True

    label: Annotated[str | None, _label("COL", "The true class, counted from 0.")] = None
    label_cut: Annotated[float | None, _label("X", "The label is 1 from this value up.")] = None
    positive: Annotated[str | None, _label("VALUE", "Of two words, the one that is class 1.")] = (
        None
    )
    classes: Annotated[
        list[str] | None, _label("NAME", "A class's word. Repeat in class order.", "--class")
    ] = None

    group: Annotated[list[str] | None, _group("COL", "The group. Repeat to intersect.")] = None
    unknown_group: Annotated[
        list[str] | None,
        _group("VALUE", 'A group that means "not known"; "" for empty cells. Repeatable.'),
    ] = None
    identity: Annotated[
        list[str] | None,
        _group("COLS", "Groups that overlap, a column for each: a,b,c or 'is_*' or 'a&b'."),
    ] = None
    identity_cut: Annotated[
        float | None, _group("X", "A row has an identity from this value up.")
    ] = None
    by_label: Annotated[bool, _group(None, "Divide each group by label.", "--by-label")] = False

    logit: Annotated[list[str] | None, _score("COL", "Logits. Repeat for each class.")] = None
    prob: Annotated[list[str] | None, _score("COL", "Probabilities. Repeatable, too.")] = None
    score: Annotated[str | None, _score("COL", "Scores on any scale; needs --cut.")] = None
    confidence: Annotated[str | None, _score("COL", "Confidences; needs --prediction.")] = None
    prediction: Annotated[str | None, _score("COL", "The predicted class.")] = None
    cut: Annotated[float | None, _score("X", "Predict 1 above this value.")] = None

    weight: Annotated[str | None, _rows("COL", "How much each row counts.")] = None
    cluster: Annotated[
        str | None, _rows("COL", "Rows that share this id, as a patient's do, are not independent.")
    ] = None
    join: Annotated[Path | None, _rows("FILE", "A file with the labels or groups.")] = None
    id: Annotated[str | None, _rows("COL", "The id that matches rows between files.")] = None
    join_id: Annotated[str | None, _rows("COL", "Its name in the joined file, if other.")] = None
    drop_unmatched: Annotated[
        bool, _rows(None, "Leave out rows that the joined file lacks.", "--drop-unmatched")
    ] = False

    def read(self, file: Path, *, labels: bool = True, groups: bool = True) -> "Predictions":
        """The file's scores, with its labels and weights, and its groups, where those are wanted.

        A file that is read without labels holds new rows: all of them are kept, and the joined
        file serves only for groups that they lack.
        """
        scores = self.score_columns()
        self._check(labels, groups)

        from fairsel_fast.tables.predictions import Classes, Join, Predictions

        join = None
        if self.join is not None and (labels or (groups and not self._has_groups(file))):
            join = Join(self.join, self.join_id, self.drop_unmatched and labels)
        predictions = Predictions(
            file,
            scores=scores,
            label=self.label if labels else None,
            group=self.group if groups else None,
            unknown_groups=self.unknown_group or (),
            identities=(groups and self.identity) or (),
            identity_cut=self.identity_cut,
            by_label=self.by_label and groups,
            weight=self.weight if labels else None,
            cluster=self.cluster if labels else None,
            suggest_cluster=self.takes_clusters,
            cut=self.cut,
            classes=Classes(self.label_cut, self.positive, self.classes or ()),
            id=self.id if labels or join else None,
            join=join,
        )
        return _with_notes_shown(predictions)

    def read_against(self, predictions: "Predictions", against: Sequence[str]) -> "Predictions":
        """Another model on the same rows, in their order.

        `against` holds a file, or columns in place of those that the score flags name, or both.
        """
        from fairsel_fast.tables.formats import is_table

        # A column wins over a file or folder that happens to have its name.
        files = [x for x in against if not predictions.has_column(x) and is_table(Path(x))]
        names = [x for x in against if x not in files]
        if len(files) > 1:
            raise ValueError(f"--against takes one file, not {' and '.join(files)}")
        scores, [kind] = self.score_columns(), self.score_kinds()
        if names and kind.companion:
            if len(names) != 2:
                raise ValueError(f"give --against twice: the {kind.noun}, and then the prediction")
            scores = {kind.keyword: names[:1], kind.companion: names[1:]}
        elif len(names) > 1 and not kind.has_odds:
            raise ValueError(f"--against takes one column, as --{kind.flag} does")
        elif names:
            scores = dict.fromkeys(scores, names)
        if not files and not predictions.has_column(names[0]) and re.search(r"/|\.\D+$", names[0]):
            raise ValueError(f"{names[0]} is neither a file nor a column of {predictions.path}")
        return _with_notes_shown(predictions.against(Path(files[0]) if files else None, scores))

    def score_kinds(self) -> list["ScoreKind"]:
        """Those whose flags were given."""
        from fairsel_fast.inputs.scores import KINDS

        return [kind for kind in KINDS.values() if getattr(self, kind.flag) not in (None, [], ())]

    def score_columns(self) -> dict[str, list[str]]:
        """The columns behind each keyword of the metrics."""
        kinds = self.score_kinds()
        if len(kinds) != 1 or (kinds[0].companion is None) != (self.prediction is None):
            raise ValueError(f"name exactly one kind of score: {_SCORE_FLAGS}")
        kind, named = kinds[0], getattr(self, kinds[0].flag)
        given = {kind.keyword: [named] if isinstance(named, str) else named}
        if kind.companion:
            given[kind.companion] = [self.prediction]
        if kind.needs_cut and self.cut is None:
            raise ValueError(
                f"--{kind.flag} needs --cut X, the value above which the prediction is 1"
            )
        if self.cut is not None and sum(map(len, given.values())) > 1:
            raise ValueError("--cut applies to a single column of logits, probabilities or scores")
        return given

    def _check(self, labels: bool, groups: bool) -> None:
        if self.cluster is not None and not self.takes_clusters:
            raise ValueError(
                "this command takes no --cluster: it treats rows as independent, "
                "so give it one row from each cluster"
            )
        if labels and self.label is None:
            raise ValueError("name the column of true classes with --label COL")
        if groups and not (self.group or self.identity):
            raise ValueError("name the groups with --group COL, or --identity COLS if they overlap")
        if self.identity_cut is not None and not self.identity:
            raise ValueError("--identity-cut needs --identity COLS")
        if self.unknown_group and self.identity:
            raise ValueError("--unknown-group is for --group; an identity is unknown where empty")
        if self.join is None and (self.join_id is not None or self.drop_unmatched):
            raise ValueError("--join-id and --drop-unmatched need --join FILE")

    def _has_groups(self, file: Path) -> bool:
        from fairsel_fast.tables.predictions.grouping import identity_columns
        from fairsel_fast.tables.table import Table

        scores = [name for names in self.score_columns().values() for name in names]
        table = Table(file, [], optional=[*scores, *(self.group or ())])
        parts = identity_columns(self.identity or (), table.names)
        return all(table.has(name) for names in (self.group or (), *parts) for name in names)


@dataclass(frozen=True)
class IndependentColumns(Columns):
    """For a command that cannot allow for clusters. It knows the flag only to say so."""

    takes_clusters: ClassVar[bool] = False

    cluster: Annotated[str | None, typer.Option(hidden=True)] = None


def _with_notes_shown(predictions: "Predictions") -> "Predictions":
    for note in predictions.notes:
        warn(note)
    return predictions
