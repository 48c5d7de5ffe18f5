"""The default limits, on labels spread like those of people who face a lens."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.labelers.geometry import gaze_from_angles, rotation_from_head_angles
from avgaze.pipeline.chunk import PAPER_SHAPE, Labels
from avgaze.pipeline.corpus.columns import labels_of, with_labels
from avgaze.pipeline.quality.drift import measure_drift, objections
from avgaze.pipeline.settings import GateSettings
from tests.made_corpora import commit_version, video_rows

CHUNKS = 60
# Head pitch, yaw and roll, gaze pitch and yaw, and translation x.
TRUTH = np.random.default_rng(0).normal(size=(CHUNKS, 6)) * [5, 6, 3, 4, 5, 0.1]
NOISE = np.random.default_rng(1).normal(size=(CHUNKS, 6)) * [3, 3, 2, 5, 5, 0.05]


@pytest.fixture(scope="module")
def blank():
    return video_rows("a", CHUNKS, jpegs=[b"unread"] * CHUNKS)


def labelled(rows, values, measured=True):
    labels = labels_of(rows)
    for at, (one, row) in enumerate(zip(labels, values, strict=True)):
        labels[at] = Labels(
            one.faces,
            np.tile([*rotation_from_head_angles(row[:3]), row[5], 0, 4], (PAPER_SHAPE.frames, 1)),
            np.tile(gaze_from_angles(row[3:5]), (PAPER_SHAPE.frames, 1)),
            np.full(PAPER_SHAPE.frames, measured),
            one.confidence,
        )
    return with_labels(rows, labels)


def drift_to(folder, blank, values, measured=True):
    commit_version(folder, [("train", labelled(blank, TRUTH))])
    rows = labelled(blank, values, measured)
    corpus = commit_version(folder, [("train", pa.concat_tables([rows.slice(25), rows.slice(0, 25)]))], name="v2")
    return measure_drift(corpus, *corpus.manifest.versions.values())


def test_another_sound_teacher_passes(tmp_path, blank):
    assert objections(drift_to(tmp_path, blank, TRUTH + NOISE + [2, 0, 0, -4, 0, 0]), GateSettings()) == []


@pytest.mark.parametrize(
    ("axis", "name"),
    list(enumerate(["Head pitch", "Head yaw", "Head roll", "Gaze pitch", "Gaze yaw", "Translation x"])),
)
@pytest.mark.parametrize(("gain", "error"), [(-1, "is reversed"), (0, "has collapsed"), (4, "varies")])
def test_one_broken_axis_fails(tmp_path, blank, axis, name, gain, error):
    values = TRUTH.copy()
    values[:, axis] *= gain
    assert f"{name} {error}" in " ".join(objections(drift_to(tmp_path, blank, values), GateSettings()))


@pytest.mark.parametrize(
    ("values", "measured", "reason"),
    [
        (TRUTH[:, [0, 1, 2, 4, 3, 5]], True, "Gaze yaw does not follow"),
        (TRUTH[::-1], True, "Head yaw does not follow"),
        (TRUTH + np.array([12, 0, 0, 0, 0, 0]), True, "head moved 12.0° at the median"),
        (TRUTH + np.array([0, 0, 0, 20, 0, 0]), True, "gaze moved 20.0° at the median"),
        (TRUTH + np.outer(np.arange(CHUNKS) < 5, [0, 0, 0, 50, 0, 0]), True, "gaze moved 50.0° at the 95th"),
        (TRUTH[:, [0, 1, 2, 0, 1, 5]], True, "Eye-in-head yaw has collapsed"),
        (TRUTH, False, "Gaze is measured in 100% fewer frames"),
    ],
)
def test_other_faults_fail_and_the_limits_can_be_set(tmp_path, blank, values, measured, reason):
    drift = drift_to(tmp_path, blank, values, measured)
    assert reason in " ".join(objections(drift, GateSettings()))
    lax = dict.fromkeys(GateSettings.model_fields, 1e9) | {"min_correlation": -1, "max_lost_share": 1}
    assert objections(drift, GateSettings(**lax)) == []


def test_an_upgrade_may_move_gaze_by_some_degrees_and_measure_less(tmp_path, blank):
    unrelated = np.c_[TRUTH[:, :3], NOISE[:, 3:5], TRUTH[:, 5]]
    drift = drift_to(tmp_path, blank, unrelated, measured=np.arange(PAPER_SHAPE.frames) < 3)
    assert "Gaze yaw does not follow" in (said := " ".join(objections(drift, GateSettings()))) and "57% fewer" in said
    drift.is_upgrade = True
    assert objections(drift, GateSettings()) == []
    drift.gaze_lost_share = 1
    assert "100% fewer" in " ".join(objections(drift, GateSettings()))


def test_drift_is_broken_down_by_yaw_and_names_what_moved(tmp_path, blank):
    turned = abs(TRUTH[:, 1]) > 15
    drift = drift_to(tmp_path, blank, TRUTH + np.outer(turned, [0, 0, 0, 10, 0, 0]))
    assert [(band.from_deg, band.gaze.median_deg) for band in drift.by_yaw] == [(0, 0), (15, 10)]
    assert {mover.chunk_id for mover in drift.moved_most} == {f"a-{at}" for at in np.flatnonzero(turned)}


@settings(derandomize=True, max_examples=8, deadline=None, database=None)
@given(wanted=st.lists(st.booleans(), max_size=30))
def test_rows_taken_from_a_sliced_table_keep_their_values(blank, wanted):
    rows = labelled(blank, TRUTH)
    taken = rows.slice(16, len(wanted)).filter(np.array(wanted, bool))
    assert taken.to_pylist() == [rows.slice(16 + at, 1).to_pylist()[0] for at in np.flatnonzero(wanted)]
