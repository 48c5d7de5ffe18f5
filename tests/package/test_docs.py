"""The docs' examples, run as they stand. The pages share one folder, and so one small corpus."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import avgaze
from avgaze.labelers.geometry import head_direction

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M)
NUMBER = re.compile(r"-?\d+\.\d+")


def run_page(name, folder):
    """Run a page's `avgaze` commands and its Python, in order. Neighbouring blocks of Python are one script.

    A `text` block right after one is what it must print, though its decimals may differ a little between machines.
    """
    blocks = BLOCK.findall((DOCS / name).read_text("utf-8"))
    for language, group in itertools.groupby(blocks, lambda block: block[0]):
        _, codes, outputs = zip(*group, strict=True)
        if language == "python":
            (folder / "example.py").write_text("\n".join(codes), "utf-8")
            command = [sys.executable, "example.py"]
        else:
            lines = [line for line in "".join(codes).splitlines() if re.match(r"(\w+=\S+ )*avgaze ", line)]
            command = ["bash", "-ec", "\n".join(lines)]
        printed = run(command, folder)
        for shown in filter(None, outputs):
            assert_printed(shown, printed)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PREFECT_HOME": str(folder / "prefect")}
    environment["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "300"  # 20 is too few beside other tests
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def assert_printed(shown, printed):
    pattern = r" *(-?\d+\.\d+)".join(re.escape(text.rstrip(" ")) for text in NUMBER.split(shown))
    match = re.search(pattern, re.sub(r" +\n", "\n", printed))
    assert match, printed
    for number, found in zip(NUMBER.findall(shown), match.groups(), strict=True):
        last_digit = 10 ** -len(number.partition(".")[2])
        assert float(found) == pytest.approx(float(number), abs=10 * last_digit), printed


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder in which the tutorial has been followed."""
    run_page("tutorial.md", folder := tmp_path_factory.mktemp("tutorial"))
    return folder


@pytest.fixture
def folder(tutorial, tmp_path):
    """A copy of the tutorial's corpus, and `videos/` with a clip that goes to its validation split."""
    shutil.copytree(tutorial / "corpus", tmp_path / "corpus", symlinks=True)
    (tmp_path / "videos").mkdir()
    shutil.copy(tutorial / "avgaze-demo/clips/rendered_04_0.0_4.0.mp4", tmp_path / "videos")
    return tmp_path


def test_the_tutorial(tutorial):
    assert (tutorial / "row.png").exists() and (tutorial / "corpus/reports/v0001.html").exists()


def test_the_api_page(folder):
    run_page("python-api.md", folder)
    assert (folder / "labels.png").exists()


def test_the_first_labeler(tutorial, folder):
    page = (DOCS / "writing-a-labeler.md").read_text("utf-8")
    (folder / "my_models.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1], "utf-8")
    (folder / "photos").mkdir()
    shutil.copy(tutorial / "row.png", folder / "photos")
    run(["bash", "-ec", "\n".join(re.findall(r"^ *(avgaze \w+ .*my_models:.*)", page, re.M))], folder)
    labels = avgaze.open_corpus(folder / "corpus", "v0002").read(["head_pose", "gaze"]).to_pydict()
    assert (folder / "labels.parquet").exists()
    assert head_direction(labels["head_pose"]) == pytest.approx(np.array(labels["gaze"]), abs=1e-5)
