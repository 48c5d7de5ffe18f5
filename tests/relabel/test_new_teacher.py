"""Switching to a real teacher's class, loader and labelling process, with weights whose answer is built in."""

import functools

import pytest

from avgaze.labelers.errors import UserError
from tests import corpora
from tests.corpora import rows
from tests.relabel.stand_ins import errors, manifest
from tests.teachers import made_weights as made
from tests.teachers.conftest import no_downloads  # noqa: F401

relabel = functools.partial(corpora.relabel, device="cpu")


def test_a_backward_teacher_is_stopped_twice_and_once_promoted_is_inherited(corpus, built, tmp_path):
    made.save(made.gaze_that_answers((0, 170)), "xgaze-resnet18", tmp_path / "weights")
    switch = {"gaze": "xgaze-resnet18", "weights": tmp_path / "weights"}
    with pytest.raises(UserError, match="teacher check failed"):
        relabel(corpus, **switch)
    assert list(manifest(corpus).versions) == ["v0001"]
    assert "The gaze moved" in relabel(corpus, teacher_check=False, **switch).reason

    relabel(corpus, promote=True, **switch)
    assert [row["head_pose"] for row in rows(corpus)] == [row["head_pose"] for row in rows(built)]
    assert manifest(corpus).version.labelers.gaze == "xgaze-resnet18" and errors(corpus) == []
    assert relabel(corpus).state == "unchanged"  # with no folder of weights named
