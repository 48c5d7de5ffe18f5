"""Rendered speakers, whose motion and voice are known, through the real networks."""

import functools
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.geometry import head_angles_deg
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.extract import shots
from avgaze.pipeline.extract.shots import track_shots
from avgaze.pipeline.extract.tracking import FaceTracker
from avgaze.pipeline.rendering import Pose, Scene, draw_speaker, render_audio, render_clip, render_frame
from avgaze.pipeline.sources.clips import ClipError, Footage, Segment
from avgaze.pipeline.stages.extract import ExtractTask, extract_and_label
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg

LEFT = Scene("hopper", seconds=3, size_px=(640, 360), face_at=(0.25, 0.45), face_px=80, seed=1)
RIGHT = Scene("astronaut", seconds=3, size_px=(640, 360), face_at=(0.72, 0.45), face_px=120, seed=2)


@pytest.fixture(scope="module")
def models():
    return Models(WorkerSetup(PRESETS["embedded"], None, "cpu", 60))


@pytest.fixture
def run(models, tmp_path):
    def run(scene, frame_at=render_frame, audio=None, point=None, start=0.0, speaker_check=True):
        path = render_clip(scene, tmp_path / "clip.mp4", frame_at=frame_at, audio=audio)
        listed = point and Segment("video", start, scene.seconds, point, 1)
        windows = PAPER_SHAPE.windows_within(start, scene.seconds)
        got = extract_and_label(
            ExtractTask(Footage(path, "clip.mp4"), probe(path), "video", windows, 0.1, listed, None, speaker_check),
            models,
        )
        assert len(got.rows) + got.dropped.by_reason.total() == len(windows)
        return got.rows.to_pylist(), +got.dropped.by_reason

    return run


@pytest.fixture
def follow(run):
    """For tests of shots, which are too short for the speaker rule."""
    return functools.partial(run, speaker_check=False)


def together(first, second):
    def frame_at(_, t):
        frame = render_frame(first, t)
        draw_speaker(frame, second, t)
        return frame

    return frame_at


def on_left(rows):
    return {row["crop_box"][0] + row["crop_box"][2] < 640 for row in rows}


def test_crops_and_labels_follow_the_truth_and_a_quick_turn_is_dropped(run):
    poses = (Pose(1.15, 5, 22, 8), Pose(1.65, -5, -22, -8))
    scene = Scene("astronaut", seconds=3, fps=30, poses=poses)
    rows, dropped = run(scene)
    assert dropped == {"unstable": 2}
    errors = []
    for row in rows:
        t, (x0, y0, x1, y1) = row["start_seconds"] + 0.12, row["crop_box"]
        assert [(x0 + x1) / 2, (y0 + y1) / 2] == pytest.approx(scene.face_centre_px(t), abs=8)
        assert x1 - x0 == pytest.approx(y1 - y0) == pytest.approx(2 * scene.face_px, rel=0.12)
        errors.append(head_angles_deg(np.array(row["head_pose"][3])) - scene.head_angles_deg(t))
        start = round(row["start_seconds"] * 16000)
        assert np.corrcoef(row["audio"], render_audio(scene)[start : start + 4480])[0, 1] > 0.8
    assert np.abs(errors).max() < 10


def test_a_lone_face_is_kept_with_its_own_voice_and_with_anothers_only_on_request(run):
    own, _ = run(RIGHT)
    assert run(RIGHT, audio=render_audio(LEFT)) == ([], {"other_voice": 10})
    dubbed, _ = run(RIGHT, audio=render_audio(LEFT), speaker_check=False)
    assert len(own) == len(dubbed) == 10
    assert min(row["av_score"] for row in own) > 0.4 > max(row["av_score"] for row in dubbed)


@pytest.mark.parametrize(
    "late_ms, dropped", [(-40, {}), (80, {}), (360, {"out_of_step": 10}), (-300, {"out_of_step": 10})]
)
def test_sound_that_is_out_of_step_gives_no_rows(run, late_ms, dropped):
    assert run(RIGHT, audio=np.roll(render_audio(RIGHT), 16 * late_ms))[1] == dropped


