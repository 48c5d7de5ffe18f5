"""Batches, memory and devices. A GPU's batch sizes are tried on the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.overrides import TorchFunctionMode

from avgaze.labelers import devices as devices_module
from avgaze.labelers.devices import devices
from avgaze.labelers.errors import UserError
from avgaze.labelers.paper.networks.pixels import to_device, warp
from avgaze.labelers.paper.networks.running import BatchedNetwork, build_network, on_device
from avgaze.labelers.paper.networks.trial import PATCH_PX, trial_samples
from avgaze.labelers.paper.search import AFLW2000_SEARCH
from avgaze.labelers.paper.weights import TEACHERS
from tests.teachers.made_weights import untrained


class Mean(torch.nn.Module):
    def __init__(self, room=99, error=torch.OutOfMemoryError):
        super().__init__()
        self.room, self.error, self.shapes = room, error, []

    def forward(self, images):
        if len(images) > self.room:
            raise self.error
        self.shapes.append(tuple(images.shape))
        return images.flatten(1).mean(1)


def numbered(sides):
    return [(np.full((side, side), index, np.float32),) for index, side in enumerate(sides)]


def test_batches_have_one_size_and_hold_one_shape():
    network = BatchedNetwork("s3fd", Mean(), "cpu", 4)
    assert network(numbered([2, 3, 2, 2, 2, 3, 2])) == list(range(7))
    assert network.module.shapes == [(4, 2, 2), (4, 2, 2), (4, 3, 3)]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
    ],
)
def test_out_of_memory_shrinks_the_batch_for_good(error):
    network = BatchedNetwork("s3fd", Mean(5, error), "cpu", 32)
    assert network(numbered([2] * 40)) == list(range(40))
    assert network.batch_size == 4


def test_no_room_for_one_is_an_error_and_other_errors_are_not_mistaken_for_it():
    with pytest.raises(UserError, match="too little free memory for s3fd"):
        BatchedNetwork("s3fd", Mean(0), "cpu", 8)(numbered([2]))
    with pytest.raises(RuntimeError, match="launch failure"):
        BatchedNetwork("s3fd", Mean(0, RuntimeError("launch failure")), "cpu", 8)(numbered([2]))


@pytest.mark.parametrize("name", ["img2pose", "xgaze-resnet18"])
def test_an_answer_does_not_depend_on_its_batch(name):
    module, rng = untrained(name), np.random.default_rng(0)
    samples = [(rng.integers(0, 256, (96, 96, 3), np.uint8),) for _ in range(4)]
    if name == "img2pose":
        module.search = AFLW2000_SEARCH._replace(min_side_px=128)
        module.backbone.body.bn1.weight /= 30  # untrained features would be huge
        with torch.inference_mode():
            boxes = [module.propose(torch.from_numpy(image[None])).boxes_px[0, 3].numpy() for (image,) in samples]
        samples = [(image, box * 96 / 128) for (image,), box in zip(samples, boxes, strict=True)]
    else:
        samples = [(image, np.diag(np.float32([0.4, 0.4, 1]))) for (image,) in samples]
    batched = BatchedNetwork(name, module, "cpu", 4)
    together = np.array(batched(samples))
    assert np.isfinite(together).all()
    assert len(np.unique(together, axis=0)) == 4
    assert_array_equal(batched(samples[2:3]), together[2:3])
    assert_allclose(BatchedNetwork(name, module, "cpu", 1)(samples), together, atol=1e-4)


@pytest.mark.parametrize(("name", "millions"), [("unigaze-l16", 304), ("unigaze-h14", 632)])
def test_the_large_unigaze_models_have_the_sizes_of_vit_l_and_h(name, millions):
    with torch.device("meta"):
        module = build_network(name)
        assert module(torch.zeros(3, 224, 224, 3, dtype=torch.uint8)).shape == (3, 2)
    assert sum(parameter.numel() for parameter in module.parameters()) // 10**6 == millions


@pytest.mark.parametrize(
    ("gpus", "wanted", "expected"),
    [
        (0, "auto", ["cpu"]),
        (2, "auto", ["cuda:0", "cuda:1"]),
        (2, "cuda", ["cuda:0", "cuda:1"]),
        (2, "cuda:1", ["cuda:1"]),
        (2, "cpu", ["cpu"]),
        (2, "cuda:2", "no such GPU. Choose from cuda:0, cuda:1"),
        (0, "cuda", "--device cpu works"),
    ],
)
def test_devices(monkeypatch, gpus, wanted, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    if isinstance(expected, list):
        assert devices(wanted) == expected
    else:
        with pytest.raises(UserError, match=expected):
            devices(wanted)


@pytest.mark.parametrize(
    ("listed", "cuda", "visible", "reason"),
    [
        (1, "13.0", "0", "cannot start CUDA 13.0 (the driver may be too old): update the driver"),
        (0, None, "0", "is built without CUDA"),
        (0, "13.0", "", None),
    ],
)
def test_auto_says_once_why_a_gpu_is_not_used(monkeypatch, tmp_path, caplog, listed, cuda, visible, reason):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: listed)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(devices_module, "_DEVICE_FILES", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (devices("auto"), caplog.messages) == (["cpu"], [])
    (tmp_path / "nvidia0").touch()
    assert devices("auto") == devices("auto") == ["cpu"]
    assert [reason in message for message in caplog.messages] == ([True] if reason else [])


@pytest.mark.parametrize(("free_gb", "container_limit", "room"), [(40, "max", 10), (4, "max", 0), (40, 12 * 10**9, 2)])
def test_processes_share_a_gpu_as_far_as_its_memory_and_the_machines_allow(
    monkeypatch, tmp_path, free_gb, container_limit, room
):
    """This process holds 2 GB of the GPU, and 1.5 GB of a machine that has 128."""
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gb * 1e9 - 1, 80e9))
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 2e9)
    monkeypatch.setattr("resource.getrusage", lambda _: SimpleNamespace(ru_maxrss=1.5e9 / 1024))
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 128 * 10**6, "SC_PAGE_SIZE": 1000}.get)
    monkeypatch.setattr(devices_module, "_CONTAINER_MEMORY_FILE", tmp_path / "limit")
    (tmp_path / "limit").write_text(f"{container_limit}\n")
    assert devices_module.room_for_copies("cuda:0", 1) == room


def test_a_gpu_without_kernels_or_that_cannot_be_opened_is_named():
    network = BatchedNetwork("fan", Mean(0, RuntimeError("CUDA error: no kernel image\nCompile with")), "cpu", 8)
    with pytest.raises(UserError, match=r"fan does not run on cpu \(CUDA error: no kernel image\)"):
        network.try_out(torch.bfloat16)
    if torch.version.cuda:
        with pytest.raises(UserError, match="fan does not run on cuda:99"):
            on_device("fan", Mean(), "cuda:99")


class NoNewTensors(TorchFunctionMode):
    """Refuses to make a tensor from Python's numbers, which on a GPU waits for the work that is queued."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func not in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("name", "shape"), [("img2pose", (12,)), ("xgaze-resnet18", (2,)), ("fan", (68, 3))])
def test_a_batch_stays_on_its_device_and_never_waits_for_it(name, shape):
    """Tensors on the meta device have no values, so a step that would fetch one from a GPU fails."""
    role, module = TEACHERS[name].role, build_network(name).eval().to("meta")
    with torch.inference_mode():
        parts = [to_device([part], "meta") for part in trial_samples(role)[0]]
        parts = [warp(*parts, PATCH_PX[role])] if role in PATCH_PX else parts
        module(*parts)  # the first batch copies the constants
        with NoNewTensors():
            assert module(*parts)[0].shape == shape
