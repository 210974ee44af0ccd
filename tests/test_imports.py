"""No two files of the source import each other, even inside a function or for an annotation."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", node.module) for alias in node.names)


def mutual_imports(sources):
    imports = {
        module: {name if name in sources else parent for name, parent in imported_modules(source)}
        for module, source in sources.items()
    }
    return [(a, b) for a in imports for b in imports[a] if a < b and a in imports.get(b, ())]


def test_no_two_files_import_each_other():
    files = {path: path.relative_to(ROOT).with_suffix("").parts for path in (ROOT / "wfverify").rglob("*.py")}
    sources = {".".join(parts).removesuffix(".__init__"): path.read_text("utf-8") for path, parts in files.items()}
    assert mutual_imports(sources) == []


def test_a_hidden_pair_is_found():
    assert mutual_imports({"p.a": "def f():\n from p import b", "p.b": "from p.a import f"}) == [("p.a", "p.b")]
