import os
import subprocess
import sys
from dataclasses import replace
from functools import cache

import av
import cv2
import numpy as np
import pytest
from skimage import data

from avgaze.labelers import geometry
from avgaze.labelers.choice import PRESETS
from avgaze.labelers.faces import Region
from avgaze.labelers.labelling import find_confidence, find_head_pose, find_landmarks
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.chunk import PAPER_SHAPE, Chunk, Labels
from avgaze.pipeline.corpus.columns import labels_of, to_table
from avgaze.pipeline.crops import crop_image, encode_jpeg
from avgaze.pipeline.quality.row_checks import _rules
from avgaze.pipeline.rendering import Pose, Scene, render_frame
from avgaze.pipeline.stages.label import is_kept, label_again, label_if_stable
from avgaze.pipeline.stills.images import read_image
from avgaze.pipeline.stills.inputs import list_stills
from avgaze.pipeline.stills.labelling import label_stills
from tests.portraits import ASTRONAUT_BOX, astronaut, astronaut_crop, embedded

loaded = cache(lambda weights: load_labelers(PRESETS["accurate"].model_copy(update={"gaze": "iris"}), weights, "cpu"))


@pytest.fixture
def labelers(shared):
    return loaded(shared / "weights")


@pytest.fixture(scope="module")
def photos(shared):
    return list_stills([shared / "data/head-pose/labels.csv"])


def pose_of(labelers, crop):
    return find_head_pose(labelers, [[crop]], find_landmarks(labelers, [[crop]]))[0][0]


def rolled(image, degrees):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((127.5, 127.5), -degrees, 1), (256, 256))


def crop_around(image, box):
    (x, y), size = Region(box).centre_px, Region(box).size_px
    return crop_image(image, (x - size, y - 1.1 * size, x + size, y + 0.9 * size))


def chunk_of(crop):
    jpegs = (encode_jpeg(crop),) * PAPER_SHAPE.frames
    return Chunk(
        "chunk", "video", "file", 0.0, (0, 0, 256, 256), 0.0, jpegs, np.ones(PAPER_SHAPE.samples, np.int16), 0.0
    )


def broken_rules(chunk, labels):
    return [rule for rule, holds in _rules(to_table([chunk], [labels]), 0.1, PAPER_SHAPE).items() if not np.all(holds)]


def test_a_region_runs_from_brow_to_chin_whatever_the_faces_size(labelers):
    [[region]] = labelers.detector.detect([astronaut()], 60)
    assert region.box_px == pytest.approx(ASTRONAUT_BOX, abs=8)
    [[huge]] = labelers.detector.detect([cv2.resize(astronaut_crop()[70:215, 60:196], None, fx=7, fy=7)], 30)
    assert huge.size_px == pytest.approx(7 * 130, rel=0.2)
    frame = np.full((1080, 1920, 3), 110, np.uint8)
    frame[1016:, 1856:] = cv2.resize(astronaut_crop(), (64, 64), interpolation=cv2.INTER_AREA)
    [[tiny]] = labelers.detector.detect([frame], 30)
    assert tiny.centre_px == pytest.approx((1888, 1052), abs=5)
    assert labelers.detector.detect([data.coffee(), np.zeros((1, 700, 3), np.uint8)], 60) == [[], []]


def test_faces_in_profile_are_detected_where_they_are(labelers, photos):
    profiles, hits = [photo for photo in photos if abs(photo.true_head_deg[1]) > 60], 0
    for photo in profiles:
        [regions] = labelers.detector.detect([crop_around(read_image(photo.path), photo.box_px)], 64)
        near = (one for one in regions if np.allclose([*one.centre_px, one.size_px], (128, 141, 128), atol=30))
        hits += any(one.score > 0.7 for one in near)
    assert hits > 0.85 * len(profiles)


