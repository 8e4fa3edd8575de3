"""Finds the files that a folder or a pattern stands for, and the partitions that they lie in."""

import glob
import json
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fairsel_fast.common.atomic import PARTIAL
from fairsel_fast.tables.files import JSON_SUFFIXES, content_suffix
from fairsel_fast.tables.header import natural_order

NULL_PARTITIONS = ("NULL", "__HIVE_DEFAULT_PARTITION__")
# These formats keep deleted rows on disk. Each is known by a file in the table's top folder.
_UNREAD_TABLES = {
    "metadata/*.metadata.json*": "an Iceberg",
    ".hoodie": "a Hudi",
    "snapshot/snapshot-*": "a Paimon",
    "ducklake-*.parquet": "a DuckLake",
}
_EXPORT = "its files may hold deleted rows, so export the current rows as plain Parquet"


class Part(NamedTuple):
    path: Path
    partitions: dict[str, str]  # A folder `year=2024` gives the key "year" the value "2024".


def find_parts(path: Path) -> list[Part]:
    """Lists the live files in order of name, with `part-2` before `part-10`."""
    if path.is_file():
        return [Part(path, {})]
    if path.is_dir():
        fixed, files = path.parts, list(path.rglob("*"))
    else:
        fixed = tuple(takewhile(lambda name: glob.escape(name) == name, path.parts))
        files = list(map(Path, glob.glob(str(path), recursive=True)))
    files = [x for x in files if x.is_file() and not any(map(_is_hidden, x.parts[len(fixed) :]))]
    files = _live(files)
    if path.is_dir():
        texts = [x for x in files if content_suffix(x) in (".csv", ".tsv", *JSON_SUFFIXES)]
        files = [x for x in files if x.suffix == ".parquet"] or texts
    return [
        Part(file, partitions_in(file.parts[len(fixed) : -1]))
        for file in sorted(files, key=natural_order)
    ]


def partitions_in(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (name.split("=") for name in folders if name.count("=") == 1)
    return {key: unquote(value) for key, value in pairs if key}


def _is_hidden(name: str) -> bool:
    """Spark and similar tools keep their own records and unfinished parts under such names."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or PARTIAL in name


def _live(files: list[Path]) -> list[Path]:
    """A pattern may point into the middle of a table, so every folder above a file is checked."""
    real = {file: file.parent.resolve() / file.name for file in files}
    for folder in sorted({folder for file in real.values() for folder in file.parents}):
        for marker, kind in _UNREAD_TABLES.items():
            if any(folder.glob(marker)):
                raise ValueError(f"{folder} is {kind} table: {_EXPORT}")
        if (folder / "_delta_log").is_dir():
            live = _delta_files(folder)
            files = [x for x in files if real[x] in live or folder not in real[x].parents]
    return files


def _delta_files(table: Path) -> set[Path]:
    """Replays the log of a Delta Lake table, and returns the files of its latest version."""

    def refusal(cause: str) -> ValueError:
        return ValueError(f"{table} is a Delta Lake table {cause}: {_EXPORT}")

    commits = sorted((table / "_delta_log").glob("[0-9]" * 20 + ".json"))
    if not commits or int(commits[-1].stem) != len(commits) - 1:
        raise refusal("whose log lacks its early versions")
    live: dict[Path, bool] = {}  # The value says whether some of the file's rows are deleted.
    settings: dict[str, str] = {}
    try:
        for commit in commits:
            actions = list(map(json.loads, filter(bytes.strip, commit.read_bytes().splitlines())))
            # A commit may remove a file and add it again, and lists its actions in any order.
            for action in sorted(actions, key=lambda action: "add" in action):
                if removed := action.get("remove"):
                    live.pop(table / unquote(removed["path"]), None)
                elif added := action.get("add"):
                    live[table / unquote(added["path"])] = bool(added.get("deletionVector"))
                elif described := action.get("metaData"):
                    settings = described.get("configuration") or {}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise refusal("whose log is damaged") from error
    if any(live.values()):
        raise refusal("with deletion vectors")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise refusal("with column mapping")
    if absent := [file for file in live if not file.is_file()]:
        raise refusal(f"that lacks its file {absent[0].name}")
    if not live:
        raise ValueError(f"{table} is a Delta Lake table with no rows")
    return set(live)
