"""JSON Lines, or a JSON list of objects. Keys are columns, and an absent key is an empty cell."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fairsel_fast.common.wording import listed
from fairsel_fast.tables.files import inner_suffix, not_text, open_text, plain_text
from fairsel_fast.tables.formats.base import Database, TableFile, escaped_path, query_name
from fairsel_fast.tables.header import ColumnNames

_EXPECTED = 'expected one JSON object for each row, such as {"label": 1, "score": 0.9}'


class JsonLines(TableFile):
    def __init__(self, db: Database, path: Path, wanted: Sequence[str]) -> None:
        from duckdb import InvalidInputException

        self._path, self._plain = path, plain_text(path, self)
        self._objects = f"objects{id(self)}"  # Parts share a database.
        with self._plain.open("rb") as file:
            start = file.read(4096).strip()
        self._has_lines = not start.startswith(b"[") and inner_suffix(path) != ".json"
        form = "newline_delimited" if self._has_lines else "auto"
        if self._has_lines and b"\r" in start and b"\n" not in start:  # DuckDB splits only at LF.
            form = "unstructured"
        # Objects are read whole, since types guessed from the first rows could spoil later ones.
        query = f"""CREATE TABLE {self._objects} AS SELECT json
                    FROM read_json_objects($path, format = $form, hive_partitioning = false)"""
        try:
            db.execute(query, {"path": escaped_path(self._plain), "form": form})
        except InvalidInputException as error:
            if "maximum_object_size" in str(error):
                raise ValueError(f"{path} holds an object of over 16 MB; {_EXPECTED}") from error
            self._name_the_fault()
            raise
        shapes = db.execute(
            f"""SELECT json_keys(json), min(rowid) AS first FROM {self._objects}
                GROUP BY ALL ORDER BY first"""
        ).fetchall()
        if not shapes:
            raise ValueError(f"{path} is empty")
        for keys, row in shapes:
            if not keys or len(set(keys)) < len(keys):
                problem = "a key twice" if keys else "no keys"
                raise ValueError(f"{path}, {self.locate(row)} has {problem}; {_EXPECTED}")
        self.names = list(dict.fromkeys(key for keys, _ in shapes for key in keys))
        first = db.execute(f"SELECT json FROM {self._objects} LIMIT 2").fetchall()
        if len(first) == 1:
            with suppress(json.JSONDecodeError):  # DuckDB accepts more than Python does.
                _check_is_a_row(path, json.loads(first[0][0]), wanted)

    def load(self, db: Database, columns: Sequence[int]) -> None:
        keys = (self.names[column].replace("~", "~0").replace("/", "~1") for column in columns)
        cells = (f"fields[{place}] AS {query_name(each)}" for place, each in enumerate(columns, 1))
        db.execute(
            f"""CREATE OR REPLACE TABLE file AS SELECT {", ".join(cells)}
                FROM (SELECT json_extract_string(json, $pointers) AS fields
                      FROM {self._objects})""",
            {"pointers": [f"/{key}" for key in keys]},
        )

    def locate(self, row: int) -> str:
        if self._has_lines:
            with suppress(ValueError, StopIteration):
                return f"row {row + 1} (line {next(islice(self._lines(), row, None))[0]})"
        return f"row {row + 1}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self._plain) as file:
            yield from ((line, text) for line, text in enumerate(file, 1) if text.strip())

    def _name_the_fault(self) -> None:
        """DuckDB's message counts lines within a block, and may name a temporary copy."""
        try:
            for line, text in self._lines() if self._has_lines else ():
                try:
                    json.dumps(json.loads(text), ensure_ascii=False).encode()
                except UnicodeEncodeError as error:
                    raise ValueError(
                        f"{self._path}, line {line} holds a lone surrogate, half of a character; "
                        "was its text cut short?"
                    ) from error
                except json.JSONDecodeError as error:
                    raise ValueError(
                        f"{self._path}, line {line} is not whole JSON ({error.msg}); {_EXPECTED}"
                    ) from error
        except UnicodeDecodeError as error:
            raise not_text(self._path) from error


def _check_is_a_row(path: Path, only: dict[str, Any], wanted: Sequence[str]) -> None:
    """Refuses a file's only object if it is a whole table, with its rows or columns inside."""
    header = ColumnNames(list(only))
    if not any(name in header for name in wanted) and (key := next(_lists_of_rows(only), None)):
        raise ValueError(
            f"{path} is one JSON object, whose rows are under the key {key!r}; "
            f"save that list alone, as with: jq {shlex.quote('.' + key)}"
        )
    if len(only) > 1 and all(isinstance(value, list | dict) for value in only.values()):
        raise ValueError(
            f"{path} is one JSON object, with a list or an object under each of the keys "
            f"{listed(list(only), 5)}; {_EXPECTED}, as pandas writes with orient='records'"
        )


def _lists_of_rows(parent: dict[str, Any]) -> Iterator[str]:
    for key, value in sorted(parent.items(), key=lambda item: -len(str(item[1]))):
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _lists_of_rows(value))
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield key
