"""Curves on Matplotlib axes, for a notebook."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from fairsel_fast.common.errors import ArgumentError
from fairsel_fast.common.wording import counted, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED, MOST_DRAWN, MOST_BANDS = 8, 240, 4
_TITLES = {
    "coverage": "Share of the group still decided",
    "risk": "Risk (mean loss) of accepted rows",
}


def plot_against_coverage(
    curves: Any,
    figure: str,
    choices: Collection[str],
    ax: "Axes | None",
    first: Sequence[object] = (),
) -> "Axes":
    """The groups in `first` get a colour and a name, and then the largest, while colours last."""
    if figure not in choices:
        raise ArgumentError("figure", f"must be one of {', '.join(choices)}, not {figure!r}")
    if ax is None:
        from matplotlib import pyplot  # Its choices are the ones that a notebook shows.

        _, ax = pyplot.subplots(layout="constrained")
    x, lines = curves.coverage.cpu(), getattr(curves, f"group_{figure}").cpu()
    sizes = curves.group_accepted[:, -1:].sum(1).tolist()
    place = {group: at for at, group in enumerate(dict.fromkeys(first))}
    order = sorted(
        range(len(sizes)), key=lambda at: (place.get(curves.groups[at], len(place)), -sizes[at])
    )
    named, others = order[:MOST_NAMED], order[MOST_NAMED:MOST_DRAWN]

    entries, bands = {}, []
    for count, at in enumerate(named):
        name = shortened(curves.groups[at], 40)
        [line] = ax.plot(x, lines[at], label=name, zorder=3)
        entries[line] = name
        if count < MOST_BANDS and (band := curves.bands.get(f"group_{figure}")):
            bands.append(([end[at].cpu() for end in band], line.get_color()))
    if others:
        faint = ax.plot(x, lines[others].T, color="#b0b0b0", linewidth=0.5)
        entries[faint[0]] = counted(len(others), "other group")
    [line] = ax.plot(
        x, getattr(curves, figure).cpu(), "k--", linewidth=1.2, label="All rows", zorder=4
    )
    entries[line] = "All rows"
    ax.set_ylim(ax.get_ylim())  # The band of a few rows would flatten every line.
    for (low, high), colour in bands:
        ax.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    ax.set(xlim=(0, 1), xlabel="Coverage", ylabel=_TITLES.get(figure, figure.capitalize()))
    # Set afterwards, since Matplotlib drops "_other" and typesets "$5 to $10" as a formula.
    legend = ax.legend(list(entries), ["-"] * len(entries), frameon=False)
    for text, name in zip(legend.get_texts(), entries.values(), strict=True):
        text.set(text=name, parse_math=False, usetex=False)
    return ax
