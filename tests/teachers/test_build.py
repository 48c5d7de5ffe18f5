"""`avgaze build` through the real teacher classes, their loader and the labelling process."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import gaze_angles_deg
from avgaze.labelers.paper.head_pose import POSE_DEVIATION, POSE_MEAN
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.rendering.clip import render_clip
from avgaze.pipeline.rendering.frame import render_frame
from avgaze.pipeline.rendering.scene import Scene
from avgaze.pipeline.stages import commit
from tests import corpora
from tests.teachers import made_weights as made


@pytest.fixture
def build(tmp_path):
    def run(*arguments):
        command = [
            sys.executable,
            "-c",
            "from avgaze.flows.cli.main import main; main()",
            "build",
            *map(str, arguments),
        ]
        options = ["--out", tmp_path / "corpus", "--weights", tmp_path / "weights", "--workers", "1"]
        return subprocess.run(command + options, capture_output=True, text=True, check=False)

    (tmp_path / "weights").mkdir()
    yield run
    shutil.rmtree(tmp_path / "weights")


def test_the_paper_preset_builds_through_every_real_network(build, tmp_path):
    """Untrained networks find no face, so these have their answers built into their weights."""
    scene, embedded = (
        Scene("astronaut", seconds=0.36, size_px=(224, 224), face_at=(0.5, 0.5), face_px=110),
        load_embedded(),
    )
    frame = render_frame(scene, 0)
    (face,) = refine_landmarks(embedded.landmarks, [frame], embedded.detector.detect([frame], 40)[0])
    x0, y0, x1, y1 = face.region().box_px
    marks = (x0 - 8, y0 - 8, x1 + 8, y1 + 8)
    clip = render_clip(scene, tmp_path / "clip.mp4", frame_at=lambda *_: made.marked(frame, marks))
    rotation = np.array([0.1, -0.2, 0.05])
    networks = {
        "s3fd": made.s3fd_that_finds((x0, y0 - (y1 - y0) / 3, x1, y1)),
        "fan": made.fan_that_reads_marks(face.points_px[:68, :2], marks),
        "img2pose": made.img2pose_that_answers([*(rotation - POSE_MEAN[:3]) / POSE_DEVIATION[:3], 0, 0, 0]),
        "xgaze-resnet18": made.gaze_that_answers((10, -20)),
    }
    for name, network in networks.items():
        made.save(network, name, tmp_path / "weights")

    done = build(clip, "--labelers", "paper", "--detector", "s3fd", "--no-teacher-check", "--no-speaker-check")

    assert done.returncode == 0, done.stderr
    corpus = tmp_path / "corpus"
    version = open_corpus(corpus).manifest.version
    (row,) = pq.read_table(corpus / version.shards[0].path).to_pylist()
    assert_allclose(row["crop_box"], face.crop_box_px(), atol=6)
    assert_allclose(row["head_pose"], [[*rotation, *POSE_MEAN[3:]]] * 7, atol=1e-4)
    assert np.shape(row["landmarks"]) == (7, 68, 3)
    assert np.ptp(np.array(row["landmarks"])[..., :2], axis=0).max() < 16  # the face is still
    assert all(row["gaze_measured"])
    assert_allclose(gaze_angles_deg(row["gaze"]), [(10, -20)] * 7, atol=3)
    assert [fingerprint.name for fingerprint in version.fingerprints.values()] == list(networks)
    assert all("non-commercial" in version.fingerprints[role].licence for role in ("head_pose", "gaze"))
    assert not version.teachers_checked

    # In 0.1.0 the preset alone meant S3FD, so that command must not conflict with this corpus.
    corpora.build(corpus, clip, labelers="paper", weights=tmp_path / "weights", teacher_check=False)
    assert open_corpus(corpus).manifest.version.labelers.detector == "s3fd"


def test_the_check_stops_an_untrained_teacher(build, tmp_path):
    def looking_about(scene, t):
        return render_frame(replace(scene, eyes_deg=(0, 18 * np.sin(3 * t))), t)

    scene = Scene("astronaut", seconds=7.4, fps=12.5, size_px=(224, 224), face_px=100)
    clip = render_clip(scene, tmp_path / "clip.mp4", frame_at=looking_about)
    made.save(made.untrained("xgaze-resnet18"), "xgaze-resnet18", tmp_path / "weights")

    done = build(clip, "--gaze", "xgaze-resnet18")

    assert done.returncode == 1
    assert "The teacher's gaze" in done.stderr
    assert "--no-teacher-check" in done.stderr
    assert not list((tmp_path / "corpus").rglob("*.parquet"))


def test_a_wrong_file_stops_the_build_before_it_begins(build, tmp_path):
    clip = render_clip(Scene(seconds=0.36), tmp_path / "clip.mp4")
    (tmp_path / "weights" / "epoch_24_ckpt.pth.tar").write_text("<!DOCTYPE html>")

    done = build(clip, "--gaze", "xgaze-resnet50")

    assert done.returncode == 1
    assert "is not the weights of xgaze-resnet50" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list((tmp_path / "corpus").glob("manifests/*"))


def test_new_labelers_that_find_no_face_stop_the_build_with_nothing_committed(tmp_path, monkeypatch):
    monkeypatch.setattr(commit, "FACELESS_CLIPS", 2)
    (tmp_path / "clips").mkdir()
    for grey in range(3):
        blank = np.full((64, 64, 3), grey, np.uint8)
        render_clip(
            Scene(seconds=0.36, size_px=(64, 64)), tmp_path / f"clips/{grey}.mp4", frame_at=lambda *_, b=blank: b
        )
    made.save(made.untrained("xgaze-resnet18"), "xgaze-resnet18", tmp_path)

    with pytest.raises(UserError, match="no face in 2 clips"):
        corpora.build(tmp_path / "corpus", tmp_path / "clips", gaze="xgaze-resnet18", weights=tmp_path)

    assert not corpora.outcomes(tmp_path / "corpus")
