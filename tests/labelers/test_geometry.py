import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from avgaze.labelers import geometry

ROTATIONS = Rotation.concatenate(
    [Rotation.random(200, 0), Rotation.from_rotvec([[0, 0, 0], [1e-9, 0, 0], [0, np.pi - 1e-7, 0]])]
)


def test_rotations_agree_with_scipy():
    assert geometry.rotation_matrix(ROTATIONS.as_rotvec()) == pytest.approx(ROTATIONS.as_matrix(), abs=1e-12)
    assert geometry.rotation_vector(ROTATIONS.as_matrix()) == pytest.approx(ROTATIONS.as_rotvec(), abs=1e-9)
    apart = geometry.degrees_between_poses(ROTATIONS[1:].as_rotvec(), ROTATIONS[:-1].as_rotvec())
    assert apart == pytest.approx(np.degrees((ROTATIONS[1:] * ROTATIONS[:-1].inv()).magnitude()), abs=1e-4)


def test_head_angles_are_the_benchmarks():
    rotations = ROTATIONS[:200]
    angles = rotations.as_euler("XYZ", degrees=True) * [-1, 1, 1]
    assert geometry.head_angles_deg(rotations.as_rotvec()) == pytest.approx(angles)
    assert geometry.rotation_from_head_angles(angles) == pytest.approx(rotations.as_rotvec())


@pytest.mark.parametrize(
    ("pitch_yaw", "direction"), [((0, 0), (0, 0, -1)), ((30, 0), (0, -0.5, -0.866)), ((0, 30), (-0.5, 0, -0.866))]
)
def test_positive_is_up_and_to_the_images_left(pitch_yaw, direction):
    head = geometry.rotation_from_head_angles([*pitch_yaw, 0])
    assert geometry.head_direction(head) == pytest.approx(direction, abs=1e-3)
    assert geometry.gaze_from_angles(pitch_yaw) == pytest.approx(direction, abs=1e-3)
    assert geometry.gaze_angles_deg(direction) == pytest.approx(pitch_yaw, abs=0.01)


def test_mirroring_a_pose_mirrors_every_point_of_the_head():
    poses = np.random.default_rng(0).normal(size=(50, 6))
    point, flip = np.array([0.3, -0.2, 0.7]), np.array([-1, 1, 1])
    mirrored = geometry.mirror_pose(poses)
    placed = geometry.rotation_matrix(poses) @ point + poses[:, 3:]
    assert geometry.rotation_matrix(mirrored) @ (point * flip) + mirrored[:, 3:] == pytest.approx(placed * flip)
    assert geometry.head_direction(mirrored) == pytest.approx(geometry.mirror_gaze(geometry.head_direction(poses)))


def test_the_rotation_to_a_ray_takes_the_axis_there_and_adds_no_roll():
    rays = geometry.unit(np.random.default_rng(0).uniform([-1, -1, 0.5], [1, 1, 2], (50, 3)))
    rotations = geometry.rotation_to_ray(rays)
    assert rotations[..., 2] == pytest.approx(rays)
    assert Rotation.from_matrix(rotations).as_rotvec()[:, 2] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("convert", [geometry.head_angles_deg, geometry.gaze_angles_deg])
@pytest.mark.parametrize("wrong", [1, [], [1, 2], np.zeros((3, 4)), np.zeros((6, 7))])
def test_angles_of_a_wrong_shape_are_refused(convert, wrong):
    with pytest.raises(ValueError, match=r"must hold .* numbers.* the shape is \("):
        convert(wrong)
