"""Naming, importing and checking a user's labeler."""

import json
import re
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError

from avgaze.labelers.checked import CHECKED
from avgaze.labelers.choice import PRESETS, ROLES, Fingerprint, LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Face, Region
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.geometry import head_direction
from avgaze.labelers.labelling import find_head_pose, find_landmarks
from avgaze.labelers.loading import fingerprints, label_devices, load_labelers
from avgaze.labelers.registry import BUILT_IN, needs_label_process
from avgaze.pipeline.settings import LabelerSettings
from tests.portraits import astronaut_crop

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/writing-a-labeler.md").read_text()
GAZE = """
class Mine:
    licence = "MIT"
    revision = 1

    def __init__(self, device):
        self.device = device

    def estimate(self, crops, faces, head_poses):
        raise ValueError(self.device)
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    """Writes my_models.py in the current folder, which is not on sys.path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield (tmp_path / "my_models.py").write_text
    sys.modules.pop("my_models", None)


def chosen(**names):
    return LabelerSettings(**names).choice()


def install(folder, package, **names):
    (info := folder / f"{package}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[avgaze.labelers]\n" + "".join(f"{k} = {v}\n" for k, v in names.items()))
    sys.path.append(str(folder))


def test_the_guides_labeler_loads_from_the_current_folder(module):
    module(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1])
    choice, clips = chosen(gaze="my_models:FollowsHead"), [[astronaut_crop()]]
    labelers = load_labelers(choice, None, "auto")
    poses = find_head_pose(labelers, clips, faces := find_landmarks(labelers, clips))
    [(gaze, measured, _)] = find_gaze(labelers, clips, faces, poses)
    assert_allclose(gaze, head_direction(poses[0]))
    assert measured.all()
    wanted = {
        "name": "my_models:FollowsHead",
        "revision": 1,
        "weights_sha256": {},
        "settings": {"gaze_confidence_revision": 3},
        "licence": "MIT",
    }
    assert fingerprints(choice, None, "auto")["gaze"].model_dump() == wanted


def test_an_entry_point_is_inherited_and_never_replaces_a_built_in(module, tmp_path):
    module(GAZE)
    install(tmp_path, "plugin", mine="my_models:Mine", iris="my_models:Mine")
    choice = LabelerSettings().choice(chosen(gaze="mine"))
    assert "my_models" not in sys.modules
    assert fingerprints(choice, None, "cpu")["gaze"].licence == "MIT"
    assert fingerprints(chosen(gaze="iris"), None, "cpu")["gaze"].licence == "Apache-2.0"
    install(tmp_path, "rival", mine="rival:Mine")
    with pytest.raises(UserError, match=r"Several .* my_models:Mine or rival:Mine"):
        fingerprints(choice, None, "cpu")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("irsi", "no labeler named 'irsi'.*--gaze one of iris, intel-iris, xgaze-resnet18"),
        ("", "no labeler named ''"),
        ("img2pose", "for --head-pose, not for --gaze"),
        ("my_models.py:Mine", "with no folder and no .py"),
        ("src/my_models:Mine", "as module:Class"),
        ("my_models:", "as module:Class"),
    ],
)
def test_a_wrong_name_is_refused_with_the_settings(name, words):
    with pytest.raises(ValidationError, match=words):
        LabelerSettings(gaze=name)


def test_help_lists_every_built_in_name():
    assert all(name in LabelerSettings.model_fields[one.role].description for name, one in BUILT_IN.items())


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("absent.models:Mine", "", "", "there is no module absent.models"),
        ("my_models:Other", "", "", "my_models.py has no class Other"),
        ("my_models:Mine", "class", "import absent\nclass", r"No module named 'absent' \(.*my_models.py, line 2"),
        ("my_models:Mine", "class", "raise SystemExit(2)\nclass", "cannot be imported: SystemExit"),
        ("my_models:Mine", "Mine:", "Mine", r"SyntaxError: .*my_models.py, line 2"),
        ("my_models:Mine", ", head_poses", "", r"estimate\(self, crops, faces, head_poses\). It looks .* --head-pose"),
        ("my_models:Mine", "estimate", "predict", r"needs a method estimate\(.*\).$"),
        ("my_models:Mine", "self, device", "self", r"__init__\(self, device\)"),
        ("my_models:Mine", "licence", "license", 'licence = "MIT"'),
        ("my_models:Mine", "= 1", "= '1.0'", "revision = 1"),
        ("my_models:Mine", "self.device = device", "open('a.pt')", r"start on cpu: FileNotFoundError.*line 7\)"),
    ],
)
def test_a_broken_class_is_explained(module, name, old, new, words):
    module(GAZE.replace(old, new))
    with pytest.raises(UserError, match=f"--gaze {name}.*{words}"):
        load_labelers(chosen(gaze=name), None, "cpu")


@pytest.mark.parametrize(("uses_gpu", "processes", "device"), [(False, [], "cpu"), (True, ["cuda:3"], "cuda:3")])
def test_only_a_labeler_that_uses_a_gpu_gets_the_device(module, uses_gpu, processes, device):
    module(GAZE + textwrap.indent(f"uses_gpu = {uses_gpu}", "    "))
    choice = chosen(gaze="my_models:Mine")
    assert label_devices(choice, "cuda:3") == processes
    with pytest.raises(UserError, match=rf"my_models:Mine failed in estimate: ValueError: {device} \(.*line 10\)"):
        load_labelers(choice, None, "cuda:3").gaze.estimate([astronaut_crop()], [None], np.zeros((1, 6)))


def test_teachers_need_a_labelling_process_but_a_detector_does_not():
    assert needs_label_process(PRESETS["paper"]) and not needs_label_process(chosen(detector="s3fd"))


