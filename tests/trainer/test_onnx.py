"""Exported models, run by ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between, gaze_angles_deg
from avgaze.labelers.refining import search
from avgaze.pipeline.chunk import ChunkShape
from avgaze.pipeline.crops import crop_image, encode_jpeg
from avgaze.pipeline.filterbank import log_filterbank
from avgaze.pipeline.rendering import Pose, Scene, render_frame
from avgaze.pipeline.settings import LabelerSettings
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.checkpoint import Origin, describe, load_model
from avgaze.trainer.croppers import load_croppers
from avgaze.trainer.data.frames import decode_frames
from avgaze.trainer.model import AVGaze
from avgaze.trainer.onnx_export import export_onnx
from tests.trainer.corpora import TINY, changed, cue

ODD = ChunkShape(5, 130)  # halves to 65 and then to 33

AFTER_THE_EXAMPLE = """
import json, sys
images, landmarks, audio = np.load("chunk.npz").values()
answers = [predict(images, landmarks, audio), predict(images, landmarks), predict(audio=audio)]
assert not {"torch", "avgaze"} & set(sys.modules)
np.savez("prepared.npz", crop=crop(images[3], landmarks), fbank=filterbank(audio))
print(json.dumps([[*answer["gaze"].tolist(), *gaze_angles_deg(answer["gaze"]).tolist()] for answer in answers]))
"""


@pytest.fixture(scope="module")
def exported(learnt, tmp_path_factory):
    return export_onnx(learnt, tmp_path_factory.mktemp("onnx") / "gaze.onnx")


def untrained(path, **changes):
    """Save a checkpoint with random weights."""
    settings = changed(TINY, **changes)
    torch.manual_seed(0)
    model = AVGaze(architecture := Architecture.of(settings, ODD))
    for name, weight in model.named_parameters():
        if not name.startswith("backbone"):
            weight.data *= 3  # so that the outputs hang on the inputs far more than the tolerance
    origin = Origin(
        corpus="c", version="v1", manifest=1, data_sha256="", labelers=PRESETS["embedded"], settings=settings
    )
    about = describe(origin, architecture, 1, np.zeros(0, np.int64))
    torch.save({"avgaze": about, "state_dict": model.state_dict()}, path)
    return path


def random_inputs(model, count):
    random, shape = np.random.default_rng(count), model.architecture.shape
    noise = random.integers(0, 128, (count, model.architecture.frames, 3, shape.crop_px, shape.crop_px), np.uint8)
    frames = noise + random.integers(0, 128, (*noise.shape[:3], 1, 1), np.uint8)
    return {"frames": frames, "fbank": random.standard_normal((count, *shape.fbank_shape), np.float32)}


@pytest.mark.parametrize(
    ("changes", "inputs", "outputs"),
    [
        ({"variant": "static"}, ["frames"], ["head_pose", "gaze"]),
        ({"variant": "temporal", "frames": None, "supervision": "gaze"}, ["frames"], ["gaze"]),
        ({"variant": "audio", "frames": 3}, ["fbank"], ["head_pose", "gaze"]),
        ({"frames": 3, "modality_dropout": 0}, ["frames", "fbank"], ["head_pose", "gaze"]),
    ],
)
def test_every_variant_agrees_with_torch_at_any_batch_size(small_backbone, tmp_path, changes, inputs, outputs):
    model = load_model(checkpoint := untrained(tmp_path / "a.ckpt", **changes))
    session = onnxruntime.InferenceSession(export_onnx(checkpoint, tmp_path / "a.onnx"))
    assert [each.name for each in (*session.get_inputs(), *session.get_outputs())] == inputs + outputs
    for count in (1, 5):
        given = {name: array for name, array in random_inputs(model, count).items() if name in inputs}
        wanted = model(**{name: torch.from_numpy(array) for name, array in given.items()})
        for name, found in zip(outputs, session.run(None, given), strict=True):
            assert found == pytest.approx(getattr(wanted, name).numpy(), abs=1e-4)
    assert wanted.gaze.std(0).max() > 3e-3


def test_each_row_may_lack_an_input_as_in_torch(learnt, exported):
    given = random_inputs(model := load_model(learnt), 4)
    frames, fbank = map(torch.tensor, given.values())
    wanted = [model(frames[:1], fbank[:1]), model(frames[1:2]), model(fbank=fbank[2:3])]
    given["fbank"][1] = np.nan
    flags = {"has_frames": np.array([1, 1, 0, 0], bool), "has_fbank": np.array([1, 0, 1, 0], bool)}
    found = np.hstack(onnxruntime.InferenceSession(exported).run(None, given | flags))
    assert found[:3] == pytest.approx(np.vstack([np.hstack(each) for each in wanted]), abs=1e-4)
    assert np.isnan(found[3]).all()


def test_the_file_is_valid_and_holds_no_path_of_this_machine(learnt, exported, pytestconfig):
    onnx.checker.check_model(exported)
    assert list(exported.parent.iterdir()) == [exported]
    for path in (learnt.parent, pytestconfig.rootpath / "trainer", "site-packages"):
        assert str(path).encode() not in exported.read_bytes()


def test_the_example_of_the_docs_predicts_as_avgaze_does(learnt, exported, tmp_path, pytestconfig):
    scene = Scene("hopper", 1, (640, 480), seed=77, face_at=(0.6, 0.45), face_px=170, poses=(Pose(0, yaw_deg=25),))
    image, croppers = render_frame(scene, 0), load_croppers(LabelerSettings())
    [face] = search(croppers.landmarks, [image], croppers.detector.detect([image], 50)[0][:1])
    audio = cue(scene.head_rotation(0).as_rotvec(), np.random.default_rng(0))
    images = np.zeros((7, *image.shape), np.uint8)
    images[3] = image  # the one frame that this model takes
    np.savez(tmp_path / "chunk.npz", images, face.points_px[:68, :2], audio)
    (tmp_path / "gaze.onnx").symlink_to(exported)
    [example] = re.findall(r"```python\n(.*?)```", (pytestconfig.rootpath / "docs/onnx.md").read_text("utf-8"), re.S)
    command = [sys.executable, "-c", example + AFTER_THE_EXAMPLE]
    found = np.array(json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout))

    crop, fbank = crop_image(image, face.crop_box_px()), log_filterbank(audio)
    with np.load(tmp_path / "prepared.npz") as prepared:
        assert abs(prepared["crop"].transpose(1, 2, 0) - crop.astype(float)).mean() < 1.5
        assert prepared["fbank"] == pytest.approx(fbank, abs=1e-4)
    frames, fbank = torch.from_numpy(decode_frames([[encode_jpeg(crop)]], 256, 32)), torch.from_numpy(fbank)[None]
    model = load_model(learnt)
    wanted = np.vstack([model(frames, fbank).gaze, model(frames).gaze, model(fbank=fbank).gaze])
    assert degrees_between(found[:, :3], wanted).max() < 1
    assert found[:, 3:] == pytest.approx(gaze_angles_deg(found[:, :3]), abs=1e-3)
    assert degrees_between(found[0, :3], scene.gaze(0)) < 15


def test_the_command_replaces_an_earlier_export(exported, avgaze, tmp_path):
    out = shutil.copy(exported, tmp_path / "gaze.onnx")
    status, said, err = avgaze("onnx", untrained(tmp_path / "a.ckpt", variant="audio"), "--out", out)
    assert (status, said.startswith(f"Wrote {out}"), err) == (0, True, "")
    metadata = onnxruntime.InferenceSession(out).get_modelmeta().custom_metadata_map
    assert [metadata[name] for name in ("variant", "frames", "chunk_frames", "crop_px")] == ["audio", "0", "5", "130"]


def test_no_other_file_is_written_over(learnt, exported, tmp_path):
    edited = onnx.load(exported)
    edited.graph.node[0].name = "mine"
    files = {"edited": edited.SerializeToString(), "cut": exported.read_bytes()[:999], "text": b"avgaze", "empty": b""}
    for name, content in files.items():
        (path := tmp_path / f"{name}.onnx").write_bytes(content)
        with pytest.raises(UserError, match="left alone"):
            export_onnx(learnt, path)
        assert path.read_bytes() == content
    for run, out, message in (
        (learnt, learnt / "best.ckpt", r"ends in \.onnx"),
        (learnt, "memory://a.onnx", "local file"),
        (tmp_path / "absent", tmp_path / "a.onnx", "no checkpoint"),
    ):
        with pytest.raises(UserError, match=message):
            export_onnx(run, out)
    assert len(list(tmp_path.iterdir())) == len(files)
