"""Which columns of a user's table are features, and of which kind. `train` and `mend` both ask."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairsel_fast.common.wording import listed
from fairsel_fast.data.features import MAX_CATEGORIES, read_columns
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.table import Profile, Table

FeatureKind = Literal["number", "category", "text", "identifier", "date", "protected", "empty"]
FeatureKinds = dict[FeatureKind, list[str]]
KEEP = "--feature '*' --feature COL keeps a number, and --category COL any other"
HEADINGS: dict[FeatureKind, str] = {
    "number": "Numbers",
    "category": "Categories",
    "text": "Text",
    "identifier": f"Left out, as ids or row numbers ({KEEP})",
    "date": f"Left out, as dates or times ({KEEP})",
    "protected": f"Left out, as protected attributes ({KEEP})",
    "empty": "Left out, as empty",
}
USUAL = "*"  # As a feature, this stands for the columns that would be used if none were named.
FEW_VALUES = 30  # A column with no more values than this is no id.
PROSE_WORDS = 3

# The patterns are matched against a name's words, in lower case and with one space between them.
_UNNAMED = re.compile(r"|unnamed \d+|index level \d+")  # A row index that pandas saved.
_ID = re.compile(
    r".*\b(id|uid|uuid|guid|key|index|idx|mrn|ssn|e ?mail|phone)\b.*|"
    r"(row|line|record|case|serial|account|customer|patient|ticket) ?(id|no|nr|num|number)?"
)
_TIME = re.compile(r".*\b(timestamp|datetime|date|ts)|.* at|created|updated")
_PROTECTED = re.compile(
    r".*\b(sex|gender|female|male|race|racial|ethnicity|ethnic|hispanic|latino|caste|religion|"
    r"religious|disability|disabled|nationality|citizen|citizenship|marital|married|pregnant|"
    r"pregnancy|veteran|sexuality|sexual orientation|national origin|native country|skin tone|"
    r"skin colou?r|dob|birth ?(date|day|year|place|country)|\w+ of birth)\b.*"
)
_AGE = re.compile(
    r"((patient|customer|client|applicant|user|person|employee|student|member) )?age"
    r"( (group|band|bucket|bin|range|cat|category|years|in years|at .*))?"
)
# The years from 1995 to 2100 as a Unix time, in seconds down to nanoseconds, and as YYYYMMDD.
_TIME_RANGES = [(7.9e8 * 1000**power, 4.1e9 * 1000**power) for power in range(4)] + [(19e6, 21e6)]


class NamedColumns(NamedTuple):
    """What the user says of the columns. Each entry is a name, a list of names or a pattern."""

    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categories: Sequence[str] = ()
    texts: Sequence[str] = ()

    def spelled_out(self, table: Table) -> "NamedColumns":
        """Under the table's own spelling. USUAL stays, and is added if no feature is named."""
        usual = [USUAL] if USUAL in self.features or not self.features else []
        named = self._replace(features=[name for name in self.features if name != USUAL])
        lists = [table.header.matching(names) for names in named]
        table.want([name for names in lists for name in names])
        features, *others = ([*map(table.spelling, names)] for names in lists)
        return NamedColumns([*usual, *features], *others)

    @property
    def inputs(self) -> set[str]:
        """The columns that are named as inputs."""
        return {*self.features, *self.categories, *self.texts} - {USUAL}


class FeatureColumns(NamedTuple):
    """The cells of the numbers and categories, those of the texts, and every column's kind."""

    columns: dict[str, NDArray[Any]]
    prose: dict[str, Sequence[str]]
    kinds: FeatureKinds

    def without(self, name: str) -> "FeatureColumns":
        columns = {key: cells for key, cells in self.columns.items() if key != name}
        prose = {key: cells for key, cells in self.prose.items() if key != name}
        kinds = {kind: [x for x in names if x != name] for kind, names in self.kinds.items()}
        return FeatureColumns(columns, prose, kinds)

    def notes(self) -> list[str]:
        return [f"{HEADINGS[kind]}: {listed(x)}." for kind, x in self.kinds.items() if x]


