"""The subgroup table, as a frame, CSV, Markdown or LaTeX."""

import csv
import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fairsel_fast.common.atomic import replacing
from fairsel_fast.common.wording import percent, printable
from fairsel_fast.counts.inputs import Inputs
from fairsel_fast.metrics.subgroups import ENDS, ESTIMATES, subgroup_rows
from fairsel_fast.tables.spreadsheets import escape_formula

_LATEX = {x: f"\\{x}" for x in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    # Bare, these would join the line break before them or form a ligature.
    **{x: f"{{{x}}}" for x in "[*"},
    "-": "-{}",
}


@dataclass(frozen=True, repr=False)
class SubgroupTable:
    """A row for each group and coverage. Each interval holds on its own at `level`."""

    rows: list[dict[str, Any]]
    level: float

    @classmethod
    def of(cls, inputs: Inputs, coverage: float, level: float) -> Self:
        rows, everyone = subgroup_rows(inputs, coverage, level), "(all)"
        while everyone in inputs.ranked.names:
            everyone = f"({everyone})"
        return cls([x | {"group": everyone} if x["group"] is None else x for x in rows], level)

    def to_frame(self) -> Any:
        """A pandas DataFrame with the columns of the CSV file."""
        import pandas

        return pandas.DataFrame(self.rows)

    def save(self, path: str | Path) -> None:
        """Writes a .csv, .md or .tex file. It replaces an earlier table, and nothing else."""
        check_table_name(path := Path(path))
        text = {".csv": self._csv, ".md": self.__repr__, ".tex": self._latex}[path.suffix.lower()]()
        with replacing(path) as partial:
            partial.write_text(text, encoding="utf-8", newline="")

    def __repr__(self) -> str:
        titles, *rows = self._cells(lambda x: re.sub(r"[\\`*_\[\]<>|~&$^:@]", r"\\\g<0>", x))
        lines = (f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows))
        return f"{''.join(lines)}\n{self._note}\n"

    def _latex(self) -> str:
        escapes = str.maketrans(_LATEX)
        cells = self._cells(lambda text: text.translate(escapes))
        titles, *rows = (" & ".join(row) + r" \\" for row in cells)
        start = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}"
        note = rf"\multicolumn{{{len(cells[0])}}}{{l}}{{{self._note.translate(escapes)}}}"
        return "\n".join([start, titles, r"\hline", *rows, r"\hline", note, "\\end{tabular}\n"])

    def _csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(self.rows[0])
        for row in self.rows:
            cells = ("" if x is None or x != x else x for x in row.values())
            writer.writerow(escape_formula(x) if isinstance(x, str) else x for x in cells)
        return text.getvalue()

    @property
    def _note(self) -> str:
        return (
            f"Each interval is at {percent(self.level)}. Selection and deferral are shares of all "
            "of a group's rows, and the other estimates are of its accepted rows."
        )

    def _cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        """For readers, an interval shares the cell of its estimate."""
        titles = [x for x in self.rows[0] if not x.endswith(ENDS[1:])]

        def cell(row: dict[str, Any], name: str) -> str:
            if name not in ESTIMATES:
                value = row[name]
                return f"{value:.4g}" if name == "coverage" else escape(printable(value))
            value, low, high = (row[name + end] for end in ENDS)
            return "undefined" if math.isnan(value) else f"{value:.3f} ({low:.3f} to {high:.3f})"

        return [titles, *([cell(row, name) for name in titles] for row in self.rows)]


def check_table_name(path: Path) -> None:
    """A slip could name the file of predictions, so only an earlier table may be replaced."""
    if path.suffix.lower() not in (".csv", ".md", ".tex"):
        raise ValueError(f"name a table that ends in .csv, .md or .tex, not {path}")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists():
        with path.open("rb") as file:
            start = file.read(200)
        if not re.match(rb"(\\begin.*\n)?.*group\W+coverage\W+rows\W+accepted", start):
            raise ValueError(f"{path} exists and is not a subgroup table; name a new file")
