"""Clips whose every picture and stretch of sound tells its own time."""

import subprocess

import av
import imageio_ffmpeg
import numpy as np
from scipy.signal import correlate

from avgaze.pipeline.sources.clips import Segment

SECONDS = 24
RATE = 48000
BITS = 10
VP9 = ("-c:v", "libvpx-vp9", "-deadline", "realtime", "-cpu-used", "8", "-c:a", "libopus")
H264 = ("-c:v", "libx264", "-preset", "veryfast", "-sc_threshold", "0", "-c:a", "aac", "-aac_coder", "fast")


def segment(video_id, start, end):
    return Segment(video_id, start, end, (0.5, 0.5), 1)


def ffmpeg(*arguments, feed=None):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(command, input=feed or b"", check=True)


def sweep(times):
    return 0.4 * np.sin(2 * np.pi * (300 * times + 100 * times**2))


def write_clock(path, fps, *encoding):
    """The frame's number as black and white bars, a rising tone, and a keyframe every five seconds."""
    audio = path.with_suffix(".f32")
    sweep(np.arange(SECONDS * RATE) / RATE).astype("<f4").tofile(audio)
    bits = np.arange(round(SECONDS * fps))[:, None] >> np.arange(BITS) & 1
    frames = (bits * 255).astype(np.uint8).repeat(16, axis=1)[:, None].repeat(32, axis=1)
    ffmpeg(
        *("-f", "rawvideo", "-pix_fmt", "gray", "-s", f"{16 * BITS}x32", "-r", fps, "-i", "-"),
        *("-f", "f32le", "-ar", RATE, "-i", audio, "-pix_fmt", "yuv420p", "-g", round(5 * fps), *encoding, path),
        feed=frames.tobytes(),
    )
    audio.unlink()


def clock_errors(footage, wanted, fps):
    """The worst error of the pictures' times and the sound's error, in seconds. Fails if a picture is missing."""
    with av.open(footage.path) as container:
        shift = footage.offset_seconds - min(float(s.start_time * s.time_base) for s in container.streams)
        frames = [frame for packet in container.demux() for frame in packet.decode()]
    shown = {}
    for frame in frames:
        if isinstance(frame, av.VideoFrame):
            bars = frame.to_ndarray(format="gray")[16, 8::16] > 128
            shown[int(bars @ (1 << np.arange(BITS)))] = frame.time + shift
    numbers = range(int(wanted.start_seconds * fps), int(min(wanted.end_seconds, SECONDS) * fps))
    picture = max(abs(shown[number] - number / fps) for number in numbers)
    sounds = [f for f in frames if isinstance(f, av.AudioFrame) and f.time + shift >= wanted.start_seconds]
    heard = np.concatenate([frame.to_ndarray()[0] for frame in sounds])[: 2 * RATE]
    lag = correlate(sweep(np.arange(-RATE, len(heard) + RATE) / RATE + sounds[0].time + shift), heard, "valid")
    return picture, abs(int(lag.argmax()) / RATE - 1)
