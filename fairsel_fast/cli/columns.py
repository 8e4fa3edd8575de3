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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import typer

from fairsel_fast.cli.errors import flag_of
from fairsel_fast.cli.output import warn
from fairsel_fast.common.errors import NOT_WITH_COUNTS

if TYPE_CHECKING:
    from fairsel_fast.inputs.scores import ScoreKind
    from fairsel_fast.report.tally import Tally
    from fairsel_fast.tables.predictions import Predictions
    from fairsel_fast.tables.table import Table

_SCORE_FLAGS = (
    "--logit COL, --prob COL, --score COL with --cut X, or --confidence COL with "
    "--prediction COL or --correct COL"
)

File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="CSV, JSON Lines, NPZ or Parquet; or a folder or quoted pattern."
    ),
]


def _panel(title: str) -> Callable[..., Any]:
    def option(metavar: str | None, text: str, *names: str) -> Any:
        return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=title)

    return option


_label, _group, _score = _panel("Labels"), _panel("Groups"), _panel("Scores (name one kind)")
_rows = _panel("Rows, weights, and a second file")


@dataclass(frozen=True)
class Columns:
    takes_clusters: ClassVar[bool] = True
    is_for_audit: ClassVar[bool] = False

    label: Annotated[str | None, _label("COL", "The true class, counted from 0.")] = None
    label_cut: Annotated[float | None, _label("X", "The label is 1 from this value up.")] = None
    positive: Annotated[str | None, _label("VALUE", "Of two words, the one that is class 1.")] = (
        None
    )
    classes: Annotated[
        list[str] | None, _label("NAME", "A class's word. Repeat in class order.", "--class")
    ] = None
    correct: Annotated[
        str | None, _label("COL", "Or, with no classes, whether each answer is right.")
    ] = None
    loss: Annotated[str | None, typer.Option(hidden=True)] = None

    group: Annotated[list[str] | None, _group("COL", "The group. Repeat to intersect.")] = None
    each: Annotated[list[str] | None, typer.Option(hidden=True)] = None
    bins: Annotated[
        list[str] | None, _group("COL=A,B,C", "Cut a group's numbers into bands at these edges.")
    ] = None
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
    confidence: Annotated[str | None, _score("COL", "Higher where the model is surer.")] = None
    uncertainty: Annotated[str | None, typer.Option(hidden=True)] = None
    prediction: Annotated[str | None, _score("COL", "The predicted class.")] = None
    cut: Annotated[float | None, _score("X", "Predict 1 above this value.")] = None

    where: Annotated[list[str] | None, _rows("COL=VALUE", "Read only these rows. Repeatable.")] = (
        None
    )
    drop_missing: Annotated[
        bool, _rows(None, "Leave out, and count, rows with an empty cell.", "--drop-missing")
    ] = False
    weight: Annotated[str | None, _rows("COL", "How much each row counts.")] = None
    count: Annotated[
        str | None, _rows("COL", "How many independent rows each line stands for.")
    ] = None
    cluster: Annotated[
        str | None, _rows("COL", "Rows that share this id, as a patient's do, are not independent.")
    ] = None
    join: Annotated[Path | None, _rows("FILE", "A file with the labels or groups.")] = None
    id: Annotated[str | None, _rows("COL", "The id that matches rows between files.")] = None
    join_id: Annotated[str | None, _rows("COL", "Its name in the joined file, if other.")] = None
    drop_unmatched: Annotated[
        bool, _rows(None, "Leave out rows that the joined file lacks.", "--drop-unmatched")
    ] = False
    unmatched_negative: Annotated[
        bool, _rows(None, "Or give them label 0: it lists only events.", "--unmatched-negative")
    ] = False

    @property
    def outcome(self) -> str:
        """Names the metrics' keyword for the labels, or for what takes their place."""
        return "correct" if self.correct else "loss" if self.loss else "labels"

    @property
    def has_labels(self) -> bool:
        return bool(self.label or self.correct or self.loss or self.unmatched_negative)

    def read(
        self,
        file: Path,
        *,
        labels: bool | None = True,
        groups: bool = True,
        partly: bool = False,
        opened: "Table | None" = None,
    ) -> "Predictions":
        """Reads the file's scores, and its labels, weights and groups if they are wanted.

        A file that is read without labels holds new rows: all of them are kept, and the joined
        file serves only for groups that they lack. With `labels` None, they are read if named, and
        the weights, clusters and joined file serve in either case. If only `partly` labelled, the
        rows without a label are kept. `opened` is the file's table, if it was read ahead.
        """
        from fairsel_fast.tables.tallies.lines import saved_tallies

        if saved_tallies(file):
            raise ValueError(
                f"{file} is a tally, and this needs the rows themselves. A tally serves an audit, "
                "and the choice of a rule"
            )
        self.check(bool(labels))
        labels = labels is not False
        scores = self.score_columns()

        from fairsel_fast.tables.predictions import Classes, Join, Predictions

        join = None
        if self.join is not None and (labels or (groups and not self.has_groups(file))):
            join = Join(
                self.join,
                self.join_id,
                self.drop_unmatched and labels,
                self.unmatched_negative and labels,
            )
        partly &= self.has_labels and not self.unmatched_negative
        if (
            join is not None
            and partly
            and not (self.weight or self.cluster)
            and self._has_all_but_labels(file)
        ):
            join = Join(join.path, join.id, lists_events=True)
        predictions = Predictions(
            file if opened is None else opened,
            scores=scores,
            label=(self.label or self.correct or self.loss) if labels else None,
            group=self.group if groups else None,
            unknown_groups=self.unknown_group or (),
            identities=(groups and self.identity) or (),
            identity_cut=self.identity_cut,
            by_label=self.by_label and groups,
            weight=self.weight if labels else None,
            count=self.count if labels else None,
            cluster=self.cluster if labels else None,
            suggest_cluster=self.takes_clusters,
            cut=self.cut,
            classes=Classes(self.label_cut, self.positive, self.classes or ()),
            id=self.id if labels or join else None,
            join=join,
            outcome=self.outcome,
            each=self.each or (),
            bins=(groups and self.bins) or (),
            where=self.where or (),
            drop_missing=self.drop_missing,
            partly_labelled=partly,
        )
        if predictions.readings > 1 and not self.is_for_audit:
            raise ValueError("only `fairsel audit` takes several columns of labels; name one")
        return _with_notes_shown(predictions)

    def saved_tally(self, file: Path) -> "Tally | None":
        """Loads the file if it is a tally. Flags are then not needed, and may only repeat it."""
        from fairsel_fast.report.tally import Tally
        from fairsel_fast.tables.header import ColumnNames
        from fairsel_fast.tables.tallies.lines import saved_tallies

        if not saved_tallies(file):
            return None
        tally = Tally.load(file)
        own, header = self.filled_from(tally, only=True), ColumnNames(tally.columns.names)
        for name in (each.name for each in fields(self) if each.name != "drop_missing"):
            given, saved = getattr(self, name), getattr(own, name)
            if name in ("group", "identity") and given and saved:
                given, saved = set(header.matching(given)), set(saved)
            if given is not None and given is not False and given not in ([], saved):
                flag = "--class" if name == "classes" else flag_of(name)
                how = (
                    f"with {flag} {saved!r}"
                    if saved is not None and saved is not False
                    else f"without {flag}"
                )
                raise ValueError(f"{file} is a tally that was made {how}; leave that flag out")
        return tally

    def filled_from(self, tally: "Tally", only: bool = False) -> Self:
        """Takes the flags that a tally was made with. With `only`, it keeps none of its own."""
        flags: dict[str, Any] = {
            x: list(y) or None if isinstance(y, tuple) else y
            for x, y in asdict(tally.columns).items()
        }
        flags |= {x: [flags[x]] for x in ("logit", "prob") if flags[x]}
        return replace(type(self)() if only else self, **flags)

    def read_tally(self, tally: "Tally", file: Path) -> "Predictions":
        return _with_notes_shown(tally.predictions(file))

    def read_against(self, predictions: "Predictions", against: Sequence[str]) -> "Predictions":
        """Reads another model's scores for the same rows, in the same order.

        `against` holds a file, or columns in place of those that the score flags name, or both.
        """
        from fairsel_fast.tables.formats import is_table

        # A column wins over a file or folder that happens to have its name.
        files = [x for x in against if not predictions.has_column(x) and is_table(Path(x))]
        names = [x for x in against if x not in files]
        if len(files) > 1:
            raise ValueError(f"--against takes one file, not {' and '.join(files)}")
        scores, label = self.score_columns(), None
        flags = [
            *map(flag_of, scores),
            *([] if self.outcome == "labels" else [flag_of(self.outcome)]),
        ]
        if names and len(flags) == 1 and (self.logit or self.prob):
            scores = dict.fromkeys(scores, names)
        elif names and len(names) != len(flags):
            if len(flags) == 1:
                raise ValueError(f"--against takes one column, as {flags[0]} does")
            raise ValueError(f"give --against twice: the column for {', and then '.join(flags)}")
        elif names:
            scores = {keyword: [name] for keyword, name in zip(scores, names, strict=False)}
            label = None if self.outcome == "labels" else names[-1]
        if not files and not predictions.has_column(names[0]) and re.search(r"/|\.\D+$", names[0]):
            raise ValueError(f"{names[0]} is neither a file nor a column of {predictions.path}")
        path = Path(files[0]) if files else None
        return _with_notes_shown(predictions.against(path, scores, label), "The other model: ")

    def score_kinds(self) -> list["ScoreKind"]:
        """Lists the kinds of score whose flags were given."""
        from fairsel_fast.inputs.scores import KINDS

        return [kind for kind in KINDS.values() if getattr(self, kind.flag) not in (None, [], ())]

    def score_columns(self) -> dict[str, list[str]]:
        """Maps each score keyword of the metrics to its columns."""
        kinds = self.score_kinds()
        named = {kind.keyword: getattr(self, kind.flag) for kind in kinds}
        named |= {"uncertainty": self.uncertainty} if self.uncertainty else {}
        companions = [x for x in (self.prediction, self.correct, self.loss) if x is not None]
        takes_companion = all(kind.companion for kind in kinds)
        # New answers have a confidence, and nobody has marked them yet.
        is_unmarked = bool(kinds) and not (companions or self.has_labels or self.is_for_audit)
        has_companions = len(companions) == takes_companion or is_unmarked
        if len(named) not in (1, 1 - self.is_for_audit) or not has_companions:
            raise ValueError(f"name exactly one kind of score: {_SCORE_FLAGS}")
        named |= {} if self.prediction is None else {"predictions": self.prediction}
        given = {name: [x] if isinstance(x, str) else x for name, x in named.items()}
        if kinds and kinds[0].needs_cut and self.cut is None:
            raise ValueError(
                f"--{kinds[0].flag} needs --cut X, the value above which the prediction is 1"
            )
        if self.cut is not None and takes_companion:
            raise ValueError("--cut applies to a single column of logits, probabilities or scores")
        return given

    def check(self, labels: bool) -> None:
        if self.cluster is not None and not self.takes_clusters:
            raise ValueError(
                "this command takes no --cluster: it treats rows as independent, "
                "so give it one row from each cluster"
            )
        for name, given in ("weights", self.weight), ("clusters", self.cluster):
            if self.count is not None and given is not None:
                raise ValueError(f"--count cannot go with {flag_of(name)}: {NOT_WITH_COUNTS[name]}")
        for flag in () if self.is_for_audit else ("loss", "uncertainty", "each"):
            if getattr(self, flag):
                raise ValueError(f"only `fairsel audit` takes --{flag}")
        if labels and not self.has_labels:
            raise ValueError("name the column of true classes with --label COL")
        if self.outcome != "labels" and (self.label or self.classes or self.unmatched_negative):
            raise ValueError(f"--{self.outcome} takes the place of labels and their classes")
        if self.loss and (self.label_cut is not None or self.positive is not None):
            raise ValueError("a loss is a number, so it takes no --label-cut or --positive")
        if (self.unknown_group or self.bins) and not (self.group or self.each or self.identity):
            raise ValueError(f"--{'bins' if self.bins else 'unknown-group'} needs --group COL")
        if self.identity_cut is not None and not self.identity:
            raise ValueError("--identity-cut needs --identity COLS")
        if self.unknown_group and self.identity:
            raise ValueError("--unknown-group is for --group; an identity is unknown where empty")
        if self.join is None and (self.join_id is not None or self.drop_unmatched):
            raise ValueError("--join-id and --drop-unmatched need --join FILE")
        if self.unmatched_negative and (self.join is None or self.drop_unmatched):
            raise ValueError("--unmatched-negative needs --join FILE, and no --drop-unmatched")

    def _has_all_but_labels(self, file: Path) -> bool:
        from fairsel_fast.tables.table import Table

        label = str(self.label or self.correct)
        has_groups = not (self.group or self.identity) or self.has_groups(file)
        return has_groups and not Table(file, [], optional=[label]).has(label)

    def has_groups(self, file: Path) -> bool:
        from fairsel_fast.tables.predictions.grouping import identity_columns
        from fairsel_fast.tables.table import Table

        scores = [name for names in self.score_columns().values() for name in names]
        table = Table(file, [], optional=[*scores, *(self.group or ())])
        parts = identity_columns(self.identity or (), table.header)
        groups = table.header.matching(self.group or ())
        return all(table.has(name) for names in (groups, *parts) for name in names)


