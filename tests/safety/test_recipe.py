"""A corpus's own chunk length, crop size and measure of stability, through every stage."""

from dataclasses import replace

import numpy as np
import pytest

import avgaze
from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import POSE_SCALE
from avgaze.pipeline.crops import decode_jpeg
from avgaze.pipeline.rendering import Pose, Scene, render_audio, render_clip
from tests.corpora import ffmpeg, relabel, rows
from tests.relabel.stand_ins import errors, forget, manifest

SCENE = Scene("astronaut", 3.05, (320, 240), seed=2, face_px=90, poses=(Pose(0, 5, 15), Pose(3, 5, 20)))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return render_clip(SCENE, tmp_path_factory.mktemp("recipe") / "clip.mp4")


@pytest.mark.parametrize("frames, crop_px, stability", [(3, 128, "pose"), (11, 320, "rotation"), (25, 200, "pose")])
def test_rows_follow_the_recipe_and_so_does_all_that_comes_after(build, clip, corpus, frames, crop_px, stability):
    build(corpus, clip, chunk_frames=frames, crop_px=crop_px, stability=stability, speaker_check=True)
    first = rows(corpus)
    assert len(first) >= 0.8 * (76 // frames)
    for row in first:
        shapes = [np.shape(row[name]) for name in ("audio", "fbank", "head_pose", "gaze")]
        assert shapes == [(640 * frames,), (8 * frames - 1, 40), (frames, 6), (frames, 3)]
        assert [decode_jpeg(frame["bytes"]).shape for frame in row["frames"]] == [(crop_px, crop_px, 3)] * frames
        variances = (np.array(row["head_pose"]) / POSE_SCALE).var(0)[: 3 if stability == "rotation" else 6]
        assert row["pose_std"] == pytest.approx(np.sqrt(variances.mean()), abs=1e-4)
        start = round(row["start_seconds"] * 16000)
        assert start % (640 * frames) == 0 and row["head_yaw_deg"] == pytest.approx(17, abs=8)
        assert (
            np.corrcoef(row["audio"], render_audio(SCENE)[start:][: 640 * frames])[0, 1] > 0.7
            or np.std(row["audio"]) < 200
        )

    ffmpeg("-i", clip, "-c", "copy", copy := corpus.with_name("copy.mkv"))
    build(corpus, copy)  # inherits the recipe, and is known for a copy
    assert len(rows(corpus)) > len(first) and len({(row["split"], row["group_id"]) for row in rows(corpus)}) == 1
    forget(corpus, "copy.mkv")
    assert rows(corpus) == first and errors(corpus) == []
    assert avgaze.open_corpus(corpus).read(["gaze"], where=f"len(gaze) = {frames}").num_rows == len(first)
    assert f"{crop_px} × {crop_px}" in (corpus / manifest(corpus).version.folder / "README.md").read_text()


def test_a_recipe_is_fixed_when_the_corpus_is_made(build, clip, corpus):
    build(corpus, clip, chunk_frames=9, stability="rotation", chunks=2)
    with pytest.raises(UserError, match="--chunk-frames: the corpus has 9, and you gave 7"):
        build(corpus, clip, chunk_frames=7)
    first = rows(corpus)
    relabel(corpus, force=True)
    assert rows(corpus) == first and manifest(corpus).current == "v0002"


def test_an_even_number_of_frames_is_refused(build, clip, corpus):
    with pytest.raises(ValueError, match="must be odd"):
        build(corpus, clip, chunk_frames=8)


def test_a_build_with_a_looser_limit_brings_back_the_windows_that_were_dropped(build, corpus, tmp_path):
    turning = replace(SCENE, poses=(Pose(1), Pose(1.7, 0, 25)))
    build(tmp_path / "clean", clip := render_clip(turning, tmp_path / "turning.mp4"), max_pose_std=1)
    build(corpus, clip, max_pose_std=0.05)
    assert len(rows(corpus)) < len(rows(tmp_path / "clean"))
    assert "has a stricter --max-pose-std" in build(corpus, clip, max_pose_std=1)[0]
    assert rows(corpus) == rows(tmp_path / "clean") and errors(corpus) == []
    with pytest.raises(UserError, match="avgaze relabel"):
        build(corpus, clip, max_pose_std=0.05)


def test_an_input_can_be_pinned_to_validation(build, clip, corpus):
    build(corpus, clip, split="validation", chunks=2)
    build(corpus, clip)
    assert {row["split"] for row in rows(corpus)} == {"validation"} and errors(corpus) == []
    with pytest.raises(UserError, match="went to validation"):
        build(corpus, clip, split="test")
