"""The audit's page: as text, and laid out by a real browser where there is one."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from fairsel_fast import Audit, Identities
from fairsel_fast.report.audit import summarize
from fairsel_fast.report.audit.charts import Charts, HarmCurve, axis_for
from fairsel_fast.report.audit.grid import Grid

ROWS = 4000
ODD = [
    "<script>document.title='ran'</script>",
    '"><img src=x>',
    "</title></style>{{ 7 * 7 }}",
    "=HYPERLINK('x') & co",
    "المسلمون (١٢)",
    "中国少数民族",
    "long_" * 40,
]
_rng = np.random.default_rng(0)
Z, IDS = _rng.normal(0, 2, ROWS), _rng.integers(200, size=ROWS)
IDS[:600] = np.arange(600) % 3
Y = ((_rng.random(ROWS) < 1 / (1 + np.exp(-Z))) & ((IDS > 2) | (Z < 2))).astype(int)
NAMES = np.array([*ODD, *(f"reviewer {number}" for number in range(200 - len(ODD)))])


def written(folder, audit, **options):
    summary = summarize(audit, resamples=20, permutations=40, **options)
    summary.write_html(folder / "audit.html", gate=summary.gate(0.5))
    return (folder / "audit.html").read_text("utf-8")


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A page of 200 groups and two models, with odd names in every place that takes one."""
    ours, theirs = (Audit(Y, NAMES[IDS], logits=scores) for scores in (Z, Z - 1))
    names = {"name": ODD[2], "against_name": ODD[0]}
    return written(tmp_path_factory.mktemp("page"), ours, against=theirs, **names)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.texts = set(), set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links |= {value for name, value in attrs if name in ("href", "src")}

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_nothing_is_fetched(crowded):
    page = Parsed(crowded)
    assert set(NAMES) <= set(page.texts)
    assert not page.tags & {"script", "img"}
    assert {link for link in page.links if not link.startswith("#")} == {"data:,"}
    assert "url(" not in crowded and "@import" not in crowded


def test_the_summary_comes_first_and_the_hurt_groups_lead_the_tables(crowded):
    sections = re.findall(r'<section id="(\w+)"', crowded)
    assert sections[:5] == ["summary", "findings", "curves", "groups", "decisions"]
    rows = re.findall(r'<tr( class="marked")?><th scope="row"><bdi>(.*?)</bdi>', crowded)
    assert {html.unescape(name) for marked, name in rows[:3] if marked} == set(ODD[:3])


def test_the_picture_places_each_difference_and_marks_what_cannot_be_tested():
    groups = np.where((IDS == 5) & (Y == 1), 2, IDS % 2)
    summary = summarize(Audit(Y, groups, logits=Z + 2 * (groups == 1)), resamples=0, permutations=0)
    grid, flagged = Grid(summary, str), Z + 2 * (groups == 1) > 0
    own, others = (flagged[(Y == 0) & rows].mean() for rows in (groups == 1, groups != 1))
    full, _ = grid.cell(1, "fpr").bars
    assert (full.kind, full.is_full) == ("harm", True)
    assert int(full.label) == round(100 * own) - round(100 * others)
    low, at, high = full.places
    assert 50 < low < at < high <= 100
    assert (at - 50) / 50 * grid.reach == pytest.approx(own - others, abs=0.001)
    assert [bar.kind for bar in grid.cell(2, "fpr").bars] == ["untested"] * 2


def test_a_table_holds_the_counts(tmp_path):
    page = written(tmp_path, Audit(Y, IDS % 2, logits=Z))
    row = re.search(r"<bdi>Group 1</bdi></th>(.*?)</tr>", page, re.DOTALL)[1]
    deferred, own = abs(Z) < np.sort(abs(Z))[800], IDS % 2 == 1
    cells = (Z > 0) & ~deferred, (Z <= 0) & ~deferred, deferred
    counts = [f"{(own & (label == Y) & cell).sum():,}" for label in (1, 0) for cell in cells]
    assert re.findall(r">([^<]+)</td>", row) == [f"{deferred[own].mean():.1%}", *counts]


@pytest.mark.parametrize("weights", [None, abs(Z) + 0.1])
@pytest.mark.parametrize("rate", ["fpr", "fpr_all"])
def test_the_summary_draws_the_harmed_rate(tmp_path, rate, weights):
    scores = Z + 2 * (IDS % 2)
    audit = Audit(Y, IDS % 2, logits=scores, weights=weights)
    summary = summarize(audit, rates=[rate], resamples=0, permutations=0)
    summary.write_html(tmp_path / "audit.html")
    top = (tmp_path / "audit.html").read_text("utf-8").partition('id="findings"')[0]
    curve = HarmCurve(summary, summary.harms[0], str)
    assert "Group 1: " in top and "fairsel mend" in top and curve.own in top
    high, *_, low = (float(tick[:-1]) / 100 for tick in curve.ticks)
    for harm in summary.harms:
        for path, value in (curve.own, harm.value), (curve.rest, harm.others):
            y = int(re.search(rf" {1000 * harm.coverage:.0f},(\d+)", path)[1])
            assert high - y / 1000 * (high - low) == pytest.approx(value, abs=0.001)


