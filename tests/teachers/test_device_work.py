"""What is done on a GPU, run by the same code on the CPU: decoding, warps and the choice of 16 bits."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision.io
from numpy.testing import assert_allclose, assert_array_equal
from torchvision.ops import MultiScaleRoIAlign

from avgaze.labelers.labelling import cropped_region
from avgaze.labelers.paper.gaze import NormalisedGaze
from avgaze.labelers.paper.networks import pixels
from avgaze.labelers.paper.networks.img2pose import pool_regions
from avgaze.labelers.paper.networks.running import MAX_16_BIT_GAP_DEG, BatchedNetwork
from avgaze.labelers.paper.networks.trial import gap_deg, trial_crops, trial_samples
from avgaze.labelers.paper.search import AFLW2000_SEARCH
from avgaze.labelers.paper.verdicts import precision_verdicts
from avgaze.labelers.patches import cut_patch, patch_to_image
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.crops import decode_jpeg, encode_jpeg
from tests.portraits import embedded
from tests.teachers.made_weights import img2pose_that_answers
from tests.teachers.portrait import warped

pytestmark = pytest.mark.parity


def test_the_trials_crops_show_a_face_where_a_stored_crop_has_it():
    for face in refine_landmarks(embedded().landmarks, trial_crops(), [cropped_region(256)] * len(trial_crops())):
        assert face.found
        assert_allclose(face.crop_box_px(), (0, 0, 256, 256), atol=30)


@pytest.mark.parametrize("seed", range(4))
def test_the_devices_warp_gives_opencvs_patch(seed, device):
    to_crop = patch_to_image(*np.random.default_rng(seed).uniform((60, 60, 150, -3), (200, 200, 330, 3)), 224)
    patch = warped(trial_crops()[0], np.vstack([to_crop, (0, 0, 1)]).astype(np.float32), device=device)
    assert abs(patch - cut_patch(trial_crops()[0], to_crop, 224)).mean() < 0.4


def test_decoded_crops_stay_on_the_device_for_as_long_as_their_arrays_last(device):
    jpegs, decode, before = list(map(encode_jpeg, trial_crops()[:3])), pixels.decoder_on(device), len(pixels._on_device)
    crops = decode(jpegs)
    assert abs(np.array(crops, float) - list(map(decode_jpeg, jpegs))).mean() < 2
    assert_array_equal(decode(jpegs[2:])[0], crops[2])
    for arrays in (crops[::-1], [crops[1], crops[0].copy()]):
        assert_array_equal(pixels.to_device(arrays, device).cpu(), arrays)
    assert len(pixels._on_device) == before + 3
    del crops, arrays
    assert len(pixels._on_device) == before


def test_a_decoder_that_is_wrong_or_missing_is_not_used(monkeypatch):
    real = torchvision.io.decode_jpeg
    monkeypatch.setattr(torchvision.io, "decode_jpeg", lambda *a, **k: [one.flip(0) for one in real(*a, **k)])
    assert pixels.decoder_on("cpu") is None
    monkeypatch.delattr(torchvision.io, "decode_jpeg")
    assert pixels.decoder_on("cpu") is None


class Linear(torch.nn.Linear):
    """A gaze network whose rounding error grows with its gain."""

    def __init__(self, gain):
        torch.manual_seed(0)
        super().__init__(3, 2, bias=False)
        self.gain = gain

    def forward(self, patches):
        return super().forward(patches.mean((1, 2)) / 255).float() * self.gain


@pytest.mark.parametrize(("gain", "dtype"), [(0.5, torch.bfloat16), (20, torch.float32), (np.inf, torch.float32)])
def test_16_bits_are_used_only_if_they_agree_with_float32(gain, dtype):
    network, samples = BatchedNetwork("xgaze-resnet18", Linear(gain), "cpu", 8), trial_samples("gaze")[:4]
    exact = np.array(network(samples))
    network.try_out(torch.bfloat16)
    assert network.dtype == dtype
    assert np.array_equal(network(samples), exact) == (dtype == torch.float32)
    [verdict] = precision_verdicts(replace(embedded(), gaze=NormalisedGaze(network, embedded().gaze)))
    assert verdict.startswith(f"xgaze-resnet18 runs in {str(dtype).removeprefix('torch.')} on cpu: bfloat16 ")
    assert ("0.25° is allowed" in verdict) == np.isfinite(gain)


def overflowing_above(grey, device):
    """A gaze network that overflows float16 on patches brighter than this."""
    module = Linear(0.5 * grey / 255 / 65504)
    torch.nn.init.constant_(module.weight, 65504 * 255 / grey / 3)
    return BatchedNetwork("xgaze-resnet18", module.to(device), device, 4)


def test_a_face_that_overflows_16_bits_is_run_again_in_float32_and_its_neighbours_are_not(device):
    network = overflowing_above(230, device)
    samples = [(np.full((224, 224, 3), grey, np.uint8), np.eye(3, dtype=np.float32)) for grey in (41, 250, 97, 240, 13)]
    exact, bright = np.array(network(samples)), [False, True, False, True, False]
    network.try_out(torch.float16)
    assert network.dtype == torch.float16
    together = np.array(network(samples))
    assert_allclose(together, exact, atol=1e-3)
    assert (together == exact).all(1).tolist() == bright
    assert_array_equal([network([sample])[0] for sample in samples], together)


def test_16_bits_are_refused_if_they_overflow_in_the_trial(device):
    network = overflowing_above(100, device)
    network.try_out(torch.float16)
    assert network.dtype == torch.float32


@pytest.mark.parametrize("head", ["cls_logits", "bbox_pred"])
@pytest.mark.parametrize("overflow", [np.inf, np.nan])
def test_img2pose_gives_no_pose_for_an_image_in_which_one_proposal_overflowed(head, overflow):
    def spoil(_module, _inputs, output):
        output[0, 0, 0, 0] = overflow

    module = img2pose_that_answers([0] * 6)
    module.search = AFLW2000_SEARCH._replace(min_side_px=67)
    getattr(module.rpn["head"], head).register_forward_hook(spoil)
    answers = BatchedNetwork("img2pose", module, "cpu", 2)(trial_samples("head_pose")[:2])
    assert np.isfinite(answers).all(1).tolist() == [False, True]


@pytest.mark.parametrize("strides", [(4, 8, 16, 32), (8, 16, 32)])
def test_regions_are_pooled_exactly_as_by_torchvision(device, strides):
    torch.manual_seed(0)
    levels = [torch.randn(2, 3, 608 // stride, 640 // stride).to(device) for stride in strides]
    sides = torch.cat([torch.rand(2, 40, 2) * 590, torch.tensor([0, 112, 224, 448])[:, None].expand(2, 4, 2)], 1)
    corners = (torch.rand(2, 44, 2) * (600 - sides)).floor()
    boxes = torch.cat([corners, corners + sides], 2).to(device)
    named = {str(at): level for at, level in enumerate(levels)}
    expected = MultiScaleRoIAlign(list(named), 7, 2)(named, list(boxes), [(600, 630)] * 2)
    assert torch.equal(pool_regions(levels, boxes, 600), expected)
    assert pool_regions(levels, boxes * np.nan, 600).isfinite().all()


def test_img2pose_keeps_whole_boxes_in_16_bits():
    module = img2pose_that_answers([0.5, -0.25, 0, 0, 0, 0])
    module.search = AFLW2000_SEARCH._replace(min_side_px=67)
    module.backbone.body.bn1.weight /= 30
    network = BatchedNetwork("img2pose", module, "cpu", 16)
    exact = np.array(network(trial_samples("head_pose")))
    network.try_out(torch.bfloat16)
    assert network.dtype == torch.bfloat16
    assert_allclose(network(trial_samples("head_pose")), exact)


@pytest.mark.parametrize(
    ("role", "answer", "change"),
    [
        ("gaze", np.zeros(2), np.radians([0, 1])),
        ("landmarks", np.zeros((68, 3)), [np.radians(62), 0, 0]),
        ("head_pose", np.array([0] * 8 + [400] * 4), [0, np.radians(1) / 0.5395] + [0] * 10),
        ("head_pose", np.array([0] * 8 + [400] * 4), [0, 0, 0, np.radians(3.49) / 0.132] + [0] * 8),
    ],
)
def test_the_gap_is_in_degrees_and_one_bad_face_decides(role, answer, change):
    ours = np.array([answer] * 3, float)
    assert gap_deg(role, ours, np.array([answer, answer + change, answer])) == pytest.approx(1, abs=0.02)
    assert not gap_deg(role, ours, np.array([answer, answer * np.nan, answer])) <= MAX_16_BIT_GAP_DEG
