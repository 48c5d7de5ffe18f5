"""What holds for every gaze labeler: its geometry, where it measures, and its confidence."""

import itertools
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from avgaze.labelers import geometry
from avgaze.labelers.blinks import in_blink
from avgaze.labelers.choice import PRESETS
from avgaze.labelers.faces import Region
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import find_head_pose, find_landmarks
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg
from avgaze.pipeline.rendering import Scene, render_frame
from avgaze.pipeline.stills.inputs import list_stills
from avgaze.pipeline.stills.labelling import label_stills
from tests.portraits import astronaut_crop, embedded


@cache
def with_intel(weights):
    return load_labelers(PRESETS["embedded"].model_copy(update={"gaze": "intel-iris"}), weights, "cpu")


@pytest.fixture(params=["iris", "intel-iris"])
def labelers(request):
    return embedded() if request.param == "iris" else with_intel(request.getfixturevalue("shared") / "weights")


def gazes(labelers, clips, crop_boxes=None):
    faces = find_landmarks(labelers, clips)
    return find_gaze(labelers, clips, faces, find_head_pose(labelers, clips, faces), crop_boxes)


def gaze_in(labelers, crop):
    [([gaze], [measured], confidence)] = gazes(labelers, [[decode_jpeg(encode_jpeg(crop))]])
    assert measured == (confidence > 0)
    return gaze if measured else None


def crops_of(frames):
    [face] = refine_landmarks(embedded().landmarks, frames[:1], embedded().detector.detect(frames[:1], 60)[0][:1])
    return [crop_image(frame, face.crop_box_px()) for frame in frames]


def video_crops(path, start, stop):
    with av.open(path) as video:
        return crops_of(
            [one.to_ndarray(format="rgb24") for one in itertools.islice(video.decode(video=0), start, stop)]
        )


@pytest.mark.parametrize(
    ("opening", "marked"),
    [
        ([31, 30, 31, 29, 30, 31, 30], "......."),
        ([37, 36, 24, 12, 11, 18, 27], "..xxxxx"),
        ([12, 18, 26, 30, 34, 36, 37], "xxxxx.."),  # it began before the clip
        ([36, 36, 36, 36, 36, 35, 27], "......x"),
        ([35, 35, 29, 24, 29, 34, 35], "..xxx.."),  # the lids never meet
        ([35, 35, 24, 23, 24, 24, 23], "......."),  # a look downward
        ([35, 35, 28, 20, 20, 20, 20], "..x...."),
        ([35, np.nan, 35, np.nan], "...."),
        ([20], "."),
    ],
)
def test_a_blink_is_a_narrowing_that_is_not_held(opening, marked):
    assert "".join(np.where(in_blink(np.array(opening, float)), "x", ".")) == marked


def test_no_frame_of_a_real_blink_is_taken_for_a_look_downward(labelers, shared):
    crops = video_crops(shared / "data/video/grid_swwp2s.mpg", 18, 39)
    before, *during = gazes(labelers, [crops[start : start + 7] for start in (0, 3, 6, 9, 12)])
    assert before.measured.all()
    level_deg = np.median(geometry.gaze_angles_deg(before.gaze)[:, 0])
    pitch_deg = np.concatenate([geometry.gaze_angles_deg(gaze)[measured, 0] for gaze, measured, _ in during])
    assert len(pitch_deg) >= 6
    assert pitch_deg.min() > level_deg - 5
    assert during[1].confidence == 0


def test_a_real_look_downward_is_measured(labelers, shared):
    stills = [one for one in list_stills([shared / "data/gaze-faces/labels.csv"]) if "tablet" in one.name]
    low = [one for one in stills if -32 < one.true_gaze_deg[0] < -25][:8]
    labels = list(label_stills(labelers, low))
    assert all(label.gaze_measured for label in labels)
    assert geometry.gaze_angles_deg([label.gaze for label in labels])[:, 0].max() < -15


@pytest.mark.parametrize("lens_px", [(24, 16), (30, 26)])
@pytest.mark.parametrize("reflection", ["none", "spot", "streak", "like an eye", "sky"])
def test_eyes_behind_dark_glasses_are_not_measured(labelers, reflection, lens_px):
    crop = astronaut_crop()
    [[face]] = find_landmarks(labelers, [[crop]])
    for first in (36, 42):
        x, y = face.points_px[first : first + 6, :2].mean(0).astype(int).tolist()
        cv2.ellipse(crop, (x, y + 3), lens_px, 0, 0, 360, (110, 130, 160) if reflection == "sky" else (20, 18, 22), -1)
        if reflection == "spot":
            cv2.circle(crop, (x + 7, y - 1), 4, (235, 235, 235), -1)
        if reflection == "streak":
            cv2.line(crop, (x - 12, y + 10), (x, y - 9), (200, 205, 215), 5)
        if reflection in ("like an eye", "sky"):
            cv2.ellipse(crop, (x, y), (12, 4), 0, 0, 360, (200, 200, 200), -1)
            cv2.circle(crop, (x, y), 5, (20, 18, 22), -1)
    assert gaze_in(labelers, crop) is None


