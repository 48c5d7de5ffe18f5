"""A user's `module:Class` in the real commands, and corpora and checkpoints that name one."""

import os
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from avgaze.flows.cli.app import app
from avgaze.labelers.choice import PRESETS, LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.rendering import Scene, render_clip
from tests import corpora

# Each import leaves a mark, named for its process.
MODULE = """
import os, pathlib
import numpy as np
from avgaze.labelers.embedded import load_embedded

pathlib.Path(__file__).with_name(f"imported-{os.getpid()}").touch()

class Base:
    licence, revision = "Mine, all mine", 1
    def __init__(self, device):
        self.embedded = load_embedded()

class Detector(Base):
    def detect(self, images, min_face_px):
        return self.embedded.detector.detect(images, min_face_px)

class Landmarks(Base):
    def locate(self, images, regions):
        return self.embedded.landmarks.locate(images, regions)

class HeadPose(Base):
    def estimate(self, crops, faces):
        return self.embedded.head_pose.estimate(crops, faces)

class Gaze(Base):
    uses_gpu = True
    def estimate(self, crops, faces, head_poses):
        return np.tile([-0.6, 0, -0.8], (len(crops), 1)), np.ones(len(crops), bool)
"""
NAMES = {
    "detector": "marking:Detector",
    "landmarks": "marking:Landmarks",
    "head_pose": "plugin",
    "gaze": "marking:Gaze",
}


def marks(folder):
    return list(folder.glob("imported-*"))


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's folder, after they built `corpus` there with their own class in every role, one by entry point."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "marking.py").write_text(MODULE)
    render_clip(Scene("astronaut", seconds=1.5, size_px=(224, 224), face_px=100), folder / "clip.mp4")
    (package := folder / "site/plugin-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[avgaze.labelers]\nplugin = marking:HeadPose\n")
    installed = os.environ | {"PYTHONPATH": str(package.parent)}
    flags = [f"--{role.replace('_', '-')}={name}" for role, name in NAMES.items()]
    corpora.avgaze(
        "build", "clip.mp4", "--out", "corpus", "--workers", 1, "--device", "cpu", *flags, cwd=folder, env=installed
    )
    return folder


@pytest.fixture
def elsewhere(project, tmp_path, monkeypatch):
    """A copy in the hands of someone who could import the module, lacks the plugin, and names no labeler."""
    folder = shutil.copytree(project, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("imported-*"))
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("marking", None)


def test_it_is_imported_from_the_current_folder_by_the_driver_the_worker_and_the_labelling_process(project):
    rows, version = corpora.rows(project / "corpus"), open_corpus(project / "corpus").manifest.version
    assert rows and len(marks(project)) == 3
    assert_allclose([row["gaze"] for row in rows], np.tile([-0.6, 0, -0.8], (len(rows), 7, 1)), atol=1e-6)
    assert dict(version.labelers) == NAMES
    assert {one.licence for one in version.fingerprints.values()} == {"Mine, all mine"}


def test_a_manifest_alone_imports_nothing(elsewhere):
    with pytest.raises(UserError, match=r"'marking:Detector'.*name yourself"):
        corpora.build(elsewhere / "corpus", elsewhere / "clip.mp4")
    with pytest.raises(UserError, match=r"'marking:Gaze'.*--gaze"):
        command("relabel", "corpus", "--detector=blazeface", "--landmarks=face-mesh", "--head-pose=mesh-fit")
    for name in ("verify", "status", "report", "versions"):
        command(name, "corpus")
    command("publish", "corpus", "published")
    assert "Mine, all mine" in (elsewhere / "published/versions/v0001/README.md").read_text()

    corpora.avgaze("relabel", "corpus", "--labelers", "embedded", "--promote", "--workers", 1, cwd=elsewhere)
    assert "gaze from marking:Gaze to iris" in command("diff", "corpus")
    assert not marks(elsewhere)


def test_a_build_says_which_plugin_it_lacks(elsewhere):
    named = {role: name for role, name in NAMES.items() if name != "plugin"}
    with pytest.raises(UserError, match=r"no labeler named 'plugin'. Install the package"):
        corpora.build(elsewhere / "corpus", elsewhere / "clip.mp4", **named)


def test_a_checkpoint_alone_imports_nothing(elsewhere, monkeypatch):
    from avgaze.trainer.training.fitting import train
    from tests.trainer.corpora import TINY, rendered, write_corpus

    splits = {"train": rendered([0]), "validation": rendered([6]), "test": rendered([7])}
    with monkeypatch.context() as patch:
        patch.setitem(PRESETS, "embedded", LabelerChoice(**NAMES | {"detector": "blazeface"}))  # for the manifest
        corpus = write_corpus(elsewhere / "rows", **splits)
    run = train(corpus, TINY, elsewhere / "run", "cpu")
    command("evaluate", run)
    with pytest.raises(UserError, match=r"'marking:Landmarks'.*--landmarks"):
        command("predict", run, "clip.mp4")
    command("predict", run, "clip.mp4", "--landmarks", "face-mesh")
    assert not marks(elsewhere)
