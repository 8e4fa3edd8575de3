"""Every relative link in the README and the docs leads to a file, and to a heading in it."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), flags=re.M):
        name = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def broken_links(page):
    for link in re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", link):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `One`: two\n[x](a.md#one-two) [`y`](#no) ![z](b.png)\n```\n# no\n```\n")
    assert list(broken_links(page)) == ["#no", "b.png"]
    page.write_text('<img src="c.png" width="5">')
    assert list(broken_links(page)) == ["c.png"]
