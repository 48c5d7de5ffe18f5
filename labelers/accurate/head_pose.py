"""Head pose from opentrack's network, which needs no landmarks and knows how sure it is."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from avgaze.labelers.accurate.runtime import Network
from avgaze.labelers.accurate.weights import HEAD_POSE_FILE
from avgaze.labelers.accurate.yunet import YuNet
from avgaze.labelers.faces import Face, Floats, Image, Region
from avgaze.labelers.geometry import mirror_pose, rotation_matrix, rotation_to_ray, rotation_vector, turn_deg
from avgaze.labelers.labelling import cropped_region
from avgaze.labelers.patches import cut_patch, patch_to_image

_INPUT_PX = 129
# The network's own box takes in the forehead, which a region leaves out.
_PATCH_SIDES = 1.32
_PATCH_RISE = 0.11
_FREE_ROLL_RAD = math.radians(30)  # the network reads this much roll best from an upright patch
_SECOND_LOOK_DEG = (40, 55)  # between these turns the weight of a second pass rises to a half, so the pose never jumps

# In img2pose's units and the head's axes. The first two are fitted to the mesh fit's translation on AFLW2000.
_HEAD_RADIUS = 0.882
_ORIGIN_FROM_HEAD_CENTRE = np.array([0, 0.375, 0.306])
_FACE_FROM_ORIGIN = np.array([0, -0.175, -0.43])  # midway between the eyes and the base of the nose

_SURE_DETECTION = 0.7  # a hand or the back of a head can score 0.85, but then the covariance gives it away
_FACE_SHARES = (0.25, 0.8)  # of the crop's side; the crop's rule gives 0.5
_MOST_OFF_CENTRE = 0.3  # of the crop's side


class _Head(NamedTuple):
    """What one pass sees, in the crop's pixels."""

    rotation: Floats  # 3 × 3, as seen along the ray to the face
    centre_and_radius_px: Floats
    square_px: tuple[float, float, float]  # the centre and side of the patch that the network would like
    deviation_rad: float


class Opentrack:
    """The accurate head-pose labeler. Where the landmarker has lost the face, YuNet says where it is."""

    revision = 1

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._network = Network(files[HEAD_POSE_FILE])
        self._detector = YuNet(files)

    def estimate(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Estimate each head's pose. It always answers; `expected_error_deg` says whether to believe it."""
        poses = [self._pose(crop, face) for crop, face in zip(crops, faces, strict=True)]
        return np.reshape(poses, (-1, 6))

    def expected_error_deg(self, crops: Sequence[Image], faces: Sequence[Face]) -> Floats:
        """Predict each pose's error from the network's covariance and the head's turn. Infinite for no face."""
        errors = np.full(len(crops), np.inf)
        for i, (crop, face) in enumerate(zip(crops, faces, strict=True)):
            region = self._region(crop, face)
            if face.found or region.score >= _SURE_DETECTION:
                head = self._look(crop, *_first_patch(region))
                # Fitted on every second photo of AFLW2000.
                errors[i] = 45 * head.deviation_rad + 0.8 * (turn_deg(rotation_vector(head.rotation)) / 40) ** 2
        return errors

    def _region(self, crop: Image, face: Face) -> Region:
        if face.found:
            return face.region()
        side, (least, most) = len(crop), _FACE_SHARES
        for region in self._detector.detect([crop], least * side)[0]:
            central = math.dist(region.centre_px, (side / 2, side / 2)) <= _MOST_OFF_CENTRE * side
            if central and least <= region.size_px / side <= most:
                return region
        return Region(cropped_region(side).box_px, score=0.0)

    def _pose(self, crop: Image, face: Face) -> Floats:
        square_px, roll_rad = _first_patch(self._region(crop, face))
        rotation, head_px, own_square_px, _ = self._look(crop, square_px, roll_rad)
        # A region is least exact on a turned head, so that gets a second pass: mirrored, and in the network's own box.
        if weight := np.interp(turn_deg(rotation_vector(rotation)), _SECOND_LOOK_DEG, (0, 0.5)):
            second = self._look(crop, own_square_px, roll_rad, mirror=True)
            rotation = rotation @ rotation_matrix(weight * rotation_vector(rotation.T @ second.rotation))
            head_px = head_px + weight * (second.centre_and_radius_px - head_px)
        size_px = np.array(crop.shape[1::-1])
        centre = np.r_[head_px[:2] - size_px / 2, size_px.sum()] * _HEAD_RADIUS / max(head_px[2], 1)
        origin = centre + rotation @ _ORIGIN_FROM_HEAD_CENTRE
        # The network sees the face along the ray to it. A crop is centred by landmarks, so that its axis is the line
        # of sight; without them its centre is a guess, and the face's distance from there means nothing.
        if face.found:
            rotation = rotation_to_ray(origin + rotation @ _FACE_FROM_ORIGIN) @ rotation
        return np.r_[rotation_vector(rotation), origin]

    def _look(self, crop: Image, square_px: tuple[float, float, float], roll_rad: float, mirror: bool = False) -> _Head:
        to_crop = patch_to_image(*square_px, roll_rad, _INPUT_PX, mirror)
        grey = cv2.cvtColor(cut_patch(crop, to_crop, _INPUT_PX), cv2.COLOR_RGB2GRAY)
        bright = float(np.percentile(grey, 90))
        gain = 0.45 / max(5, bright) if bright < 127 else 1 / 255
        answers = self._network.run({"x": np.minimum(grey * gain, 1)[None, None] - 0.5})
        quaternion, box, head = (answers[name][0].astype(float) for name in ("quat", "box", "pos_size"))
        sine = max(math.hypot(*quaternion[:3]), 1e-12)
        turn = quaternion[:3] / sine * 2 * math.atan2(sine, quaternion[3])
        # Its places and sizes count in half-patches from the patch's centre.
        half_px = square_px[2] / 2
        centre_px, (x, y) = (
            np.array([head[:2], (box[:2] + box[2:]) / 2]) @ to_crop[:, :2].T * _INPUT_PX / 2 + square_px[:2]
        )
        return _Head(
            rotation_matrix([0, 0, roll_rad]) @ rotation_matrix(mirror_pose(turn) if mirror else turn),
            np.r_[centre_px, head[2] * half_px],
            (x, y, max((box[2:] - box[:2]).max() * half_px, 1)),
            float(np.linalg.norm(answers["rotaxis_scales_tril"])),
        )


def _first_patch(region: Region) -> tuple[tuple[float, float, float], float]:
    """The centre and side of the patch for a region, and its roll."""
    (x, y), size, roll = region.centre_px, region.size_px, math.remainder(region.roll_rad, math.tau)
    square_px = x + math.sin(roll) * _PATCH_RISE * size, y - math.cos(roll) * _PATCH_RISE * size, _PATCH_SIDES * size
    return square_px, math.copysign(min(2 * max(abs(roll) - _FREE_ROLL_RAD, 0), abs(roll)), roll)