def test_a_third_of_aflw2000_meets_its_targets(labelers, photos):
    labels = list(label_stills(labelers, photos[::3]))
    true_deg = np.array([photo.true_head_deg for photo in photos[::3]])
    errors = abs((geometry.head_angles_deg([label.head_pose for label in labels]) - true_deg + 180) % 360 - 180).mean(1)
    confidences = [label.confidence for label in labels]
    assert errors.mean() < 3.5
    assert errors[abs(true_deg[:, 1]) > 60].mean() < 9
    assert errors[confidences > np.percentile(confidences, 20)].mean() < 0.85 * errors.mean()


@pytest.mark.parametrize("box", [(0, 0, 256, 256), (-30, 20, 226, 276), (-32, -32, 288, 288)])
def test_a_frontal_pose_is_the_mesh_fits_wherever_the_face_is_in_the_crop(labelers, box):
    ours, theirs = (pose_of(one, crop_image(astronaut_crop(), box)) for one in (labelers, embedded()))
    assert geometry.degrees_between_poses(ours, theirs) < 6
    assert ours[3:5] == pytest.approx(theirs[3:5], abs=0.06)
    assert ours[5] == pytest.approx(theirs[5], rel=0.06)


@pytest.mark.parametrize("degrees", [-90, -40, 15, 60, 180])
def test_the_pose_rolls_with_the_picture(labelers, degrees):
    pose, new = pose_of(labelers, astronaut_crop()), pose_of(labelers, rolled(astronaut_crop(), degrees))
    roll = geometry.rotation_matrix([0, 0, np.radians(degrees)])
    assert geometry.degrees_between_poses(new, geometry.rotation_vector(roll @ geometry.rotation_matrix(pose))) < 4
    assert new[3:5] == pytest.approx((roll @ pose[3:])[:2], abs=0.06)


def test_the_pose_mirrors_with_the_picture(labelers, photos):
    profile = next(photo for photo in photos if 60 < photo.true_head_deg[1] < 70 and abs(photo.true_head_deg[0]) < 20)
    for crop in (rolled(astronaut_crop(), 20), crop_around(read_image(profile.path), profile.box_px)):
        pose, other = pose_of(labelers, crop), geometry.mirror_pose(pose_of(labelers, crop[:, ::-1]))
        assert geometry.degrees_between_poses(other, pose) < 5
        assert other[3:5] == pytest.approx(pose[3:5], abs=0.06)


@pytest.mark.parametrize("portrait", ["astronaut", "hopper"])
@pytest.mark.parametrize("axis", range(3))
def test_a_rendered_turn_is_that_turn(labelers, portrait, axis):
    def angles(turn):
        frame = render_frame(Scene(portrait, poses=(Pose(0, *turn),)), 0)
        [face] = refine_landmarks(labelers.landmarks, [frame], labelers.detector.detect([frame], 60)[0][:1])
        return geometry.head_angles_deg(pose_of(labelers, crop_image(frame, face.crop_box_px())))

    turn = np.eye(3)[axis] * 20
    assert (angles(turn) - angles(-turn)) / 2 == pytest.approx(turn, abs=7)


def test_no_label_depends_on_its_batch_and_no_face_gives_no_confidence(labelers):
    def label(clips):
        faces = find_landmarks(labelers, clips)
        poses = find_head_pose(labelers, clips, faces)
        confidences = find_confidence(labelers, clips, faces, poses)
        return [(pose.tolist(), confidence) for pose, confidence in zip(poses, confidences, strict=True)]

    clips = [[astronaut_crop(), rolled(astronaut_crop(), 3)], [astronaut_crop() * 0], [rolled(astronaut_crop(), 80)]]
    together = label(clips)
    assert together == [label([clip])[0] for clip in clips]
    assert together[0][1] > 0.85
    assert together[1][1] == 0


