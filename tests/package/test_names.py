"""The `avgaze` package: its names, what importing it costs, and what a wheel of it holds."""

import ast
import inspect
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import avgaze

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
FLOWS = {"build", "relabel", "train"}

STATE = """
import logging, os, signal, sys

def state():
    loggers = {name: logging.getLogger(name) for name in ("", "avgaze")}
    return (
        dict(os.environ),
        {number: signal.getsignal(number) for number in signal.valid_signals()},
        {name: (one.level, list(one.handlers), one.propagate) for name, one in loggers.items()},
        (sys.excepthook, os.getcwd()),
    )
"""


def python(code, folder):
    # A small environment, since this process's own holds whatever earlier imports have set.
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "DO_NOT_TRACK")}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("PREFECT_")}
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_library_is_imported_only_when_a_name_needs_it(tmp_path):
    code = """
import sys, avgaze

def show():
    print(*sorted({"numpy", "pydantic", "pyarrow", "duckdb", "cv2", "torch", "prefect"} & set(sys.modules)))

avgaze.__version__, avgaze.UserError, dir(avgaze), show()
avgaze.gaze_angles_deg, avgaze.draw_labels, avgaze.GazeEstimator, avgaze.Face, show()
avgaze.open_corpus, show()
"""
    assert python(code, tmp_path).splitlines() == ["", "numpy", "numpy pyarrow pydantic"]


def test_importing_changes_no_environment_variable_signal_or_logger(tmp_path):
    """What Prefect, OpenCV and torch do on import is their own. The flows may add opt-outs from telemetry."""
    code = f"""{STATE}
before = state()
import avgaze
avgaze.open_corpus, avgaze.draw_labels, avgaze.GazeEstimator
assert state() == before

import cv2, prefect.main, timm, torch
os.environ["PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS"] = "0"
environment, *before = state()
from avgaze import *
assert list(state()[1:]) == before
changed = {{name for name, _ in os.environ.items() ^ environment.items()}}
assert not changed & environment.keys(), changed
assert all(word in ("0", "1", "false") for word in map(os.environ.get, changed)), changed
"""
    python(code, tmp_path)


def test_type_checkers_are_told_the_same_names():
    source = ast.parse((ROOT / "avgaze/__init__.py").read_text("utf-8"))
    [declared] = [node.body for node in source.body if isinstance(node, ast.If)]
    imports = {node.names[0].asname: node.module for node in declared if isinstance(node, ast.ImportFrom)}
    assert imports.keys() == set(avgaze.__all__)
    for name, module in imports.items():
        assert getattr(avgaze, name) is getattr(sys.modules[module], name)


def test_every_name_has_a_docstring_and_is_on_the_api_page():
    page = (ROOT / "docs/python-api.md").read_text("utf-8")
    for name in avgaze.__all__:
        value = getattr(avgaze, name)
        assert inspect.getdoc(value.fn if name in FLOWS else value), name
        assert f"`{name}`" in page or f"`{name}(" in page, name


def test_the_version_is_the_projects_and_other_names_are_refused():
    assert avgaze.__version__ == PROJECT["project"]["version"]
    assert not hasattr(avgaze, "open_corpuss")


def test_without_torch_its_names_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(vars(avgaze), "ChunkDataset", raising=False)
    with pytest.raises(ImportError, match="`train` extra"):
        avgaze.ChunkDataset  # noqa: B018
    assert "ChunkDataset" not in dir(avgaze)  # or help(avgaze) would fail


def test_angles_are_of_one_vector_or_many():
    assert avgaze.gaze_angles_deg([-0.6, 0, -0.8]) == pytest.approx([0, 36.87], abs=0.01)
    assert avgaze.gaze_angles_deg([[[0, 0, -1]] * 7] * 2).shape == (2, 7, 2)
    assert avgaze.head_angles_deg([0, 0.5, 0, 0, 0, 4]) == pytest.approx([0, 28.65, 0], abs=0.01)
    assert avgaze.head_angles_deg([[0] * 6] * 7).shape == (7, 3)


def test_pyproject_lists_every_subpackage():
    setuptools = PROJECT["tool"]["setuptools"]
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert sorted(setuptools["packages"]) == sorted(found)
