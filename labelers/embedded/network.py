"""One TensorFlow Lite network that takes a square image, on one thread."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from avgaze.labelers.faces import Floats, Image
from avgaze.labelers.patches import cut_patch_into, to_levels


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
        self._output_sizes, self._black = [output().size for output in self._outputs], black

    def run_on(self, images: Sequence[Image], to_images: Floats) -> list[Floats]:
        """Cut a patch from each image, and run the network on them."""
        answers = []
        for image, to_image in zip(images, to_images, strict=True):
            cut_patch_into(self._input()[0], image, to_image, self._black)
            answers.append(self._answer())
        return self._by_output(answers)

    def run(self, patches: Iterable[Image]) -> list[Floats]:
        """Run the network, and return each of its outputs with one flat row a patch."""
        answers = []
        for patch in patches:
            self._input()[0] = to_levels(patch, self._black)
            answers.append(self._answer())
        return self._by_output(answers)

    def _answer(self) -> list[Floats]:
        self._interpreter.invoke()
        return [output().flatten() for output in self._outputs]

    def _by_output(self, answers: list[list[Floats]]) -> list[Floats]:
        return [np.array([one[at] for one in answers]).reshape(-1, size) for at, size in enumerate(self._output_sizes)]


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
