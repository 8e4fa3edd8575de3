"""Reading a Parquet file's main columns early. Nothing here needs torch, which may be loading."""

from collections.abc import Sequence
from pathlib import Path

from fairsel_fast.tables.formats.parquet import is_parquet
from fairsel_fast.tables.parts import find_parts
from fairsel_fast.tables.table import INTEGER_TYPES, Table

# One thread reads this many cells in about the time that torch takes to load. A larger file is
# left alone, so that it neither delays an error about the flags nor fills the memory unasked.
MOST_CELLS = 2**27


def read_ahead(
    path: Path, label: str | None, score: str | None, groups: Sequence[str]
) -> Table | None:
    """Returns a table that holds these columns in the forms that `Predictions` asks for.

    It returns None for other formats, and for a faulty file, which the later reading explains.
    """
    columns = [name for name in (label, score, *groups) if name is not None]
    try:
        parts = find_parts(path)
        if not (columns and parts and is_parquet(parts[0].path)):
            return None
        table = Table(path, columns, threads=1)
        if len(table) * len(columns) > MOST_CELLS:
            return table
        with table.keeping():
            if label is not None:
                table.as_stored(label, "UTINYINT", ("BOOLEAN", *INTEGER_TYPES))
            if score is not None:
                table.as_stored(score, "FLOAT", ["FLOAT"])
                table.as_stored(score, "DOUBLE", ["DOUBLE"])
            for group in dict.fromkeys(groups):
                table.narrow_categories(group)
    except (ValueError, OSError):
        return None
    return table
