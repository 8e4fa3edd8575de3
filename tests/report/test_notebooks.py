"""What a notebook shows: plots, and HTML in which users' text stays text."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import fairsel_fast as fs

matplotlib.use("agg")
NAMES = ["$\\frac$", "<script>x</script>", "_other"]
_rng = np.random.default_rng(0)
G, P = _rng.choice(NAMES, 3000), _rng.random(3000)
Y = _rng.random(3000) < P - 0.3 * (NAMES[1] == G)
LOSS = _rng.exponential(1 - P + (NAMES[1] == G))


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("audit", "curves", "figure"),
    [
        (fs.Audit(Y, G, probs=P), "curves", "precision"),
        (fs.Audit(None, G, confidence=P, loss=LOSS), "risk_curves", "risk"),
    ],
)
def test_a_plot_has_each_groups_curve_under_its_name(audit, curves, figure):
    curves, own = getattr(audit, curves)(100), Figure().add_subplot()
    for ax in curves.plot(figure, ax=own), audit.plot(figure):
        ax.figure.canvas.draw()
        lines = {line.get_label(): line.get_ydata() for line in ax.lines}
        for name, values in zip(NAMES, getattr(curves, f"group_{figure}"), strict=True):
            np.testing.assert_array_equal(lines[name], values)
        legend = [text.get_text() for text in ax.get_legend().get_texts()]
        assert sorted(legend) == sorted([*NAMES, "All rows"])
    assert own.lines and legend[0] == audit.harms()[0].group
    assert isinstance(audit.summary(resamples=0).plot(), Axes) and isinstance(curves.plot(), Axes)
    with pytest.raises(ValueError, match="figure must be one of"):
        audit.plot("gap")


@pytest.mark.parametrize(("groups", "legend"), [(None, 1), (np.arange(3000) % 30, 10)])
def test_a_legend_stays_short(groups, legend):
    assert len(fs.Audit(Y, groups, probs=P).plot().get_legend().get_texts()) == legend


@pytest.mark.parametrize(
    "audit",
    [
        fs.Audit(Y, G, probs=P),
        fs.Audit(None, G, confidence=P, loss=LOSS),
        fs.Audits({"<i>": Y, "b": Y}, {"<u>": G}, probs=P),
    ],
)
def test_a_summary_shows_users_text_as_text(audit):
    html = audit.summary(resamples=0, permutations=0, name="<img src=x>")._repr_html_()
    assert "&lt;script&gt;x" in html and "&lt;img" in html and "mathjax_ignore" in html
    assert not any(tag in html for tag in ("<script", "<img", "<u>", "<style"))
