"""Reading the few numbers about each chunk that the report is drawn from."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg
from avgaze.pipeline.corpus.columns import middle_of, to_numpy
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Version
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot

TURNED_YAW_DEG = 30

_COLUMNS = [
    *("chunk_id", "video_id", "source", "start_seconds", "crop_box", "av_score"),
    *("head_pose", "gaze", "gaze_measured", "confidence", "gaze_confidence", "pose_std"),
]


@dataclass(frozen=True)
class Video:
    """One video of a version, with its number of chunks."""

    video_id: str
    source: str
    split: str
    chunks: int


@dataclass(frozen=True)
class CorpusStats:
    """The report's numbers, with one entry for each chunk of the three splits. Labels are the target frame's."""

    places: list[tuple[Shard, int]]  # the shard, and the row in it
    chunk_ids: list[str]
    video_ids: list[str]
    sources: list[str]
    start_seconds: Floats
    head_deg: Floats  # pitch, yaw, roll
    gaze_deg: Floats  # pitch, yaw
    gaze_measured: NDArray[np.bool_]
    face_px: Floats  # brow to chin, in the source frame
    confidence: Floats
    gaze_confidence: Floats  # NaN where there is none
    av_score: Floats
    pose_std: Floats

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def videos(self) -> list[Video]:
        """The videos, with those that have most chunks first."""
        row_of = {video_id: row for row, video_id in enumerate(self.video_ids)}
        return [
            Video(video_id, self.sources[row_of[video_id]], self.places[row_of[video_id]][0].split, chunks)
            for video_id, chunks in Counter(self.video_ids).most_common()
        ]

    @property
    def turned_share(self) -> float:
        return float((np.abs(self.head_deg[:, 1]) > TURNED_YAW_DEG).sum() / max(len(self), 1))

    @property
    def measured_share(self) -> float:
        return float(self.gaze_measured.sum() / max(len(self), 1))


def corpus_stats(corpus: Snapshot, version: Version) -> CorpusStats:
    """Read the report's numbers from a version's shards."""
    shards = [shard for split in SPLITS for shard in version.shards_of(split)]
    table = read_columns(corpus, shards, _COLUMNS)
    boxes = to_numpy(table, "crop_box")
    return CorpusStats(
        places=[(shard, row) for shard in shards for row in range(shard.chunks)],
        chunk_ids=table["chunk_id"].to_pylist(),
        video_ids=table["video_id"].to_pylist(),
        sources=table["source"].to_pylist(),
        start_seconds=to_numpy(table, "start_seconds"),
        head_deg=head_angles_deg(middle_of(table, "head_pose")),
        gaze_deg=gaze_angles_deg(middle_of(table, "gaze")),
        gaze_measured=middle_of(table, "gaze_measured"),
        face_px=(boxes[:, 2] - boxes[:, 0]) / 2,
        confidence=to_numpy(table, "confidence"),
        gaze_confidence=to_numpy(table, "gaze_confidence"),
        av_score=to_numpy(table, "av_score"),
        pose_std=to_numpy(table, "pose_std"),
    )
