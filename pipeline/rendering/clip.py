"""A scene as a video file."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import ffmpeg
import imageio_ffmpeg
import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Image
from avgaze.pipeline.chunk import SAMPLE_RATE_HZ
from avgaze.pipeline.rendering.audio import render_audio
from avgaze.pipeline.rendering.frame import render_frame
from avgaze.pipeline.rendering.scene import Scene


def render_clip(
    scene: Scene,
    path: Path,
    *,
    frame_at: Callable[[Scene, float], Image] = render_frame,
    audio: NDArray[np.int16] | None = None,
) -> Path:
    """Write H.264 and AAC; a scene always gives the same bytes. `frame_at` and `audio` replace the scene's own."""
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "audio.pcm")
        (render_audio(scene) if audio is None else audio).astype("<i2").tofile(samples)
        video_in = ffmpeg.input("pipe:", f="rawvideo", pix_fmt="rgb24", s="{}x{}".format(*scene.size_px), r=scene.fps)
        audio_in = ffmpeg.input(str(samples), f="s16le", ar=SAMPLE_RATE_HZ, ac=1)
        encoding = {"vcodec": "libx264", "preset": "superfast", "crf": 18, "pix_fmt": "yuv420p", "acodec": "aac"}
        command = ffmpeg.output(video_in, audio_in, f"file:{path}", threads=1, fflags="+bitexact", **encoding)
        with command.global_args("-v", "error").run_async(
            imageio_ffmpeg.get_ffmpeg_exe(), pipe_stdin=True, pipe_stderr=True, overwrite_output=True
        ) as encoder:
            try:
                for index in range(round(scene.seconds * scene.fps)):
                    encoder.stdin.write(frame_at(scene, index / scene.fps).tobytes())
            except BrokenPipeError:
                pass  # ffmpeg's own words follow
            _, complaint = encoder.communicate()
    if encoder.returncode:
        raise OSError(f"ffmpeg could not write {path}: {complaint.decode(errors='replace').strip()}")
    return path
