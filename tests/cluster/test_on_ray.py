"""Commands on one real cluster: a head with one CPU, and for a while a second node."""

import contextlib
import json
import re
import shutil
import subprocess
import time
from importlib.util import find_spec

import psutil
import pytest

from avgaze.pipeline.rendering import Scene, render_clip
from tests.cluster.running import cluster_of, family
from tests.corpora import AVGAZE, avgaze, build, ffmpeg, outcomes, rows

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

PROXY_PASSWORD = "hunter2-for-the-proxy"


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(1) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A corpus built without Ray, beside its videos."""
    folder = tmp_path_factory.mktemp("local")
    (videos := folder / "videos").mkdir()
    clip = render_clip(Scene(seconds=2.9, size_px=(320, 240), face_px=90), videos / "0.mp4")
    for number, suffix in enumerate(["mkv", "ts", "mov", "mkv", "mp4"], 1):
        ffmpeg("-ss", number / 25, "-i", clip, "-preset", "ultrafast", "-c:a", "aac", videos / f"{number}.{suffix}")
    (videos / "cut.mp4").write_bytes(clip.read_bytes()[:5000])
    build(folder / "corpus", videos)
    assert len(rows(folder / "corpus")) > 20
    return folder


def actors_of(node, doing=""):
    found = []
    for process in family(node):
        with contextlib.suppress(psutil.Error):
            found += [process] if f"ray::WorkerActor{doing}" in " ".join(process.cmdline()) else []
    return found


def test_a_build_gives_the_local_rows_though_a_node_dies_with_a_job_in_hand(cluster, local, tmp_path):
    second = cluster.add_node()
    command = [AVGAZE, "build", local / "videos", "--out", tmp_path / "corpus", "--ray", cluster.address]
    command += ["--proxy", f"http://user:{PROXY_PASSWORD}@127.0.0.1:1", "--stall-seconds", "900"]
    # Until the second node has a job, the head's worker is kept from taking any.
    held = set()
    with subprocess.Popen(command, env=cluster.env, stderr=subprocess.PIPE, text=True) as driver:
        try:
            while not actors_of(second, ".resume"):
                assert driver.poll() is None, driver.stderr.read()
                for worker in set(actors_of(cluster.nodes[0])) - held:
                    worker.suspend()
                    held.add(worker)
                time.sleep(0.1)
            listening = [
                link.laddr.ip
                for process in [*cluster.processes(), psutil.Process(driver.pid)]
                for link in process.net_connections()
                if link.status == psutil.CONN_LISTEN
            ]
            cluster.kill(second)
            for worker in held:
                worker.resume()
            said = driver.communicate(timeout=900)[1]
        finally:
            driver.kill()
    assert driver.returncode == 0, said
    assert "Lost the workers on Ray node" in said and "Traceback" not in said
    assert rows(tmp_path / "corpus") == rows(local / "corpus")
    assert outcomes(tmp_path / "corpus") == outcomes(local / "corpus")
    assert set(outcomes(local / "corpus").values()) == {"done", "truncated"}
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    logs = said + "".join(
        log.read_text(errors="replace") for log in cluster.folder.glob("session_latest/logs/**/*") if log.is_file()
    )
    assert "WorkerActor" in logs
    assert PROXY_PASSWORD not in logs
    assert not re.search(r"avgaze:[\w-]{40}", logs)  # the private Prefect server's password


def test_a_relabel_gives_the_same_labels(cluster, local, tmp_path):
    corpus = shutil.copytree(local / "corpus", tmp_path / "corpus")
    done = avgaze("relabel", corpus, "--force", "--ray", cluster.address, env=cluster.env)
    assert json.loads(avgaze("status", corpus, "--json").stdout)["version"] == "v0002"
    assert rows(corpus) == rows(local / "corpus")
    assert "Workers on Ray: 1." in done.stderr
