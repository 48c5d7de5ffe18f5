"""Predicts each window of a video, from the speaker's face and the audio as a build would cut them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import torch

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Box, Floats
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import FRAME_RATE_HZ, ChunkShape
from avgaze.pipeline.extract.active_speaker import Choice, speakers
from avgaze.pipeline.extract.shots import FaceCrop, WindowFeatures, track_shots
from avgaze.pipeline.filterbank import log_filterbank
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.stages.pieces import PIECE_WINDOWS, as_long_as, divide
from avgaze.pipeline.video.audio import to_int16
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import Window, read_windows
from avgaze.trainer.checkpoint import Checkpoint, Inputs
from avgaze.trainer.data.frames import decode_frames
from avgaze.trainer.prediction.outputs import NUMBERS


@dataclass(frozen=True)
class WindowPrediction:
    """The head pose and gaze of one window, and what they were predicted from."""

    window: int
    inputs: Inputs | Literal["none"]  # what the prediction was made from
    no_face: str | None  # why no face was used, where one was sought
    crop_box: Box | None
    head_pose: Floats  # NaN where there is no prediction
    gaze: Floats


class _WindowWithAnyAudio(Window):
    """A build drops a window that has no sound, and so never looks for its face."""

    @property
    def audio_error(self) -> None:
        return None


def usable_inputs(checkpoint: Checkpoint, wanted: Inputs | None = None) -> set[Inputs]:
    """Return the inputs that the model learnt to predict from and the user allows."""
    learnt = checkpoint.learnt_inputs
    if wanted and wanted not in learnt:
        raise UserError(f"{checkpoint.path} was not trained for --inputs {wanted}, only for {', '.join(learnt)}.")
    return {wanted} if wanted in ("picture", "sound") else learnt


def window_ranges(info: VideoInfo, shape: ChunkShape) -> list[range]:
    """Split a video's windows into the ranges that a build would extract."""
    return divide(shape.windows_within(0, info.duration_seconds), as_long_as(PIECE_WINDOWS, shape))


def predict(
    checkpoint: Checkpoint, footage: Footage, info: VideoInfo, labelers: Labelers, usable: set[Inputs]
) -> Iterator[WindowPrediction]:
    """Yield a prediction for each window of the video, in order."""
    shape = checkpoint.model.architecture.shape
    for window_range in window_ranges(info, shape):
        windows = read_windows(footage, info, window_range, shape=shape)
        found: Iterator[Choice]
        if usable == {"sound"}:
            found = (Choice(WindowFeatures(window.index, window.audio), None) for window in windows)
        else:
            shots = track_shots(
                (_WindowWithAnyAudio(each.index, each.frames, each.audio) for each in windows), labelers, shape=shape
            )
            found = itertools.chain.from_iterable(speakers(shot, speaker_check=False) for shot in shots)
        for choice in found:
            yield _predict_window(checkpoint, choice.features, None if choice.reason else choice.face_crop, usable)


def _predict_window(
    checkpoint: Checkpoint, features: WindowFeatures, face_crop: FaceCrop | None, usable: set[Inputs]
) -> WindowPrediction:
    model, device = checkpoint.model, checkpoint.model.mean_gaze.device
    no_face = None if face_crop or usable == {"sound"} else features.error or "speaker_unclear"
    audible = not Window(features.index, [], features.audio).audio_error
    present: dict[Inputs, bool] = {"both": bool(face_crop) and audible, "picture": bool(face_crop), "sound": audible}
    inputs = next((name for name in present if present[name] and name in usable), None)
    if inputs is None:
        return WindowPrediction(features.index, "none", no_face, None, np.full(6, np.nan), np.full(3, np.nan))
    video = audio = None
    if face_crop:
        architecture = model.architecture
        jpegs = face_crop.to_jpegs()[architecture.frame_span(architecture.shape.frames)]
        frames = decode_frames([jpegs], architecture.shape.crop_px, architecture.input_px)
        video = model.encode_video(torch.from_numpy(frames).to(device))
    if inputs != "picture":
        audio = model.encode_audio(torch.from_numpy(log_filterbank(to_int16(features.audio)))[None].to(device))
    head_pose, gaze = (part[0].cpu().numpy() for part in model.decode(model.fuse(video, audio)))
    if not checkpoint.knows_head_pose:
        head_pose[:] = np.nan
    return WindowPrediction(features.index, inputs, no_face, face_crop.crop_box if face_crop else None, head_pose, gaze)


def to_table(predictions: list[WindowPrediction], shape: ChunkShape) -> pa.Table:
    """Return a row for each prediction, at the time of its middle frame. What is not known is null."""
    head_pose, gaze = np.array([each.head_pose for each in predictions]), np.array([each.gaze for each in predictions])
    boxes = [each.crop_box or (np.nan,) * 4 for each in predictions]
    numbers = np.hstack([head_angles_deg(head_pose), gaze_angles_deg(gaze), head_pose, gaze, boxes]).astype(np.float32)
    columns = {
        "seconds": [
            round(shape.start_seconds(each.window) + shape.middle_frame / FRAME_RATE_HZ, 2) for each in predictions
        ],
        "inputs": [each.inputs for each in predictions],
        "no_face": pa.array([each.no_face for each in predictions], pa.string()),
    }
    return pa.table(
        columns | {name: pa.array(values, from_pandas=True) for name, values in zip(NUMBERS, numbers.T, strict=True)}
    )
