"""The check on simulated speakers, with errors of the size that real labelers have."""

import numpy as np
import pytest

from avgaze.labelers.comparison import FrameLabels
from avgaze.labelers.geometry import gaze_from_angles, head_direction, rotation_from_head_angles
from avgaze.labelers.teacher_check import check_teacher
from avgaze.pipeline.crops import encode_jpeg
from avgaze.pipeline.quality.teacher_check import Trial
from tests.portraits import astronaut_crop, embedded

WALL = np.full((256, 256, 3), 128, np.uint8)


def labels(head_deg, gaze_deg):
    poses = np.c_[rotation_from_head_angles(head_deg), np.tile([0, 0.2, 4], (len(head_deg), 1))]
    return FrameLabels(poses, gaze_from_angles(gaze_deg), np.ones(len(poses), bool))


def speakers(seed, videos=40, chunks=10, head_moves=1.0, eyes_move=1.0):
    """A good teacher's head and gaze angles, the embedded labels, and the video of each chunk."""
    rng = np.random.default_rng(seed)
    video = np.arange(videos).repeat(chunks)

    def wander(between_deg, within_deg):
        steps = rng.normal(size=(len(video) + 2, len(between_deg)))
        drift = (steps[2:] + steps[1:-1] + steps[:-2]) / np.sqrt(3)  # neighbouring chunks are alike
        return rng.normal(0, between_deg, (videos, len(between_deg)))[video] + drift * within_deg

    head = wander([6, 14, 4], [4, 7, 3]) * head_moves
    gaze = (0.3 * head[:, :2] + wander([4, 7], [4, 6])) * eyes_move
    # Each labeler has an offset, an error for each person, jitter, and a gaze that is dragged along by the head.
    rough = head * 0.85 + wander([4, 3, 2], [1, 1, 0.5]), gaze - 0.3 * head[:, :2] + wander([7, 5], [3, 2])
    rough[1][rng.random(len(video)) < 0.01] += 50
    good = head - [6, 0, 0] + wander([3, 2, 2], [1, 1, 0.5]), gaze + 0.2 * head[:, :2] + wander([5, 4], [2, 2])
    return *good, labels(*rough), video.astype(str)


@pytest.mark.parametrize(("videos", "chunks"), [(1, 500), (2, 100), (5, 10), (30, 10), (300, 1), (300, 10)])
@pytest.mark.parametrize(("head_moves", "eyes_move"), [(1, 1), (1, 0), (0, 0), (0.3, 0.3)])
def test_a_good_teacher_is_never_stopped_even_if_everyone_looks_at_the_lens(videos, chunks, head_moves, eyes_move):
    for seed in range(10):
        head, gaze, reference, ids = speakers(seed, videos, chunks, head_moves, eyes_move)
        assert check_teacher(labels(head, gaze), reference, ids).errors == ()


def test_a_good_teacher_passes():
    head, gaze, reference, ids = speakers(0)
    assert check_teacher(labels(head, gaze), reference, ids).passed


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda head, gaze: (head * [-1, 1, 1], gaze), "head pitch runs against"),
        (lambda head, gaze: (head * [1, -1, 1], gaze), "head yaw runs against"),
        (lambda head, gaze: (head * [1, 1, -1], gaze), "head roll runs against"),
        (lambda head, gaze: (head, gaze * [-1, 1]), "gaze pitch runs against"),
        (lambda head, gaze: (head, gaze * [1, -1]), "gaze yaw runs against"),
        (lambda head, gaze: (head[:, [1, 0, 2]], gaze), "head pitch follows the embedded labelers' head yaw"),
        (lambda head, gaze: (head, gaze[:, ::-1]), "gaze yaw follows the embedded labelers' gaze pitch"),
        (lambda head, gaze: (head * 0 + 4, gaze), "head yaw is constant"),
        (lambda head, gaze: (head, gaze * 0), "gaze yaw is constant"),
        (lambda head, gaze: (np.radians(head), gaze), "head yaw is constant"),
        (lambda head, gaze: (head[::-1], gaze), "head yaw does not follow"),
        (lambda head, gaze: (head, gaze[::-1] / 5), "gaze yaw does not follow"),
        (lambda head, gaze: (head, gaze * [-1, 1] + [0, 180]), "gaze is typically 1"),
        (lambda head, gaze: (head - [0, 0, 90], gaze), "head pose is typically"),
        (lambda head, gaze: (head * np.nan, gaze), "finds no face in 100%"),
    ],
)
def test_a_broken_teacher_is_stopped_and_its_fault_named(damage, words):
    for seed in range(3):
        head, gaze, reference, ids = speakers(seed, videos=60)
        verdict = check_teacher(labels(*damage(head, gaze)), reference, ids)
        assert words in " ".join(verdict.errors)
        assert not verdict.passed


