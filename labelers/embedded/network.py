"""One TensorFlow Lite network that takes a square image, on one thread."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from avgaze.labelers.faces import Floats, Image
from avgaze.labelers.patches import cut_patch


class Network:
    """Runs a network on one patch at a time, so no answer depends on its batch. Not safe to share between threads."""

    def __init__(self, file: Path, black: float = 0.0) -> None:
        """`black` is the input for a black pixel; white is always 1."""
        with _no_stderr():
            self._interpreter = Interpreter(model_content=file.read_bytes(), num_threads=1)
            self._interpreter.allocate_tensors()
        (given,), answers = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.size = int(given["shape"][1])
        self._input = self._interpreter.tensor(given["index"])
        self._outputs = [self._interpreter.tensor(answer["index"]) for answer in answers]
        self._black, self._gain = np.float32(black), np.float32((1 - black) / 255)

    def run_on(self, images: Sequence[Image], to_images: Floats) -> list[Floats]:
        """Cut a patch from each image, and run the network on them."""
        patches = (cut_patch(image, to_image, self.size) for image, to_image in zip(images, to_images, strict=True))
        return self.run(patches)

    def run(self, patches: Iterable[Image]) -> list[Floats]:
        """Run the network, and return each of its outputs with one flat row a patch."""
        results: list[list[Floats]] = [[] for _ in self._outputs]
        for patch in patches:
            np.multiply(patch, self._gain, out=self._input()[0])
            if self._black:
                self._input()[0] += self._black
            self._interpreter.invoke()
            for rows, output in zip(results, self._outputs, strict=True):
                rows.append(output().flatten())
        return [np.reshape(rows, (-1, output().size)) for rows, output in zip(results, self._outputs, strict=True)]


def sigmoid(logits: Floats) -> Floats:
    """Convert logits to probabilities, without overflow."""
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
