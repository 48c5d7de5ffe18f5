"""Face detection with YuNet, which also sees faces in profile."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from avgaze.labelers.accurate.runtime import Network
from avgaze.labelers.accurate.weights import DETECTOR_FILE
from avgaze.labelers.detections import merged_regions
from avgaze.labelers.faces import Floats, Image, Region

_STRIDES_PX = (8, 16, 32)
_MIN_SCORE = 0.5
_SMALLEST_FACE_PX, _LARGEST_FACE_PX = 32, 256  # between these the network is sure of a face
_CHEAP_SIDE_PX = 256  # shrinking an image further saves little, and costs a profile its score

# Fitted to Face Mesh's regions on AFLW2000. They hold within 0.05 of a face from frontal to profile.
_REGION_SIZE = 0.76
_REGION_DROP = 0.14


class YuNet:
    """The accurate face detector."""

    revision = 1

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._network = Network(files[DETECTOR_FILE])

    def detect(self, images: Sequence[Image], min_face_px: float) -> list[list[Region]]:
        """Find faces, in images shrunk as far as `min_face_px` allows, and again in smaller copies for large faces."""
        return [self._detect(image, min_face_px) for image in images]

    def _detect(self, image: Image, min_face_px: float) -> list[Region]:
        shorter, longer = sorted(image.shape[:2])
        scales = [min(max(_SMALLEST_FACE_PX / max(min_face_px, 1), _CHEAP_SIDE_PX / longer), 1)]
        while shorter * scales[-1] > _LARGEST_FACE_PX:
            scales.append(scales[-1] / 4)
        found = np.vstack([self._anchors_that_see(image, scale) for scale in scales])
        return merged_regions(found, _REGION_SIZE, _REGION_DROP)

    def _anchors_that_see(self, image: Image, scale: float) -> Floats:
        """A row for each: its box, a vector across the face, and its score."""
        width, height = (max(round(side * scale), 1) for side in image.shape[1::-1])
        step = _STRIDES_PX[-1]
        padded = np.zeros((1, 3, height + -height % step, width + -width % step), np.float32)
        shrunk = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        padded[0, ::-1, :height, :width] = shrunk.transpose(2, 0, 1)  # as BGR
        answers, rows = self._network.run({"input": padded}), []
        for stride in _STRIDES_PX:
            scores = np.sqrt(answers[f"cls_{stride}"].clip(0, 1) * answers[f"obj_{stride}"].clip(0, 1)).ravel()
            seen = np.flatnonzero(scores >= _MIN_SCORE)
            row, column = np.divmod(seen, padded.shape[3] // stride)
            boxes, points = answers[f"bbox_{stride}"][0, seen], answers[f"kps_{stride}"][0, seen].reshape(-1, 5, 2)
            cell_px = stride * np.divide(image.shape[1::-1], (width, height))
            centre, half = (np.c_[column, row] + boxes[:, :2]) * cell_px, np.exp(boxes[:, 2:]) * cell_px / 2
            # The points are two eyes, the nose and two mouth corners. The line of the eyes alone fails in profile.
            to_mouth = points[:, 3:].mean(1) - points[:, :2].mean(1)
            across = (points[:, 1] - points[:, 0] + 2 * to_mouth[:, ::-1] * (1, -1)) * cell_px
            rows.append(np.column_stack([centre - half, centre + half, across, scores[seen]]))
        return np.vstack(rows)
