"""Checkpoints made for tests: untrained ones, and ones whose answers are built in."""

import numpy as np
import torch
from safetensors.torch import save_file

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.paper.networks.running import build_network, load_network
from avgaze.labelers.paper.weights import TEACHERS

GAZE_ONLY = PRESETS["embedded"].model_copy(update={"gaze": "xgaze-resnet18"})

# The marked FAN reads places from colour: red − green counts across a face, and blue − green down it.
_STEPS = 64
_DARK = 15  # it ignores pixels with less green, or a tint that fades out at a crop's edge would mislead it


def untrained(name, seed=0):
    torch.manual_seed(seed)
    return build_network(name).eval().requires_grad_(False)


def save(module, name, folder):
    file = folder / TEACHERS[name].source.paths[0]
    file.parent.mkdir(parents=True, exist_ok=True)
    tensors = {key: tensor.contiguous() for key, tensor in module.state_dict().items()}
    save_file(tensors, file) if file.suffix == ".safetensors" else torch.save(tensors, file)
    return file


def in_float32(name, folder, device):
    """Load a saved network. The tests' tolerances are for float32, and a GPU may have chosen 16 bits."""
    network = load_network(name, folder, device)
    network.dtype = torch.float32
    return network


def _blank(name):
    module = untrained(name)
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            for parameter in layer.parameters():
                parameter.zero_()
    return module


def s3fd_that_finds(box_px):
    """One face, in this box, in any image."""
    net = _blank("s3fd")
    for scores in (net.conv3_3_norm_mbox_conf, net.conv4_3_norm_mbox_conf, net.conv5_3_norm_mbox_conf):
        scores.bias[0] = 9
    net.fc7_mbox_conf.bias[0] = net.conv6_2_mbox_conf.bias[0] = 9
    # On the coarsest level, only the first cell has padding both above it and to its left.
    net.conv7_2.bias[0] = 9
    net.conv7_2_mbox_conf.weight[1, 0] = torch.tensor([[0, -2, 0], [-2, 1, 0], [0, 0, 0]])
    low, high = np.reshape(box_px, (2, 2))
    net.conv7_2_mbox_loc.bias[:] = torch.tensor(np.r_[((low + high) / 2 - 64) / 51.2, np.log((high - low) / 512) / 0.2])
    return net


def marked(image, box_px):
    """The image in grey, tinted by where each pixel lies in the box. Far from the box only the tint is left."""
    x0, y0, x1, y1 = box_px
    down, across = np.mgrid[: image.shape[0], : image.shape[1]] + 0.5
    place = np.stack([(across - x0) / (x1 - x0), 0 * down, (down - y0) / (y1 - y0)], -1)
    grey = (image.mean(-1, keepdims=True) * 0.62 + 2 * _DARK) * (abs(place - 0.5) < 0.7).all(-1, keepdims=True)
    return (grey + place.clip(0, 1) * _STEPS).round().astype(np.uint8)


def fan_that_reads_marks(points_px, box_px):
    """Finds these points of an image that was `marked` with this box, however the patch is cut."""
    net = _blank("fan")
    net.conv1.weight[:2, :, 3:5, 3:5] = torch.tensor([[1, -1, 0], [0, -1, 1]])[..., None, None] * 255 / 4
    for block in (net.conv2, net.conv4):
        block.downsample[2].weight[[0, 1], [0, 1]] = 1
    net.conv1.weight[2, 1, 3:5, 3:5], net.conv1.bias[2] = -255 / 4, _DARK
    net.conv2.downsample[2].weight[0, 2] = _STEPS
    net.m3.b2_4.conv1.weight[[0, 1], [0, 1], 1, 1] = -1  # cancels the hourglass's coarse branch
    # One unit for each side of each step: together they give the distance from that step.
    for axis, sign, step in np.ndindex(2, 2, _STEPS):
        unit = (2 * axis + sign) * _STEPS + step
        net.conv_last3.weight[unit, axis], net.conv_last3.bias[unit] = (1, -step) if sign else (-1, step)
    low, high = np.reshape(box_px, (2, 2))
    for point, steps in enumerate(((points_px - low) / (high - low) * _STEPS).round().astype(int)):
        for axis, sign in np.ndindex(2, 2):
            net.l3.weight[point, (2 * axis + sign) * _STEPS + steps[axis]] = -0.05
    net.l3.bias[:] = 1
    return net


def img2pose_that_answers(raw_pose):
    """Its proposals all grow to the whole crop, and all have this pose."""
    net = untrained("img2pose")
    growth, answer = net.rpn["head"].bbox_pred, net.roi_heads["box_predictor"]["dof_pred"][3]
    scores = net.roi_heads["class_predictor"]["cls_score"]
    for layer, bias in ((growth, [0, 0, 4, 4] * 3), (answer, [0] * 6 + list(raw_pose)), (scores, [0, 5])):
        layer.weight.zero_()
        layer.bias[:] = torch.tensor(bias)
    return net


def gaze_that_answers(pitch_yaw_deg):
    net = untrained("xgaze-resnet18")
    net.fc.weight.zero_()
    net.fc.bias[:] = torch.tensor(np.radians(pitch_yaw_deg))
    return net
