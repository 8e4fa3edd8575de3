"""NumPy's archives. A vector is a column, and a matrix `m` is the columns `m[0]`, `m[1]`, ...."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fairsel_fast.tables.formats.base import Database, TableFile, query_name
from fairsel_fast.tables.header import name_key

MAX_MATRIX_COLUMNS = 10_000


class Npz(TableFile):
    """Arrays of another length or shape, such as a list of class names, are not columns."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self._path = path
        with self._archive() as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
            shapes = {name.removesuffix(".npy"): _shape(archive, name) for name in members}
        keys = {name_key(name) for name in wanted}
        asked = [name for name in shapes if name_key(name) in keys]
        tabular = {name: shape for name, shape in shapes.items() if _is_tabular(shape)}
        if not tabular:
            raise ValueError(f"{path} holds no vector or matrix")
        rows = mode(tabular[name][0] for name in [x for x in asked if x in tabular] or tabular)
        for name in asked:
            if name not in tabular or shapes[name][0] != rows:
                raise ValueError(
                    f"{path}: array {name!r} has shape {list(shapes[name])}; "
                    f"expected [{rows}], or [{rows}, up to {MAX_MATRIX_COLUMNS:,}]"
                )
        self.names: list[str] = []
        self._places: list[tuple[str, int]] = []
        for name, (length, *rest) in tabular.items():
            width = rest[0] if rest else 1
            if length == rows:
                self.names += [name] if width == 1 else [f"{name}[{i}]" for i in range(width)]
                self._places += [(name, index) for index in range(width)]

    def load(self, db: Database, columns: Sequence[int]) -> None:
        places = {query_name(column): self._places[column] for column in columns}
        arrays = {name: self._read(name) for name in {name for name, _ in places.values()}}
        db.register("file", {key: arrays[name][index] for key, (name, index) in places.items()})

    def locate(self, row: int) -> str:
        return f"row {row + 1} (index {row})"

    def _read(self, name: str) -> NDArray[Any]:
        """Reads an array transposed, and in a type that DuckDB can scan."""
        with self._archive() as archive, archive.open(f"{name}.npy") as file:
            array = npy.read_array(file, allow_pickle=False)
            if array.dtype.kind in "SU":
                array = np.char.decode(array) if array.dtype.kind == "S" else array
            elif array.dtype.kind == "M":
                array = array.astype(str)
            elif array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
                raise ValueError(f"array {name!r} holds {array.dtype}, not numbers or text")
        kind = object if array.dtype.kind == "U" else array.dtype.newbyteorder("=")
        return np.ascontiguousarray(np.atleast_2d(array.T), dtype=kind)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            pickled = "it holds Python objects, which could run code; save them with .astype(str)"
            cause = pickled if "allow_pickle" in str(error) else error
            raise ValueError(f"cannot read {self._path}: {cause}") from error


def npz_rows(path: Path) -> int:
    """Returns the length of the longest array, or 0 for a file that reading will refuse."""
    with (
        suppress(ValueError, zipfile.BadZipFile, zlib.error, EOFError),
        zipfile.ZipFile(path) as file,
    ):
        return max((*_shape(file, name), 0)[0] for name in file.namelist() if name.endswith(".npy"))
    return 0


def _shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    with archive.open(member) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        return read(file)[0]


def _is_tabular(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or (len(shape) == 2 and 0 < shape[1] <= MAX_MATRIX_COLUMNS)
