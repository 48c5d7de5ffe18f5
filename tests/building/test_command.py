"""The installed command, with no Prefect server, and with what can happen to a running process."""

import errno
import json
import os
import signal
import socket
import subprocess

import psutil
import pytest

from avgaze.pipeline.corpus import shards
from tests.corpora import AVGAZE, avgaze, build, rows
from tests.flows.server import ended, wait_for
from tests.video_host import STALL, VideoHost


def test_build_then_status_and_verify(rendered, reference, corpus):
    done = avgaze("build", rendered, "--out", corpus, "--no-speaker-check")
    assert "Added 19 chunks" in done.stdout and "Next: avgaze" in done.stdout and "prefect" not in done.stderr.lower()
    assert rows(corpus) == reference
    written = (page := corpus / "reports/v0001.html").stat().st_mtime_ns
    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PREFECT_HOME": str(corpus)}
    rerun = avgaze("build", rendered, "--out", corpus, env=timed, cwd=corpus)
    again, imported = rerun.stdout, rerun.stderr
    unused = "prefect", "matplotlib", "pandas", "jinja2", "scipy.signal", "scipy.cluster.hierarchy"
    assert imported.count(" pydantic\n") == 1  # a worker would import it too
    assert not any(f" {name}\n" in imported or f" {name}." in imported for name in unused)
    assert "4 done" in done.stdout and "Added 0 chunks" in again and "4 done" not in again
    assert page.stat().st_mtime_ns == written and "Added 19 chunks" in min(corpus.glob("work/logs/*")).read_text()
    status = json.loads(avgaze("status", corpus, "--json").stdout)
    assert (status["chunks"], status["clips"], status["windows_dropped"]) == (19, {"done": 4}, {"unstable": 1})
    assert status["path"] == str(corpus / "versions/v0001")
    assert "19 rows" in avgaze("verify", corpus).stdout
    imported = avgaze("status", corpus, "--clips", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pydantic" in imported and not any(f" {name}\n" in imported for name in ("prefect", "torch", "numpy"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=["kill", "ctrl-c", "term"])
def test_a_stopped_build_leaves_no_process_and_fetches_nothing_twice(rendered, corpus, tmp_path, stop):
    (path := tmp_path / "list.csv").write_text("".join(f"speaker_00{n},0,1.44,0.5,0.45\n" for n in range(3)))
    with VideoHost(rendered) as host:
        template = host.template(".mp4") + "?token=s3cr3t-t0ken"
        host.errors["speaker_001"] = STALL
        command = [AVGAZE, "build", path, "--out", corpus, "--labelers", "embedded", "--url-template", template]
        command.append("--no-speaker-check")
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
            process = psutil.Process(running.pid)
            wait_for(lambda: len(list(corpus.glob("work/journal/*/*.arrow"))) == 2 and host.stalled.is_set())
            assert not any(one.status == psutil.CONN_LISTEN for one in process.net_connections())
            children = process.children(recursive=True)
            running.send_signal(stop)
            errors = running.communicate(timeout=120)[1]
        assert running.returncode and "Traceback" not in errors and "s3cr3t" not in errors
        assert ("run the same command" in errors) == (stop != signal.SIGKILL)
        assert children
        wait_for(lambda: all(map(ended, children)))
        host.errors.clear()
        host.requests.clear()
        build(corpus, path, url_template=template)
        assert set(host.requests) == {"speaker_001"} and len(rows(corpus)) == 15
    assert not any(b"s3cr3t" in file.read_bytes() for file in corpus.rglob("*") if file.is_file())


def test_a_full_disk_loses_nothing(rendered, reference, corpus, monkeypatch):
    build(corpus, rendered, chunks=5)
    before = rows(corpus)

    def full(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shards, "finish", full)
        build(corpus, rendered)
    assert rows(corpus) == before and not list(corpus.rglob("*.unfinished"))
    build(corpus, rendered)
    assert rows(corpus) == reference


@pytest.mark.parametrize(
    "file, text",
    [
        (None, ""),
        (".env", "PREFECT_API_URL={}"),
        ("prefect.toml", 'api.url = "{}"'),
        ("pyproject.toml", '[tool.prefect]\napi.url = "{}"'),
        ("profiles.toml", 'active = "mine"\n[profiles.mine]\nPREFECT_API_URL = "{}"'),
    ],
)
def test_a_prefect_server_that_is_not_there_is_a_clear_error(rendered, corpus, tmp_path, file, text):
    with VideoHost(tmp_path) as host:
        url = host.template("").format(id="api").replace("//", "//user:s3cr3t@")
    if file:
        (tmp_path / file).write_text(text.format(url))
    environment = os.environ | {"PREFECT_HOME": str(tmp_path)} | ({} if file else {"PREFECT_API_URL": url})
    done = avgaze("build", rendered / "speaker_000.mp4", "--out", corpus, env=environment, cwd=tmp_path, check=False)
    assert done.returncode == 1 and "PREFECT_API_URL" in done.stderr and "s3cr3t" not in done.stderr


def test_100_000_inputs_and_a_socks_proxy_need_nothing_special(rendered, corpus, tmp_path):
    (tmp_path / "a").symlink_to(rendered / "speaker_000.mp4")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        environment = os.environ | {"ALL_PROXY": f"socks5://127.0.0.1:{unused.getsockname()[1]}"}
        more = {"input": f"{rendered / 'speaker_001.mp4'}\n", "cwd": tmp_path, "env": environment}
        done = avgaze(
            "build",
            *["a"] * 100_000,
            "--inputs-from",
            "-",
            "--out",
            corpus,
            "--workers",
            1,
            "--no-speaker-check",
            **more,
        )
    assert "Clips in this run: 2 done." in done.stdout