def test_gaze_that_only_echoes_the_head_is_stopped():
    _, _, reference, ids = speakers(0)
    echo = reference._replace(gaze=head_direction(reference.head_pose))
    assert "gaze yaw is constant" in " ".join(check_teacher(echo, reference, ids).errors)


def test_unmeasured_gaze_is_no_evidence():
    _, _, reference, ids = speakers(0)
    verdict = check_teacher(reference._replace(gaze_measured=~reference.gaze_measured), reference, ids)
    assert (verdict.errors, verdict.open, verdict.passed) == ((), ("gaze pitch", "gaze yaw"), False)


def test_a_still_speaker_settles_nothing():
    head, gaze, reference, ids = speakers(0, videos=1, chunks=300, head_moves=0, eyes_move=0)
    verdict = check_teacher(labels(-head, gaze), reference, ids)
    assert (verdict.errors, verdict.confirmed) == ((), ())


@pytest.mark.parametrize("count", [0, 1, 19])
def test_a_few_chunks_settle_nothing(count):
    _, _, reference, ids = speakers(0)
    few = FrameLabels(*(column[:count] for column in reference))
    verdict = check_teacher(few, few, ids[:count])
    assert (verdict.errors, verdict.passed) == ((), False)


@pytest.mark.parametrize(("videos", "chunks", "eyes_move"), [(30, 10, 1), (30, 10, 0), (1, 300, 1), (400, 1, 1)])
def test_wide_random_gaze_is_stopped_whether_or_not_the_speakers_move_their_eyes(videos, chunks, eyes_move):
    for seed in range(3):
        head, gaze, reference, ids = speakers(seed, videos, chunks, eyes_move=eyes_move)
        random = np.random.default_rng(seed + 10).normal(0, 20, gaze.shape)
        assert "The teacher's gaze yaw" in " ".join(check_teacher(labels(head, random), reference, ids).errors)


def test_a_good_teacher_is_not_stopped_for_eyes_that_move_widely():
    for seed in range(5):
        head, gaze, reference, ids = speakers(seed, videos=300, eyes_move=2.5)
        assert check_teacher(labels(head, gaze), reference, ids).passed


def test_a_good_teacher_is_not_blamed_for_the_references_noise_near_profile():
    rng = np.random.default_rng(0)
    head = rng.normal((0, 50, 0), 2, (2000, 3))
    teacher, reference = (labels(head, head[:, :2] + rng.normal(0, noise, (2000, 2))) for noise in (2, 4.5))
    assert check_teacher(teacher, reference, ["one"] * 2000).errors == ()


def test_a_face_that_a_landmarker_lost_is_no_answer():
    [face, wall] = Trial(None).sample(embedded(), [[encode_jpeg(crop)] * 7 for crop in (astronaut_crop(), WALL)])
    assert np.isfinite(face).all()
    assert np.isnan(np.reshape(wall, (2, 10))[:, :9]).all()


def test_faults_show_among_speakers_who_mostly_hold_the_lens():
    """As in real footage: pitch moves by 2.5°, and one lively speaker has nearly all the movement in yaw."""
    rng, video = np.random.default_rng(0), np.arange(20).repeat(15)
    head, gaze = rng.normal(0, 3, (300, 3)), rng.normal(0, (2.5, 1.3), (300, 2))
    gaze[video == 0, 1] *= 12

    def errors(teacher):
        return " ".join(check_teacher(labels(head, teacher), labels(head, gaze), video.astype(str)).errors)

    good = gaze + rng.normal(0, 3, gaze.shape)
    assert not errors(good)
    assert "gaze pitch runs against" in errors(good * [-1, 1])
    assert "gaze yaw wanders" in errors(rng.normal(0, 15, gaze.shape))