def zoomed(frame, scale):
    return cv2.warpAffine(frame, cv2.getRotationMatrix2D((400, 170), 0, scale), frame.shape[1::-1])


@pytest.mark.parametrize("zoom_per_second", [0, 0.05])
def test_a_photo_gives_no_rows(run, zoom_per_second):
    photo = render_frame(RIGHT, 0.4)
    assert run(RIGHT, lambda _, t: zoomed(photo, 1 + zoom_per_second * t)) == ([], {"still_picture": 10})


@pytest.mark.parametrize("zoom_per_second", [0, 0.05])
def test_a_frozen_picture_gives_no_rows_while_it_lasts(run, zoom_per_second):
    def freezing(scene, t):
        return zoomed(render_frame(scene, 1.8 if 1.8 < t < 2.9 else t), 1 + zoom_per_second * t)

    starts = [row["start_seconds"] for row in run(replace(RIGHT, seconds=4.5), freezing)[0]]
    assert not any(1.6 < start < 2.8 for start in starts)
    assert min(starts) == 0 and max(starts) == 4.2


def test_a_spinner_on_a_frozen_call_does_not_bring_it_to_life(run):
    def buffering(scene, t):
        frame = render_frame(scene, 1.8 if 1.8 < t < 2.9 else t)
        dot = round(460 + 25 * np.cos(9 * t)), round(170 + 25 * np.sin(9 * t))
        return cv2.circle(frame, dot, 5, (255, 255, 255), cv2.FILLED) if 1.8 < t < 2.9 else frame

    starts = [row["start_seconds"] for row in run(replace(RIGHT, seconds=4.5), buffering)[0]]
    assert starts and not any(1.8 < start < 2.6 for start in starts)


def test_two_who_talk_throughout_are_each_taken_only_while_they_are_heard(run):
    left, right = (replace(scene, seconds=8.4) for scene in (LEFT, RIGHT))
    rows, _ = run(left, together(left, right), np.r_[render_audio(left)[:67200], render_audio(right)[67200:]])
    assert on_left(row for row in rows if row["start_seconds"] < 3.9) == {True}
    assert on_left(row for row in rows if row["start_seconds"] > 4.2) == {False}


def test_a_face_is_dropped_while_someone_out_of_view_has_the_word(run):
    scene, other = replace(RIGHT, seconds=8.4), replace(LEFT, seconds=8.4)
    audio = np.r_[render_audio(scene)[:67200], render_audio(other)[67200:]]
    starts = [row["start_seconds"] for row in run(scene, audio=audio)[0]]
    assert len(starts) >= 13 and max(starts) < 4.6


def test_a_new_slide_beside_the_listed_speaker_does_not_end_the_shot(follow):
    def lecture(scene, t):
        frame = render_frame(scene, t)
        frame[:, 320:] = 255 if t > 1.2 else 0
        return frame

    rows, dropped = follow(LEFT, lecture, point=LEFT.face_at)
    assert len(rows) == 9 and dropped == {"shot_cut": 1}


def test_a_crop_past_the_edge_is_padded_and_not_shifted(run):
    scene = Scene(seconds=0.6, face_at=(0.15, 0.45))
    rows, _ = run(scene)
    assert rows
    for row in rows:
        x0, _, x1, _ = row["crop_box"]
        assert x0 < -20 and row["padded_share"] == pytest.approx(-x0 / (x1 - x0), abs=1e-3)


def test_a_small_face_in_a_wide_shot_is_found_and_its_eyes_are_not_trusted(run):
    rows, dropped = run(Scene(seconds=0.9, size_px=(1920, 1080), face_at=(0.8, 0.3), face_px=42))
    assert rows and "no_face" not in dropped
    assert not np.any([row["gaze_measured"] for row in rows])


@pytest.mark.parametrize("talker, listener", [(LEFT, RIGHT), (RIGHT, LEFT)], ids=["small", "large"])
def test_the_face_that_speaks_is_taken(run, talker, listener):
    nodding = replace(listener, speaks=False, poses=(Pose(0, 5), Pose(1.5, -5, 8), Pose(3, 5)))
    rows, _ = run(talker, together(talker, nodding))
    assert len(rows) >= 6 and on_left(rows) == {talker is LEFT}


