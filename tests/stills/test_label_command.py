from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest
from skimage import data
from typer.testing import CliRunner

from avgaze.flows.cli.app import app
from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between_poses, gaze_from_angles, rotation_from_head_angles
from avgaze.pipeline.stills import workers
from avgaze.pipeline.stills.inputs import Still, list_stills
from avgaze.pipeline.stills.labelling import StillLabel
from avgaze.pipeline.stills.scores import score
from tests.portraits import ASTRONAUT_CENTRE, astronaut


@pytest.fixture
def folder(tmp_path):
    PIL.Image.fromarray(astronaut()).save(tmp_path / "face.png")
    PIL.Image.fromarray(data.coffee()).save(tmp_path / "cup.jpg")
    return tmp_path


def label(*args):
    return CliRunner().invoke(app, ["label", *map(str, args)], catch_exceptions=False)


def test_every_row_gets_labels_or_a_reason(folder):
    (folder / "t.csv").write_text(
        "file,x0,y0,x1,y1,pitch_deg,yaw_deg,roll_deg\n"
        "face.png,,,,,0,0,0\nface.png,180,85,270,175,0,0,0\n"
        "cup.jpg,,,,,0,45,0\ncup.jpg,200,100,350,250\n"
        "gone.jpg,,,,,0,80,0\nface.png,900,900,990,990\n"
    )
    result = label(folder / "t.csv", "--out", folder / "new/labels.parquet")
    detected, boxed, faceless, unsure, gone, outside = pq.read_table(folder / "new/labels.parquet").to_pylist()
    assert degrees_between_poses(detected["head_pose"], boxed["head_pose"]) < 2
    assert np.reshape(boxed["crop_box"], (2, 2)).mean(0) == pytest.approx(ASTRONAUT_CENTRE, abs=3)
    assert np.linalg.norm(boxed["gaze"]) == pytest.approx(1)
    assert (boxed["file"], boxed["gaze_measured"], boxed["problem"]) == ("face.png", True, None)
    assert len(unsure["head_pose"]) == 6
    assert unsure["confidence"] < 0.2 < 0.8 < boxed["confidence"]
    assert unsure["gaze_confidence"] == 0 < 0.4 < boxed["gaze_confidence"] < 1
    assert (faceless["head_pose"], faceless["gaze"], faceless["problem"]) == (None, None, "no face found")
    assert gone["problem"] == "no such file"
    assert "outside" in outside["problem"]
    assert "Labelled 3 of 6" in result.output
    assert "yaw 30–60°" in result.output
    assert "yaw 60–180°" not in result.output  # a missing file is no labeler's error


def test_workers_give_the_table_that_one_process_gives(folder, monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_STILLS_A_WORKER", 2)
    monkeypatch.setattr(workers, "_JOB_STILLS", 2)
    (folder / "t.csv").write_text("file,x0,y0,x1,y1\ncup.jpg\nface.png\ngone.jpg\nface.png,180,85,270,175\nface.png\n")
    label(folder / "t.csv", "--out", folder / "one.parquet", "--workers", 1)
    monkeypatch.delattr(workers, "label_stills")  # from this process alone
    label(folder / "t.csv", "--out", folder / "two.parquet", "--workers", 2)
    one, two = (pq.read_table(folder / name) for name in ("one.parquet", "two.parquet"))
    assert two["problem"].to_pylist() == ["no face found", None, "no such file", None, None]
    assert two.equals(one, check_metadata=True)


def test_the_largest_face_is_labelled(folder):
    frame = PIL.Image.new("RGB", (900, 512))
    frame.paste(PIL.Image.fromarray(astronaut()).resize((330, 330)))
    frame.paste(PIL.Image.fromarray(astronaut()), (380, 0))
    frame.save(folder / "two.png")
    label(folder / "two.png", "--out", folder / "l.parquet")
    assert pq.read_table(folder / "l.parquet")["crop_box"].to_pylist()[0][0] > 380


def test_a_profile_that_the_mesh_misses_gets_a_head_pose_from_a_labeler_that_needs_none(folder, shared):
    [still] = [one for one in list_stills([shared / "data/head-pose/labels.csv"]) if one.name == "image01376.jpg"]
    label(
        still.path,
        folder / "cup.jpg",
        "--out",
        folder / "l.parquet",
        "--labelers",
        "accurate",
        "--weights",
        shared / "weights",
    )
    profile, cup = pq.read_table(folder / "l.parquet").to_pylist()
    assert degrees_between_poses(profile["head_pose"], rotation_from_head_angles(still.true_head_deg)) < 15
    assert (profile["gaze_measured"], cup["problem"]) == (False, "no face found")


def test_a_run_that_fails_overwrites_nothing(folder):
    label(folder / "face.png", "--out", folder / "l.parquet")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(UserError, match="No picture could be labelled"):
        label(folder / "cup.jpg", "--out", folder / "l.parquet")
    with pytest.raises(UserError, match=r"\.parquet"):
        label(folder / "face.png", "--out", folder / "face.png")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_only_an_earlier_table_of_labels_is_replaced(folder):
    out = folder / "l.parquet"
    label(folder / "face.png", "--out", out)
    label(folder / "face.png", folder / "cup.jpg", "--out", out)
    table = pq.read_table(out)
    assert len(table) == 2
    pq.write_table(table.drop_columns("gaze_confidence"), out)  # as 0.1.0 wrote it
    label(folder / "face.png", "--out", out)
    assert "gaze_confidence" in pq.read_schema(out).names
    pq.write_table(table.append_column("my_notes", [["good", "a cup"]]), out)
    (folder / "text.parquet").write_text("mine")
    for mine in (out, folder / "text.parquet"):
        before = mine.read_bytes()
        with pytest.raises(UserError, match="not a table of `avgaze label`"):
            label(folder / "face.png", "--out", mine)
        assert mine.read_bytes() == before


def test_scores_are_mean_errors_beside_the_constants():
    yaws = [-40, -20, 5, 20, 40]
    stills = [Still("", Path(), None, (0, yaw, 0), (0, yaw)) for yaw in yaws]
    labels = [
        StillLabel(
            "", [*rotation_from_head_angles([3, yaw, 0]), 0, 0, 5], [*gaze_from_angles([0, -yaw])], True, 0.905, sure
        )
        for yaw, sure in zip(yaws, (0.305, 0.505, 0.705, 0.505), strict=False)
    ]
    head, gaze = score(stills, [*labels, StillLabel("", problem="no face found")])
    assert {row.group: (row.images, round(row.error, 2), round(row.constant_error, 2)) for row in head.rows} == {
        "yaw 0–10°": (1, 1, 1.67),
        "yaw 10–30°": (2, 1, 6.67),
        "yaw 30–60°": (2, 7.17, 13.33),
        "all": (5, 3.47, 8.33),
        "confidence ≥ 0.90": (4, 1, 7.08),
    }
    assert gaze.rows[1].error == pytest.approx(40)
    assert [(row.group, row.images, round(row.error, 1)) for row in gaze.rows[-3:]] == [
        ("gaze_confidence ≥ 0.30", 4, 42.5),
        ("gaze_confidence ≥ 0.50", 3, 30),
        ("gaze_confidence ≥ 0.70", 1, 10),
    ]
    assert gaze.correlations[1] < -0.5  # the flipped sign shows
