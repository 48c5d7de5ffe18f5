"""Finding, fetching and refusing weight files."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from avgaze.flows.cli.app import app
from avgaze.labelers import loading
from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints, load_labelers
from avgaze.labelers.paper.head_pose import POSE_MEAN, pose_units
from avgaze.labelers.paper.sources import Download
from avgaze.labelers.paper.weights import TEACHERS
from tests.teachers.made_weights import GAZE_ONLY, save, untrained

HEAD_ONLY = PRESETS["embedded"].model_copy(update={"head_pose": "img2pose"})


@pytest.fixture
def host():
    """A loopback server that answers as the hub does. `files` holds (body, headers) by path."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body, headers = server.files.get(self.path, (b"", {}))
            refused = self.headers["User-Agent"].startswith("Python-urllib")
            self.send_response(403 if refused else 200 if body else 404)
            usual = {"Content-Length": len(body), "ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": "a" * 40}
            for name, value in (usual | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            server.requests += 1

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.url = {}, 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_a_hub_model_is_fetched_once_tried_and_copied_for_a_machine_with_no_network(host, tmp_path):
    published = save(untrained("xgaze-resnet18"), "xgaze-resnet18", tmp_path / "published").read_bytes()
    host.files["/hysts/ptgaze-eth-xgaze-resnet18/resolve/main/model.safetensors"] = published, {}
    hub = {"HF_ENDPOINT": host.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    options = ("--gaze", "xgaze-resnet18", "--device", "cpu", "--copy-to", tmp_path / "copy")
    done = python("from avgaze.flows.cli.main import main; main()", "weights", *options, **hub)
    assert done.returncode == 0, done.stderr
    assert "xgaze-resnet18 is ready. Licence: CC BY-NC-SA" in done.stdout

    host.requests = 0
    assert TEACHERS["xgaze-resnet18"].find(None)["model.safetensors"].read_bytes() == published
    assert fingerprints(GAZE_ONLY, tmp_path / "copy", "cpu") == fingerprints(GAZE_ONLY, None, "cpu")
    assert TEACHERS["xgaze-resnet18"].find(tmp_path / "copy")["model.safetensors"].is_relative_to(tmp_path / "copy")
    assert host.requests == 0


@pytest.mark.parametrize(
    "answer", [(b"", {}), (b"half", {"Content-Length": 8}), (b"<p>", {"Content-Type": "text/html"}), (b"other", {})]
)
def test_a_failed_download_leaves_nothing_in_the_cache(host, answer, capfd):
    teacher = replace(TEACHERS["fan"], source=Download(f"{host.url}/fan.pth", hashlib.sha256(b"whole").hexdigest()))
    host.files["/fan.pth"] = answer
    with pytest.raises(UserError, match=r"Get fan.pth from http.* save it as DIR/fan.pth, and pass --weights DIR"):
        teacher.files(None)
    assert teacher.find(None) is None
    host.files["/fan.pth"] = b"whole", {}
    assert teacher.files(None)["fan.pth"].read_bytes() == b"whole"
    assert teacher.find(None)["fan.pth"].parent == Path(torch.hub.get_dir(), "checkpoints")
    assert [file.name for file in Path(torch.hub.get_dir(), "checkpoints").iterdir()] == ["fan.pth"]
    assert capfd.readouterr().err == ""


def test_a_refused_download_gives_the_status(host):
    with pytest.raises(UserError, match=r"\(HTTP 404\)"):
        replace(TEACHERS["fan"], source=Download(f"{host.url}/gone.pth", "0" * 64)).files(None)


@pytest.mark.parametrize("name", [name for name, teacher in TEACHERS.items() if teacher.role == "gaze"])
def test_a_missing_file_says_what_to_get_and_where_to_put_it(tmp_path, name):
    with pytest.raises(UserError) as raised:
        fingerprints(GAZE_ONLY.model_copy(update={"gaze": name}), tmp_path, "cpu")
    assert TEACHERS[name].address in str(raised.value)
    target = Path(str(raised.value).rpartition("save it as ")[2].removesuffix("."))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(b"weights")
    found = fingerprints(GAZE_ONLY.model_copy(update={"gaze": name}), tmp_path, "cpu")["gaze"]
    assert found.weights_sha256 == {target.name: hashlib.sha256(b"weights").hexdigest()}
    assert "non-commercial" in found.licence


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (lambda tensors, trap: b"", "is cut short"),
        (lambda tensors, trap: b"<!DOCTYPE html>Google Drive can't scan this file", "is not a checkpoint"),
        (lambda tensors, trap: {"model": tensors, "extra": trap}, "holds code"),
        (lambda tensors, trap: [1, 2], "holds no set of tensors"),
        (lambda tensors, trap: {k: v for k, v in tensors.items() if k != "fc.bias"}, "lacks 1 .* fc.bias"),
        (lambda tensors, trap: tensors | {"head.bias": torch.zeros(2)}, "holds 1 tensors .* head.bias"),
        (lambda tensors, trap: tensors | {"fc.bias": torch.zeros(1000)}, "other shapes"),
        (lambda tensors, trap: tensors | {"fc.bias": torch.full([2], torch.nan)}, "not finite"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, contents, words):
    file = tmp_path / "eth-xgaze_resnet18.pth"
    wrong = contents(untrained("xgaze-resnet18").state_dict(), Trap(tmp_path / "ran"))
    file.write_bytes(wrong) if isinstance(wrong, bytes) else torch.save(wrong, file)
    with pytest.raises(
        UserError, match=f"{file.name} is not the weights of xgaze-resnet18: it .*{words}.*Get {file.name} "
    ) as raised:
        load_labelers(GAZE_ONLY, tmp_path, "cpu")
    assert "delete" not in str(raised.value).lower()
    file.unlink()
    assert not (tmp_path / "ran").exists()


def test_only_a_wrong_file_in_the_cache_is_to_be_deleted():
    (file := Path(torch.hub.get_dir(), "checkpoints", "s3fd-619a316812.pth")).parent.mkdir(parents=True)
    file.touch()
    with pytest.raises(UserError, match="Delete this cached copy"):
        load_labelers(PRESETS["embedded"].model_copy(update={"detector": "s3fd"}), None, "cpu")


def test_img2pose_prefers_the_fine_tuned_file_and_the_units_that_came_with_a_checkpoint(tmp_path):
    teacher, hub = TEACHERS["img2pose"], tmp_path / "py-feat" / "img2pose"
    hub.mkdir(parents=True)
    (hub / "model.safetensors").touch()
    assert pose_units(teacher.files(tmp_path))[0].tolist() == list(POSE_MEAN)
    (hub / "config.json").write_text(json.dumps({"pose_mean": [1] * 6, "pose_stddev": [2] * 6}))
    assert np.array(pose_units(teacher.files(tmp_path))).tolist() == [[1] * 6, [2] * 6]

    (tmp_path / "models").mkdir()
    for name in ("models/img2pose_v1.pth", "img2pose_v1_ft_300w_lp.pth"):
        (tmp_path / name).touch()
    np.save(mean := tmp_path / "models" / "WIDER_train_pose_mean_v1.npy", np.full(6, 3.0))
    assert pose_units(teacher.files(tmp_path))[0].tolist() == [3] * 6
    hashed = fingerprints(HEAD_ONLY, tmp_path, "cpu")["head_pose"].weights_sha256
    assert list(hashed) == ["img2pose_v1_ft_300w_lp.pth", mean.name]
    np.save(mean, np.zeros(5))
    with pytest.raises(UserError, match="does not hold the six numbers"):
        fingerprints(HEAD_ONLY, tmp_path, "cpu")


def test_a_missing_extra_or_device_is_named_before_any_download(monkeypatch):
    with pytest.raises(UserError, match="--device cuda:99"):
        fingerprints(GAZE_ONLY, None, "cuda:99")
    monkeypatch.setattr(loading, "find_spec", lambda package: package != "face_alignment")
    with pytest.raises(UserError, match=r"fan needs face_alignment.*pip install '.\[paper\]'"):
        fingerprints(PRESETS["paper"], None, "cpu")


def test_fingerprints_and_embedded_labelers_do_not_import_torch(tmp_path):
    (tmp_path / "img2pose_v1.pth").touch()
    code = """if True:
        import pathlib, sys
        from avgaze.labelers import choice
        from avgaze.labelers import loading
        embedded = choice.PRESETS["embedded"]
        loading.fingerprints(embedded.model_copy(update={"head_pose": "img2pose"}), pathlib.Path(sys.argv[1]), "auto")
        gaze = loading.load_labelers(embedded, None, "auto").gaze
        print(loading.label_devices(embedded, "auto"), gaze.revision > 0, "torch" in sys.modules)
    """
    assert python(code, tmp_path).stdout == "[] True False\n"


def test_the_list_gives_source_licence_and_place(tmp_path):
    (tmp_path / "epoch_24_ckpt.pth.tar").touch()
    listing = CliRunner().invoke(app, ["weights", "--weights", str(tmp_path)]).output
    assert all(teacher.address in listing and teacher.licence in listing for teacher in TEACHERS.values())
    assert f"yes, {tmp_path / 'epoch_24_ckpt.pth.tar'}" in listing
    assert "Get img2pose_v1_ft_300w_lp.pth from https://drive.google.com/" in listing
    assert listing[listing.index("s3fd") :].count("cached:  no") == len(TEACHERS) - 1


def test_opencv_that_needs_a_desktop_gets_the_fix(tmp_path):
    (tmp_path / "cv2").mkdir()
    (tmp_path / "cv2" / "__init__.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = python("from avgaze.flows.cli.main import main; main()", "weights", "--fetch", PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "libGL.so.1" in done.stderr
    assert "pip install --force-reinstall --no-deps opencv-python-headless" in done.stderr