def test_of_two_moving_mouths_the_one_that_fits_the_sound_is_taken(run):
    rows, _ = run(LEFT, together(LEFT, RIGHT))
    assert rows and on_left(rows) == {True}


def test_a_voice_over_two_listeners_gives_nothing(run):
    rows, dropped = run(LEFT, together(replace(LEFT, speaks=False), replace(RIGHT, speaks=False)))
    assert not rows and dropped == {"still_picture": 10}


@pytest.mark.parametrize("speaker_px", [80, 50], ids=["a peer", "far smaller"])
def test_the_listener_is_not_taken_while_the_speaker_is_hidden(run, speaker_px):
    both = together(replace(LEFT, face_px=speaker_px, seconds=4.5), replace(RIGHT, speaks=False))

    def hiding(scene, t):
        frame = both(scene, t)
        if t > 2:
            frame[80:250, 90:230] = frame[80:250, 90:230].mean((0, 1))
        return frame

    rows, _ = run(replace(LEFT, seconds=4.5), hiding)
    assert on_left(rows) == {True}


def shots_of(models, path, windows):
    return list(track_shots(read_windows(Footage(path, ""), probe(path), range(windows)), models.tracking))


def test_a_lost_face_is_sought_where_it_was_and_keeps_its_track(models, tmp_path):
    path = render_clip(RIGHT, tmp_path / "a.mp4", frame_at=together(RIGHT, LEFT))
    first, second = next(read_windows(Footage(path, ""), probe(path), range(1))).frames[::6]
    shapes = []

    def detect(images, min_face_px):
        shapes.extend(image.shape[:2] for image in images)
        return models.tracking.detector.detect(images, min_face_px)

    tracker = FaceTracker(replace(models.tracking, detector=SimpleNamespace(detect=detect)))
    _, smaller = tracker.follow(first)
    centre_px = smaller.place.centre_px
    middle_px = smaller.face.points_px.mean(0)
    larger_px = middle_px + 1.7 * (smaller.face.points_px - middle_px)  # as if it had moved far back since
    smaller.move(replace(smaller.face, points_px=larger_px), first.seconds)
    tracker.unfollowed_px = [90]  # a rival elsewhere in the frame, of whom a local search can tell nothing
    assert {track.number for track in tracker.follow(second)} == {1, 2}
    assert tracker.unfollowed_px == [90]
    assert smaller.place.centre_px == pytest.approx(centre_px, abs=5)
    assert shapes[0] == (360, 640) and set(shapes[1:]) >= {(256, 256)} and (360, 640) not in shapes[1:]


@pytest.mark.parametrize("point", [None, (0.5, 0.55)], ids=["alone", "listed"])
@pytest.mark.parametrize("rise_px, start, seconds", [(40, 1.1, 0.2), (40, 1, 0.4), (60, 1.1, 0.2), (80, 1.1, 0.2)])
def test_the_crop_keeps_up_with_a_head_that_rises_quickly(follow, point, rise_px, start, seconds):
    scene = Scene("astronaut", seconds=3, size_px=(640, 480), face_px=100, seed=2)

    def at(t):
        return replace(scene, face_at=(0.5, 0.55 - rise_px / 480 * np.clip((t - start) / seconds, 0, 1)))

    rows, _ = follow(scene, lambda _, t: render_frame(at(t), t), point=point)
    assert max(row["start_seconds"] for row in rows) > 2.5
    for row in rows:
        t = row["start_seconds"] + 0.12
        assert np.reshape(row["crop_box"], (2, 2)).mean(0) == pytest.approx(at(t).face_centre_px(t), abs=12)


SPEAKER = Scene("astronaut", seconds=3.4, size_px=(480, 270), face_at=(0.42, 0.45), face_px=70, seed=2)


def eased(t, start, seconds):
    share = np.clip((t - start) / seconds, 0, 1)
    return share * share * (3 - 2 * share)


