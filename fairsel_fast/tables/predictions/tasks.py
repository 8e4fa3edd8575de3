"""Which columns of scores go with which column of labels, where a file holds several tasks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fairsel_fast.common.wording import listed
from fairsel_fast.inputs.scores import KINDS
from fairsel_fast.tables.header import ColumnNames, name_key, pattern_of

ColumnsByKeyword = Mapping[str, Sequence[str]]  # This maps a score keyword to its columns.


class TaskColumns(NamedTuple):
    label: str | None
    scores: ColumnsByKeyword  # With patterns spelled out.


def is_by_class(keyword: str) -> bool:
    return keyword in KINDS and KINDS[keyword].has_odds


def expand_patterns(scores: ColumnsByKeyword, header: ColumnNames) -> dict[str, list[str]]:
    """Expands one task's patterns. Only logits and probabilities may match several columns."""
    return {
        keyword: header.matching(wanted) if is_by_class(keyword) else list(wanted)
        for keyword, wanted in scores.items()
    }


def tasks_of(
    label: str | None,
    scores: ColumnsByKeyword,
    label_header: ColumnNames,
    score_header: ColumnNames,
) -> list[TaskColumns]:
    labels = [] if label is None else list(dict.fromkeys(label_header.matching([label])))
    if label is None or len(labels) == 1:
        return [TaskColumns(labels[0] if labels else None, expand_patterns(scores, score_header))]
    paired = {
        keyword: _partners(label, labels, wanted, score_header.matching(wanted))
        for keyword, wanted in scores.items()
    }
    return [
        TaskColumns(name, {keyword: [names[at]] for keyword, names in paired.items()})
        for at, name in enumerate(labels)
    ]


def _partners(label: str, labels: list[str], wanted: Sequence[str], names: list[str]) -> list[str]:
    """Pairs each label with the only score, by list order, or by what `*` matched."""
    starred = ["*" in text for text in (label, *wanted)]
    if not any(starred[1:]) and len(names) == 1:
        return names * len(labels)
    if not any(starred) and len(names) == len(labels):
        return names
    if len(wanted) > 1 or not all(starred) or "," in label + wanted[0]:
        raise ValueError(
            f"cannot pair the {len(labels):,} labels {listed(labels, 3)} with {listed(names, 3)}; "
            "give both as patterns, such as 'y_*' and 'p_*', or both as lists in one order"
        )
    by_stem = {_stem(wanted[0], name): name for name in names}
    stems = {_stem(label, name): name for name in labels}
    for ours, theirs, pattern in (stems, by_stem, wanted[0]), (by_stem, stems, label):
        if alone := [name for stem, name in ours.items() if stem not in theirs]:
            raise ValueError(f"{pattern!r} matches no column to go with {listed(alone, 3)}")
    return [by_stem[stem] for stem in stems]


def _stem(pattern: str, name: str) -> tuple[str, ...]:
    matched = pattern_of(pattern).fullmatch(name_key(name))
    return matched.groups() if matched else ()
