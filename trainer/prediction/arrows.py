"""The video again, at 25 frames/s, with each prediction drawn on its window's frames."""

from collections.abc import Callable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from avgaze.labelers.faces import Image
from avgaze.pipeline.chunk import FRAME_RATE_HZ, SAMPLE_RATE_HZ, ChunkShape
from avgaze.pipeline.drawing import draw_labels
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.video.audio import to_int16
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import Window, read_windows
from avgaze.trainer.prediction.inference import WindowPrediction, window_ranges
from avgaze.trainer.prediction.outputs import ARROWS_COMMENT

_MAX_SIDE_PX = 1280


def write_arrows(
    footage: Footage,
    info: VideoInfo,
    shape: ChunkShape,
    predictions: list[WindowPrediction],
    path: Path,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Write the video with the predictions drawn on it, as H.264 in an MP4 with the audio that the model got."""

    def windows() -> Iterator[Window]:
        for window_range in window_ranges(info, shape):
            yield from read_windows(footage, info, window_range, shape=shape)

    first = next((frame for window in windows() for frame in window.frames if frame), None)
    if first is None:
        raise ClipError("damaged", "it has no picture to draw on")
    shrink = max(1.0, max(first.size_px) / _MAX_SIDE_PX)
    width, height = (2 * max(1, round(side / shrink / 2)) for side in first.size_px)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = ARROWS_COMMENT
        video = container.add_stream("libx264", FRAME_RATE_HZ, {"preset": "veryfast"}, width=width, height=height)
        video.codec_context.colorspace = 6  # BT.601, which the conversion uses; untagged HD is shown as BT.709
        audio = container.add_stream("aac", SAMPLE_RATE_HZ, layout="mono")
        shown = first
        for window, prediction in zip(windows(), predictions, strict=True):
            for slot, decoded in enumerate(window.frames):
                shown = decoded or shown
                scale = max(shown.size_px[0] / width, shown.size_px[1] / height)
                image = shown.view((0, 0, width * scale, height * scale), width, height)
                frame = av.VideoFrame.from_ndarray(_drawn(image, prediction, scale), "rgb24")
                frame.pts = window.index * shape.frames + slot
                container.mux(video.encode(frame))
            samples = av.AudioFrame.from_ndarray(to_int16(window.audio)[None], "s16", "mono")
            samples.sample_rate, samples.pts = SAMPLE_RATE_HZ, window.index * shape.samples
            container.mux(audio.encode(samples))
            advance(1)
        container.mux(video.encode() + audio.encode())


def _drawn(image: Image, prediction: WindowPrediction, scale: float) -> Image:
    if prediction.inputs == "none":
        return image
    if prediction.crop_box:
        left, top, right, _ = (round(edge / scale) for edge in prediction.crop_box)
        side = max(right - left, 2)
    else:  # a prediction from sound belongs to no face, so it gets a dark corner
        left, top, side = 0, 0, max(min(image.shape[:2]) // 3, 2)
        image[:side, :side] //= 4
        cv2.putText(image, "from sound", (side // 16, side // 7), cv2.FONT_HERSHEY_SIMPLEX, side / 240, (255, 255, 255))
    place = np.array([[1.0, 0, left], [0, 1.0, top]])
    crop = cv2.warpAffine(image, place, (side, side), flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    crop = draw_labels(
        np.asarray(crop, np.uint8), prediction.head_pose, prediction.gaze, gaze_measured=prediction.inputs != "sound"
    )
    cv2.warpAffine(crop, place, image.shape[1::-1], image, cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)
    return image
