"""A user's `module:Class` in the real commands, and corpora and checkpoints that name one."""

import json
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from avgaze.flows.cli.app import app
from avgaze.labelers.choice import ROLES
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
NAMES = {role: f"marking:{role.title().replace('_', '')}" for role in ROLES}


def marks(folder):
    return list(folder.glob("imported-*"))


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's folder, after they built `corpus` there with a class of their own in every role."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "marking.py").write_text(MODULE)
    render_clip(Scene("astronaut", seconds=1.5, size_px=(224, 224), face_px=100), folder / "clip.mp4")
    flags = [f"--{role.replace('_', '-')}={name}" for role, name in NAMES.items()]
    corpora.avgaze("build", "clip.mp4", "--out", "corpus", "--workers", 1, "--device", "cpu", *flags, cwd=folder)
    return folder


@pytest.fixture
def elsewhere(project, tmp_path, monkeypatch):
    """A copy in the hands of someone who could import the module, and names no labeler."""
    folder = shutil.copytree(project, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("imported-*"))
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("marking", None)


def rename_labelers(corpus, **names):
    for file in corpus.glob("manifests/*.json"):
        manifest = json.loads(file.read_text())
        for version in manifest["versions"].values():
            version["labelers"] |= names
        file.write_text(json.dumps(manifest))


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
    assert "Mine, all mine" in (elsewhere / "published/README.md").read_text()

    corpora.avgaze("relabel", "corpus", "--labelers", "embedded", "--promote", "--workers", 1, cwd=elsewhere)
    assert "gaze from marking:Gaze to iris" in command("diff", "corpus")
    assert not marks(elsewhere)


def test_a_corpus_whose_plugin_is_not_installed_verifies_and_says_what_a_build_lacks(elsewhere):
    rename_labelers(elsewhere / "corpus", **dict.fromkeys(ROLES, "their-plugin"))
    command("verify", "corpus")
    with pytest.raises(UserError, match=r"no labeler named 'their-plugin'. Install the package"):
        corpora.build(elsewhere / "corpus", elsewhere / "clip.mp4")


def test_a_checkpoint_alone_imports_nothing(elsewhere):
    from avgaze.trainer.training.fitting import train
    from tests.trainer.corpora import TINY, rendered, write_corpus

    write_corpus(elsewhere / "rows", train=rendered([0]), validation=rendered([6]), test=rendered([7]))
    rename_labelers(elsewhere / "rows", landmarks=NAMES["landmarks"], head_pose="their-plugin", gaze=NAMES["gaze"])
    run = train(open_corpus(elsewhere / "rows"), TINY, elsewhere / "run", "cpu")
    command("evaluate", run)
    with pytest.raises(UserError, match=r"'marking:Landmarks'.*--landmarks"):
        command("predict", run, "clip.mp4")
    command("predict", run, "clip.mp4", "--landmarks", "face-mesh")
    assert not marks(elsewhere)
