"""No files import each other in a circle. `lint-imports` checks the layers, but not type-only imports."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support.needs import REPOSITORY

pytestmark = pytest.mark.fast


def imports_in(package):
    """Each module, with those that it imports anywhere in its text."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }

    def imported_by(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                folder = ".".join(path.parent.relative_to(package.parent).parts)
                source = resolve_name("." * node.level + (node.module or ""), folder)
                names = (f"{source}.{alias.name}" for alias in node.names)
                yield from (name if name in files else source for name in names)

    return {name: files.keys() & imported_by(path) for name, path in files.items()}


def circle_in(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_files_import_each_other_in_a_circle():
    imports = imports_in(REPOSITORY / "farmd")
    assert not (circle := circle_in(imports)), " imports ".join(circle)


def test_a_circle_through_a_late_and_a_type_only_import_is_found(tmp_path):
    (package := tmp_path / "pack").mkdir()
    (package / "__init__.py").write_text("if TYPE_CHECKING:\n    from pack.first import Thing")
    (package / "first.py").write_text("def late():\n    from . import second")
    (package / "second.py").write_text("from pack import VERSION")
    assert set(circle_in(imports_in(package))) == {"pack", "pack.first", "pack.second"}
