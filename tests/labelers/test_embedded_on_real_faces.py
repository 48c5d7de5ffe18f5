import itertools
import json

import av
import numpy as np
import pytest

from avgaze.labelers import geometry
from avgaze.labelers.faces import Region
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import find_head_pose, find_landmarks
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import crop_image
from avgaze.pipeline.stills.inputs import Still, list_stills
from avgaze.pipeline.stills.labelling import label_stills
from avgaze.pipeline.stills.scores import score
from tests.portraits import embedded


def frames_of(path, count):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in itertools.islice(video.decode(video=0), count)]


@pytest.mark.parametrize(
    ("folder", "error", "confident_error", "correlation"), [("head-pose", 5.5, 3.6, 0.7), ("gaze", 9, 9, 0.55)]
)
def test_a_third_of_each_benchmark_meets_its_target(shared, folder, error, confident_error, correlation):
    stills = list_stills([shared / "data" / folder / "labels.csv"])[::3]
    [result] = score(stills, list(label_stills(embedded(), stills)))
    errors = {row.group: row.error for row in result.rows}
    most_confident = next(error for group, error in errors.items() if "confidence" in group)  # about 80% of them
    assert most_confident < min(errors["all"], confident_error)
    assert errors["all"] < error
    assert min(result.correlations) > correlation


def test_gaze_on_a_whole_face_points_at_its_target(shared):
    folder = shared / "data/gaze-full-face"
    truth = json.loads((folder / "label.json").read_text())
    [label] = label_stills(embedded(), [Still("", folder / truth["file"])])
    focal_px, principal_px, eye_corners_mm = 996, np.array([624.7, 364.1]), 91
    left, _, _, right, *_ = truth["landmarks_px_4_eye_corners_2_mouth_corners"]
    ray = np.array([*(np.reshape(label.crop_box, (2, 2)).mean(0) - principal_px), focal_px])
    face_mm = ray * eye_corners_mm / np.linalg.norm(np.subtract(right, left))
    in_camera = geometry.rotation_to_ray(ray) @ label.gaze
    assert geometry.degrees_between(in_camera, truth["gaze_target_camera_mm"] - face_mm) < 9


def test_a_speaker_addresses_the_lens_between_blinks(shared):
    frames = frames_of(shared / "data/video/grid_swwp2s.mpg", 75)
    [face] = refine_landmarks(embedded().landmarks, frames[:1], embedded().detector.detect(frames[:1], 60)[0])
    clips = [[crop_image(frame, face.crop_box_px()) for frame in frames]]
    faces = find_landmarks(embedded(), clips)
    [(gaze, measured, _)] = find_gaze(embedded(), clips, faces, find_head_pose(embedded(), clips, faces))
    assert 6 <= (~measured).sum() <= 22  # three blinks
    assert np.median(geometry.degrees_between(gaze[measured], (0, 0, -1))) < 5


def test_narrow_but_open_eyes_are_measured(shared):
    frames = frames_of(shared / "data/video/news_grid.mp4", 60)[::3]
    [face] = refine_landmarks(embedded().landmarks, frames[:1], [Region((821, 388, 911, 476))])
    clips = [[crop_image(frame, face.crop_box_px()) for frame in frames]]
    faces = find_landmarks(embedded(), clips)
    [(_, measured, _)] = find_gaze(embedded(), clips, faces, find_head_pose(embedded(), clips, faces))
    assert measured.mean() > 0.65


def test_both_tiny_faces_of_a_wide_shot_are_found(shared):
    [frame] = frames_of(shared / "data/video/wide_shot.mp4", 1)
    [regions] = embedded().detector.detect([frame], 40)
    assert sum(face.found for face in refine_landmarks(embedded().landmarks, [frame] * len(regions), regions)) == 2
