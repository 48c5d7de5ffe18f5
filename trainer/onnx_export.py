"""Exports a trained model as one ONNX file, which runs with neither torch nor avgaze."""

import hashlib
import logging
import os
import warnings
from importlib.metadata import version
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import FRAME_RATE_HZ, SAMPLE_RATE_HZ
from avgaze.pipeline.outputs import Output, first_bytes
from avgaze.trainer.checkpoint import Checkpoint, load_checkpoint

OPSET = 18
_PRODUCER = "avgaze"
_DIGEST = "graph_sha256"
_EXAMPLE_BATCH = 2  # torch would take a size of 1 for a constant


def export_onnx(run: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a trained model to `out`, an .onnx file with a free batch size, and return its path.

    `run` is a checkpoint file, or a run's folder for its best checkpoint. An earlier export is replaced.
    Raises UserError if the checkpoint cannot be read, or if `out` is any other file.
    """
    output = Output(Path(out), "an unchanged model of `avgaze onnx`", _is_unchanged_export, "--out")
    if "://" in str(out) or output.path.suffix.lower() != ".onnx":
        raise UserError("--out must name a local file that ends in .onnx.")
    output.check()
    checkpoint = load_checkpoint(run)
    exported = _convert(checkpoint)
    exported.producer_name, exported.producer_version = _PRODUCER, version("avgaze")
    onnx.helper.set_model_props(exported, _metadata(checkpoint) | {_DIGEST: _digest(exported)})
    with output.writing() as unfinished:
        unfinished.write_bytes(exported.SerializeToString())
    return output.path


class _Exported(nn.Module):
    """The model, with flags for absent inputs: an ONNX graph cannot be given None."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model = checkpoint.model
        self.outputs = ["head_pose", "gaze"] if checkpoint.knows_head_pose else ["gaze"]

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        video, audio = self.model.encode(inputs.get("frames"), inputs.get("fbank"))
        if "has_frames" in inputs and video is not None and audio is not None:
            has_frames, has_fbank = inputs["has_frames"][:, None], inputs["has_fbank"][:, None]
            video, audio = torch.where(has_frames, video, 0), torch.where(has_fbank, audio, 0)
        prediction = self.model.decode(self.model.fuse(video, audio))
        outputs = [getattr(prediction, name) for name in self.outputs]
        if "has_frames" in inputs:  # with neither input, torch raises an error, which a graph cannot
            outputs = [torch.where(has_frames | has_fbank, output, torch.nan) for output in outputs]
        return tuple(outputs)


def _example_inputs(checkpoint: Checkpoint) -> dict[str, Tensor]:
    architecture, inputs = checkpoint.model.architecture, {}
    if architecture.uses_video:
        side_px = architecture.shape.crop_px
        inputs["frames"] = torch.zeros(_EXAMPLE_BATCH, architecture.frames, 3, side_px, side_px, dtype=torch.uint8)
    if architecture.uses_audio:
        inputs["fbank"] = torch.zeros(_EXAMPLE_BATCH, *architecture.shape.fbank_shape)
    if len(checkpoint.learnt_inputs) > 1:
        inputs |= {name: torch.ones(_EXAMPLE_BATCH, dtype=torch.bool) for name in ("has_frames", "has_fbank")}
    return inputs


def _convert(checkpoint: Checkpoint) -> onnx.ModelProto:
    module, inputs, batch = _Exported(checkpoint).eval(), _example_inputs(checkpoint), torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice for whoever wrote the module
        program = torch.onnx.export(
            module,
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=module.outputs,
            dynamic_shapes={"inputs": {name: {0: batch} for name in inputs}},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    for part in (exported.graph, *exported.graph.node):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    return exported


def _metadata(checkpoint: Checkpoint) -> dict[str, str]:
    """What a deployment must know to prepare the inputs. The corpus's location is left out."""
    architecture = checkpoint.model.architecture
    values = {
        "variant": architecture.variant,
        "frames": architecture.frames if architecture.uses_video else 0,
        "chunk_frames": architecture.shape.frames,
        "crop_px": architecture.shape.crop_px,
        "frame_rate_hz": FRAME_RATE_HZ,
        "sample_rate_hz": SAMPLE_RATE_HZ,
        "labelers": checkpoint.origin.labelers.model_dump_json(),
    }
    return {name: str(value) for name, value in values.items()}


def _digest(exported: onnx.ModelProto) -> str:
    return hashlib.sha256(exported.graph.SerializeToString(deterministic=True)).hexdigest()


def _is_unchanged_export(path: Path) -> bool:
    """Tools that quantise or edit a model keep its metadata, so the graph is compared with its digest."""
    if _PRODUCER.encode() not in first_bytes(path, 32):
        return False
    try:
        exported = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    return {entry.key: entry.value for entry in exported.metadata_props}.get(_DIGEST) == _digest(exported)
