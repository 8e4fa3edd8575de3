"""A rule as one SQL expression, for serving it where this package is not installed."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fairsel_fast.decisions.scale import Cutoffs, Scale


class SqlRule(NamedTuple):
    """The parts of a rule that decide a row. `words` name the classes, if they have names."""

    scale: Scale
    fallback: Cutoffs
    by: Mapping[str, Cutoffs] | None
    by_column: str | None
    decision_names: Sequence[str]
    words: Sequence[str]


def rule_as_sql(rule: SqlRule, columns: Sequence[str], prediction: str | None) -> str:
    """`columns` hold the score, or each class's probability."""
    if rule.scale.classes and not rule.scale.kind.is_probability:
        raise ValueError(
            "a rule on class logits compares their log-sum-exp, which SQL cannot repeat exactly; "
            "choose the rule on the classes' probabilities"
        )
    if len(columns) != (rule.scale.classes or 1):
        raise ValueError(
            f"the rule needs {rule.scale.classes or 1} named columns of scores for SQL"
        )
    scores = [f"CAST({_name(column)} AS DOUBLE PRECISION)" for column in columns]
    # Some engines sort NaN above every number, so it would be flagged.
    unusable = [
        f"{x} IS NULL OR LOWER(CAST({x} AS VARCHAR)) LIKE '%nan%'" for x in map(_name, columns)
    ]
    flagged = _predicts_positive(rule, scores, prediction)
    unusable += [f"{_name(prediction)} IS NULL"] if prediction else []
    lines = [f"WHEN {' OR '.join(unusable)} THEN NULL"]
    lines += [
        f"WHEN {test} THEN {_decision(rule, x, scores, flagged)}" for test, x in _values(rule)
    ]
    lines.append(f"ELSE {_decision(rule, rule.fallback, scores, flagged)}")
    return "CASE\n" + "".join(f"  {line}\n" for line in lines) + "END"


def _values(rule: SqlRule) -> Iterator[tuple[str, Cutoffs]]:
    """A test for each value of the column `by`. Its own spelling comes before the others."""
    if rule.by is None:
        return
    if rule.by_column is None:
        raise ValueError("the rule's cut-offs differ by a column whose name it does not know")
    cell = f"TRIM(COALESCE(CAST({_name(rule.by_column)} AS VARCHAR), ''))"
    for value, cutoffs in rule.by.items():
        yield f"{cell} = {_text(value)}", cutoffs
    for value, cutoffs in reversed([*rule.by.items()]):
        if spellings := _other_spellings(value):
            yield f"LOWER({cell}) IN ({', '.join(map(_text, spellings))})", cutoffs


def _other_spellings(value: str) -> list[str]:
    """SQLite stores true as 1, and a column of floats writes 1 as 1.0."""
    if value.lower() in ("true", "false"):
        return [value.lower(), str(int(value.lower() == "true"))]
    whole = re.fullmatch(r"(-?\d+)(\.0)?", value)
    return [whole[1], f"{whole[1]}.0"] if whole else []


def _predicts_positive(rule: SqlRule, scores: list[str], prediction: str | None) -> str | None:
    """None where that depends on the cut-offs, which may move the cut."""
    positive = rule.scale.positive_class
    if rule.scale.cut is not None:
        return None
    if rule.scale.classes:  # The first of the largest probabilities wins.
        others = [(at, score) for at, score in enumerate(scores) if at != positive]
        return " AND ".join(
            f"{scores[positive]} {'>' if at < positive else '>='} {x}" for at, x in others
        )
    if not rule.scale.kind.has_classes:
        return "1 = 1"
    if prediction is None:
        raise ValueError("the rule needs the name of its column of predictions for SQL")
    word = rule.words[positive] if rule.words else str(positive)
    spellings = [
        word.lower(),
        *_other_spellings(word),
        *(["true"] if word == "1" else ["false"] * (word == "0")),
    ]
    cell = f"LOWER(TRIM(CAST({_name(prediction)} AS VARCHAR)))"
    return f"{cell} IN ({', '.join(map(_text, dict.fromkeys(spellings)))})"


def _decision(rule: SqlRule, cutoffs: Cutoffs, scores: list[str], flagged: str | None) -> str:
    scale, names = rule.scale, [_text(name) for name in rule.decision_names]
    if flagged is None:
        # The lower side takes a row that lies on both cut-offs, or on the model's own cut.
        low, high = cutoffs if scale.sign(True) > 0 else cutoffs[::-1]
        below, above = (names[1], names[0]) if scale.sign(True) > 0 else names[:2]
        is_strict = high in (low, scale.moved_cut(*cutoffs))
        steps = [(_compared(scores[0], "<=", low), below)]
        steps.append((_compared(scores[0], ">" if is_strict else ">=", high), above))
    else:
        clears, flags = (" OR ".join(_compared(x, ">=", at) for x in scores) for at in cutoffs)
        steps = [(f"({flagged}) AND ({flags})", names[0])]
        steps += [(f"NOT ({flagged}) AND ({clears})", names[1])] * scale.kind.has_classes
    return f"CASE {' '.join(f'WHEN {x} THEN {name}' for x, name in steps)} ELSE {names[2]} END"


def _compared(score: str, operator: str, cutoff: float | None) -> str:
    """SQL has no literal for infinity. An exponent makes any other cut-off a double."""
    if cutoff is None:
        return "1 = 0"
    if math.isinf(cutoff):
        if operator == (">=" if cutoff < 0 else "<="):
            return "1 = 1"
        if operator == ">" and cutoff > 0:
            return "1 = 0"
        operator = {">=": ">", "<=": "<", ">": ">="}[operator]
        cutoff = math.copysign(sys.float_info.max, cutoff)
    return f"{score} {operator} {cutoff!r}{'' if 'e' in repr(cutoff) else 'e0'}"


def _name(column: str) -> str:
    return '"' + _checked(column).replace('"', '""') + '"'


def _text(value: str) -> str:
    return "'" + _checked(value).replace("'", "''") + "'"


def _checked(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}")
    return text
