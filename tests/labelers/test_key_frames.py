"""Which frames of a clip are labelled and which are interpolated, and that nothing is missed between key frames."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from avgaze.labelers.checked import CHECKED
from avgaze.labelers.embedded.network import Network
from avgaze.labelers.faces import Face
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.geometry import degrees_between, degrees_between_poses
from avgaze.labelers.key_frames import frames_between
from avgaze.labelers.labelling import find_confidence
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image, encode_jpeg
from avgaze.pipeline.rendering import Pose, Scene, render_frame
from avgaze.pipeline.stages.label import LABELLING_ROLES, label_again
from benchmarks.key_frames import on_every_frame
from tests.portraits import embedded

STILL = Scene("astronaut", face_px=150, speaks=False)
TURNING = replace(STILL, poses=(Pose(-1, 0, -8), Pose(1, 3, 8)))
MESH_PX, IRIS_PX = 192, 64


@cache
def crop_box():
    frames = [render_frame(STILL, 0)]
    [face] = refine_landmarks(embedded().landmarks, frames, embedded().detector.detect(frames, 60)[0][:1])
    return face.crop_box_px()


def crops_of(scenes):
    return [crop_image(render_frame(scene, at / 25), crop_box()) for at, scene in enumerate(scenes)]


def labelled(crops, labelers=None):
    [labels] = label_again(labelers or embedded(), [list(map(encode_jpeg, crops))], [crop_box()], [], LABELLING_ROLES)
    return labels


@pytest.fixture
def passes(monkeypatch):
    """The input size of the network in each pass."""
    crop_box()
    sizes, answer = [], Network._answer
    monkeypatch.setattr(Network, "_answer", lambda network: sizes.append(network.size) or answer(network))
    return sizes


@pytest.mark.parametrize("step", [1, 3])
def test_the_ends_and_the_middle_are_key_frames_and_none_are_further_apart_than_the_step(step):
    for start, length in [(start, length) for start in (0, 7, 12) for length in range(1, 26)]:
        between = list(frames_between(slice(start, start + length), step))
        keys = sorted(set(range(start, start + length)) - {one.frame for one in between})
        assert {start, start + length // 2, start + length - 1} <= set(keys)
        assert np.diff(keys).max(initial=1) <= step
        for one in between:
            assert keys.index(one.after) == keys.index(one.before) + 1 and 0 < one.share < 1


def test_a_still_head_takes_one_pass_for_each_key_frame_and_each_of_its_eyes(passes):
    labelled(crops_of([STILL] * 7))
    assert (passes.count(MESH_PX), passes.count(IRIS_PX)) == (3, 6)


def test_a_head_that_turns_slowly_gets_the_same_labels_from_key_frames(passes):
    crops = crops_of([TURNING] * 7)
    spared = labelled(crops)
    assert (passes.count(MESH_PX), passes.count(IRIS_PX)) == (4, 6)  # with the mirror: the crop was cut elsewhere
    full = labelled(crops, on_every_frame(embedded()))
    assert degrees_between_poses(spared.head_pose, full.head_pose).max() < 1
    assert degrees_between(spared.gaze, full.gaze).max() < 2.5 and spared.gaze_measured.all()
    assert np.allclose(np.linalg.norm(spared.gaze, axis=1), 1)
    assert (spared.head_pose[::3] == full.head_pose[::3]).all() and (spared.gaze[::3] == full.gaze[::3]).all()
    assert (spared.confidence, spared.gaze_confidence) == (full.confidence, full.gaze_confidence)


@pytest.mark.parametrize("at", [1, 2, 4, 5])
def test_a_glance_between_key_frames_stays_in_its_own_frame(at):
    labels = labelled(crops_of([STILL] * at + [replace(STILL, eyes_deg=(0, -18))] * (7 - at)))
    steps_deg = degrees_between(labels.gaze[:-1], labels.gaze[1:])
    assert labels.gaze_measured.all()
    assert steps_deg[at - 1] > 5 and np.delete(steps_deg, at - 1).max() < 2


@pytest.mark.parametrize("roll_deg", [0, 7, 10.5, 25, 90])
def test_frames_that_are_alike_get_the_same_landmarks_however_many_passes_the_middle_one_takes(roll_deg):
    turned = cv2.warpAffine(crops_of([STILL])[0], cv2.getRotationMatrix2D((128, 128), roll_deg, 1), (256, 256))
    first, *others = labelled([turned] * 7).faces
    assert first.found and all((face.points_px == first.points_px).all() for face in others)


@pytest.mark.parametrize(
    ("change", "is_mirrored"),
    [
        (lambda crop: crop, False),
        (lambda crop: cv2.GaussianBlur(crop, (0, 0), 6), True),
        (lambda crop: np.roll(crop, 6, axis=1), True),
    ],
    ids=["plain", "blurred", "off centre"],
)
def test_head_confidence_asks_the_mirror_unless_the_face_is_sure_and_fits_its_crop(passes, change, is_mirrored):
    labels = labelled(crops := [change(crops_of([STILL])[0])])
    passes.clear()
    find_confidence(embedded(), [crops], [labels.faces], [labels.head_pose])
    assert passes == [MESH_PX] * is_mirrored


def test_a_jerk_of_the_head_in_one_frame_is_seen():
    crops = crops_of([STILL] * 7)
    crops[4] = crops_of([replace(STILL, poses=(Pose(0, 0, 8),))])[0]
    poses = labelled(crops).head_pose
    assert degrees_between_poses(poses[[4]], poses[[3]]) > 5


def test_eyes_that_are_covered_in_one_frame_are_not_measured_there():
    crops = crops_of([STILL] * 7)
    cv2.rectangle(crops[2], (80, 98), (176, 122), crops[2][140, 100].tolist(), cv2.FILLED)
    measured = labelled(crops).gaze_measured
    assert not measured[2] and (measured == labelled(crops, on_every_frame(embedded())).gaze_measured).all()


def test_a_face_that_is_hidden_in_one_frame_is_lost_there():
    crops = crops_of([STILL] * 7)
    crops[5][:] = crops[5].mean()
    assert [face.found for face in labelled(crops).faces] == [True] * 5 + [False, True]


def test_a_frame_without_landmarks_gets_no_gaze_from_its_neighbours():
    labels = labelled(crops := crops_of([STILL] * 7))
    faces = [*labels.faces[:4], Face(labels.faces[4].points_px * np.nan, 0.1), *labels.faces[5:]]
    [found] = find_gaze(embedded(), [crops], [faces], [labels.head_pose])
    assert found.measured.tolist() == [True] * 4 + [False, True, True]


def test_a_users_labeler_gets_every_frame(passes):
    labelers = replace(embedded(), gaze=CHECKED["gaze"]("mine", embedded().gaze))
    labelled(crops_of([STILL] * 7), labelers)
    assert passes.count(IRIS_PX) == 2 * (7 + 1)


def test_blurred_eyes_are_given_up_without_a_network(passes):
    labels = labelled([cv2.GaussianBlur(crop, (0, 0), 3) for crop in crops_of([STILL] * 7)])
    assert all(face.found for face in labels.faces) and not labels.gaze_measured.any()
    assert IRIS_PX not in passes
