"""Gaze from where the irises lie on a model of the eyeballs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.embedded.eyes import MIN_SHARPNESS, Eyes, read_eyes
from avgaze.labelers.embedded.face_mesh import FaceMesh
from avgaze.labelers.embedded.mesh_fit import fit_pose
from avgaze.labelers.embedded.network import Network
from avgaze.labelers.embedded.weights import IRIS_FILE
from avgaze.labelers.faces import Face, Floats, Image
from avgaze.labelers.gaze import GazeReading, ReadingGazeEstimator, weighted_sum
from avgaze.labelers.geometry import rotation_matrix, rotation_to_ray, turn_deg, unit

# Seen along the ray to it, gaze is the iris's offset from the eyeball's centre over the eyeball's radius, and the
# centre is fixed in the head. So gaze is a weighted sum of the terms in `Sight.terms`, across and down.
# benchmarks/fit_gaze.py fits the weights.
GAINS = (
    {
        "one": 0.098,
        "head": 0.337,
        "bridge": 1.363,
        "corners": 0.624,
        "iris": 1.258,
        "iris_by_head": 1.136,
        "dark": 1.939,
    },
    {
        "one": 0.58,
        "head": -0.089,
        "bridge": 0.745,
        "corners": 0.412,
        "iris": 1.817,
        "upper_lid": 3.263,
        "lower_lid": 2.682,
        "light": -1.823,
    },
)
# The degrees of error that each of `Sight.flaws` adds. The same script fits these.
ERROR_BY_FLAW_DEG = {
    "eyes_apart": 6.384,
    "one_eye": 3.991,
    "narrow": 0.892,
    "blur": 0.847,
    "iris_astray": 18.802,
    "corners_astray": 11.202,
}
_MIN_FORWARD = 0.25  # a sphere's rim magnifies noise without bound
_TOWARDS_NOSE = np.array([[1, 1], [-1, 1]])  # eye × axis: between the view's right and down, and each eye's own axes

# The nose hides the far eye between these turns of the head; past the last, gaze no longer follows the head.
_FAR_EYE_FADES_DEG = (25.0, 45.0)
_MAX_TURN_DEG = 55.0
_MIN_CONTRAST = 0.08
_MIN_OPENING = 0.19
# Some open eyes are as narrow as others in mid-blink. What tells them apart is a clear iris.
_MIN_NARROW_OPENING = 0.17
_MIN_NARROW_CONTRAST = 0.3
# The mesh also loses a face whose lower half is covered. Its eyes count if both are plainly there.
_MIN_LOST_FACE_CONTRAST = 0.1


@dataclass(frozen=True)
class Sight:
    """What was seen of some faces, each in a view that looks along the ray to the face and is rolled with it."""

    meshes: list[Face]
    view: Floats  # faces × 3 × 3, from the view to the crop's camera
    head: Floats  # faces × 3 × 3, from the head to the view
    eyes: Eyes
    weights: Floats  # faces × 2 eyes, with a sum of 1 wherever gaze was measured
    measured: NDArray[np.bool_]
    opening: Floats  # of the eyes that face the lens, in eye widths; NaN where neither does or is legible
    one_covered: NDArray[np.bool_]  # an eye that fully faces the lens cannot be seen

    def mean(self, by_eye: Floats) -> Floats:
        """Average a measurement over the eyes that count."""
        return np.einsum("fe,fe...->f...", self.weights, by_eye)

    def terms(self) -> dict[str, Floats]:
        """Return what gaze is a weighted sum of, each faces × the view's (right, down)."""
        return {name: self.mean(term) for name, term in self._terms_by_eye().items()}

    def _terms_by_eye(self) -> dict[str, Floats]:
        eyes, head = self.eyes, self.head[:, None, :2, 2] * _TOWARDS_NOSE
        terms = {
            "one": np.ones_like(head),
            "head": head,
            "bridge": eyes.bridge,  # shows the head's turn where the rest of the face is hidden
            "corners": eyes.corners,
            "iris": eyes.iris,
            "iris_by_head": eyes.iris * head,  # the far eye is foreshortened
            "upper_lid": eyes.upper_lid,  # up and down, the lids show more than the iris
            "lower_lid": eyes.lower_lid,
            "dark": eyes.dark,
            "light": eyes.light,
        }
        return {name: term * _TOWARDS_NOSE for name, term in terms.items()}

    def flaws(self) -> dict[str, Floats]:
        """Return what makes each face's eyes hard to read."""
        eyes, one_eye = self.eyes, self.weights.min(1) == 0
        down_by_eye = weighted_sum(self._terms_by_eye(), GAINS[1])[..., 1]
        return {
            "eyes_apart": np.where(one_eye, 0, np.ptp(down_by_eye, axis=1)),  # real eyes rise and fall together
            "one_eye": one_eye.astype(float),
            "narrow": 1 / self.mean(eyes.opening).clip(_MIN_NARROW_OPENING),
            "blur": 1 / self.mean(eyes.sharpness).clip(MIN_SHARPNESS),
            "iris_astray": self.mean(abs(eyes.dark - eyes.iris)[..., 0]),  # the network against the pixels
            "corners_astray": self.mean(np.linalg.norm(eyes.corners, axis=2)),  # the network against the mesh
        }

    def gaze(self, terms: Mapping[str, Floats], gains: Sequence[Mapping[str, float]]) -> Floats:
        """Sum the terms with one set of gains across and one down. Returns unit vectors in the crop's camera."""
        across, down = (weighted_sum(terms, gains[axis])[:, axis] for axis in (0, 1))
        forward = np.sqrt((1 - across**2 - down**2).clip(_MIN_FORWARD**2))
        return (self.view @ unit(np.c_[across, down, -forward])[..., None])[..., 0]


