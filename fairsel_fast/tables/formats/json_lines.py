"""JSON Lines, or a JSON list of objects. Keys are columns, and an absent key is an empty cell."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fairsel_fast.tables.files import content_suffix, open_text, unpacked
from fairsel_fast.tables.formats.base import Database, escaped_path, query_name

_EXPECTED = 'expected one JSON object for each row, such as {"label": 1, "score": 0.9}'


class JsonLines:
    def __init__(self, db: Database, path: Path) -> None:
        from duckdb import InvalidInputException

        self._path = path
        # Objects are read whole, since types guessed from the first rows could spoil later ones.
        query = "CREATE TABLE objects AS SELECT json FROM read_json_objects($path, format = $form)"
        with unpacked(path, drop_mark=True) as plain:
            with plain.open("rb") as file:
                is_list = file.read(4096).lstrip().startswith(b"[")
            self._has_lines = not is_list and content_suffix(path) != ".json"
            form = "newline_delimited" if self._has_lines else "auto"
            try:
                db.execute(query, {"path": escaped_path(plain), "form": form})
            except InvalidInputException:
                self._name_the_fault()
                raise
        shapes = db.execute(
            """SELECT json_keys(json), min(rowid) AS first FROM objects
               GROUP BY ALL ORDER BY first"""
        ).fetchall()
        if not shapes:
            raise ValueError(f"{path} is empty")
        for keys, row in shapes:
            if not keys or len(set(keys)) < len(keys):
                problem = "a key twice" if keys else "no keys"
                raise ValueError(f"{path}, {self.locate(row)} has {problem}; {_EXPECTED}")
        self.names = list(dict.fromkeys(key for keys, _ in shapes for key in keys))

    def load(self, db: Database, columns: Sequence[int]) -> None:
        keys = (self.names[column].replace("~", "~0").replace("/", "~1") for column in columns)
        cells = (f"fields[{place}] AS {query_name(each)}" for place, each in enumerate(columns, 1))
        db.execute(
            f"""CREATE OR REPLACE TABLE file AS SELECT {", ".join(cells)}
                FROM (SELECT json_extract_string(json, $pointers) AS fields FROM objects)""",
            {"pointers": [f"/{key}" for key in keys]},
        )

    def locate(self, row: int) -> str:
        if self._has_lines:
            with suppress(ValueError, StopIteration):
                return f"row {row + 1} (line {next(islice(self._lines(), row, None))[0]})"
        return f"row {row + 1}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self._path) as file:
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
            raise ValueError(f"{self._path} is not UTF-8 text") from error