def test_a_line_stands_where_its_axis_says_and_inside_its_band():
    charts = Charts(summarize(Audit(Y, IDS % 2, logits=Z), resamples=0, permutations=0))
    line, band = (
        np.array(re.findall(r"(\d+),(\d+)", draw("precision", 1)), float)
        for draw in (charts.line, charts.band)
    )
    top, *_, bottom = (float(tick[:-1]) / 100 for tick in charts.axes["precision"].ticks)
    half = (abs(Z) >= np.sort(abs(Z))[ROWS // 2]) & (Z > 0) & (IDS % 2 == 1)
    ((_, y),) = line[line[:, 0] == 500]
    assert top - y / 1000 * (top - bottom) == pytest.approx(Y[half].mean(), abs=0.001)
    low, high = band[band[:, 0] == 500, 1]
    assert high < y < low


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0.81, 1.0], "100% 95% 90% 85% 80%"),
        ([0.05, 0.95], "100% 75% 50% 25% 0%"),
        ([1.0], "100% 75% 50% 25% 0%"),
        ([np.nan], "100% 75% 50% 25% 0%"),
    ],
)
def test_axes_are_round(values, ticks):
    assert axis_for(np.array(values)).ticks == ticks.split()


@pytest.mark.parametrize(
    "arguments",
    [
        {"labels": [1], "groups": ["a"], "logits": [2.0]},
        {"labels": [1, 0], "groups": ["a", "b"], "logits": [2.0, 1.0], "weights": [0, 0]},
        {"labels": [1, 0, 1], "groups": ["a", "b", "a"], "logits": [np.inf, np.inf, -np.inf]},
        {"labels": Y, "logits": Z},
        {"labels": Y, "groups": IDS % 2, "logits": -abs(Z)},
        {"labels": Y, "groups": IDS % 2, "logits": Z, "weights": abs(Z) * 1e-6},
        {"labels": IDS % 3, "groups": IDS % 2, "logits": np.c_[Z, -Z, Z**2 - 2]},
        {"labels": Y, "groups": Identities({"a": Z > 1, "b": IDS < 90, "c": IDS < 0}), "logits": Z},
    ],
    ids=[
        "one-row",
        "no-rows",
        "infinite",
        "no-groups",
        "never-positive",
        "weights",
        "classes",
        "identities",
    ],
)
def test_odd_audits_give_a_page_with_no_stray_value(tmp_path, arguments):
    page = written(tmp_path, Audit(**arguments))
    assert not re.search(r"\b(nan|inf|None|tensor)\b", page)
    assert "<strong>" in page


def test_a_full_disk_leaves_the_earlier_page_whole(tmp_path, monkeypatch):
    earlier = written(tmp_path, Audit(Y, IDS % 2, logits=Z))

    def fill_up(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_up)
    with pytest.raises(OSError, match="No space"):
        written(tmp_path, Audit(Y, IDS % 3, logits=Z))
    assert [path.read_text("utf-8") for path in tmp_path.iterdir()] == [earlier]


# A frame can be narrower than the browser's window, and lets a script outside the page measure it.
MEASURE = """<script>
onload = () => document.body.textContent = JSON.stringify([360, 1200].map(width => {
  document.querySelector("iframe").width = width;
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  page.querySelector("details").open = true;
  const sizes = all("svg").map(chart => chart.getBoundingClientRect());
  return {
    width: frames[0].innerWidth,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    least_side: Math.min(...sizes.flatMap(size => [size.width, size.height])),
    lines: all("article .line").filter(line => line.getTotalLength() > 0).length,
    names: all("article h3 bdi").map(name => name.innerText),
    least_range: Math.min(...all(".matrix i").map(track => track.getBoundingClientRect().width)),
    spilled: all(".matrix, .matrix div").filter(box => box.scrollWidth > box.clientWidth).length,
    foreign: all("script, img").length,
  };
}));
</script>"""
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_fits_200_groups_on_a_phone_and_on_a_desk(crowded, tmp_path):
    frame = f'<iframe width=360 srcdoc="{html.escape(crowded)}"></iframe>'
    path = tmp_path / "frames.html"
    path.write_text(f"<!doctype html><meta charset=utf-8>{frame}{MEASURE}", "utf-8")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    flags = [*QUIET.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        ["chromium", *flags, path.as_uri()], capture_output=True, check=True, timeout=120
    ).stdout.decode()
    phone, desk = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (phone["width"], desk["width"]) == (360, 1200)
    for measured in phone, desk:
        assert (measured["overflow"], measured["foreign"]) == (0, 0)
        assert measured["least_side"] >= 90 and measured["lines"] >= 590
        assert measured["least_range"] >= 45 and not measured["spilled"]
        assert sorted(measured["names"]) == sorted(NAMES)