def read_features(
    table: Table,
    roles: Sequence[str],
    named: NamedColumns,
    *,
    kept: Collection[str] = (),
    with_age: bool,
) -> FeatureColumns:
    """Ids, times and protected attributes are features only if they are named, or are in `kept`.

    `roles` are the columns that have another use, with the label first. `named` is spelled out.
    Age is an ordinary predictor of a label, so a model may be trained `with_age`. A remedy would
    read it only as a proxy for the group, and so treat people differently for their age.
    """
    roles, asked = [*map(table.spelling, roles)], {*named.inputs, *kept}
    if roles[0] in (*roles[1:], *named.inputs):
        raise ValueError(f"column {roles[0]!r} is the label, and can have no other use")
    usual = [x for x in table.names if x not in roles and not _UNNAMED.fullmatch(_words(x))]
    candidates = {*named.inputs, *(usual if USUAL in named.features else ())} - {*named.ignore}
    # They are sorted, so that the order of the file's columns has no effect on the result.
    names = sorted(candidates, key=lambda name: (name_key(name), name))
    kind_of: dict[str, FeatureKind] = dict.fromkeys(named.categories, "category")
    kind_of |= dict.fromkeys(named.texts, "text")
    table.want(names)
    for name, profile in table.profiles([x for x in names if x not in kind_of]).items():
        kind = _kind_by_cells(profile, name in asked)
        kind_of[name] = kind if name in asked else _kind_by_name(name, profile, with_age) or kind

    def of_kind(kind: FeatureKind) -> list[str]:
        return [name for name in names if kind_of[name] == kind]

    advice = " (--category COL reads a column as categories)"
    columns = read_columns(table, of_kind("number"), of_kind("category"), advice)
    for name in of_kind("number"):
        if name not in asked and (left_out := _kind_by_numbers(columns[name])):
            kind_of[name] = left_out
            del columns[name]
    prose: dict[str, Sequence[str]] = {name: table.texts(name) for name in of_kind("text")}
    return FeatureColumns(columns, prose, {kind: of_kind(kind) for kind in HEADINGS})


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)).lower()


def _kind_by_cells(profile: Profile, is_asked: bool) -> FeatureKind:
    filled, distinct, numeric, dates, mean_words = profile
    if filled == 0:
        return "empty"
    if dates > filled / 2:
        return "category" if is_asked and distinct <= FEW_VALUES else "date"
    # Mostly numbers is numbers, so that a typo is refused and does not make a thousand categories.
    if numeric > filled / 2:
        return "number"
    repeats = distinct <= max(FEW_VALUES, filled / 2)
    if mean_words >= PROSE_WORDS and (not repeats or distinct > MAX_CATEGORIES):
        return "text"
    return "category" if repeats else "identifier"


def _kind_by_name(name: str, profile: Profile, with_age: bool) -> FeatureKind | None:
    words = _words(name)
    if _PROTECTED.fullmatch(words) or (_AGE.fullmatch(words) and not with_age):
        return "protected"
    # A text such as "email" may be a message, and "body mass index" is a measurement.
    if profile.distinct <= FEW_VALUES or profile.mean_words >= PROSE_WORDS:
        return None
    if _ID.fullmatch(words) and not re.fullmatch(r"(?!row ).+ index", words):
        return "identifier"
    return "date" if _TIME.fullmatch(words) else None


def _kind_by_numbers(values: NDArray[np.float64]) -> FeatureKind | None:
    """Whether a column of numbers counts the rows or tells the time."""
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) <= FEW_VALUES:
        return None
    if any(low <= distinct[0] and distinct[-1] <= high for low, high in _TIME_RANGES):
        return "date"
    if (distinct % 1).any() or len(distinct) < len(values) / 2:
        return None
    steps = np.diff(values)
    # A count runs in order, though it may start again for each group or each batch of rows.
    is_in_order = min((steps < 0).mean(), (steps > 0).mean()) <= 0.01
    # A measurement with this range would have repeated a value many times by chance.
    repeats_by_chance = len(values) ** 2 / (2 * np.ptp(distinct) / np.diff(distinct).min())
    never_repeats = len(distinct) == len(values) and repeats_by_chance >= 10
    return "identifier" if is_in_order or never_repeats else None
