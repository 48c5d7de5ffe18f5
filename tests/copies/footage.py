"""Rows of rendered footage, with their own sound, and the changes that a re-upload makes."""

from functools import cache

import cv2
import numpy as np
import pyarrow as pa

from avgaze.pipeline.chunk import PAPER_SHAPE, SAMPLE_RATE_HZ
from avgaze.pipeline.corpus.columns import schema_for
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
    return (
        audio[: len(audio) // PAPER_SHAPE.samples * PAPER_SHAPE.samples]
        .reshape(-1, PAPER_SHAPE.samples)
        .astype(np.int16)
    )


@cache
def footage(video_id, scene, start=0.0, alter=unchanged, *, chunks=6, voice=None):
    """`voice` is another scene, whose sound replaces the scene's own."""
    jpegs = [rendered_jpeg(scene, start + (n + 0.5) * PAPER_SHAPE.seconds, alter) for n in range(chunks)]
    audio = pa.array(windows_of(render_audio(voice or scene), start)[:chunks].ravel())
    column = pa.FixedSizeListArray.from_arrays(audio, PAPER_SHAPE.samples)
    rows = video_rows(video_id, chunks, jpegs=jpegs)
    return rows.set_column(schema_for(7).get_field_index("audio"), schema_for(7).field("audio"), column)
