"""What is done on a GPU, run by the same code on the CPU: decoding, warps and the choice of 16 bits."""

import numpy as np
import pytest
import torch
import torchvision.io
from numpy.testing import assert_allclose, assert_array_equal

from avgaze.labelers.labelling import cropped_region, refine_landmarks
from avgaze.labelers.paper.networks import pixels
from avgaze.labelers.paper.networks.running import MAX_16_BIT_GAP_DEG, BatchedNetwork
from avgaze.labelers.paper.networks.trial import gap_deg, trial_crops, trial_samples
from avgaze.labelers.paper.search import AFLW2000_SEARCH
from avgaze.labelers.patches import cut_patch, patch_to_image
from avgaze.pipeline.crops import decode_jpeg, encode_jpeg
from tests.portraits import embedded
from tests.teachers.made_weights import img2pose_that_answers
from tests.teachers.portrait import warped

pytestmark = pytest.mark.parity
DEVICES = ["cpu", *(["cuda:0"] if torch.cuda.is_available() else [])]


def test_the_trials_crops_show_a_face_where_a_stored_crop_has_it():
    for face in refine_landmarks(embedded().landmarks, trial_crops(), [cropped_region(256)] * len(trial_crops())):
        assert face.found
        assert_allclose(face.crop_box_px(), (0, 0, 256, 256), atol=30)


@pytest.mark.parametrize("seed", range(4))
def test_the_devices_warp_gives_opencvs_patch(seed):
    to_crop = patch_to_image(*np.random.default_rng(seed).uniform((60, 60, 150, -3), (200, 200, 330, 3)), 224)
    patch = warped(trial_crops()[0], np.vstack([to_crop, (0, 0, 1)]).astype(np.float32))
    assert abs(patch - cut_patch(trial_crops()[0], to_crop, 224)).mean() < 0.4


@pytest.mark.parametrize("device", DEVICES)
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