def beside_speaker(faces):
    return replace(SPEAKER, portrait="hopper", face_at=(0.42 + faces * 70 / 480, 0.45), seed=1)


@pytest.mark.parametrize("start, px_a_frame", [(2, 8), (2.2, 10)])
def test_a_passing_hand_does_not_lead_the_listed_track_to_a_neighbour(follow, start, px_a_frame):
    neighbour = beside_speaker(1.1)
    blotches = cv2.resize(np.random.default_rng(0).normal(0, 30, (12, 10)), (70, 84), interpolation=cv2.INTER_CUBIC)
    hand = np.add((200, 150, 125), blotches[..., None]).clip(0, 255)
    shape = cv2.ellipse(np.zeros((84, 70), np.uint8), (35, 42), (34, 41), 0, 0, 360, 1, cv2.FILLED) > 0

    def frame_at(scene, t):
        frame = render_frame(scene, t)
        # The neighbour comes in after the speaker was chosen, and so has no track.
        draw_speaker(frame, replace(neighbour, face_at=(neighbour.face_at[0] + 0.6 * eased(-t, -1.2, 0.9), 0.45)), t)
        if 0 <= (x := int(166.6 + (t - start) * 25 * px_a_frame)) < 410:
            frame[80:164, x : x + 70][shape] = hand[shape]
        return frame

    rows, _ = follow(SPEAKER, frame_at, point=SPEAKER.face_at)
    assert len(rows) >= 5
    assert [(row["crop_box"][0] + row["crop_box"][2]) / 2 for row in rows] == pytest.approx([202] * len(rows), abs=12)


def test_a_whip_pan_that_puts_a_neighbour_in_the_listed_place_ends_the_segment(follow):
    both, start = together(beside_speaker(1.4), SPEAKER), 1.42

    def frame_at(scene, t):
        pan = np.float32([[1, 0, -1.4 * 70 * eased(t, start, 0.12)], [0, 1, 0]])
        return cv2.warpAffine(both(scene, t), pan, scene.size_px, borderMode=cv2.BORDER_REPLICATE)

    rows, _ = follow(SPEAKER, frame_at, point=SPEAKER.face_at)
    assert len(rows) >= 4 and max(row["start_seconds"] for row in rows) + 0.24 < start + 0.04


def test_a_newcomer_to_a_panel_is_found_within_six_seconds(models, tmp_path):
    left, right = (replace(scene, seconds=9, face_px=70) for scene in (LEFT, RIGHT))
    both, third = together(left, right), replace(right, face_at=(0.48, 0.45), seed=3)

    def joining(scene, t):
        frame = both(scene, t)
        before = frame.copy()
        draw_speaker(frame, third, t)
        share = np.clip((t - 2.9) / 3, 0, 1)  # too slow for a cut, which would start a search
        return cv2.addWeighted(frame, share, before, 1 - share, 0)

    [shot] = shots_of(models, render_clip(left, tmp_path / "a.mp4", frame_at=joining), 32)
    assert (len(shot[10].motions), len(shot[-1].motions)) == (2, 3)


def test_crops_are_the_same_whether_they_wait_for_the_speaker_rule_or_not(models, tmp_path, monkeypatch):
    path = render_clip(RIGHT, tmp_path / "a.mp4")
    [waiting] = shots_of(models, path, 6)
    monkeypatch.setattr(shots, "_MOST_UNENCODED_BYTES", 1_500_000)
    [limited] = shots_of(models, path, 6)
    assert [bool(one.face_crops[1].cutouts) for one in limited] == [True] * 2 + [False] * 4
    for cutout in (cutout for one in waiting for cutout in one.face_crops[1].cutouts):
        assert all(samples.base is None for samples in cutout.samples)  # or a whole frame would stay in memory
    assert [one.face_crops[1].to_jpegs() for one in waiting] == [one.face_crops[1].to_jpegs() for one in limited]


def test_the_listed_point_beats_size_and_voice(run):
    rows, _ = run(RIGHT, together(LEFT, RIGHT), point=LEFT.face_at, speaker_check=False)
    assert len(rows) == 10 and on_left(rows) == {True}
    assert run(RIGHT, together(LEFT, RIGHT), point=LEFT.face_at)[0] == []


