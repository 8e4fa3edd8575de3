"""Judges, without reading its rows, whether a file can be audited in the memory that is free."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from fairsel_fast.tables.files import content_suffix, unpacked_start
from fairsel_fast.tables.formats.base import connect, database_errors, escaped_path
from fairsel_fast.tables.formats.npz import npz_rows
from fairsel_fast.tables.formats.parquet import is_parquet
from fairsel_fast.tables.parts import find_parts

LIMIT = "FAIRSEL_MEMORY"
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
# These are bytes, set above the peaks that `fairsel audit` was seen to reach.
_START, _ROW, _STORED_CELL, _TEXT_CELL, _IDS = 800 * 2**20, 48, 4, 32, 112
_MOST_ROWS = 2**30  # An audit ranks no more, however much memory there is.


def bytes_needed(path: Path, columns: int, with_ids: bool) -> float:
    """Estimates what an exact audit of this many columns takes, beyond starting up."""
    total = rows = 0.0
    with connect(1) as db, database_errors(db, f"cannot read {path}"):
        for part in (each.path for each in find_parts(path)):
            cell, whole = _STORED_CELL, 0.0
            if is_parquet(part):
                query = "SELECT num_rows FROM parquet_file_metadata($path)"
                [(own,)] = db.execute(query, {"path": escaped_path(part)}).fetchall()
            elif content_suffix(part) == ".npz":
                own, cell = npz_rows(part), _TEXT_CELL
            else:
                start, size = unpacked_start(part)
                marks = max(map(start.count, (b"\n", b"\r", b"},")))
                own, cell = size * marks / max(len(start), 1), _TEXT_CELL
                whole = 2 * size if start.lstrip()[:1] in (b"{", b"[") else 0  # JSON is held whole.
            rows, total = (
                rows + own,
                total + whole + own * (_ROW + _IDS * with_ids + cell * columns),
            )
    return total if rows <= _MOST_ROWS else math.inf


def bytes_free() -> float:
    """Returns the memory that rows may take: FAIRSEL_MEMORY, or else what the system can spare."""
    if text := os.environ.get(LIMIT):
        if not (size := re.fullmatch(r"(\d+\.?\d*) *([KMGT]?)I?B?", text.strip().upper())):
            raise ValueError(f"{LIMIT} must be a size such as 8GB, not {text!r}")
        return float(size[1]) * _UNITS[size[2]]
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    limits += [1024 * x for x in _numbers("/proc/meminfo", r"MemAvailable: +(\d+)")]
    limits += _numbers("/proc/self/limits", r"Max data size +(\d+)")
    # Torch maps far more address space than it touches.
    limits += [x - 4 * _START for x in _numbers("/proc/self/limits", r"Max address space +(\d+)")]
    # A container or a job scheduler sets its limit on this process's control group, or above it.
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2])
            for group in (own, *own.parents):
                limits += _numbers(f"/sys/fs/cgroup{group}/memory.max", r"\d+")
                limits += _numbers(f"/sys/fs/cgroup/memory{group}/memory.limit_in_bytes", r"\d+")
    # Rows that take less than a tally would are always read exactly.
    return max(min(limits) - _START, 2**27)


def _numbers(file: str, pattern: str) -> list[int]:
    try:
        return list(map(int, re.findall(pattern, Path(file).read_text())))
    except OSError:
        return []
