"""A worker's unit of work: a stretch of one file in, rows and counts out."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import Chunk, Labels
from avgaze.pipeline.corpus.columns import to_table
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, POSE_STD_LAST_BIN
from avgaze.pipeline.extract.active_speaker import speakers
from avgaze.pipeline.extract.shots import FaceCrop, WindowFeatures, track_shots
from avgaze.pipeline.quality.teacher_check import Sample, Trial
from avgaze.pipeline.sources.clips import Footage, Segment
from avgaze.pipeline.stages.label import BATCH_CHUNKS, label_if_stable
from avgaze.pipeline.video.audio import to_int16
from avgaze.pipeline.video.container import VideoInfo, probe
from avgaze.pipeline.video.windows import read_windows, window_start_seconds

PIECE_WINDOWS = 200  # 56 s: bounds a worker's memory and what a kill can lose

_FACE_GRID = 32
_TRIAL_CHUNKS = 96


@dataclass(frozen=True)
class ExtractTask:
    footage: Footage
    info: VideoInfo
    video_id: str
    windows: range
    max_pose_std: float
    listed: Segment | None = None
    trial: Trial | None = None  # set while new teachers are being checked


@dataclass
class ExtractResult:
    rows: pa.Table
    windows_dropped: Counter[str] = field(default_factory=Counter)
    unstable_pose_std: Counter[int] = field(default_factory=Counter)
    trial_samples: list[Sample] = field(default_factory=list)

    def count_unstable(self, pose_std: float) -> None:
        self.windows_dropped["unstable"] += 1
        self.unstable_pose_std[min(int(pose_std / POSE_STD_BIN), POSE_STD_LAST_BIN)] += 1


def probe_job(path: Path, _: Labelers, heartbeat: Callable[[], None]) -> VideoInfo:
    """`probe` as a worker's job, since even opening a bad file can hang or crash."""
    return probe(path, heartbeat)


def extract_chunks(
    piece: ExtractTask, labelers: Labelers, heartbeat: Callable[[], None] = lambda: None
) -> ExtractResult:
    """Every window of the piece becomes a row or is counted under one reason."""
    result, tables = ExtractResult(to_table([], [])), []
    # A listed point holds for the segment's first frame, which mostly lies in the window before the first whole one.
    starts_early = piece.listed and piece.listed.start_seconds < window_start_seconds(piece.windows.start) - 0.02
    watched = range(piece.windows.start - bool(starts_early), piece.windows.stop)
    unwatched = len(piece.windows)
    windows = read_windows(piece.footage, piece.info, watched, heartbeat, only_heard=not piece.listed)
    for shot in track_shots(windows, labelers, piece.listed, piece.max_pose_std):
        spoken = []
        for features, face_crop, av_score in speakers(shot):
            if features.index not in piece.windows:
                continue
            unwatched -= 1
            if face_crop and not face_crop.jpegs:
                result.count_unstable(face_crop.rough_pose_std)
            elif face_crop:
                spoken.append(_chunk(piece, features, face_crop, av_score))
            else:
                result.windows_dropped[features.error or "speaker_unclear"] += 1
        for at in range(0, len(spoken), BATCH_CHUNKS):
            heartbeat()
            tables.append(_label(piece, spoken[at : at + BATCH_CHUNKS], labelers, result))
    result.windows_dropped += Counter(speaker_gone=unwatched)
    result.rows = pa.concat_tables([result.rows, *tables])
    return result


def _label(piece: ExtractTask, chunks: list[Chunk], labelers: Labelers, counts: ExtractResult) -> pa.Table:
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


def _chunk(piece: ExtractTask, features: WindowFeatures, face_crop: FaceCrop, av_score: float) -> Chunk:
    x0, y0, x1, y1 = face_crop.crop_box
    width, height = face_crop.frame_size_px
    # The face is named by its cell on a coarse grid, which does not hang on the order of detections.
    column, row = np.clip([(x0 + x1) / 2 / width * _FACE_GRID, (y0 + y1) / 2 / height * _FACE_GRID], 0, _FACE_GRID - 1)
    start_seconds = window_start_seconds(features.index)
    return Chunk(
        chunk_id=f"{piece.video_id}_{round(start_seconds * 1000):08d}_x{int(column):02d}y{int(row):02d}",
        video_id=piece.video_id,
        source=piece.footage.source,
        start_seconds=start_seconds,
        crop_box=tuple(np.array(face_crop.crop_box, np.float32).tolist()),  # as a relabel will read it
        padded_share=face_crop.padded_share,
        jpegs=face_crop.jpegs,
        audio=to_int16(features.audio),
        av_score=av_score,
    )
