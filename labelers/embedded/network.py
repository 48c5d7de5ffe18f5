"""One TensorFlow Lite network that takes a square picture, on one thread."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from labelers.faces import Floats, Image
from labelers.patches import cut_patch


class Network:
    """Not safe to share between threads. Patches run one at a time, so no answer depends on its batch."""

    def __init__(self, file: Path, black: float = 0.0) -> None:
        """`black` is the input for a black pixel; white is always 1."""
        with _no_stderr():
            self._interpreter = Interpreter(model_content=file.read_bytes(), num_threads=1)
            self._interpreter.allocate_tensors()
        (given,), answers = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.size = int(given["shape"][1])
        self._input = self._interpreter.tensor(given["index"])
        self._outputs = [(self._interpreter.tensor(a["index"]), int(a["shape"].prod())) for a in answers]
        self._black, self._gain = np.float32(black), np.float32((1 - black) / 255)

    def run(self, images: Sequence[Image], to_images: Sequence[Floats] | Floats) -> list[Floats]:
        """Each of the network's outputs, with one flat row for each image's patch."""
        results: list[Floats] = [np.empty((len(images), width), np.float32) for _, width in self._outputs]
        for row, (image, to_image) in enumerate(zip(images, to_images, strict=True)):
            np.multiply(cut_patch(image, to_image, self.size), self._gain, out=self._input()[0])
            if self._black:
                self._input()[0] += self._black
            self._interpreter.invoke()
            for result, (output, _) in zip(results, self._outputs, strict=True):
                result[row] = output().ravel()
        return results


def points_in_image(points: Floats, to_images: Floats) -> Floats:
    """N × P × 2 points of patches, in their images."""
    return points[..., :2] @ to_images[:, :, :2].swapaxes(1, 2) + to_images[:, None, :, 2]


def sigmoid(logits: Floats) -> Floats:
    return (1 + np.tanh(logits / 2)) / 2


@contextlib.contextmanager
def _no_stderr() -> Iterator[None]:
    """LiteRT announces its delegate from C++, and has no switch for that."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
