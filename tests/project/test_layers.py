"""Imports point down the layers of docs/architecture.md, and never round in a circle.

Those inside functions, or for type checkers alone, count too.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "fairsel_fast"
# From the top. Folders that share a line may not import each other.
LAYERS = [
    {"cli", "integrations"},
    {"report"},
    {"bench"},
    {"training"},
    {"data"},
    {"tables"},
    {"decisions"},
    {"metrics", "nn"},
    {"counts"},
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


def import_cycle(sources):
    """Modules that import each other, from their sources by name; or None."""

    def module_of(name):
        return name if name in sources else name.rpartition(".")[0]

    graph = {
        module: {module_of(name) for name in imports(source) if not name.endswith(".__version__")}
        for module, source in sources.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other():
    sources = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        sources[name.removesuffix(".__init__")] = path.read_text("utf-8")
    assert import_cycle(sources) is None


def test_a_cycle_is_found_through_any_kind_of_import():
    sources = {"p.a": "from p.b import B", "p.b": "if TYPE_CHECKING:\n    from p import c"}
    assert import_cycle(sources | {"p.c": ""}) is None
    assert len(import_cycle(sources | {"p.c": "def f():\n    import p.a"})) == 4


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
