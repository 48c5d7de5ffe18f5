import os

import pytest
from huggingface_hub import constants

from avgaze.labelers.devices import devices
from avgaze.labelers.embedded.weights import EMBEDDED


@pytest.fixture(scope="module", params=sorted({"cpu", devices(os.environ.get("AVGAZE_TEST_DEVICE", "auto"))[0]}))
def device(request):
    """The CPU, and then the first GPU or the one that AVGAZE_TEST_DEVICE names."""
    return request.param


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path_factory):
    """Teachers come from the test's own folder or server, never from this machine's caches or the network."""
    EMBEDDED.files(None)
    empty = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("TORCH_HOME", str(empty / "torch"))
    monkeypatch.setenv("HF_HUB_CACHE", str(empty / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # The hub's client reads the environment once, on import.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(empty / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
