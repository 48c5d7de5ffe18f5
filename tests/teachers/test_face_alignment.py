"""S3FD and FAN beside face-alignment's own entry points, on the same weights."""

import face_alignment
import numpy as np
import pytest
import torch
from face_alignment.detection.sfd import FaceDetector
from numpy.testing import assert_allclose

from avgaze.labelers.faces import Region
from avgaze.labelers.paper.detector import S3fd
from avgaze.labelers.paper.landmarks import Fan
from avgaze.labelers.paper.networks.faces import heat_map_peaks
from avgaze.labelers.paper.networks.running import on_device
from tests.teachers.made_weights import fan_that_reads_marks, in_float32, marked, s3fd_that_finds, save, untrained
from tests.teachers.portrait import portrait

MARKED_BOX = (50, 60, 210, 220)


@pytest.mark.parity
def test_s3fd_finds_the_packages_boxes(tmp_path, device):
    module = untrained("s3fd")
    for name, layer in module.named_children():
        if isinstance(layer, torch.nn.Conv2d) and "mbox" not in name:
            torch.nn.init.kaiming_normal_(layer.weight)  # or else the picture fades out within a few layers
    for layer in (module.fc7_mbox_loc, module.conv6_2_mbox_loc, module.conv7_2_mbox_loc):
        layer.weight /= 100
    for layer in (module.fc7_mbox_conf, module.conv6_2_mbox_conf, module.conv7_2_mbox_conf):
        layer.weight /= 100
    image = np.ascontiguousarray(portrait()[0][::2, 32:224:2])
    expected = np.array(FaceDetector("cpu", save(module, "s3fd", tmp_path)).detect_from_image(image))
    (found,) = in_float32("s3fd", tmp_path, device)([(image,)])
    assert len(expected) > 10
    assert_allclose(found, expected, atol=0.01)


def test_s3fd_answers_from_brow_to_chin_in_the_pixels_of_the_whole_picture():
    detector = S3fd(on_device("s3fd", s3fd_that_finds((10, 8, 40, 48)), "cpu"))
    (region,), (_,) = detector.detect([np.zeros((240, 320, 3), np.uint8), np.zeros((3, 9, 3), np.uint8)], 128)
    assert region.box_px == pytest.approx((40, 72, 160, 192), abs=0.01)


@pytest.mark.parity
def test_fan_finds_the_packages_landmarks(tmp_path, monkeypatch, device):
    crop, face, _ = portrait()
    crop = np.pad(crop, ((0, 64), (0, 64), (0, 0)), "edge")  # marks that fade into black would mislead it
    image, box = marked(crop, MARKED_BOX), face.region().box_px
    save(fan_that_reads_marks(face.points_px[:68, :2], MARKED_BOX), "fan", tmp_path / "hub" / "checkpoints")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))  # both look in the same cache
    for compiled in ("_get_preds_fromhm", "transform_np"):  # numba would take ten seconds over them
        monkeypatch.setattr(face_alignment.utils, compiled, getattr(face_alignment.utils, compiled).py_func)
    package = face_alignment.FaceAlignment(
        face_alignment.LandmarksType.TWO_D, device="cpu", face_detector="folder", compile=False, flip_input=False
    )
    network, patches = in_float32("fan", None, device), []
    for module in (package.face_alignment_net, network.module):
        module.conv1.register_forward_pre_hook(lambda _, inputs: patches.append(inputs[0][:1].cpu()))
    (expected,) = package.get_landmarks_from_image(image, [box])
    fan = Fan(network)
    level, turned = fan.locate([image] * 2, [Region(box), Region(box, roll_rad=0.6)])
    lost = fan.locate([image], [Region((900, 900, 999, 999))])[0]

    # The package cuts its patch and its points to whole pixels, and a heat map's cell is four of them.
    assert abs(patches[0] - patches[1]).mean() < abs(patches[0] - patches[1].roll(3, 2)).mean() / 1.5
    assert_allclose(level.points_px[:, :2], expected + 0.5, atol=4)
    for found in (level, turned):
        miss = found.points_px[:, :2] - face.points_px[:68, :2]
        assert abs(miss.mean(0)).max() < 0.5
        assert abs(miss).mean() < 1.5
    assert (level.found, turned.found, lost.found) == (True, True, False)


def test_peaks_are_placed_within_their_cells():
    places = np.r_[np.random.default_rng(0).uniform(8, 248, (66, 2)), [(2, 2), (254, 254)]]
    cells = np.stack(np.meshgrid(*[np.arange(2, 256, 4)] * 2), -1)
    maps = np.exp(-((cells - places[:, None, None]) ** 2).sum(-1) / (2 * 6**2))
    peaks = heat_map_peaks(torch.tensor(maps[None]), 256)[0]
    assert_allclose(peaks[:, :2], places, atol=0.15)
    assert peaks[:, 2].min() > 0.85
