"""The paper's labelers with the embedded ones answering in place of their networks, for tests and benchmarks."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.faces import Region
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.paper.head_pose import POSE_DEVIATION, POSE_MEAN
from avgaze.labelers.paper.networks import running
from avgaze.labelers.paper.weights import TEACHERS
from avgaze.labelers.refining import refine_landmarks
from tests.portraits import embedded

TEACHERS_CHOICE = PRESETS["paper"].model_copy(update={"detector": PRESETS["embedded"].detector})

_FACE_IN_FAN_PATCH = Region((66, 81, 190, 205))


class StandIn(torch.nn.Module):
    """Takes and answers as a role's network does. `passes` counts the samples that it was given, padding included."""

    def __init__(self, role):
        super().__init__()
        self.role, self.passes = role, 0

    def forward(self, images, boxes_px=None):
        self.passes += len(images)
        if self.role == "gaze":
            return images[:, 70, [70, 150], 0] / 1000  # small angles that depend on the pixels of the eyes
        images = list(images.round().byte().numpy())
        if self.role == "landmarks":
            faces = refine_landmarks(embedded().landmarks, images, [_FACE_IN_FAN_PATCH] * len(images))
            return torch.tensor(np.array([np.c_[f.points_px[:68, :2], [0.8 * f.presence] * 68] for f in faces]))
        regions = [Region((x0, 0.75 * y0 + 0.25 * y1, x1, y1)) for x0, y0, x1, y1 in boxes_px.tolist()]
        poses = embedded().head_pose.estimate(images, refine_landmarks(embedded().landmarks, images, regions))
        side = len(images[0])  # a proposal that is the whole crop leaves a pose as it is
        return torch.tensor(np.c_[(poses - POSE_MEAN) / POSE_DEVIATION, [[0, 0] + [side] * 4] * len(images)])


def with_stand_ins(batch_sizes=running.GPU_BATCH):
    """Load the paper's labelers as a run does, but for the modules inside their batching."""

    def load_network(name, *_):
        role = TEACHERS[name].role
        return running.BatchedNetwork(name, StandIn(role), "cpu", batch_sizes[role])

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(running, "load_network", load_network):
        Path(folder, "img2pose_v1.pth").touch()
        return load_labelers(TEACHERS_CHOICE, Path(folder), "cpu")


def take_passes(labelers):
    """Return each role's passes since the last call."""
    modules = {role: getattr(labelers, role).network.module for role in ("landmarks", "head_pose", "gaze")}
    passes = {role: module.passes for role, module in modules.items()}
    for module in modules.values():
        module.passes = 0
    return passes
