"""A worker's unit of work: a stretch of one file in, rows and counts out."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from labelers.roles import Labelers
from pipeline.chunk import Chunk, Labels
from pipeline.chunk_labelling import BATCH_CHUNKS, label_if_stable
from pipeline.corpus.columns import to_table
from pipeline.corpus.manifest import POSE_STD_BIN, POSE_STD_LAST_BIN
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

    def count_unstable(self, pose_std: float) -> None:
        self.windows_dropped["unstable"] += 1
        self.unstable_pose_std[min(int(pose_std / POSE_STD_BIN), POSE_STD_LAST_BIN)] += 1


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
    windows = read_windows(piece.footage, piece.info, watched, beat, only_heard=not piece.listed)
    for shot in watch(windows, labelers, piece.listed, piece.max_pose_std):
        spoken = []
        for moment, sighting, av_score in speakers(shot):
            if moment.index not in piece.windows:
                continue
            unwatched -= 1
            if sighting and not sighting.jpegs:
                result.count_unstable(sighting.rough_pose_std)
            elif sighting:
                spoken.append(_chunk(piece, moment, sighting, av_score))
            else:
                result.windows_dropped[moment.fault or "speaker_unclear"] += 1
        for at in range(0, len(spoken), BATCH_CHUNKS):
            beat()
            tables.append(_label(piece, spoken[at : at + BATCH_CHUNKS], labelers, result))
    result.windows_dropped += Counter(speaker_gone=unwatched)
    result.rows = pa.concat_tables([result.rows, *tables])
    return result


def _label(piece: Piece, chunks: list[Chunk], labelers: Labelers, counts: Harvest) -> pa.Table:
    """The rows of the stable chunks. The others are counted."""
    if piece.trial and len(counts.trial_samples) < _TRIAL_CHUNKS:
        counts.trial_samples += piece.trial.sample(labelers, [chunk.jpegs for chunk in chunks])
    kept, labels = [], []
    for chunk, result in zip(chunks, label_if_stable(labelers, chunks, piece.max_pose_std), strict=True):
        if isinstance(result, Labels):
            kept.append(chunk)
            labels.append(result)
        elif math.isnan(result):
            counts.windows_dropped["face_lost"] += 1
        else:
            counts.count_unstable(result)
    return to_table(kept, labels)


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
        crop_box=tuple(np.array(sighting.crop_box, np.float32).tolist()),  # as a relabel will read it
        padded_share=sighting.padded_share,
        jpegs=sighting.jpegs,
        audio=to_int16(moment.sound),
        av_score=av_score,
    )