class LosesProfiles:
    """Face Mesh, which takes a head that is turned by over 20° for no face, as it does a real one in profile."""

    def __init__(self, labelers):
        self._labelers = labelers

    def locate(self, images, regions):
        faces = self._labelers.landmarks.locate(images, regions)
        yaws = head_angles_deg(self._labelers.head_pose.estimate(images, faces))[:, 1] if faces else []
        return [replace(face, presence=0.0) if abs(yaw) > 20 else face for face, yaw in zip(faces, yaws, strict=True)]


def test_a_listed_face_is_followed_into_profile_and_back(models, tmp_path):
    scene = replace(RIGHT, seconds=4.5, poses=(Pose(0.5), Pose(1.2, 0, 35), Pose(3.3, 0, 35), Pose(4)))
    path, labelers = render_clip(scene, tmp_path / "clip.mp4"), models.tracking
    windows = read_windows(Footage(path, ""), probe(path), range(16))
    listed = Segment("video", 0, 4.5, scene.face_at, 1)
    [shot] = track_shots(windows, replace(labelers, landmarks=LosesProfiles(labelers)), listed)
    assert len(shot) == 16
    for features in shot:
        [(x0, y0, x1, y1)] = [crop.crop_box for crop in features.face_crops.values()]
        centre = scene.face_centre_px(features.index * 0.28 + 0.12)
        assert [(x0 + x1) / 2, (y0 + y1) / 2] == pytest.approx(centre, abs=15)


def test_no_face_at_the_point_is_an_outcome(run):
    with pytest.raises(ClipError) as caught:
        run(RIGHT, point=LEFT.face_at)
    assert caught.value.outcome == "no_face_at_point"


def cut_to(second, seconds, over=0.0):
    def frame_at(scene, t):
        share = np.clip((t - seconds) / over, 0, 1) if over else float(t >= seconds)
        return ((1 - share) * render_frame(scene, t) + share * render_frame(second, t)).astype(np.uint8)

    return frame_at


SAME_PLACE = replace(LEFT, portrait="astronaut")  # and the same room, so that only the face changes


@pytest.mark.parametrize("seconds", [1.24, 1.4], ids=["inside a window", "between windows"])
def test_a_listed_face_is_followed_to_the_end_of_its_shot(follow, seconds):
    rows, dropped = follow(LEFT, cut_to(SAME_PLACE, seconds - 0.001), point=LEFT.face_at)
    assert len(rows) == int(seconds / 0.28 + 1e-6) and list(dropped) == ["speaker_gone"]


@pytest.mark.parametrize("over", [0.4, 1.0])
def test_a_dissolve_ends_the_listed_faces_shot(follow, over):
    rows, _ = follow(LEFT, cut_to(replace(SAME_PLACE, seed=5), 1.12, over), point=LEFT.face_at)
    assert rows and max(row["start_seconds"] for row in rows) + 0.12 < 1.12 + over / 2


def test_the_point_may_fit_only_after_an_early_cut(run):
    rows, _ = run(RIGHT, cut_to(LEFT, 0.54), render_audio(LEFT), point=LEFT.face_at, start=0.1)
    assert len(rows) == 8 and on_left(rows) == {True}


def test_a_cut_in_the_rows_first_window_does_not_hand_the_point_to_the_next_person(run):
    assert run(LEFT, cut_to(SAME_PLACE, 0.14), point=LEFT.face_at) == ([], {"speaker_gone": 10})


def test_a_gap_in_the_pictures_does_not_hide_a_cut(models, tmp_path):
    whole = render_clip(LEFT, tmp_path / "whole.mp4", frame_at=cut_to(SAME_PLACE, 1.3))
    ffmpeg("-i", whole, "-vf", "select='not(between(t,1,1.8))'", "-fps_mode", "vfr", path := tmp_path / "gap.mp4")
    piece = ExtractTask(
        Footage(path, ""), probe(path), "video", range(10), 0.1, Segment("video", 0, 3, LEFT.face_at, 1)
    )
    got = extract_and_label(replace(piece, speaker_check=False), models)
    assert got.rows["start_seconds"].to_pylist() == [0, 0.28, 0.56]


