"""Each group's rates over the batches of a rule's history."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Template
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fairsel_fast.common.atomic import replacing
from fairsel_fast.counts.table import ratio
from fairsel_fast.decisions.policy import limited
from fairsel_fast.decisions.watching.bets import NO_EVIDENCE
from fairsel_fast.decisions.watching.monitor import Watch
from fairsel_fast.report.figures.drawing import COLOURS, GREY, label, legend, panels, styled

MOST_PANELS = 12
_STYLES: dict[str, dict[str, Any]] = {
    "each batch": {"color": GREY, "marker": ".", "markersize": 3, "linestyle": "none"},
    "recent batches\ntogether": {"color": COLOURS[0]},
    "the limit": {"color": "black", "linestyle": "--", "linewidth": 1},
    "probably broken\nsince": {"color": COLOURS[1], "linewidth": 1},
}
_PAGE = Template(
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>{{ lines[0] }}</title>'
    '<meta name="viewport" content="width=device-width">'
    "<style>body{font-family:sans-serif;max-width:60em;margin:auto;padding:1em}"
    "svg{max-width:100%;height:auto}</style><h1>{{ lines[0] }}</h1>"
    "{% for line in lines[1:] %}<p>{{ line }}</p>{% endfor %}{{ picture | safe }}</html>",
    autoescape=True,
)


def history_figure(watch: Watch) -> Figure:
    """A panel for each group and limit, or for those with the most evidence against them."""
    urgent = sorted(watch.limits, key=lambda x: (x.status != "broken", -x.evidence))[:MOST_PANELS]
    shown = [each for each in watch.limits if each in urgent]
    titles = [f"{label(each.group)}:\n{limited(each.risk).title}" for each in shown]
    some = f" ({len(shown)} of {len(watch.limits):,} checks)" * (len(shown) < len(watch.limits))
    alone, together, limit, since = _STYLES.values()
    with styled():
        figure, axes = panels(titles, f"{watch.verdict.capitalize()}{some}", "Batch", "Rate")
        for panel, each in zip(axes, shown, strict=True):
            key, numbers = (each.risk, each.group), np.arange(1, len(watch.batches) + 1)
            sums = np.array([x.evidence.get(key, NO_EVIDENCE)[:4] for x in watch.batches])
            tested, _, rows, events = np.vstack([np.zeros(4), sums.cumsum(0)]).T
            # Each point of the line pools just enough batches to notice a doubled rate.
            first = (np.searchsorted(tested, tested[1:] - each.needed, "right") - 1).clip(0)
            panel.plot(numbers, ratio(sums[:, 3], sums[:, 2]), **alone)
            pooled = ratio(events[1:] - events[first], rows[1:] - rows[first])
            panel.plot(numbers, pooled, **together, marker="o" if len(numbers) < 3 else "")
            panel.axhline(each.limit, **limit)
            if each.status == "broken":
                panel.axvline(each.since - 0.5, **since)
            panel.yaxis.set_major_formatter(PercentFormatter(1))
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes[0].set_ylim(bottom=0)
        legend(figure, list(_STYLES.items())[: 4 if watch.broken else 3])
    return figure


def save_history(watch: Watch, path: Path) -> None:
    """As a page or a picture, by the name's ending. Yesterday's report is replaced."""
    figure, kind, picture = history_figure(watch), path.suffix[1:].lower(), io.BytesIO()
    with styled():
        figure.savefig(picture, format="svg" if kind == "html" else kind, dpi=130)
    content = picture.getvalue()
    if kind == "html":
        svg = content.decode()
        content = _PAGE.render(lines=watch.explain(), picture=svg[svg.index("<svg") :]).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content)
