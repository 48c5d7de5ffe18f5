from dataclasses import replace

import av
import numpy as np
import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg
from avgaze.labelers.labelling import find_head_pose, find_landmarks
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image
from avgaze.pipeline.rendering import Pose, Scene, demo_scenes, portraits, render_audio, render_clip, render_frame

both_portraits = pytest.mark.parametrize("portrait", ["astronaut", "hopper"])


@pytest.fixture(scope="module")
def labelers():
    return load_labelers(PRESETS["embedded"], None, "cpu")


def face_in(labelers, frame):
    return refine_landmarks(labelers.landmarks, [frame], labelers.detector.detect([frame], 60)[0][:1])[0]


def measured_angles(labelers, scene):
    frame = render_frame(scene, 0)
    clips = [[crop_image(frame, face_in(labelers, frame).crop_box_px())]]
    faces = find_landmarks(labelers, clips)
    poses = find_head_pose(labelers, clips, faces)
    return head_angles_deg(poses[0][0]), gaze_angles_deg(find_gaze(labelers, clips, faces, poses)[0][0][0])


@both_portraits
@pytest.mark.parametrize("axis", range(3))
def test_a_rendered_turn_is_that_turn_to_the_labelers(labelers, portrait, axis):
    turn = np.eye(3)[axis] * 20
    one, other = (measured_angles(labelers, Scene(portrait, poses=(Pose(0, *a),)))[0] for a in (turn, -turn))
    assert (one - other) / 2 == pytest.approx(turn, abs=7)


@both_portraits
def test_turned_eyes_move_the_gaze_and_not_the_head(labelers, portrait):
    def mean_angles(yaw):  # over several sizes, since one reading has half a degree of noise
        scenes = [Scene(portrait, face_px=size, eyes_deg=(0, yaw)) for size in range(100, 220, 20)]
        heads, gazes = zip(*(measured_angles(labelers, scene) for scene in scenes), strict=True)
        return np.mean(heads, 0), np.mean(gazes, 0)

    left, right = mean_angles(15), mean_angles(-15)
    assert left[0] == pytest.approx(right[0], abs=3)
    assert (left[1][1] - right[1][1]) / 2 == pytest.approx(15, abs=8)


@both_portraits
def test_the_face_and_lips_are_where_the_scene_says(labelers, portrait):
    scene = Scene(portrait, face_at=(0.35, 0.55), poses=(Pose(0, yaw_deg=-12), Pose(1.2, 5, 12, 4)))
    times = np.arange(0, 1.2, 0.05)
    faces = [face_in(labelers, render_frame(scene, t)) for t in times]
    assert np.abs([face.centre_px - scene.face_centre_px(t) for face, t in zip(faces, times, strict=True)]).max() < 5
    assert np.median([face.brow_to_chin_px for face in faces]) == pytest.approx(scene.face_px, rel=0.12)
    gaps = [np.linalg.norm(face.points_px[62, :2] - face.points_px[66, :2]) for face in faces]
    assert np.corrcoef(gaps, scene.mouth_opening(times))[0, 1] > 0.85


def test_the_truth_is_in_the_corpus_conventions():
    scene = Scene(poses=(Pose(1), Pose(2, 10, -20, 6)))
    assert scene.head_angles_deg(0) == pytest.approx([0, 0, 0])
    assert scene.head_angles_deg(1.5) == pytest.approx([5, -10, 3])
    assert head_angles_deg(scene.head_rotation(9).as_rotvec()) == pytest.approx([10, -20, 6])
    assert gaze_angles_deg(Scene(eyes_deg=(0, 15)).gaze(0)) == pytest.approx([0, 15])


def test_loudness_follows_the_mouth_and_a_listener_is_quiet_but_not_silent():
    scene = Scene(seed=3)
    loudness = render_audio(scene).reshape(-1, 320).std(axis=1)
    assert np.corrcoef(loudness, scene.mouth_opening(np.arange(len(loudness)) * 0.02 + 0.01))[0, 1] > 0.98
    listener = replace(scene, speaks=False)
    hiss = render_audio(listener).reshape(-1, 320).std(axis=1)
    assert 10 < hiss.min() < hiss.max() < loudness.max() / 50
    assert np.array_equal(render_frame(listener, 0.1), render_frame(listener, 0.5))


def test_a_clip_holds_the_scene_and_is_the_same_every_time(tmp_path):
    scene = replace(demo_scenes()[1], seconds=0.6)
    first, second = (render_clip(scene, tmp_path / name) for name in ("-a: b.mp4", "c.mp4"))
    assert first.read_bytes() == second.read_bytes()
    with av.open(second) as file:
        assert file.streams.audio
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]
    assert [time for time, _ in frames] == pytest.approx(np.arange(18) / 30)
    assert np.abs(frames[9][1] - render_frame(scene, 0.3).astype(float)).mean() < 3


def test_a_clip_that_cannot_be_written_says_why(tmp_path):
    with pytest.raises(OSError, match="No such file"):
        render_clip(Scene(seconds=1), tmp_path / "missing" / "clip.mp4")


def test_the_demo_takes_both_portraits_in_turn_and_one_without_scikit_image(monkeypatch):
    scenes = demo_scenes()
    assert [scene.portrait for scene in scenes] == ["hopper", "astronaut"] * 6
    installed = portraits.distributions
    monkeypatch.setattr(portraits, "distributions", lambda name: [] if name == "scikit-image" else installed(name=name))
    assert demo_scenes() == [replace(scene, portrait="hopper") for scene in scenes]
