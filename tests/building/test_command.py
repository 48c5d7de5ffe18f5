"""The installed command, with Prefect, and with what can happen to a running process."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from avgaze.pipeline.corpus import shards
from tests.corpora import AVGAZE, avgaze, build, rows
from tests.video_host import STALL, VideoHost


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_build_then_status_and_verify(rendered, reference, corpus):
    done = avgaze("build", rendered, "--out", corpus)
    assert "Added 19 chunks" in done.stdout and "Next: avgaze" in done.stdout and "prefect" not in done.stderr.lower()
    assert rows(corpus) == reference
    written = (page := corpus / "reports/v0001.html").stat().st_mtime_ns
    assert "Added 0 chunks" in avgaze("build", rendered, "--out", corpus).stdout and page.stat().st_mtime_ns == written
    status = json.loads(avgaze("status", corpus, "--json").stdout)
    assert (status["chunks"], status["clips"], status["windows_dropped"]) == (19, {"done": 4}, {"unstable": 1})
    assert status["path"] == str(corpus / "versions/v0001")
    assert "19 rows" in avgaze("verify", corpus).stdout
    imported = avgaze("status", corpus, "--clips", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pydantic" in imported and not any(f" {name}\n" in imported for name in ("prefect", "torch", "numpy"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_build_leaves_no_process_and_fetches_nothing_twice(rendered, corpus, tmp_path, stop):
    (path := tmp_path / "list.csv").write_text("".join(f"speaker_00{n},0,1.44,0.5,0.45\n" for n in range(3)))
    with VideoHost(rendered) as host:
        template = host.template(".mp4") + "?token=s3cr3t-t0ken"
        host.errors["speaker_001"] = STALL
        command = [AVGAZE, "build", path, "--out", corpus, "--labelers", "embedded", "--url-template", template]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
            process = psutil.Process(running.pid)
            wait_for(lambda: len(list(corpus.glob("work/journal/*/*.arrow"))) == 2 and host.stalled.is_set())
            [server] = wait_for(lambda: [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN])
            children = process.children(recursive=True)
            running.send_signal(stop)
            errors = running.communicate(timeout=120)[1]
        assert running.returncode and "Traceback" not in errors and "s3cr3t" not in errors
        assert ("run the same command" in errors) == (stop == signal.SIGINT)
        assert server.laddr.ip == "127.0.0.1" and children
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


def test_the_private_server_wants_its_password():
    script = (
        "import os, httpx; from flows import prefect_api; prefect_api.connect(); e = os.environ;"
        "ask = lambda auth: httpx.post(e['PREFECT_API_URL'] + '/flows/filter', auth=auth).status_code;"
        "print(ask(None), ask(tuple(e['PREFECT_API_AUTH_STRING'].split(':'))), flush=True); os._exit(0)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300).split() == ["401", "200"]


def test_a_prefect_server_that_is_not_there_is_a_clear_error(rendered, corpus, tmp_path):
    with VideoHost(tmp_path) as host:
        url = host.template("").format(id="api").replace("//", "//user:s3cr3t@")
    environment = os.environ | {"PREFECT_API_URL": url, "PREFECT_HOME": str(tmp_path)}
    done = avgaze("build", rendered / "speaker_000.mp4", "--out", corpus, env=environment, check=False)
    assert done.returncode == 1 and "PREFECT_API_URL" in done.stderr and "s3cr3t" not in done.stderr


def test_a_command_that_ran_a_server_keeps_its_exit_code_and_skips_the_interpreters_teardown():
    script = """
import os, sys
from avgaze.flows.cli import app as cli
from avgaze.flows.cli import main
from avgaze.flows import prefect_api
class Witness:
    def __del__(self, write=os.write):
        write(1, b"torn down")
witness = Witness()
cli.main = lambda: (prefect_api.connect(), print("said"), sys.exit(3))
main.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (3, "said\n")