@pytest.mark.parametrize("cut_seconds, chunks", [(9, 5), (1.399, 0), (1.3, 0)])
def test_a_listed_face_is_handed_from_piece_to_piece_but_not_across_a_cut(models, tmp_path, cut_seconds, chunks):
    path = render_clip(LEFT, tmp_path / "clip.mp4", frame_at=cut_to(SAME_PLACE, cut_seconds))
    piece = ExtractTask(Footage(path, ""), probe(path), "video", range(5), 0.1, Segment("video", 0, 3, LEFT.face_at, 1))
    continued = extract_and_label(piece, models).continued
    rest = continued and extract_and_label(replace(piece, windows=range(5, 10), listed=continued), models).rows
    assert len(rest or []) == chunks


@pytest.mark.parametrize("flaw", ["silent", "hidden"])
def test_a_flaw_at_the_end_of_a_piece_does_not_lose_the_listed_face(models, tmp_path, flaw):
    def frame_at(scene, t):
        frame = render_frame(scene, t)
        covered_px = round(170 * np.clip(min(t - 0.7, 1.8 - t) / 0.4, 0, 1)) if flaw == "hidden" else 0
        frame[260 - covered_px : 260, 100:220] = 90
        return frame

    audio = render_audio(LEFT).copy()
    audio[17_000:23_000] *= flaw != "silent"
    path = render_clip(LEFT, tmp_path / "clip.mp4", frame_at=frame_at, audio=audio)
    listed = Segment("video", 0, 3, LEFT.face_at, 1)
    piece = ExtractTask(Footage(path, ""), probe(path), "video", range(5), 0.1, listed, speaker_check=False)
    first = extract_and_label(piece, models)
    assert max(first.rows["start_seconds"].to_pylist()) < 1
    rest = extract_and_label(replace(piece, windows=range(5, 10), listed=first.continued), models).rows
    assert first.continued and rest["start_seconds"].to_pylist()[-3:] == [1.96, 2.24, 2.52]


def test_only_the_wanted_chunks_are_labelled_and_an_unstable_one_is_replaced(models, tmp_path):
    path = render_clip(replace(RIGHT, poses=(Pose(1.4), Pose(1.68, 0, 22))), tmp_path / "clip.mp4")
    got = extract_and_label(ExtractTask(Footage(path, ""), probe(path), "video", range(10), 0.1, wanted=3), models)
    assert len(got.rows) == 3 and got.dropped.by_reason == {"unstable": 1, "not_examined": 6}
    assert np.ptp(got.rows["start_seconds"].to_numpy()) > 1.5


def test_two_cuts_in_one_window_do_not_mask_each_other(follow):
    def inserted(scene, t):
        return render_frame(SAME_PLACE if 1.19 < t < 1.3 else scene, t)

    assert follow(LEFT, inserted)[1] == {"shot_cut": 1}


def test_no_chunk_spans_a_cut(follow):
    rows, dropped = follow(LEFT, cut_to(SAME_PLACE, 1.23))
    assert dropped == {"shot_cut": 1} and 1.12 not in [row["start_seconds"] for row in rows]


def test_the_listed_speakers_of_real_avspeech_clips(models, shared):
    for line in (shared / "data/avspeech/rows_with_video.csv").read_text().split():
        video_id, *numbers = line.split(",")
        start, end, x, y = map(float, numbers)
        [path] = (shared / "data/video").glob(f"{video_id}_*")
        listed = Segment(video_id, start, end, (x, y), 1)
        piece = ExtractTask(
            Footage(path, "", start), probe(path), video_id, PAPER_SHAPE.windows_within(start, end), 100, listed
        )
        x0, y0, x1, y1 = extract_and_label(piece, models).rows["crop_box"][0].as_py()
        assert x0 < x * 1280 < x1 and y0 < y * 720 < y1, video_id
