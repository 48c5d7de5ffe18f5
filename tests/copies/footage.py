"""Rows of rendered footage, with their own sound, and the changes that a re-upload makes."""

from functools import cache

import cv2
import numpy as np
import pyarrow as pa

from avgaze.pipeline.chunk import CHUNK_SAMPLES, CHUNK_SECONDS, SAMPLE_RATE_HZ
from avgaze.pipeline.corpus.columns import SCHEMA
from avgaze.pipeline.rendering import demo_scenes, render_audio
from tests.made_corpora import rendered_jpeg, video_rows

SCENES = demo_scenes()


def unchanged(frame):
    return frame


def compressed(frame):
    small = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.imdecode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)


def windows_of(audio, start_seconds=0.0):
    audio = audio[round(start_seconds * SAMPLE_RATE_HZ) :]
    return audio[: len(audio) // CHUNK_SAMPLES * CHUNK_SAMPLES].reshape(-1, CHUNK_SAMPLES).astype(np.int16)


@cache
def footage(video_id, scene, start=0.0, alter=unchanged, *, chunks=6, voice=None):
    """`voice` is another scene, whose sound replaces the scene's own."""
    jpegs = [rendered_jpeg(scene, start + (n + 0.5) * CHUNK_SECONDS, alter) for n in range(chunks)]
    audio = pa.array(windows_of(render_audio(voice or scene), start)[:chunks].ravel())
    column = pa.FixedSizeListArray.from_arrays(audio, CHUNK_SAMPLES)
    rows = video_rows(video_id, chunks, jpegs=jpegs)
    return rows.set_column(SCHEMA.get_field_index("audio"), SCHEMA.field("audio"), column)
