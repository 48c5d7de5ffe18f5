from dataclasses import replace

import av
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between
from avgaze.pipeline.drawing import GAZE_COLOUR
from avgaze.pipeline.rendering import Pose, Scene, render_audio, render_clip, render_frame
from avgaze.pipeline.settings import LabelerSettings
from avgaze.pipeline.video.container import probe
from avgaze.trainer.checkpoint import load_checkpoint
from avgaze.trainer.croppers import load_croppers
from avgaze.trainer.prediction.inference import usable_inputs
from tests.corpora import ffmpeg

TURNS = (Pose(0, yaw_deg=30), Pose(0.6, yaw_deg=30), Pose(2.2, yaw_deg=-30))
SCENE = Scene("hopper", 3.92, (320, 240), seed=77, face_at=(0.6, 0.45), face_px=70, poses=TURNS)
SILENT, HIDDEN, NEITHER = range(2, 4), range(10, 13), 13  # windows


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    audio = render_audio(SCENE).copy()
    for window in (*SILENT, NEITHER):
        audio[window * 4480 - 600 : (window + 1) * 4480 + 600] = 0

    def frame_at(scene, t):
        return render_frame(replace(scene, face_at=(9, 9)) if t > HIDDEN.start * 0.28 - 0.01 else scene, t)

    return render_clip(SCENE, tmp_path_factory.mktemp("video") / "turn.mp4", frame_at=frame_at, audio=audio)


def test_answers_follow_the_head_and_go_on_from_whatever_is_left(learnt, video, avgaze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = avgaze("predict", learnt, video, "--arrows", "arrows.mp4")
    rows = pyarrow.csv.read_csv("turn-gaze.csv").to_pylist()
    assert (status, "14 rows" in out) == (0, True)
    assert [row["seconds"] for row in rows] == pytest.approx(0.12 + 0.28 * np.arange(14))
    assert [row["inputs"] for row in rows] == ["both"] * 2 + ["picture"] * 2 + ["both"] * 6 + ["sound"] * 3 + ["none"]
    assert [bool(row["no_face"]) for row in rows] == [False] * 10 + [True] * 4
    assert (rows[11]["crop_x0"], rows[NEITHER]["gaze_x"]) == (None, None)
    assert rows[11]["gaze_z"] < 0
    gaze = [[row[f"gaze_{axis}"] for axis in "xyz"] for row in rows[:10]]
    assert degrees_between(gaze, [SCENE.gaze(row["seconds"]) for row in rows[:10]]).mean() < 15
    assert min(rows[0]["head_yaw_deg"], rows[0]["gaze_yaw_deg"]) > 10 > -10 > rows[9]["head_yaw_deg"]

    assert probe(tmp_path / "arrows.mp4").duration_seconds == pytest.approx(3.92, abs=0.1)
    with av.open("arrows.mp4") as drawn:
        frames = [frame.to_ndarray(format="rgb24") for frame in drawn.decode(video=0)]
    for frame, side in ((3, -1), (66, 1)):
        _, columns = np.nonzero((abs(frames[frame] - np.array(GAZE_COLOUR)) < (90, 60, 80)).all(2))
        assert side * (columns.mean() - SCENE.face_centre_px(frame / 25)[0]) > 5
    assert frames[80][:70, :70].mean() < frames[66][:70, :70].mean() / 2  # the corner that says "from sound"


@pytest.mark.parametrize(("inputs", "answered"), [("sound", 11), ("picture", 10)])
def test_one_input_can_be_chosen(learnt, video, avgaze, tmp_path, inputs, answered):
    avgaze("predict", learnt, video, "--inputs", inputs, "--out", tmp_path / "a.parquet")
    used = pyarrow.parquet.read_table(tmp_path / "a.parquet")["inputs"].to_pylist()
    assert (used.count(inputs), used.count("none")) == (answered, 14 - answered)


def test_a_video_with_no_sound_track_is_answered_from_the_picture(learnt, video, avgaze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ffmpeg("-i", video, "-an", "-c", "copy", tmp_path / "mute.mp4")
    assert avgaze("predict", learnt, "mute.mp4", "--arrows", "arrows.mp4")[0] == 0
    rows = pyarrow.csv.read_csv("mute-gaze.csv").to_pylist()
    assert [row["inputs"] for row in rows] == ["picture"] * 10 + ["none"] * 4
    assert rows[0]["head_yaw_deg"] > 10 > -10 > rows[9]["head_yaw_deg"]
    status, _, err = avgaze("predict", learnt, "mute.mp4", "--inputs", "sound")
    assert (status, "no sound track" in err) == (1, True)


def test_a_model_never_answers_from_inputs_that_it_did_not_learn(learnt):
    checkpoint = load_checkpoint(learnt)
    checkpoint.origin.settings.modality_dropout = 0
    assert usable_inputs(checkpoint) == {"both"}
    with pytest.raises(UserError, match="not trained for --inputs sound"):
        usable_inputs(checkpoint, "sound")


def test_bad_requests_are_refused_and_change_nothing(learnt, video, avgaze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.mp4").write_text("not a video")
    before = video.read_bytes()
    for arguments, message in (
        ((video, "--arrows", video), "overwrite the video"),
        ((video, "--out", "a.txt"), ".csv or .parquet"),
        (("notes.mp4",), "not a video"),
        (("absent.mp4",), "No such file"),
    ):
        status, _, err = avgaze("predict", learnt, *arguments)
        assert (status, message in err) == (1, True), err
    assert (video.read_bytes(), len(list(tmp_path.iterdir()))) == (before, 1)


@pytest.mark.parametrize("table", ["a.csv", "a.parquet"])
def test_earlier_outputs_are_replaced_and_temporary_names_take_nothing(learnt, video, avgaze, tmp_path, table):
    out, arrows = tmp_path / table, tmp_path / "a.mp4"
    mine = [tmp_path / f"{name}.part" for name in (table, "a.mp4")]
    for path in mine:
        path.write_text("mine")
    for _ in range(2):
        status, _, err = avgaze("predict", learnt, video, "--inputs", "sound", "--out", out, "--arrows", arrows)
        assert status == 0, err
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert set(tmp_path.iterdir()) == {out, arrows, *mine}


def test_a_users_table_or_video_is_refused_before_the_work(video, avgaze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "turn-gaze.csv").write_text("seconds,inputs\n1,mine\n")
    (tmp_path / "film.mp4").write_bytes(video.read_bytes())
    (tmp_path / "empty.mp4").touch()
    pyarrow.parquet.write_table(pyarrow.table({"seconds": [1]}), "mine.parquet")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options in ("", "--out mine.parquet", "--out a.csv --arrows film.mp4", "--out a.csv --arrows empty.mp4"):
        status, _, err = avgaze("predict", "no-such-checkpoint", video, *options.split())
        assert (status, "left alone" in err) == (1, True), err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_checkpoint_never_causes_an_import_and_its_teachers_are_not_needed():
    theirs = PRESETS["embedded"].model_copy(update={"gaze": "their_models:Gaze"})
    assert load_croppers(LabelerSettings(), theirs).landmarks
    with pytest.raises(UserError, match="only code that you name"):
        load_croppers(LabelerSettings(), theirs.model_copy(update={"landmarks": "their_models:Points"}))
