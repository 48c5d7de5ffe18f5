"""The flows on a real Prefect server: from the command line, from Python, and deployed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpora import AVGAZE, avgaze, build, rows
from tests.flows.server import PrefectServer, ended, running, wait_for
from tests.trainer.corpora import small_corpus
from tests.video_host import STALL, VideoHost

SECRET = "s3cr3t-t0ken"
PREFECT = [sys.executable, "-m", "prefect"]


@pytest.fixture
def host(videos):
    with VideoHost(videos) as serving:
        serving.secret_template = serving.template(".mp4").replace("//", f"//me:{SECRET}@")
        yield serving


def write_list(path, *video_ids):
    path.write_text("".join(f"{video_id},0,1.44,0.5,0.45\n" for video_id in video_ids))
    return path


def has_saved_work(corpus):
    return list(corpus.glob("work/journal/*/*.arrow"))


def test_a_build_shows_each_stage_with_its_true_state_and_no_secret(server, host, tmp_path):
    listed = write_list(tmp_path / "list.csv", "speaker_000", "broken_clip")
    flags = "--out", tmp_path / "c", "--labelers", "embedded", "--workers", 1, "--url-template", host.secret_template
    avgaze("build", listed, *flags, env=server.environment)
    run = server.newest_run("build")
    assert run["state_type"] == "COMPLETED"
    assert run["parameters"]["settings"] == {"labelers": "embedded", "workers": 1}
    for name in ("download speaker_000", "extract speaker_000", "commit"):
        assert server.wait_for_task(run, name, "COMPLETED")["total_run_time"] > 0
    broken, logs = server.wait_for_task(run, "download broken_clip", "FAILED"), server.of(run, "logs")
    assert any("404" in log["message"] for log in logs if log["task_run_id"] == broken["id"])
    assert any(log["message"].startswith("Added 5 chunks") for log in logs)
    artifacts = {artifact["key"]: artifact["data"] for artifact in server.of(run, "artifacts")}
    assert "| done | 1 | 1 |" in artifacts["funnel"] and "v0001.html" in artifacts["report"]
    assert not server.holds(SECRET)


SUBFLOWS = """
import logging, os, signal, sys
import prefect

def surroundings():
    ours = logging.getLogger("avgaze")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return os.environ["DO_NOT_TRACK"], handlers, ours.level, ours.propagate, list(ours.handlers)

before = surroundings()
import avgaze

@prefect.flow
def nightly():
    settings = {"labelers": "embedded", "workers": 1, "url-template": os.environ["TEMPLATE"]}
    built = avgaze.build.with_options(name="many")(["list.csv"] * 100_000, "c", settings)
    assert (built.chunks, built.clips) == (5, {"done": 1})
    assert avgaze.relabel("c", avgaze.RelabelConfig(max_pose_std=0.2)).state == "promoted"
    for wrong, words in [({"max_pose_std": 1e-6}, "holds v0003 back"), ({"proxi": settings["url-template"]}, "proxy?")]:
        try:
            avgaze.relabel("c", wrong)
        except avgaze.UserError as error:
            assert words in str(error), error
        else:
            sys.exit("no error")

if __name__ == "__main__":
    nightly()
    assert surroundings() == before
