"""The video again, at 25 frames/s, with each answer drawn on its seven frames."""

from collections.abc import Callable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from avgaze.labelers.faces import Image
from avgaze.pipeline.chunk import CHUNK_SAMPLES, FRAME_RATE_HZ, FRAMES, SAMPLE_RATE_HZ
from avgaze.pipeline.drawing import draw_labels
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.video.audio import to_int16
from avgaze.pipeline.video.container import VideoInfo
from avgaze.pipeline.video.windows import Window, read_windows
from avgaze.trainer.prediction.answers import Answer, pieces
from avgaze.trainer.prediction.outputs import ARROWS_COMMENT

_MAX_SIDE_PX = 1280


def write_arrows(
    footage: Footage,
    info: VideoInfo,
    answers: list[Answer],
    path: Path,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """An MP4 with H.264 and the sound that the model heard."""

    def windows() -> Iterator[Window]:
        for piece in pieces(info):
            yield from read_windows(footage, info, piece)

    first = next((picture for window in windows() for picture in window.frames if picture), None)
    if first is None:
        raise ClipError("damaged", "it has no picture to draw on")
    shrink = max(1.0, max(first.size_px) / _MAX_SIDE_PX)
    width, height = (2 * max(1, round(side / shrink / 2)) for side in first.size_px)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = ARROWS_COMMENT
        video = container.add_stream("libx264", FRAME_RATE_HZ, {"preset": "veryfast"}, width=width, height=height)
        audio = container.add_stream("aac", SAMPLE_RATE_HZ, layout="mono")
        shown = first
        for window, answer in zip(windows(), answers, strict=True):
            for slot, picture in enumerate(window.frames):
                shown = picture or shown
                scale = max(shown.size_px[0] / width, shown.size_px[1] / height)
                image = shown.view((0, 0, width * scale, height * scale), width, height)
                frame = av.VideoFrame.from_ndarray(_drawn(image, answer, scale), "rgb24")
                frame.pts = window.index * FRAMES + slot
                container.mux(video.encode(frame))
            sound = av.AudioFrame.from_ndarray(to_int16(window.audio)[None], "s16", "mono")
            sound.sample_rate, sound.pts = SAMPLE_RATE_HZ, window.index * CHUNK_SAMPLES
            container.mux(audio.encode(sound))
            advance(1)
        container.mux(video.encode() + audio.encode())


def _drawn(image: Image, answer: Answer, scale: float) -> Image:
    if answer.inputs == "none":
        return image
    if answer.crop_box:
        left, top, right, _ = (round(edge / scale) for edge in answer.crop_box)
        side = max(right - left, 2)
    else:  # an answer from sound belongs to no face, so it gets a dark corner
        left, top, side = 0, 0, max(min(image.shape[:2]) // 3, 2)
        image[:side, :side] //= 4
        cv2.putText(image, "from sound", (side // 16, side // 7), cv2.FONT_HERSHEY_SIMPLEX, side / 240, (255, 255, 255))
    place = np.array([[1.0, 0, left], [0, 1.0, top]])
    crop = cv2.warpAffine(image, place, (side, side), flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    crop = draw_labels(
        np.asarray(crop, np.uint8), answer.head_pose, answer.gaze, gaze_measured=answer.inputs != "sound"
    )
    cv2.warpAffine(crop, place, image.shape[1::-1], image, cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)
    return image
