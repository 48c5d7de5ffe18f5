"""The executor on a real cluster that has one CPU."""

import itertools
import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cluster.running import cluster_of

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(1) as cluster:
        yield cluster


def drive(cluster, driver):
    """Run a driver of jobs.py below a process that looks like `uv run`, which makes Ray upload the current folder."""
    (uv := cluster.folder / "uv").mkdir(exist_ok=True)
    (uv / "run").write_text('"$@"; exit\n')
    command = ["uv", "run", sys.executable, "-m", "tests.cluster.jobs", driver, cluster.address, "--proxy=secret"]
    done = subprocess.run(
        command, executable="/bin/sh", cwd=uv, env=cluster.env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"said": done.stderr}


@pytest.fixture(scope="module")
def seen(cluster):
    return drive(cluster, "misbehave")


def test_models_stay_loaded_and_work_in_flight_is_bounded(seen):
    assert len({tuple(answer["models"]) for answer in seen["first"]}) == 1
    spans = sorted(answer["span"] for answer in seen["first"])
    assert all(one[1] <= then[0] for one, then in itertools.pairwise(spans))


def test_an_error_a_hang_or_a_crash_costs_only_its_job(seen):
    then = seen["then"]
    assert [then[job]["outcome"] for job in ("raise", "hang", "crash")] == ["error", "hung", "crashed"]
    assert "raise KeyError(job)" in then["raise"]["traceback"]
    assert then["slow"]["models"] == seen["first"][0]["models"] != then["work"]["models"]
    assert "Lost" not in seen["said"]


def test_a_file_arrives_whole_and_a_failed_read_is_never_taken_for_its_end(seen):
    assert seen["same_bytes"]
    assert seen["failed_read"]["outcome"] == "unreadable"


def test_closing_stops_every_job_and_ends_the_connection(seen):
    assert (seen["closed"], seen["connected"]) == (["stopped", "stopped"], False)


def test_the_command_line_and_its_secrets_stay_on_the_driver(seen):
    assert set(seen["listed"]) == {"avgaze"} and seen["title_is_back"]


def test_a_users_labeler_is_sent_along_and_gets_an_actor_though_there_is_one_cpu(cluster):
    seen = drive(cluster, "bring_a_labeler")
    process, file = seen["labeler"]
    assert seen["devices"] == ["cpu"] and process != seen["worker"]
    assert not file.startswith(seen["folder"])


def test_a_node_with_other_weights_is_refused_and_the_callers_connection_stays(cluster):
    seen = drive(cluster, "have_other_weights")
    assert "No node of the Ray cluster can do the work" in seen["refusal"]
    assert "weights or code for gaze differ from the corpus's" in seen["refusal"]
    assert "takes no part" in seen["said"]
    assert seen["cpu_is_free"]


def test_workers_never_wait_for_a_cpu_that_the_labelling_actor_holds(cluster):
    assert drive(cluster, "starve_the_workers")["worker"]["models"]


def test_a_job_moves_from_a_lost_node_and_past_one_that_has_no_avgaze(cluster):
    seen = drive(cluster, "lose_a_node")
    assert seen["result"] == "finished"
    assert "Lost the workers on Ray node" in seen["said"]
    assert seen["said"].count("takes no part. It could not start avgaze. ImportError: not here") == 1