def test_dim_footage_gives_the_same_gaze_or_none(labelers, shared):
    for name in ("closeup_1.mp4", "grid_brbk7n.mpg", "square_glasses.mp4"):
        [crop] = video_crops(shared / "data/video" / name, 2, 3)
        lit, *dim = (gaze_in(labelers, cv2.convertScaleAbs(crop, alpha=share)) for share in (1, 0.5, 0.25, 0.1))
        assert dim[0] is not None
        assert all(gaze is None or geometry.degrees_between(gaze, lit) < 2 for gaze in dim)


def test_eyes_are_not_measured_in_profile_or_without_landmarks(labelers):
    clips = [[astronaut_crop()] * 3]
    [faces] = find_landmarks(labelers, clips)
    [poses] = find_head_pose(labelers, clips, [faces])
    poses[0, :3] = geometry.rotation_from_head_angles([0, 80, 0])
    faces[1] = replace(faces[1], points_px=faces[1].points_px * np.nan, presence=0.0)
    [(gaze, measured, confidence)] = find_gaze(labelers, clips, [faces], [poses])
    assert (measured.tolist(), confidence) == ([False, False, True], 0)
    assert gaze[:2] == pytest.approx(geometry.head_direction(poses[:2]))


def test_a_region_with_no_face_has_no_gaze(labelers):
    crop = astronaut_crop()
    noise = np.random.default_rng(0).integers(0, 256, crop.shape, np.uint8)
    crops = [noise, crop * 0, np.roll(crop, 120, 0)]
    faces = labelers.landmarks.locate(crops, [Region((60, 80, 196, 212))] * 3)
    assert not labelers.gaze.estimate(crops, faces, np.zeros((3, 6)))[1].any()


@pytest.mark.parametrize("portrait", ["astronaut", "hopper"])
def test_gaze_follows_rendered_eyes(labelers, portrait):
    [left], [right] = (crops_of([render_frame(Scene(portrait, eyes_deg=(0, yaw)), 0)]) for yaw in (15, -15))
    gaze, other = gaze_in(labelers, left), gaze_in(labelers, right)
    (_, to_left), (_, to_right) = geometry.gaze_angles_deg([gaze, other])
    assert to_left > 0 > to_right
    assert 12 < to_left - to_right < 36  # of 30; both labelers see about half of a rendered turn of the eyes


def test_gaze_mirrors_and_rolls_with_the_picture(labelers, shared):
    names = ("closeup_1.mp4", "grid_brbk7n.mpg", "square_glasses.mp4", "near_profile.mp4", "irregular_timing.mp4")
    crops = [video_crops(shared / "data/video" / name, 2, 3)[0] for name in names]
    turn = cv2.getRotationMatrix2D((127.5, 127.5), -40, 1)
    plain, mirrored, rolled = (
        np.array([gaze_in(labelers, change(crop)) for crop in crops])
        for change in (np.copy, np.fliplr, lambda crop: cv2.warpAffine(crop, turn, (256, 256)))
    )
    assert geometry.degrees_between(geometry.mirror_gaze(mirrored), plain).mean() < 3.5
    assert geometry.degrees_between(rolled @ geometry.rotation_matrix([0, 0, np.radians(40)]), plain).mean() < 3.5


def test_whole_faces_meet_their_target_and_confidence_picks_the_better_half(labelers, shared):
    stills = list_stills([shared / "data/gaze-faces/labels.csv"])[::3]
    labels = sorted(zip(label_stills(labelers, stills), stills, strict=True), key=lambda one: -one[0].gaze_confidence)
    true = geometry.gaze_from_angles([still.true_gaze_deg for _, still in labels])
    errors = geometry.degrees_between([label.gaze for label, _ in labels], true)
    assert errors.mean() < 9.3
    assert errors[: len(errors) // 2].mean() < 0.92 * errors.mean()


def test_confidence_falls_with_blur_and_with_size_in_the_source(labelers):
    crop = astronaut_crop()
    boxes = [(0, 0, side, side) for side in (400, 400, 110)]
    sharp, blurred, small = gazes(labelers, [[crop], [cv2.GaussianBlur(crop, (0, 0), 1.2)], [crop]], boxes)
    assert 1 > sharp.confidence > max(blurred.confidence, small.confidence) >= min(blurred[2], small[2]) > 0


def test_confidence_falls_when_the_two_eyes_look_different_ways(labelers):
    up, down = crops_of([render_frame(Scene("astronaut", face_px=150, eyes_deg=(pitch, 0)), 0) for pitch in (15, -15)])
    *agreeing, crossed = gazes(labelers, [[up], [down], [np.hstack([up[:, :128], down[:, 128:]])]])
    assert 0 < crossed.confidence < np.mean([one.confidence for one in agreeing])


def test_a_labeler_that_offers_no_evidence_is_rated_by_its_mirror_image():
    def always(pitch_yaw_deg):
        def estimate(crops, faces, head_poses):
            return geometry.gaze_from_angles([pitch_yaw_deg] * len(crops)), np.ones(len(crops), bool)

        return gazes(replace(embedded(), gaze=SimpleNamespace(estimate=estimate)), [[astronaut_crop()]])[0].confidence

    assert always((10, 0)) > 0.55 > 0.25 > always((0, 20)) > 0
