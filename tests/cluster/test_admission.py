"""What is refused before any job is sent."""

import socket
from dataclasses import replace
from importlib.util import find_spec

import pytest

from avgaze.flows.cluster.nodes import device_on_nodes, require_api_for, usable_nodes
from avgaze.flows.cluster.station import Station, Terms, library_versions
from avgaze.labelers.choice import PRESETS
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from tests.corpora import avgaze
from tests.video_host import VideoHost


def listed(host, alive=True, **resources):
    return {"NodeID": f"id of {host}", "NodeManagerAddress": host, "Alive": alive, "Resources": resources}


CPUS = [listed("head"), listed("cpus", CPU=8.0), listed("gone", alive=False, CPU=8.0, GPU=1.0)]
MIXED = [*CPUS, listed("gpus", CPU=16.0, GPU=2.0)]


@pytest.mark.parametrize(
    ("listing", "wanted", "teachers", "taken"),
    [
        (MIXED, "auto", True, [("gpus", 16, 2)]),
        (MIXED, "cuda", True, [("gpus", 16, 2)]),
        (MIXED, "cpu", True, [("cpus", 8, 0), ("gpus", 16, 0)]),
        (MIXED, "auto", False, [("cpus", 8, 0), ("gpus", 16, 0)]),
        (CPUS, "auto", True, [("cpus", 8, 0)]),
    ],
)
def test_only_teachers_ask_for_gpus(listing, wanted, teachers, taken):
    nodes = usable_nodes(listing, gpu=device_on_nodes(listing, wanted, teachers) == "cuda")
    assert [(node.host, node.cpus, node.gpus) for node in nodes] == taken


@pytest.mark.parametrize(
    ("listing", "wanted", "cause"),
    [(CPUS, "cuda", "has a GPU"), (MIXED, "cuda:1", "Ray assigns"), (CPUS[:1], "auto", "has a CPU")],
)
def test_what_the_cluster_lacks_is_named(listing, wanted, cause):
    with pytest.raises(UserError, match=cause):
        device_on_nodes(listing, wanted, teachers=True)


@pytest.mark.parametrize("url", ["http://127.0.0.1:4200/api", "http://localhost/api", "http://[::1]:4200/api"])
def test_other_machines_need_a_prefect_server_that_is_not_on_loopback(url):
    nodes = usable_nodes(MIXED, gpu=False)
    require_api_for(nodes[:1], "cpus", url)
    require_api_for(nodes, "cpus", "http://prefect.internal:4200/api")
    with pytest.raises(UserError, match="Set PREFECT_API_URL"):
        require_api_for(nodes, "cpus", url)


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def test_a_node_says_why_it_cannot_take_part(tmp_path, closed_port, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    choice = PRESETS["embedded"]
    with VideoHost(tmp_path) as host, socket.create_server(("127.0.0.1", 0)) as lender:
        prints, api = fingerprints(choice, None, "cpu"), host.template("").format(id="api")
        terms = Terms(choice, prints, library_versions(False), None, "cpu", 60, lender.getsockname(), api)
        assert Station().open(terms, 1) is None
        for change, cause in [
            ({"libraries": terms.libraries | {"av": "1.0"}}, "and the driver 1.0"),
            ({"weights_dir": tmp_path / "absent"}, "is not a folder"),
            ({"lender": ("127.0.0.1", closed_port)}, "cannot reach the driver"),
            ({"prefect_api_url": f"http://127.0.0.1:{closed_port}/api"}, "PREFECT_API_URL"),
        ]:
            assert cause in Station().open(replace(terms, **change), 1)


@pytest.mark.skipif(not find_spec("prefect_ray"), reason="needs the ray extra")
@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{}", "Is the cluster running"), ("ray://127.0.0.1:{}", "Ray Client"), ("local", "HOST:PORT")],
)
def test_a_wrong_address_is_refused_before_anything_is_written(tmp_path, closed_port, address, cause):
    done = avgaze("build", tmp_path, "--out", tmp_path / "corpus", "--ray", address.format(closed_port), check=False)
    assert done.returncode == 1 and cause in " ".join(done.stderr.split())
    assert not (tmp_path / "corpus").exists()
