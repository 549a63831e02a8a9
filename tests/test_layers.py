"""Imports point one way, and the probe stands alone."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "validator"
# Each may import only from those after it.
LAYERS = """
__main__ cli api commands solving running backends store plan audit projects resolving sources reports matrix judging
catalog model probe binaries libraries util causes __init__ __version__
"""
RANKS = {name: rank for rank, name in enumerate(LAYERS.split())}


def imports(path, at_once=False):
    """With `at_once`, those inside functions and conditions are left out."""
    tree = ast.parse(path.read_text("utf-8"))
    for node in tree.body if at_once else ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_layer_above():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("validator.")
        and RANKS[name.split(".")[1]] < RANKS[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_the_parsers_of_a_projects_files_are_imported_only_to_read_one():
    modules = ("cli", "api", "commands.run", "backends.docker.backend", "backends.local")
    script = f"import sys, {', '.join(f'validator.{name}' for name in modules)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True).split()
    parsers = {"pip_requirements_parser", "tree_sitter", "e2b_dockerfile_utils", "dockerfile"}
    assert ("validator.projects.dependencies" in imported, parsers.intersection(imported)) == (True, set())


BUNDLED = [path for name in ("probe", "libraries", "binaries", "causes") for path in (PACKAGE / name).rglob("*.py")]


@pytest.mark.parametrize("path", [*BUNDLED, PACKAGE / "store/installer.py"], ids=lambda p: p.name)
def test_what_runs_in_a_cell_needs_only_the_standard_library_of_python_3_8(path):
    ast.parse(path.read_text("utf-8"), feature_version=(3, 8))
    assert {name.partition(".")[0] for name in imports(path)} <= sys.stdlib_module_names


def test_modules_can_be_imported_in_any_order():
    """Most tests run the command with everything imported beforehand, which would hide a circle of imports."""
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    needs = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path, at_once=True)} - {module}
        for module, path in paths.items()
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(paths)  # It raises if there is a circle.
