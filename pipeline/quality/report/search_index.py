"""The chunks, videos and lost clips that the page's script searches, in a form that is small as JSON."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from avgaze.labelers.faces import Floats
from avgaze.pipeline.corpus.ledger import DONE, ClipRecord
from avgaze.pipeline.quality.report.stats import CorpusStats

_DETAIL_LETTERS = 400


def chunk_index(stats: CorpusStats) -> dict[str, Any]:
    """List the videos, largest first, and each column of the chunks by row. A missing number is None."""
    numbers = {video.video_id: number for number, video in enumerate(stats.videos)}
    return {
        "videos": [(video.video_id, video.source, video.split) for video in stats.videos],
        "id": stats.chunk_ids,
        "video": [numbers[video_id] for video_id in stats.video_ids],
        "start_seconds": _rounded(stats.start_seconds, 2),
        "pitch_deg": _rounded(stats.head_deg[:, 0], 0),
        "yaw_deg": _rounded(stats.head_deg[:, 1], 0),
        "confidence": _rounded(stats.confidence, 2),
        "gaze_confidence": _rounded(stats.gaze_confidence, 2),
        "av_score": _rounded(stats.av_score, 2),
    }


def lost_clips(records: Iterable[ClipRecord]) -> list[tuple[str, str, str, int, str]]:
    """List the source, video, outcome, number of clips and error of each record that is not `done`."""
    return [
        (record.source, record.video_id or "", record.outcome, record.clips, record.detail[:_DETAIL_LETTERS])
        for record in records
        if record.outcome != DONE
    ]


def _rounded(values: Floats, decimals: int) -> list[float | None]:
    rounded = np.asarray(values, float).round(decimals).tolist()
    return [(value if decimals else int(value)) if math.isfinite(value) else None for value in rounded]