class IrisGaze(ReadingGazeEstimator):
    """The embedded gaze labeler."""

    revision = 4  # `IntelIrisGaze` builds on this class, so raise its revision too
    key_frame_step = 3
    compares_eyes = True

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._mesh = FaceMesh(files)
        self._network = Network(files[IRIS_FILE])

    def read(self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats) -> GazeReading:
        """Read gaze from the eyes that are visible and open."""
        sight = self.look(crops, faces, head_poses)
        error_deg = weighted_sum(sight.flaws(), ERROR_BY_FLAW_DEG)
        return GazeReading(sight.gaze(sight.terms(), GAINS), sight.measured, sight.opening, error_deg)

    def look(self, crops: Sequence[Image], faces: Sequence[Face], head_poses: Floats) -> Sight:
        """Measure the eyes of one or more faces, and decide which can be seen."""
        meshes = self._mesh.meshes_of(crops, faces)
        sizes_px = np.array([crop.shape[1::-1] for crop in crops], float)
        rays = np.c_[[mesh.centre_px for mesh in meshes] - sizes_px / 2, sizes_px.sum(1)]
        view = rotation_to_ray(rays) @ rotation_matrix([[0, 0, mesh.roll_rad] for mesh in meshes])
        # The eyes are measured against the mesh, so its pose suits them better than a more exact one.
        poses = fit_pose(np.array([mesh.points_px for mesh in meshes], float), sizes_px)
        head = view.swapaxes(1, 2) @ rotation_matrix(poses)
        yaw_deg = np.degrees(np.arcsin(head[:, 0, 2].clip(-1, 1)))
        weights = np.interp(yaw_deg[:, None] * [1, -1], _FAR_EYE_FADES_DEG, (1, 0))
        weights *= (np.maximum(turn_deg(poses), turn_deg(head_poses)) <= _MAX_TURN_DEG)[:, None]  # not for NaN

        eyes, legible = read_eyes(self._network, crops, meshes, weights)
        weights *= legible[:, None]
        found = np.array([mesh.found for mesh in meshes])
        measured = legible & (found | (eyes.contrast.min(1) >= _MIN_LOST_FACE_CONTRAST))
        opening = (weights * eyes.opening).sum(1) / np.where(weights.any(1), weights.sum(1), np.nan)
        covered = eyes.contrast < _MIN_CONTRAST
        one_covered = (covered & (weights == 1)).any(1)
        weights *= ~covered
        measured &= weights.sum(1) >= 1
        weights /= weights.sum(1, keepdims=True).clip(1)
        clear = (weights * eyes.contrast).sum(1) >= _MIN_NARROW_CONTRAST
        measured &= (weights * eyes.opening).sum(1) >= np.where(clear, _MIN_NARROW_OPENING, _MIN_OPENING)
        return Sight(meshes, view, head, eyes, weights, measured, opening, one_covered)