"""


def test_subflows_take_a_secret_and_100_000_inputs_and_a_held_back_version_fails(server, host, tmp_path):
    write_list(tmp_path / "list.csv", "speaker_000")
    (tmp_path / "mine.py").write_text(SUBFLOWS)
    environment = server.environment | {"TEMPLATE": host.secret_template, "DO_NOT_TRACK": "yes"}
    done = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr and SECRET not in done.stderr, done.stderr
    built, held_back = server.newest_run("many"), server.newest_run("relabel")
    assert built["parent_task_run_id"] and built["parameters"]["inputs"][-1] == "and 99,900 more"
    assert held_back["state_type"] == "FAILED" and "holds v0003 back" in held_back["state"]["message"]
    assert {"drift", "funnel"} <= {artifact["key"] for artifact in server.of(held_back, "artifacts")}
    assert not server.holds(SECRET)


@pytest.mark.parametrize(
    ("stop", "status"), [("api", 1), (signal.SIGTERM, 143), (signal.SIGINT, 130)], ids=["api", "sigterm", "ctrl-c"]
)
def test_a_cancelled_build_stops_and_loses_nothing(server, host, tmp_path, stop, status):
    listed, corpus = write_list(tmp_path / "list.csv", "speaker_000", "speaker_001"), tmp_path / "c"
    host.errors["speaker_001"] = STALL
    command = [AVGAZE, "build", listed, "--out", corpus, "--labelers", "embedded", "--workers", 1, "--no-speaker-check"]
    environment = server.environment | {"AVGAZE_URL_TEMPLATE": host.secret_template}
    with running(command, log := tmp_path / "log", env=environment) as process:
        wait_for(lambda: has_saved_work(corpus) and host.stalled.is_set())
        run, children = server.newest_run("build"), process.children(recursive=True)
        server.cancel(run) if stop == "api" else process.send_signal(stop)
        assert process.wait(300) == status and "Traceback" not in log.read_text(), log.read_text()
        wait_for(lambda: all(map(ended, children)))
    assert server.final_state(run)["type"] == "CANCELLED"
    server.wait_for_task(run, "download speaker_001", "CANCELLED")
    host.errors.clear()
    host.requests.clear()
    build(corpus, listed, url_template=host.secret_template)
    assert set(host.requests) == {"speaker_001"} and len(rows(corpus)) == 10


def test_a_build_outlasts_its_server_and_ctrl_c_ends_the_wait_for_it(host, tmp_path):
    listed, corpus = write_list(tmp_path / "list.csv", "speaker_000", "speaker_001"), tmp_path / "c"
    command = [AVGAZE, "build", listed, "--out", corpus, "--labelers", "embedded", "--workers", 1, "--no-speaker-check"]
    with PrefectServer(tmp_path) as doomed:
        environment = doomed.environment | {"AVGAZE_URL_TEMPLATE": host.secret_template}
        with running(command, log := tmp_path / "build.log", env=environment) as process:
            wait_for(lambda: host.requests)
            doomed.close()
            wait_for(lambda: "Added" in log.read_text() or process.poll() is not None)
            process.send_signal(signal.SIGINT)
            status, said = process.wait(100), log.read_text()
    assert status == 130 and "Finished work is kept" in said, said
    assert "Added 10 chunks" in said and len(rows(corpus)) == 10 and (corpus / "reports/v0001.html").exists()
    assert not any(noise in said for noise in ("Traceback", "EventsWorker", "logging to API", SECRET)), said


def test_prefect_yaml_deploys_a_build_that_can_be_cancelled_and_a_scheduled_relabel(server, host, tmp_path):
    shipped = (Path(__file__).parents[2] / "prefect.yaml").read_text()
    (tmp_path / "prefect.yaml").write_text(shipped.replace("/data", str(tmp_path)))
    (config := tmp_path / "avgaze.toml").write_text(
        f'labelers = "embedded"\nspeaker-check = false\nurl-template = "{host.secret_template}"\n'
    )
    options = {"cwd": tmp_path, "env": server.environment}
    server.post("/work_pools/", name="avgaze", type="process")
    subprocess.run([*PREFECT, "--no-prompt", "deploy", "--all"], check=True, **options)
    builds, relabels = (
        server.api.get(f"/deployments/name/{n}").json() for n in ("build/videos", "scheduled-relabel/weekly")
    )
    form = json.dumps(builds["parameter_openapi_schema"])
    assert '"chunks_per_video"' in form and '"url_template"' not in form
    assert relabels["schedules"][0]["schedule"]["cron"] == "0 3 * * 0"
    start = f"/deployments/{builds['id']}/create_flow_run"
    assert server.api.post(start, json={"parameters": {"settings": {"proxy": SECRET}}}).is_client_error

    inputs = [str(write_list(tmp_path / "list.csv", "speaker_000", "speaker_001"))]
    # As the form does, this sends the defaults of fields that were left alone.
    parameters = {"inputs": inputs, "settings": {"config": str(config), "workers": 1, "labelers": None}}
    host.errors["speaker_001"] = STALL
    with running([*PREFECT, "worker", "start", "--pool", "avgaze"], log := tmp_path / "log", **options):
        run = server.post(start, parameters=parameters)
        wait_for(lambda: has_saved_work(tmp_path / "corpus") and host.stalled.is_set())
        server.cancel(run)
        assert server.final_state(run)["type"] == "CANCELLED"
        server.wait_for_task(run, "download speaker_001", "CANCELLED")
        host.errors.clear()
        build(tmp_path / "corpus", *map(Path, inputs), url_template=host.secret_template)

        config.write_text("max-pose-std = 0.2")
        run = server.post(f"/deployments/{relabels['id']}/create_flow_run")
        assert server.final_state(run)["type"] == "COMPLETED"
        wait_for(lambda: any("v0002 is now current" in entry["message"] for entry in server.of(run, "logs")))
    assert len(rows(tmp_path / "corpus")) == 10
    assert "Traceback" not in log.read_text() and not server.holds(SECRET)


def test_training_stops_when_it_is_cancelled(server, tmp_path):
    small_corpus(tmp_path / "c")
    flags = "--no-pretrained", "--input-px", 32, "--frames", 1, "--batch-size", 8, "--epochs", 100_000
    with running([AVGAZE, "train", tmp_path / "c", *flags], log := tmp_path / "log", env=server.environment) as process:
        wait_for(lambda: "Epoch 1/" in log.read_text() or process.poll() is not None)
        server.cancel(run := server.newest_run("train"))
        assert process.wait(300) == 1 and "Traceback" not in log.read_text(), log.read_text()
    assert server.final_state(run)["type"] == "CANCELLED" and list(tmp_path.glob("c-runs/*/last.ckpt"))
    assert any("Epoch 1/" in entry["message"] for entry in server.of(run, "logs"))


SERVE = """
import avgaze

if __name__ == "__main__":
    avgaze.train.deploy("deployed", work_pool_name="mine", parameters={"corpus": "c", "settings": {"epochs": 2}})
    settings = avgaze.BuildConfig(workers=1)
    avgaze.build.serve("served", parameters={"inputs": ["absent.mp4"], "out": "c", "settings": settings})
"""


def test_flows_are_deployed_and_served_from_python(server, videos, tmp_path):
    (tmp_path / "mine.py").write_text(SERVE)
    server.post("/work_pools/", name="mine", type="process")
    with running([sys.executable, "mine.py"], log := tmp_path / "log", cwd=tmp_path, env=server.environment):
        served = wait_for(
            lambda: (found := server.api.get("/deployments/name/build/served")).is_success and found
        ).json()
        assert (served["entrypoint"], served["parameters"]["settings"]) == ("avgaze.flows.build.build", {"workers": 1})
        assert server.api.get("/deployments/name/train/deployed").json()["entrypoint"] == "avgaze.flows.train.train"
        start = f"/deployments/{served['id']}/create_flow_run"
        wrong = server.post(start)
        right = server.post(start, parameters={"inputs": [str(videos / "speaker_000.mp4")]})
        assert server.final_state(wrong)["message"].startswith("absent.mp4 does not exist")
        assert server.final_state(right)["type"] == "COMPLETED"
    assert len(rows(tmp_path / "c")) == 5 and "Traceback" not in log.read_text()
