"""Finding the tests that are written but that pytest does not collect, and so never runs."""

import ast
import os
import subprocess
import sys
from pathlib import Path


def uncollected_tests(project):
    """The node IDs of the tests under the project's `tests` folder that a bare `pytest` leaves out."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=project, env=os.environ | {"PYTEST_ADDOPTS": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    collected = {line.partition("[")[0] for line in done.stdout.splitlines()}
    written = (
        f"{path.relative_to(project).as_posix()}::{name}"
        for path in Path(project, "tests").rglob("*.py")
        for name in _test_names(ast.parse(path.read_bytes()))
    )
    return sorted(set(written) - collected)


def _test_names(parent):
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef):
            yield from (f"{node.name}::{name}" for name in _test_names(node))
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _test_names(node)
        elif node.name.startswith("test") and not any("fixture" in ast.unparse(one) for one in node.decorator_list):
            yield node.name
