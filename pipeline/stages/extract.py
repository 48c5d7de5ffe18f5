"""The extract stage, which cuts unlabelled chunks from a stretch of one file. It runs in the CPU workers."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avgaze.pipeline.chunk import PAPER_SHAPE, Chunk, ChunkShape
from avgaze.pipeline.crops import small_jpeg
from avgaze.pipeline.execution.executor import Heartbeat, Models
from avgaze.pipeline.extract.active_speaker import Choice, speakers
from avgaze.pipeline.extract.shots import FaceCrop, WindowFeatures, track_shots
from avgaze.pipeline.extract.voice_tally import FOREIGN_REASONS
from avgaze.pipeline.quality.teacher_check import Trial
from avgaze.pipeline.sources.clips import Footage, Segment
from avgaze.pipeline.stages.dropped import DroppedWindows
from avgaze.pipeline.stages.label import Extracted, Labelled, label
from avgaze.pipeline.video.audio import to_int16
from avgaze.pipeline.video.container import VideoInfo, probe
from avgaze.pipeline.video.windows import read_windows

_FACE_GRID = 32


@dataclass(frozen=True)
class ExtractTask:
    """A job for the extract stage: one piece of a clip, which is a range of its windows."""

    footage: Footage
    info: VideoInfo
    video_id: str
    windows: range
    max_pose_std: float
    listed: Segment | None = None
    trial: Trial | None = None  # set while new teachers are being checked
    speaker_check: bool = True
    wanted: int | None = None  # labelling stops at this many stable chunks
    shape: ChunkShape = PAPER_SHAPE


def probe_job(path: Path, _: Models, heartbeat: Heartbeat) -> VideoInfo:
    """Probe a file as a worker's job, since even opening a bad file can hang or crash."""
    return probe(path, heartbeat)


def extract(piece: ExtractTask, models: Models, heartbeat: Heartbeat) -> Extracted:
    """Cut a chunk from each window of the piece in which one face clearly speaks, and count the others by reason."""
    chunks, dropped, continued = [], DroppedWindows(), None
    # A listed point holds for the segment's first frame, which mostly lies before the first whole window.
    first = math.floor((piece.listed.start_seconds + 0.02) / piece.shape.seconds) if piece.listed else math.inf
    tracked, unseen = range(int(min(first, piece.windows.start)), piece.windows.stop), len(piece.windows)
    windows = read_windows(piece.footage, piece.info, tracked, heartbeat, not piece.listed, piece.shape)
    for shot in track_shots(windows, models.tracking, piece.listed, piece.max_pose_std, piece.shape):
        for choice in speakers(shot, piece.speaker_check):
            features, face_crop = choice.features, choice.face_crop
            if features.index not in piece.windows:
                continue
            unseen -= 1
            if features.index == piece.windows[-1]:
                continued = features.continued  # it starts within this piece, so that a cut between the two is seen
            dropped.voices.own += not choice.reason
            dropped.voices.foreign += choice.reason in FOREIGN_REASONS
            if choice.reason or not face_crop:
                dropped.by_reason[reason := choice.reason or "face_lost"] += 1
                if reason not in dropped.examples and (jpeg := _example(choice)):
                    dropped.add_example(reason, piece.shape.start_seconds(features.index), jpeg)
            elif not face_crop.to_jpegs():
                dropped.add_unstable(face_crop.rough_pose_std)
            else:
                chunks.append(_chunk(piece, features, face_crop, choice.av_score))
                if not choice.is_sure:
                    dropped.voices.unsure.add(chunks[-1].chunk_id)
    dropped.by_reason.update({"speaker_gone": unseen} if unseen else {})
    return Extracted(chunks, dropped, piece.max_pose_std, piece.trial, piece.wanted, continued, piece.shape)


def extract_and_label(piece: ExtractTask, models: Models, heartbeat: Heartbeat = lambda: None) -> Labelled:
    """Run both stages in one worker, for labelers that need no GPU."""
    return label([extract(piece, models, heartbeat)], models, heartbeat)[0]


def _example(choice: Choice) -> bytes | None:
    """A small picture of a dropped window, for the report."""
    crop = choice.face_crop.middle_image() if choice.face_crop else None
    picture = choice.features.preview if crop is None else crop
    return None if picture is None else small_jpeg(picture)


def _chunk(piece: ExtractTask, features: WindowFeatures, face_crop: FaceCrop, av_score: float) -> Chunk:
    x0, y0, x1, y1 = face_crop.crop_box
    width, height = face_crop.frame_size_px
    # The face is named by its cell on a coarse grid, which does not hang on the order of detections.
    column, row = np.clip([(x0 + x1) / 2 / width * _FACE_GRID, (y0 + y1) / 2 / height * _FACE_GRID], 0, _FACE_GRID - 1)
    start_seconds = piece.shape.start_seconds(features.index)
    return Chunk(
        chunk_id=f"{piece.video_id}_{round(start_seconds * 1000):08d}_x{int(column):02d}y{int(row):02d}",
        video_id=piece.video_id,
        source=piece.footage.source,
        start_seconds=start_seconds,
        crop_box=tuple(np.array(face_crop.crop_box, np.float32).tolist()),  # as a relabel will read it
        padded_share=face_crop.padded_share,
        jpegs=face_crop.to_jpegs(),
        audio=to_int16(features.audio),
        av_score=av_score,
    )