def test_the_pose_does_not_depend_on_the_cpus_instructions(shared, labelers):
    code = """if True:
        import pathlib, sys
        import numpy as np
        from avgaze.labelers.accurate.runtime import Network
        patch = np.random.default_rng(0).random((1, 1, 129, 129)) - 0.5
        print(*Network(pathlib.Path(sys.argv[1])).run({"x": patch})["quat"][0])
    """
    command = [sys.executable, "-c", code, shared / "weights/head-pose-0.4-small-int8.onnx"]
    old, new = (
        subprocess.check_output(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": isa}).split()
        for isa in ("AVX2", "ALL")
    )
    assert np.array(old, float) == pytest.approx(np.array(new, float), abs=1e-5)


@pytest.fixture(scope="module")
def lost_profiles(photos):
    """Chunks of real profiles that Face Mesh loses, with their true angles."""
    profiles = [photo for photo in photos if abs(photo.true_head_deg[1]) > 60]
    chunks = [chunk_of(crop_around(read_image(photo.path), photo.box_px)) for photo in profiles]
    results = label_if_stable(embedded(), [replace(chunk, jpegs=chunk.jpegs[:1]) for chunk in chunks], 0.1, PAPER_SHAPE)
    pairs = zip(chunks, profiles, results, strict=True)
    return [(chunk, photo.true_head_deg) for chunk, photo, result in pairs if not isinstance(result, Labels)][:8]


def test_a_profile_without_a_mesh_is_kept_with_no_landmarks_and_no_gaze(labelers, lost_profiles):
    results = label_if_stable(labelers, [chunk for chunk, _ in lost_profiles], 0.1, PAPER_SHAPE)
    kept = [(*case, labels) for case, labels in zip(lost_profiles, results, strict=True) if isinstance(labels, Labels)]
    assert len(kept) >= 5
    for chunk, true_deg, labels in kept:
        assert np.isnan([face.points_px for face in labels.faces]).all()
        assert not labels.gaze_measured.any()
        assert labels.gaze_confidence == 0
        assert geometry.degrees_between_poses(labels.head_pose[3], geometry.rotation_from_head_angles(true_deg)) < 20
        assert is_kept(labels, 0.1, PAPER_SHAPE)
        assert broken_rules(chunk, labels) == []

    chunk, _, labels = kept[0]
    frontal = replace(labels, head_pose=labels.head_pose * 0, gaze=geometry.head_direction(labels.head_pose * 0))
    assert broken_rules(chunk, frontal) == ["a frame has no face: neither landmarks nor a head in profile"]
    assert broken_rules(chunk, replace(labels, gaze_measured=~labels.gaze_measured)) == [
        "gaze is measured without landmarks"
    ]


def test_a_relabel_sets_such_a_profile_aside_for_the_mesh_fit_and_brings_it_back(labelers, lost_profiles):
    def again(labelers, stored, *roles):
        stored = labels_of(to_table([chunk], [stored]))
        return label_again(labelers, [chunk.jpegs], [chunk.crop_box], stored, roles)[0]

    results = ((chunk, label_if_stable(labelers, [chunk], 0.1, PAPER_SHAPE)[0]) for chunk, _ in lost_profiles)
    chunk, built = next((chunk, labels) for chunk, labels in results if isinstance(labels, Labels))
    assert is_kept(again(labelers, built, "gaze"), 0.1, PAPER_SHAPE)
    for roles in (["head_pose", "gaze"], ["landmarks", "head_pose", "gaze"]):
        aside = again(embedded(), built, *roles)
        back = again(labelers, aside, "head_pose", "gaze")
        assert (is_kept(aside, 0.1, PAPER_SHAPE), is_kept(back, 0.1, PAPER_SHAPE)) == (False, True)
        assert (back.head_pose.tolist(), back.confidence) == (built.head_pose.tolist(), built.confidence)


def test_a_hand_the_back_of_a_head_and_a_covered_face_are_not_kept(shared, labelers):
    with av.open(shared / "data/video/wide_shot.mp4") as video:
        frame = next(video.decode(video=0)).to_ndarray(format="rgb24")
    covered = cv2.rectangle(astronaut_crop(), (50, 60), (206, 165), (200, 160, 140), -1)
    head_and_hands = [(920, 680, 1024, 784), (135, 475, 185, 525), (1670, 465, 1720, 515)]
    crops = [covered, *(crop_around(frame, box) for box in head_and_hands)]
    assert np.isnan(label_if_stable(labelers, list(map(chunk_of, crops)), 0.1, PAPER_SHAPE)).all()
