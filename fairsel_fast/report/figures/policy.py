"""What each amount of review buys under a policy."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fairsel_fast.common.atomic import new_file
from fairsel_fast.decisions.certificate import Certificate, joined, limit_title
from fairsel_fast.decisions.policy import BUDGET, limited
from fairsel_fast.report.figures.drawing import COLOURS, GREY, legend, panels, styled

_LINES: dict[str, dict[str, Any]] = {
    "lowest limit that could\nbe certified, roughly": {"color": COLOURS[0]},
    "worst group's rate\non these rows": {"color": COLOURS[5], "linestyle": ":"},
    "your policy": {"color": COLOURS[1], "linestyle": "--", "linewidth": 1},
}
_CHOSEN: dict[str, Any] = {"color": COLOURS[2], "marker": "o", "linestyle": "none"}


def tradeoff_figure(certificate: Certificate) -> Figure:
    """A panel for each risk. The policy can hold where the curve enters its shaded corner."""
    curves, policy = certificate.tradeoffs, certificate.policy
    if not curves:
        raise ValueError("there is no trade-off to draw without a group and a limit on mistakes")
    bound, observed, asked = _LINES.values()
    budget, titles = policy.get(BUDGET.name), []
    for curve in curves:
        held = [limit_title(*x) for x in policy.items() if x[0] not in (curve.risk, BUDGET.name)]
        titles.append(limited(curve.risk).title + (f",\nwith {joined(held)}" if held else ""))
    # Each is the share deferred, and the limits.
    points = [(1 - each.coverage, each.limits) for each in certificate.nearest]
    points += [(1 - certificate.coverage, policy)] if certificate.certified else []
    heading = f"The policy {'is' if certificate.certified else 'cannot be'} certified"

    with styled():
        figure, axes = panels(titles, heading, "Rows sent to review", "Rate")
        for panel, curve in zip(axes, curves, strict=True):
            limit = policy[curve.risk]
            panel.fill_between([0, budget or 1], 0, limit, color=GREY, alpha=0.25, linewidth=0)
            panel.plot([0, budget or 1, budget or 1], [limit, limit, 0], **asked)
            for rates, style in ((curve.certified, bound), (curve.observed, observed)):
                panel.plot(
                    [*curve.deferred, 1][: len(rates) + bool(rates)], [*rates, *rates[-1:]], **style
                )
            if not curve.deferred:
                panel.text(
                    0.5, 0.8, "The other limits never hold", ha="center", transform=panel.transAxes
                )
            for deferred, limits in points:
                if all(
                    x == policy[name]
                    for name, x in limits.items()
                    if name not in (curve.risk, BUDGET.name)
                ):
                    panel.plot(deferred, limits[curve.risk], **_CHOSEN)
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_formatter(PercentFormatter(1))
        axes[0].set(xlim=(0, 1), ylim=(0, None))
        chosen = "the certified rule" if certificate.certified else "nearest policies"
        legend(figure, [*_LINES.items(), (chosen, _CHOSEN)])
    return figure


def save_tradeoff(certificate: Certificate, path: Path) -> None:
    figure = tradeoff_figure(certificate)
    path.parent.mkdir(parents=True, exist_ok=True)
    with styled(), new_file(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=130)
