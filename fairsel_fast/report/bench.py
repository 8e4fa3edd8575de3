"""What `fairsel bench` prints: each verdict, and then every contender."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fairsel_fast.bench.timing import Timing


def timing_report(timing: Timing) -> Group:
    return Group(*_lines(timing))


def _lines(timing: Timing) -> Iterator[RenderableType]:
    case, took = timing.case, timing.medians
    shape = [f"{case['rows']:,} rows"]
    if "width" in case:
        shape += [f"width {case['width']:,}", f"{case['groups']:,} groups"]
        shape += [f"{case['logits']} classes"] * (case["logits"] > 1) + ["exact"] * case["exact"]
    verdict = (
        f"{timing.task.capitalize()}, {', '.join(shape)}, {case['dtype']}: "
        f"{timing.speed_up:.2f} times as fast as the fastest rival ({timing.fastest_rival})."
    )
    if "plain linear" in took:
        verdict += (
            f" It takes {took['ours'] / took['plain linear']:.2f} times as long as a plain linear "
            "layer with its loss."
        )
    yield Text(verdict, style="bold")
    table = Table(box=None, padding=(0, 0, 0, 2))
    table.add_column("")
    for title in "Time", "Rows a second", "Peak memory":
        table.add_column(title, justify="right")
    for name, milliseconds in took.items():
        time = f"{milliseconds * 1e3:,.0f} µs" if milliseconds < 10 else f"{milliseconds:,.1f} ms"
        peak = timing.peak_bytes.get(name)
        memory = "" if peak is None else f"{peak / 1e6:,.2f} MB"
        table.add_row(name, time, f"{case['rows'] / milliseconds / 1e3:,.2f} million", memory)
    yield table
