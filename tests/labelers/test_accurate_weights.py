import hashlib
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from avgaze.flows.cli.app import app
from avgaze.labelers import loading
from avgaze.labelers.accurate.weights import ACCURATE, published
from avgaze.labelers.choice import PRESETS
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.errors import UserError

FILES = {"net.xml": b"layers", "net.bin": b"numbers"}


@pytest.fixture
def maker(tmp_path, monkeypatch):
    """A network of two files on a loopback server, the server's folder, and the empty cache."""
    (folder := tmp_path / "served").mkdir()
    for name, body in FILES.items():
        (folder / name).write_bytes(body)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sums = {name: hashlib.sha256(body).hexdigest() for name, body in FILES.items()}
        yield (
            published("net", "MIT", f"http://127.0.0.1:{server.server_port}/", sums),
            folder,
            tmp_path / "cache/avgaze",
        )
        server.shutdown()


def test_files_are_downloaded_once_and_again_if_the_cache_is_damaged(maker):
    weights, served, cache = maker
    assert weights.find(None) is None
    assert {name: file.read_bytes() for name, file in weights.files(None).items()} == FILES
    (served / "net.xml").unlink()
    (cache / "net.bin").write_bytes(b"damaged")
    assert weights.find(None) is None
    assert {name: file.read_bytes() for name, file in weights.files(None).items()} == FILES


def test_a_wrong_download_is_not_kept_and_the_error_says_what_to_get(maker):
    weights, served, cache = maker
    (served / "net.bin").write_bytes(b"<html>")
    with pytest.raises(UserError, match=r"another SHA-256.*Get http.*net.xml and http.*net.bin.*--weights"):
        weights.files(None)
    assert [file.name for file in cache.iterdir()] == ["net.xml"]


def test_a_folder_is_used_without_a_download_unless_its_file_is_damaged(maker):
    weights, served, cache = maker
    assert {file.parent for file in weights.files(served).values()} == {served}
    (served / "net.bin").write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"net\.bin is damaged"):
        weights.files(served)
    assert not cache.exists()


def test_a_missing_extra_is_named_before_any_download(monkeypatch):
    monkeypatch.setattr(loading, "find_spec", lambda package: package != "openvino")
    with pytest.raises(UserError, match=r"yunet needs openvino.*pip install '.\[accurate\]'"):
        loading.fingerprints(PRESETS["accurate"], None, "cpu")


def test_the_list_gives_each_networks_source_and_licence():
    listing = CliRunner().invoke(app, ["weights"]).output
    assert all(one.address in listing and one.licence in listing for one in ACCURATE.values())


def test_a_role_alone_is_copied_with_all_that_it_runs_and_records_each_licence(shared, tmp_path):
    options = ["--head-pose", "opentrack", "--weights", str(shared / "weights"), "--copy-to", str(tmp_path / "copy")]
    done = CliRunner().invoke(app, ["weights", *options])
    assert done.exit_code == 0, done.output
    own = {*ACCURATE["opentrack"].sha256, *ACCURATE["yunet"].sha256}
    assert {file.name for file in (tmp_path / "copy").iterdir()} == own | {*EMBEDDED.sha256}
    choice = PRESETS["embedded"].model_copy(update={"head_pose": "opentrack"})
    fingerprint = loading.fingerprints(choice, tmp_path / "copy", "cpu")["head_pose"]
    assert fingerprint.weights_sha256.keys() == own
    assert all(words in fingerprint.licence for words in ("ISC", "300W-LP", "MIT"))


def test_openvino_starts_without_its_telemetry_and_leaves_the_users_settings_alone(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('the telemetry package was imported')")
    code = """if True:
        import os, sys
        from avgaze.labelers.accurate import runtime
        before = dict(os.environ)
        runtime._core()
        print("openvino" in sys.modules, "openvino_telemetry" in sys.modules, before == dict(os.environ))
    """
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "HOME": str(home)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("True False True\n", "")
    assert not list(home.iterdir())