@pytest.mark.parametrize("role", ROLES)
def test_an_import_path_is_never_inherited(role):
    inherited = PRESETS["embedded"].model_copy(update={role: "my_models:Mine"})
    with pytest.raises(UserError, match=f"'my_models:Mine'.*--{role.replace('_', '-')}"):
        LabelerSettings().choice(inherited)
    assert LabelerSettings(**{role: "my_models:Mine"}).choice(inherited) == inherited
    assert LabelerSettings(labelers="embedded").choice(inherited) == PRESETS["embedded"]


@pytest.mark.parametrize("detector", ["s3fd", "blazeface"])
def test_a_corpus_made_with_an_earlier_paper_preset_keeps_its_detector(detector):
    old = LabelerChoice(detector=detector, landmarks="fan", head_pose="img2pose", gaze="xgaze-resnet18")
    assert LabelerSettings().choice(old) == LabelerSettings(labelers="paper").choice(old) == old
    assert LabelerSettings(labelers="paper", detector="yunet").choice(old) == chosen(labelers="paper") != old


@pytest.mark.parametrize(
    ("constant", "rated"), [("labelling.CONFIDENCE_REVISION", "head_pose"), ("gaze.GAZE_CONFIDENCE_REVISION", "gaze")]
)
def test_a_fingerprint_ignores_the_licence_and_follows_the_confidence_formula(monkeypatch, constant, rated):
    manifest = json.loads((ROOT / "tests/released/0.1.0/corpus/manifests/000002.json").read_text())
    stored = manifest["versions"]["v0001"]["fingerprints"]
    released = {role: Fingerprint(**stored[role] | {"licence": "reworded"}) for role in ROLES}
    now = fingerprints(PRESETS["embedded"], None, "cpu")
    assert [role for role in ROLES if now[role] == released[role]] == ["detector"]  # the others have changed since
    monkeypatch.setattr(f"avgaze.labelers.{constant}", 99)
    revised = fingerprints(PRESETS["embedded"], None, "cpu")
    assert [role for role in ROLES if revised[role] != now[role]] == [rated]


def answering(role, answer, images=1):
    """What comes through the checks when a user's labeler gives this answer."""

    def method(crops, *_):
        crops[0][:] = 0
        return answer

    checked = CHECKED[role]("mine", SimpleNamespace(detect=method, locate=method, estimate=method))
    crops, others = [np.ones((8, 8, 3), np.uint8)] * images, [None] * images
    try:
        if role == "detector":
            return checked.detect(crops, 20)
        if role == "landmarks":
            return checked.locate(crops, others)
        return checked.estimate(crops, others, *[np.zeros((images, 6))] * (role == "gaze"))
    finally:
        assert all(crop.all() for crop in crops)


@pytest.mark.parametrize(
    ("role", "answer", "words"),
    [
        ("gaze", np.array([[0, 0, -1]]), "a pair"),
        ("gaze", ([[0.1, 0.2]], [True]), r"gaze must have the shape \(1, 3\), not \(1, 2\)"),
        ("gaze", ([[0, 0, -2]], [True]), "length 1, not 2"),
        ("gaze", ([[0, 0, -1]], [0.9]), "booleans, not float64"),
        ("gaze", ([[0, 0, -1]], True), r"measured must have the shape \(1,\)"),
        ("gaze", ({"yaw": 1}, [True]), "this dict is not"),
        ("head_pose", None, r"shape \(1, 6\)"),
        ("head_pose", [[10, 25, 0, 0, 0, 3]], "radians"),
        ("landmarks", [np.zeros((68, 3))], "a list of Face"),
        ("landmarks", [], "0 answers for 1 images"),
        ("landmarks", [Face(np.zeros((5, 2)), 1)], "at least 68 points"),
        ("landmarks", [Face(np.full((68, 2), np.nan), 0)], "finite"),
        ("landmarks", [Face(np.zeros((68, 2)), 80)], "presence must be from 0 to 1"),
        ("detector", [Region((0, 0, 4, 4))], "a list of Region for each image"),
        ("detector", [[(0, 0, 4, 4)]], "a list of Region for each image"),
        ("detector", [[Region((5, 5, 2, 2))]], "left, top, right, bottom"),
        ("detector", [[Region((0, 0, 4, 4), score=99)]], "score must be"),
    ],
)
def test_a_wrong_answer_is_refused(role, answer, words):
    with pytest.raises(UserError, match=f"The labeler mine gave a wrong answer: .*{words}"):
        answering(role, answer)


def test_faces_must_all_have_as_many_points():
    with pytest.raises(UserError, match="one face has 68 points, and another 70"):
        answering("landmarks", [Face(np.zeros((count, 2)), 1) for count in (68, 70)], images=2)


def test_good_answers_come_out_in_the_stored_form():
    gaze, measured = answering("gaze", ([[0, 0, -1.004], [np.nan] * 3, [0, 0, 0]], [True, True, False]), images=3)
    assert (gaze[0].tolist(), measured.tolist()) == ([0, 0, -1], [True, False, False])
    assert np.isnan(answering("head_pose", [[np.inf, 0, 0, 0, 0, 3]])).all()
    [face] = answering("landmarks", [Face(np.ones((68, 2), int), np.float32(1))])
    assert face.points_px.dtype == np.float32 and np.isnan(face.points_px[:, 2]).all()
    assert answering("detector", [[Region(np.arange(4))], []], images=2) == [[Region((0, 1, 2, 3))], []]
    assert [len(answering(role, None, images=0)) for role in ROLES] == [0, 0, 0, 2]
