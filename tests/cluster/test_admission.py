"""What is asked of a cluster, and what is refused, before any job is sent."""

import socket
from dataclasses import astuple, replace
from importlib.util import find_spec

import pytest

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from avgaze.pipeline.execution.executor import WorkerSetup
from avgaze.pipeline.execution.ray.calls import check_node, library_versions
from avgaze.pipeline.execution.ray.resources import plan_actors
from tests.corpora import avgaze


def node(alive=True, **resources):
    return {"Alive": alive, "Resources": resources}


CPUS = [node(), node(CPU=8.0), node(alive=False, CPU=8.0, GPU=1.0)]
MIXED = [*CPUS, node(CPU=16.0, GPU=2.0)]


@pytest.mark.parametrize(
    ("nodes", "device", "labels_apart", "labels_only", "workers", "labelling"),
    [
        (MIXED, "auto", True, False, 24, ("cuda:0", 2, 0, 1)),
        (MIXED, "cuda", True, True, 0, ("cuda:0", 2, 0, 1)),
        (MIXED, "cpu", True, False, 16, ("cpu", 2, 4, 0)),
        (MIXED, "auto", False, False, 24, ("cpu", 0, 0, 0)),
        (MIXED, "auto", False, True, 24, ("cpu", 0, 0, 0)),
        (CPUS, "auto", True, False, 4, ("cpu", 1, 4, 0)),
        (CPUS, "auto", True, True, 0, ("cpu", 1, 8, 0)),
        ([node(CPU=1.0)], "auto", True, False, 1, ("cpu", 1, 0, 0)),
    ],
)
def test_only_labelling_actors_ask_for_gpus_and_they_leave_a_cpu(
    nodes, device, labels_apart, labels_only, workers, labelling
):
    planned = plan_actors(nodes, device, None, labels_apart, labels_only)
    assert list(map(astuple, planned)) == [("worker", workers, 1, 0), labelling]


@pytest.mark.parametrize(("cpus", "workers", "each"), [(16, None, 4), (4, None, 2), (1, None, 1), (16, 1, 1)])
def test_teachers_share_a_gpu_as_far_as_its_node_has_cpus(cpus, workers, each):
    _, labelling = plan_actors([node(CPU=cpus, GPU=2.0)], "auto", workers, True, True, share_gpu=True)
    assert (labelling.count, labelling.gpus) == (2 * each, 1 / each)


@pytest.mark.parametrize(
    ("nodes", "device", "cause"),
    [(CPUS, "cuda", "has a GPU"), (MIXED, "cuda:1", "Ray assigns"), (CPUS[:1], "auto", "has a CPU")],
)
def test_what_the_cluster_lacks_is_named(nodes, device, cause):
    with pytest.raises(UserError, match=cause):
        plan_actors(nodes, device, None, labels_apart=True, labels_only=False)


def test_a_node_says_why_it_cannot_take_part(tmp_path):
    setup = WorkerSetup(PRESETS["embedded"], None, "cpu", 60, None)
    libraries, expected = library_versions(setup), fingerprints(setup.choice, None, "cpu")
    check_node(None, setup, libraries, expected)
    with pytest.raises(UserError, match=r"and the driver 1\.0"):
        check_node(None, setup, libraries | {"av": "1.0"}, expected)
    with pytest.raises(UserError, match="is not a folder"):
        check_node(None, replace(setup, weights_dir=tmp_path / "absent"), libraries, expected)


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{}", "Is the cluster running"), ("ray://127.0.0.1:{}", "Ray Client"), ("local", "HOST:PORT")],
)
def test_a_wrong_address_is_refused_before_anything_is_written(tmp_path, closed_port, address, cause):
    done = avgaze("build", tmp_path, "--out", tmp_path / "corpus", "--ray", address.format(closed_port), check=False)
    assert done.returncode == 1 and cause in " ".join(done.stderr.split())
    assert not (tmp_path / "corpus").exists()
