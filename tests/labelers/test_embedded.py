from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data

from avgaze.labelers import geometry
from avgaze.labelers.faces import Face, Region
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import find_confidence, find_head_pose, find_landmarks
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image
from avgaze.pipeline.rendering import Scene, render_frame
from tests.portraits import ASTRONAUT_BOX, ASTRONAUT_CENTRE, astronaut, astronaut_crop, embedded


def label(clips, labelers=None):
    """For each clip: poses, gazes, where gaze was measured, and the confidence."""
    labelers = labelers or embedded()
    faces = find_landmarks(labelers, clips)
    poses = find_head_pose(labelers, clips, faces)
    gazes, confidences = find_gaze(labelers, clips, faces, poses), find_confidence(labelers, clips, faces, poses)
    return [(pose, *gaze[:2], confidence) for pose, gaze, confidence in zip(poses, gazes, confidences, strict=True)]


def label_one(crop):
    [([pose], [gaze], [measured], confidence)] = label([[crop]])
    return pose, gaze, measured, confidence


def rolled(image, degrees, centre=(127.5, 127.5)):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D(centre, -degrees, 1), image.shape[1::-1])


def eyes_covered(colour, eyes=(36, 42)):
    crop = astronaut_crop()
    [[face]] = find_landmarks(embedded(), [[crop]])
    for first in eyes:
        x, y = face.points_px[first : first + 6, :2].mean(0).astype(int).tolist()
        cv2.ellipse(crop, (x, y), (22, 13), 0, 0, 360, colour, -1)
    return crop


def test_the_detector_gives_place_and_roll():
    images = [rolled(astronaut(), degrees, ASTRONAUT_CENTRE) for degrees in (0, 25)]
    [upright], [leaning] = embedded().detector.detect(images, 60)
    assert upright.box_px == pytest.approx(ASTRONAUT_BOX, abs=8)
    assert np.degrees(leaning.roll_rad - upright.roll_rad) == pytest.approx(25, abs=10)


def test_tiles_find_each_tiny_face_once_even_on_their_seams():
    places = [(40, 40), (470, 300), (560, 520), (960, 480), (1400, 900), (1880, 1040)]
    frame = np.full((1080, 1920, 3), 110, np.uint8)
    for x, y in places:
        frame[y - 32 : y + 32, x - 32 : x + 32] = cv2.resize(astronaut_crop(), (64, 64), interpolation=cv2.INTER_AREA)
    [found] = embedded().detector.detect([frame], 30)
    assert np.array(sorted(region.centre_px for region in found)) == pytest.approx(np.add(places, (0, 4)), abs=10)


def test_a_face_that_fills_the_picture_is_found():
    [[region]] = embedded().detector.detect([astronaut_crop()[70:215, 60:196]], 50)
    assert region.size_px == pytest.approx(140, rel=0.3)


@pytest.mark.parametrize("frame", [data.coffee(), np.zeros((300, 300, 3), np.uint8)], ids=["coffee", "black"])
def test_where_there_is_no_face_none_is_claimed(frame):
    assert embedded().detector.detect([frame], 60) == [[]]
    assert not refine_landmarks(embedded().landmarks, [frame], [Region((100, 100, 220, 220))])[0].found
    pose, gaze, _, confidence = label_one(crop_image(frame, (0, 0, 300, 300)))
    assert np.isfinite([*pose, *gaze]).all()
    assert confidence < 0.2


@pytest.mark.parametrize("change", [(-20, -20, 20, 20), (12, 12, -12, -12), (20, 0, 20, 0), (0, -20, 0, -20)])
def test_a_rough_box_settles_on_the_same_face(change):
    regions = [Region(ASTRONAUT_BOX), Region(tuple(np.add(ASTRONAUT_BOX, change)))]
    exact, rough = refine_landmarks(embedded().landmarks, [astronaut()] * 2, regions)
    assert rough.found
    assert rough.crop_box_px() == pytest.approx(exact.crop_box_px(), abs=4)


def test_a_portrait_that_faces_the_lens_is_labelled_so():
    pose, gaze, measured, confidence = label_one(astronaut_crop())
    assert geometry.degrees_between(geometry.head_direction(pose), (0, 0, -1)) < 12
    assert pose[3:] == pytest.approx([0, 0.2, 5.2], abs=0.5)
    assert measured
    assert geometry.degrees_between(gaze, (0, 0, -1)) < 9
    assert confidence > 0.85


@pytest.mark.parametrize("degrees", [-90, -40, 15, 60, 180])
def test_labels_roll_with_the_picture(degrees):
    pose, gaze, *_ = label_one(astronaut_crop())
    new_pose, new_gaze, *_ = label_one(rolled(astronaut_crop(), degrees))
    roll = geometry.rotation_matrix([0, 0, np.radians(degrees)])
    assert geometry.degrees_between_poses(new_pose, geometry.rotation_vector(roll @ geometry.rotation_matrix(pose))) < 4
    assert geometry.degrees_between(new_gaze, roll @ gaze) < 4


