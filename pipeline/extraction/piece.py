"""A worker's unit of work: a stretch of one file in, rows and counts out."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from labelers.labelling import find_landmarks
from labelers.roles import Labelers
from pipeline.chunk import Chunk, Labels
from pipeline.chunk_labelling import BATCH_CHUNKS, label_if_stable
from pipeline.corpus.columns import to_table
from pipeline.corpus.manifest import POSE_STD_BIN, POSE_STD_LAST_BIN
from pipeline.crops import decode_jpeg
from pipeline.extraction.casting import speakers
from pipeline.extraction.shots import Moment, Sighting, watch
from pipeline.sources.clips import Footage, Segment
from pipeline.teacher_trial import Sample, Trial
from pipeline.video.container import VideoInfo, probe
from pipeline.video.sound import to_int16
from pipeline.video.windows import read_windows, window_start_seconds

PIECE_WINDOWS = 200  # 56 s: bounds a worker's memory and what a kill can lose

_FACE_GRID = 32
_TRIAL_CHUNKS = 96


@dataclass(frozen=True)
class Piece:
    footage: Footage
    info: VideoInfo
    video_id: str
    windows: range
    max_pose_std: float
    listed: Segment | None = None
    trial: Trial | None = None  # set while new teachers are being checked


@dataclass
class Harvest:
    rows: pa.Table
    windows_dropped: Counter[str] = field(default_factory=Counter)
    unstable_pose_std: Counter[int] = field(default_factory=Counter)
    trial_samples: list[Sample] = field(default_factory=list)


def survey(path: Path, _: Labelers, beat: Callable[[], None]) -> VideoInfo:
    """`probe` as a worker's job, since even opening a bad file can hang or crash."""
    return probe(path, beat)


def harvest(piece: Piece, labelers: Labelers, beat: Callable[[], None] = lambda: None) -> Harvest:
    """Every window of the piece becomes a row or is counted under one reason."""
    result, tables = Harvest(to_table([], [])), []
    # A listed point holds for the segment's first frame, which mostly lies in the window before the first whole one.
    starts_early = piece.listed and piece.listed.start_seconds < window_start_seconds(piece.windows.start) - 0.02
    watched = range(piece.windows.start - bool(starts_early), piece.windows.stop)
    unwatched = len(piece.windows)
    for shot in watch(read_windows(piece.footage, piece.info, watched, beat), labelers, piece.listed):
        spoken = []
        for moment, sighting, av_score in speakers(shot):
            if moment.index not in piece.windows:
                continue
            unwatched -= 1
            if sighting:
                spoken.append(_chunk(piece, moment, sighting, av_score))
            else:
                result.windows_dropped[moment.fault or "speaker_unclear"] += 1
        for at in range(0, len(spoken), BATCH_CHUNKS):
            beat()
            chunks = spoken[at : at + BATCH_CHUNKS]
            faces = find_landmarks(labelers, [list(map(decode_jpeg, chunk.jpegs)) for chunk in chunks])
            found = [all(face.found for face in seven) for seven in faces]
            result.windows_dropped["face_lost"] += found.count(False)
            chunks, faces = list(itertools.compress(chunks, found)), list(itertools.compress(faces, found))
            labels = label_if_stable(labelers, [chunk.jpegs for chunk in chunks], faces, piece.max_pose_std)
            if piece.trial and len(result.trial_samples) < _TRIAL_CHUNKS:
                result.trial_samples += piece.trial.sample(labelers, [chunk.jpegs for chunk in chunks], faces)
            kept = [(chunk, one) for chunk, one in zip(chunks, labels, strict=True) if isinstance(one, Labels)]
            tables.append(to_table([chunk for chunk, _ in kept], [one for _, one in kept]))
            for spread in (one for one in labels if not isinstance(one, Labels)):
                result.windows_dropped["face_lost" if math.isnan(spread) else "unstable"] += 1
                if not math.isnan(spread):
                    result.unstable_pose_std[min(int(spread / POSE_STD_BIN), POSE_STD_LAST_BIN)] += 1
    result.windows_dropped += Counter(speaker_gone=unwatched)
    result.rows = pa.concat_tables([result.rows, *tables])
    return result


def _chunk(piece: Piece, moment: Moment, sighting: Sighting, av_score: float) -> Chunk:
    x0, y0, x1, y1 = sighting.crop_box
    width, height = sighting.frame_size_px
    # The face is named by its cell on a coarse grid, which does not hang on the order of detections.
    column, row = np.clip([(x0 + x1) / 2 / width * _FACE_GRID, (y0 + y1) / 2 / height * _FACE_GRID], 0, _FACE_GRID - 1)
    start_seconds = window_start_seconds(moment.index)
    return Chunk(
        chunk_id=f"{piece.video_id}_{round(start_seconds * 1000):08d}_x{int(column):02d}y{int(row):02d}",
        video_id=piece.video_id,
        source=piece.footage.source,
        start_seconds=start_seconds,
        crop_box=sighting.crop_box,
        padded_share=sighting.padded_share,
        jpegs=sighting.jpegs,
        audio=to_int16(moment.sound),
        av_score=av_score,
    )
