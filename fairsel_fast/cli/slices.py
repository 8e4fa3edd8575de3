"""`fairsel audit --search`."""

from functools import partial
from typing import Any

from fairsel_fast.metrics.slices import Slice, find_slices
from fairsel_fast.report.audit import Audit
from fairsel_fast.report.audit.slices import file_column, slice_lines
from fairsel_fast.tables.header import name_key
from fairsel_fast.tables.predictions import Predictions


def search_file(
    audit: Audit, predictions: Predictions, given: dict[str, Any]
) -> tuple[list[Slice], list[str]]:
    """The slices and their sentences, from the command's flags."""
    names = list(dict.fromkeys(predictions.table.header.matching(given["search"])))
    roles = {name_key(name): role for name, role in predictions.roles.items()}
    for name in names:
        if (role := roles.get(name_key(name))) in ("the score", "the label"):
            raise ValueError(f"--search cannot take {name!r}: it is {role}, which sets the rates")
    read, rates = partial(file_column, predictions), list(given["rate"] or ()) or None
    slices = find_slices(
        audit._inputs, names, read, given["at_coverage"], given["level"], rates, given["seed"]
    )
    classes = (audit.class_names or range(audit.num_classes)) if audit.num_classes > 2 else ()
    return slices, slice_lines(slices, given["level"], classes)
