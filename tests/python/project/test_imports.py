"""The package's modules depend on each other one way only."""

import ast
import graphlib
from collections.abc import Iterator

from support import ROOT

SOURCES = ROOT / "python"
MODULES = {
    ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SOURCES / "camshaft").rglob("*.py")
}


def imported(node: ast.AST) -> Iterator[str]:
    """The modules named by import statements at any depth, but for those that only a type checker follows."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in MODULES or alias.name in ("_core", "_trt") else node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def dependencies():
    graph = {name: set(imported(ast.parse(path.read_text()))) & set(MODULES) for name, path in MODULES.items()}
    graph["camshaft"].add("camshaft._api")  # It loads its public names from there on first use.
    return graph


def test_there_is_no_import_cycle():
    graph = dependencies()
    assert "camshaft._engine" in graph["camshaft._build"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_front_end_calls_build():
    graph = dependencies()
    front_ends = [name for name in graph if name.endswith("._frontend")]
    assert len(front_ends) >= 2
    reached = set(front_ends)
    while more := {name for each in reached for name in graph[each]} - reached:
        reached |= more
    assert "camshaft._build" not in reached
