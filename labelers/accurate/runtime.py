"""One ONNX or OpenVINO network, on one CPU thread."""

import functools
import importlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from avgaze.labelers.faces import Floats

_TELEMETRY = "openvino_telemetry"
_SETTINGS = {
    "INFERENCE_NUM_THREADS": 1,
    "NUM_STREAMS": 1,
    "ENABLE_CPU_PINNING": False,  # or every worker would be tied to the same core
    # Left alone, OpenVINO picks bfloat16 or float16 wherever the CPU has them, and labels would depend on the machine.
    "INFERENCE_PRECISION_HINT": "f32",
    "EXECUTION_MODE_HINT": "ACCURACY",
}


class Network:
    """Runs a network in float32. Not safe to share between threads."""

    def __init__(self, file: Path, input_shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Load an .onnx file, or an .xml with its .bin beside it. `input_shapes` replaces the file's, by name."""
        core = _core()
        model = core.read_model(file)
        _remove_rounding(model)
        if input_shapes:
            model.reshape({name: list(shape) for name, shape in input_shapes.items()})
        self._request = core.compile_model(model, "CPU", _SETTINGS).create_infer_request()
        self._outputs = [output.any_name for output in model.outputs]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Floats]:
        """Run the network once, and return a copy of each output by its name."""
        answers = self._request.infer({name: np.ascontiguousarray(one, np.float32) for name, one in inputs.items()})
        return dict(zip(self._outputs, answers.values(), strict=True))


def _remove_rounding(model: Any) -> None:
    """Bypass the steps of a quantised network that round its activations to 8 bits and scale them back.

    Rounding costs accuracy, and can turn a difference in the last digit into a whole step. The weights are untouched.
    """
    for rounding in (node for node in model.get_ordered_ops() if node.get_type_name() == "FakeQuantize"):
        node = rounding
        while node.get_type_name() != "Multiply":
            (user,) = node.output(0).get_target_inputs()
            node = user.get_node()
        for user in node.output(0).get_target_inputs():
            user.replace_source_output(rounding.input_value(0))


@functools.cache
def _core() -> Any:
    """Import OpenVINO with its telemetry off.

    The import alone reports to Intel, unless a file in the user's home forbids it. Where the telemetry package cannot
    be imported, OpenVINO uses a stand-in that does nothing, so the package is hidden for that moment.
    """
    if hidden := _TELEMETRY not in sys.modules:
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino").Core()
    finally:
        if hidden:
            del sys.modules[_TELEMETRY]
