"""The source files under their import names, and what each imports."""

import ast
from importlib.util import resolve_name

from project.manual import ROOT

FOLDERS = ("closcast", "controller", "mininet_topos", "p4")
FILES = [path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py"))]


def installed_path(path):
    relative = path.relative_to(ROOT)
    return relative if relative.parts[0] == "closcast" else "closcast" / relative


def imports(path):
    """Every dotted name that the file imports, inside functions too."""
    package = ".".join(installed_path(path).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
