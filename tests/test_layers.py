"""Imports point one way: down the table in docs/contributing.md, and in no cycle."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "nestkit").rglob("*.py")
}
# The conveniences `Run.save` and `Model.from_log_density` defer their imports.
EXCEPTIONS = {
    ("nestkit.results.run", "nestkit.storage"),
    ("nestkit.model.model", "nestkit.model.log_density"),
}


def find_imports(module):
    path = MODULES[module]
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                imported = name if (name := f"{base}.{alias.name}") in MODULES else base
                if (
                    imported in MODULES.keys() - {"nestkit"}
                    and (module, imported) not in EXCEPTIONS
                ):
                    yield imported


GRAPH = {module: set(find_imports(module)) for module in MODULES if module != "nestkit"}


def test_imports_point_down_documented_layers():
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.split("## The layout")[1].split("\n## ")[0], re.M)
    layers = {name: i for i, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    upward = [
        (module, imported)
        for module, imports in GRAPH.items()
        for imported in imports
        if layers[module.split(".")[1]] > layers[imported.split(".")[1]]
    ]
    assert upward == []


def test_modules_have_no_import_cycle():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(GRAPH)  # raises CycleError
