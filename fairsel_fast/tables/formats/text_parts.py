"""Reads several CSV or JSON files as one table. Each may have its own layout and encoding."""

from collections.abc import Sequence

from fairsel_fast.tables.formats.base import Database, TableFile, check_same_columns, query_name
from fairsel_fast.tables.formats.delimited import Delimited
from fairsel_fast.tables.parts import NULL_PARTITIONS, Part


class TextParts(TableFile):
    def __init__(self, parts: Sequence[Part], files: Sequence[TableFile]) -> None:
        self._parts, self._files = parts, files
        self._lengths: list[int] = []
        # In JSON, a key that a whole part lacks is an empty cell like any other absent key.
        if any(isinstance(file, Delimited) for file in files):
            check_same_columns({x.path: file.names for x, file in zip(parts, files, strict=True)})
        every = [*(name for file in files for name in file.names), *parts[0].partitions]
        self.names = list(files[0].names)
        self.names += [name for name in dict.fromkeys(every) if name not in files[0].names]

    def suggests_decimal_commas(self) -> bool:
        return any(file.suggests_decimal_commas() for file in self._files)

    def load(self, db: Database, columns: Sequence[int]) -> None:
        types = ", ".join(f"{query_name(column)} VARCHAR" for column in columns)
        db.execute(f"CREATE OR REPLACE TABLE parts ({types})")
        self._lengths = []
        for part, file in zip(self._parts, self._files, strict=True):
            is_alike = file.names == self.names[: len(file.names)]  # Then names may even repeat.
            places, cells, values = set(), [], []
            for column in columns:
                if (name := self.names[column]) in file.names:
                    places.add(place := column if is_alike else file.names.index(name))
                    cells.append(query_name(place))
                else:
                    value = part.partitions.get(name)
                    values.append(None if value in NULL_PARTITIONS else value)
                    cells.append("?")
            file.load(db, sorted(places) or [0])
            query = f"INSERT INTO parts SELECT {', '.join(cells)} FROM file"
            self._lengths.append(db.execute(query, values).fetchall()[0][0])
        db.execute("DROP TABLE file; ALTER TABLE parts RENAME TO file")

    def locate(self, row: int) -> str:
        index = 0
        while row >= self._lengths[index]:
            row, index = row - self._lengths[index], index + 1
        return f"{self._files[index].locate(row)} of {self._parts[index].path}"
