"""The geometry around the gaze networks."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.faces import Face
from avgaze.labelers.gaze import GazeReading
from avgaze.labelers.geometry import (
    camera_matrix,
    degrees_between,
    gaze_angles_deg,
    head_direction,
    rotation_from_head_angles,
    rotation_matrix,
    unit,
)
from avgaze.labelers.paper.gaze import NormalisedGaze
from avgaze.labelers.paper.normalisation import FACE_MODEL_MM, LANDMARKS, fit_face
from tests.teachers.portrait import portrait, warped

CAMERA = camera_matrix(256, 256)
MODEL_MM = FACE_MODEL_MM - (FACE_MODEL_MM[:4].mean(0) + FACE_MODEL_MM[4:].mean(0)) / 2


class OpenEyes:
    def read(self, crops, faces, head_poses):
        return GazeReading(head_direction(head_poses), np.ones(len(crops), bool), *np.ones((2, len(crops))))


def project(points_mm):
    return points_mm[..., :2] / points_mm[..., 2:] * CAMERA[0, 0] + CAMERA[:2, 2]


def posed_face(angles_deg, centre_mm):
    rotation = rotation_from_head_angles(angles_deg)
    points = np.zeros((68, 3), np.float32)
    points[LANDMARKS, :2] = project(MODEL_MM @ rotation_matrix(rotation).T + centre_mm)
    return Face(points, 1.0), np.r_[rotation, 0, 0, 4][None]


def answering(pitch_yaw_deg, patches=None):
    def network(samples):
        if patches is not None:
            patches.extend(warped(*sample).round().astype(np.uint8) for sample in samples)
        return [np.radians(pitch_yaw_deg)] * len(samples)

    return network


def test_the_head_pose_steadies_pnp_on_small_noisy_faces():
    rng = np.random.default_rng(0)
    truth = rotation_matrix(rotation_from_head_angles(rng.normal(0, 5, (200, 3))))
    landmarks = project(MODEL_MM @ truth.swapaxes(1, 2) + [0, 0, 780]) + rng.normal(0, 1, (200, 6, 2))
    known = rotation_matrix(np.radians(rng.normal(0, 3, (200, 3)))) @ truth
    rotations, centres = fit_face(landmarks, np.array([CAMERA] * 200), known)

    plain = []
    for points in landmarks:
        guess = cv2.solvePnP(MODEL_MM, points, CAMERA, None, flags=cv2.SOLVEPNP_EPNP)[1:]
        plain.append(cv2.Rodrigues(cv2.solvePnP(MODEL_MM, points, CAMERA, None, *guess, True)[1])[0])
    ours, theirs = (degrees_between(r[..., 0], truth[..., 0]) for r in (rotations, np.array(plain)))
    assert np.percentile(ours, 95) < min(7, np.percentile(theirs, 95) / 2)
    assert np.percentile(abs(centres[:, 2] / 780 - 1), 95) < 0.04


@pytest.mark.parametrize("seed", range(8))
def test_gaze_that_is_read_off_the_patch_comes_back_in_the_crops_camera(seed):
    """A lamp floats before the face. A perfect network would find it in the patch, and look at it."""
    rng = np.random.default_rng(seed)
    centre = np.array([0, 0, 480]) + rng.uniform(-50, 50, 3)
    face, pose = posed_face(rng.uniform(-45, 45, 3), centre)
    truth, reach_mm = unit([*rng.uniform(-0.6, 0.6, 2), -1]), 60
    lamp = project(centre + reach_mm * truth)
    pixels = np.stack(np.meshgrid(*[np.arange(256) + 0.5] * 2), -1)
    crop = (255 * np.exp(-((pixels - lamp) ** 2).sum(-1, keepdims=True) / 8)).round().astype(np.uint8).repeat(3, -1)

    def network(samples):
        moments = cv2.moments(warped(*samples[0])[..., 0].copy())
        ray = unit([moments["m10"] / moments["m00"] - 112, moments["m01"] / moments["m00"] - 112, 960])
        to_face = np.array([0, 0, np.linalg.norm(centre)])
        ray = unit(ray * [1, 1, to_face[2] / 600])  # the patch is scaled as if the face were at 600 mm
        along = ray @ to_face - np.sqrt(reach_mm**2 - to_face @ to_face + (ray @ to_face) ** 2)
        x, y, z = unit(ray * along - to_face)
        return [np.array([np.arcsin(-y), np.arctan2(-x, -z)])]

    gaze, measured = NormalisedGaze(network, OpenEyes()).estimate([crop], [face], pose)
    assert measured.all()
    assert degrees_between(gaze[0], truth) < 0.5


def test_a_real_face_fills_the_patch_and_keeps_the_networks_signs():
    crop, face, pose = portrait()
    embedded, patches = load_embedded(), []
    gaze, measured = NormalisedGaze(answering((10, 20), patches), embedded.gaze).estimate([crop], [face], pose)
    assert measured.all()
    assert_allclose(gaze_angles_deg(gaze[0]), (10, 20), atol=2.5)
    (in_patch,) = embedded.landmarks.locate(patches, embedded.detector.detect(patches, 100)[0][:1])
    # Where the face model's outer eye corners fall, at 1.6 px a millimetre.
    assert_allclose(in_patch.points_px[[36, 45], :2], MODEL_MM[[0, 3], :2] * 1.6 + 112, atol=9)


def test_faces_that_cannot_be_read_get_the_heads_direction_and_cost_nothing():
    crop, face, pose = portrait()
    blindfolded, patches = crop.copy(), []
    blindfolded[90:130] = 120
    crops, faces = [crop, blindfolded, crop, crop], [face, face, replace(face, presence=0.1), face]
    poses = np.r_[pose, pose, pose, pose * np.nan]
    gaze, measured = NormalisedGaze(answering((0, 30), patches), load_embedded().gaze).estimate(crops, faces, poses)
    assert (measured.tolist(), len(patches)) == ([True, False, False, False], 1)
    assert_allclose(gaze[1:], head_direction(poses[1:]))


def test_a_head_turned_past_the_training_data_is_not_measured():
    labeler, crop = NormalisedGaze(answering((0, 0)), OpenEyes()), np.zeros((256, 256, 3), np.uint8)
    for yaw_deg, expected in ((70, True), (88, False)):
        face, pose = posed_face((0, yaw_deg, 0), (0, 0, 500))
        assert labeler.estimate([crop], [face], pose)[1].tolist() == [expected]
    assert labeler.estimate([], [], np.empty((0, 6)))[0].shape == (0, 3)