@dataclass(frozen=True)
class AuditColumns(Columns):
    """Only an audit takes these flags. Other commands parse them to give a clear error."""

    is_for_audit: ClassVar[bool] = True

    label: Annotated[
        str | None, _label("COL", "The true class, counted from 0. Several: a,b or 'y_*'.")
    ] = None
    loss: Annotated[str | None, _label("COL", "Or each row's loss, such as a squared error.")] = (
        None
    )
    each: Annotated[list[str] | None, _group("COLS", "Audit by each of these in turn.")] = None
    uncertainty: Annotated[
        str | None, _score("COL", "Lower where the model is surer, as a variance is.")
    ] = None

    def read_several(self, first: "Predictions") -> Iterator["Predictions"]:
        """Gives the file's predictions for each label and attribute; `read` gave the first."""
        said = set(_notes(first))
        for each in first.several():
            for note in _notes(each):
                if note not in said:
                    said.add(note)
                    warn(note)
            yield each


@dataclass(frozen=True)
class IndependentColumns(Columns):
    """A command that needs independent rows parses --cluster only to give a clear error."""

    takes_clusters: ClassVar[bool] = False

    cluster: Annotated[str | None, typer.Option(hidden=True)] = None


def _notes(predictions: "Predictions", whose: str = "") -> list[str]:
    whose = f"With {predictions.label!r}: " if predictions.has_several_labels else whose
    return [
        *predictions.notes,
        *(whose + problem.text(flag_of) for problem in predictions.score_problems()),
    ]


def _with_notes_shown(predictions: "Predictions", whose: str = "") -> "Predictions":
    for note in _notes(predictions, whose):
        warn(note)
    return predictions
