"""The real server process, on the CPU."""

import os
import pickle
import queue
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.paper import client
from avgaze.labelers.paper.client import ServedNetwork
from avgaze.labelers.paper.server import Request, answer_waiting
from avgaze.labelers.serving import serve_labelers
from tests.teachers.made_weights import GAZE_ONLY, save, untrained
from tests.teachers.portrait import portrait

NAME = "xgaze-resnet18"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    save(untrained(NAME), NAME, folder)
    return folder


@pytest.fixture(scope="module")
def access(weights):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        with serve_labelers(GAZE_ONLY, weights, "cpu") as access:
            yield access


def servers(parent=None):
    children = psutil.Process(parent).children()
    return {p for p in children if p.status() != psutil.STATUS_ZOMBIE and "avgaze.labelers.paper.server" in p.cmdline()}


def patches(seed, count=3):
    return [(patch,) for patch in np.random.default_rng(seed).integers(0, 256, (count, 64, 64, 3), np.uint8)]


def line(access, while_waiting=lambda: None):
    return ServedNetwork(access.servers[0], NAME, while_waiting)


def test_a_worker_gets_the_same_labels_without_importing_torch(access, weights):
    crop, face, pose = portrait()
    code = """if True:
        import pickle, sys
        access, job = pickle.load(sys.stdin.buffer)
        pickle.dump((access.connect(5).gaze.estimate(*job), "torch" in sys.modules), sys.stdout.buffer)
    """
    job = [crop], [face], pose
    answer = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((access, job)))
    (gaze, measured), imported = pickle.loads(answer)
    assert (measured.tolist(), imported, access.devices) == ([True], False, ["cpu"])
    assert_allclose(gaze, load_labelers(GAZE_ONLY, weights, "cpu").gaze.estimate(*job)[0], atol=1e-5)
    assert access in {pickle.loads(pickle.dumps(access))}


def test_workers_at_once_each_get_their_own_answers(access):
    alone = [line(access)(patches(seed)) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert_array_equal(list(pool.map(lambda seed: line(access)(patches(seed)), range(6))), alone)


def test_an_interrupted_request_does_not_answer_the_next(access):
    interruptions = [KeyboardInterrupt]

    def interrupt_once():
        if interruptions:
            raise interruptions.pop()

    network = line(access, interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        network(patches(0))
    assert_array_equal(network(patches(1)), line(access)(patches(1)))


def test_a_wrong_key_or_a_failing_network_leaves_the_server_working(access):
    assert repr(access.servers[0].key) not in repr(access)
    with pytest.raises(UserError):
        ServedNetwork(replace(access.servers[0], key=b"wrong"), NAME, lambda: None)(patches(0))
    with pytest.raises(UserError, match=f"The teacher {NAME} failed"):
        line(access)([(np.zeros((2, 2), np.uint8),)])
    assert len(line(access)(patches(0))) == 3


def test_waiting_requests_are_joined_into_one_batch():
    waiting, batches = queue.SimpleQueue(), []
    requests = [Request(name, samples, Future()) for name, samples in (("a", [1, 2]), ("b", [3]), ("a", [4]))]
    for request in requests:
        waiting.put(request)

    def double(samples):
        batches.append(samples)
        return [2 * sample for sample in samples]

    answer_waiting(waiting, {"a": double, "b": double})
    assert batches == [[1, 2, 4], [3]]
    assert [request.answer.result(0) for request in requests] == [[2, 4], [6], [8]]


def test_a_stuck_or_dead_server_is_a_user_error(weights, monkeypatch):
    others, beats = servers(), []
    with serve_labelers(GAZE_ONLY, weights, "cpu") as access:
        (server,) = servers() - others
        first, second = line(access, lambda: beats.append(1)), line(access)
        first(patches(0))
        second(patches(0))
        beats.clear()
        server.suspend()
        monkeypatch.setattr(client, "_PATIENCE_SECONDS", 2)
        with pytest.raises(UserError, match="has not answered"):
            first(patches(0))
        assert len(beats) == 2
        with pytest.raises(UserError, match="has not answered"):
            line(access)(patches(0))
        server.kill()
        monkeypatch.undo()
        for network in (second, first):
            with pytest.raises(UserError, match="teachers on cpu has ended"):
                network(patches(0))
    assert not server.is_running()


def test_the_server_dies_with_a_killed_parent(weights):
    code = """if True:
        import pickle, sys
        from avgaze.labelers.serving import serve_labelers
        with serve_labelers(*pickle.load(sys.stdin.buffer), "cpu"):
            print(flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], 0, **pipes) as parent:
        parent.stdin.write(pickle.dumps((GAZE_ONLY, weights)))
        parent.stdout.readline()
        assert len(servers(parent.pid)) == 1
        os.kill(parent.pid, signal.SIGKILL)
        parent.communicate(timeout=60)  # the server shares this stderr, which closes only when both have ended


def test_a_wrong_file_stops_the_start(tmp_path):
    (tmp_path / "eth-xgaze_resnet18.pth").write_text("version https://git-lfs.github.com/spec/v1")
    others = servers()
    with pytest.raises(UserError, match="is not the weights of"), serve_labelers(GAZE_ONLY, tmp_path, "cpu"):
        pytest.fail("it started")
    assert servers() == others