def test_labels_mirror_with_the_picture():
    scene = Scene(eyes_deg=(0, 20))
    frame = render_frame(scene, 0)
    [face] = refine_landmarks(embedded().landmarks, [frame], embedded().detector.detect([frame], 60)[0])
    crop = rolled(crop_image(frame, face.crop_box_px()), 20)
    (pose, gaze, *_), (other_pose, other_gaze, *_) = label_one(crop), label_one(crop[:, ::-1])
    assert gaze[0] < -0.15
    assert geometry.degrees_between_poses(geometry.mirror_pose(other_pose), pose) < 5
    assert geometry.degrees_between(geometry.mirror_gaze(other_gaze), gaze) < 5


def test_translation_follows_the_face_in_the_crop():
    crop = astronaut_crop()
    still, moved, further = (
        label_one(crop_image(crop, box))[0] for box in [(0, 0, 256, 256), (-20, 10, 236, 266), (-32, -32, 288, 288)]
    )
    assert (moved - still)[3:5] == pytest.approx(np.array([20, -10]) * still[5] / 512, abs=0.04)
    assert further[5] / still[5] == pytest.approx(1.25, abs=0.06)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: eyes_covered((15, 15, 20)),
        lambda: eyes_covered((225, 185, 160)),
        lambda: cv2.GaussianBlur(astronaut_crop(), (0, 0), 5),
    ],
    ids=["dark glasses", "skin", "blur"],
)
def test_eyes_that_cannot_be_seen_give_the_heads_direction(spoil):
    pose, gaze, measured, _ = label_one(spoil())
    assert not measured
    assert gaze == pytest.approx(geometry.head_direction(pose))


def test_one_eye_is_enough():
    _, gaze, measured, _ = label_one(eyes_covered((15, 15, 20), eyes=[36]))
    assert measured
    assert geometry.degrees_between(gaze, label_one(astronaut_crop())[1]) < 12


def test_a_face_that_was_small_in_its_source_has_no_measured_gaze():
    clips = [[astronaut_crop()] * 2] * 2
    faces = find_landmarks(embedded(), clips)
    poses = find_head_pose(embedded(), clips, faces)
    gazes = find_gaze(embedded(), clips, faces, poses, [(10, 10, 90, 90), (10, 10, 130, 130)])
    assert [measured.tolist() for _, measured, _ in gazes] == [[False, False], [True, True]]


def test_no_label_depends_on_its_batch():
    crop = astronaut_crop()
    clips = [[rolled(crop, degrees) for degrees in range(7)], [crop * 0], [rolled(crop, 80)] * 3]
    for clip, together in zip(clips, label(clips), strict=True):
        for alone, batched in zip(label([clip])[0], together, strict=True):
            np.testing.assert_allclose(alone, batched, atol=1e-9)
    assert label([]) == []


def test_pose_and_gaze_work_from_another_landmarkers_points():
    class Flat68:
        def locate(self, images, regions):
            faces = embedded().landmarks.locate(images, regions)
            return [Face(face.points_px[:68].round() * np.float32([1, 1, np.nan]), face.presence) for face in faces]

    crop = rolled(astronaut_crop(), 20)
    pose, gaze, *_ = label_one(crop)
    [(other_pose, other_gaze, measured, _)] = label([[crop]], replace(embedded(), landmarks=Flat68()))
    assert measured.all()
    assert geometry.degrees_between_poses(other_pose, pose) < 2
    assert geometry.degrees_between(other_gaze, gaze) < 3


def test_a_head_pose_labeler_that_sees_no_face_gives_no_confidence_and_no_gaze():
    class Blind:
        def estimate(self, crops, faces):
            return np.full((len(crops), 6), np.nan)

    [(_, _, measured, confidence)] = label([[astronaut_crop()]], replace(embedded(), head_pose=Blind()))
    assert (measured.tolist(), confidence) == ([False], 0)


def test_a_face_that_only_another_landmarker_sees_gets_no_pose_or_gaze_from_the_mesh():
    crop = astronaut_crop()
    [[face]] = find_landmarks(embedded(), [[crop]])
    crops, faces = [crop, np.full_like(crop, 128)], [Face(face.points_px[:68], 1.0)] * 2
    poses = embedded().head_pose.estimate(crops, faces)
    assert np.isfinite(poses).all(1).tolist() == [True, False]
    assert embedded().gaze.estimate(crops, faces, poses[[0, 0]])[1].tolist() == [True, False]
