"""Every link to or within the docs leads to a file and a heading, and nothing is left unlinked."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def files(*patterns):
    return sorted(file for pattern in patterns for file in ROOT.glob(pattern))


PAGES = files("README.md", "docs/**/*.md", "examples/**/*.md", "benchmarks/**/*.md")


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), flags=re.M):
        name = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def links(page):
    """Each relative link, with its file and its anchor."""
    for link in re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", link):
            file, _, anchor = link.partition("#")
            yield link, (page.parent / file if file else page).resolve(), anchor


def broken_links(page):
    for link, target, anchor in links(page):
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_every_page_figure_and_table_of_results_is_linked():
    linked = {target for page in PAGES for _, target, _ in links(page) if target != page.resolve()}
    kept = files("docs/**/*.md", "docs/figures/*.png", "benchmarks/results/*.csv")
    assert [file.name for file in kept if file.resolve() not in linked] == []


def test_pages_that_the_code_names_exist():
    sources = files("fairsel_fast/**/*.py", "benchmarks/*.py", "examples/*.py", "tests/**/*.py")
    missing = [
        (source.name, page)
        for source in sources
        for page in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text("utf-8"))
        if not (ROOT / page).exists()
    ]
    assert missing == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `One`: two\n[x](a.md#one-two) [`y`](#no) ![z](b.png)\n```\n# no\n```\n")
    assert list(broken_links(page)) == ["#no", "b.png"]
    page.write_text('<img src="c.png" width="5">')
    assert list(broken_links(page)) == ["c.png"]
