"""Imports point down the layers of docs/architecture.md, also those inside functions."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "fairsel_fast"
# From the top. Folders that share a line may not import each other.
LAYERS = [
    {"cli", "integrations"},
    {"report"},
    {"training"},
    {"data"},
    {"tables"},
    {"decisions"},
    {"metrics", "nn"},
    {"inputs"},
    {"ops"},
    {"common"},
]
DEPTHS = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def wrong_imports(folder, source):
    """The package's own names come from any layer, so only its version may be taken from there."""
    below = {name for name, depth in DEPTHS.items() if depth > DEPTHS[folder]}
    allowed = {folder, "__version__", *below}
    return [
        name
        for name in imports(source)
        if name.split(".")[0] == PACKAGE.name and not allowed.intersection(name.split(".")[1:2])
    ]


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(DEPTHS)


@pytest.mark.parametrize("folder", sorted(DEPTHS))
def test_imports_point_down(folder):
    paths = sorted((PACKAGE / folder).rglob("*.py"))
    found = {str(path): wrong_imports(folder, path.read_text("utf-8")) for path in paths}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from fairsel_fast.tables.table import Table",
        "def f():\n    import fairsel_fast.cli",
        "from fairsel_fast import nn",
        "import fairsel_fast",
    ],
)
def test_an_import_that_points_up_or_sideways_is_found(source):
    assert wrong_imports("metrics", source)
