"""What other stability limits would keep, for the report's slider."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from avgaze.labelers.faces import Floats
from avgaze.pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, Manifest
from avgaze.pipeline.corpus.splits import recording_of
from avgaze.pipeline.settings import DEFAULT_CHUNKS_PER_LISTED_VIDEO


class Limit(NamedTuple):
    """What a version would hold under one value of `--max-pose-std`."""

    max_pose_std: float
    kept: int  # of its chunks
    taken_back: int  # at most, of those that it set aside
    added: int | None  # by a build, within the quotas; None without a ledger


def try_limits(
    manifest: Manifest, own: float, kept: Floats, aside: Floats, records: Collection[ClipRecord], bins: int
) -> list[Limit]:
    """Try the edges of a histogram's bins, and the version's `own` limit. `kept` and `aside` are chunks' pose_std."""
    limits = np.unique([*(round(step * POSE_STD_BIN, 6) for step in range(1, bins)), own])
    added = _added_by_a_build(manifest, records, limits).tolist() if manifest.ledger else [None] * len(limits)
    aside = aside[aside > own]  # the others show no face, and no limit takes them back
    return [
        Limit(limit, len(kept) if limit >= own else int((kept <= limit).sum()), int((aside <= limit).sum()), more)
        for limit, more in zip(limits.tolist(), added, strict=True)
    ]


def _added_by_a_build(manifest: Manifest, records: Collection[ClipRecord], limits: Floats) -> np.ndarray:
    """For each limit, the dropped windows that would pass it and for which their recording's quota has room."""
    by_recording = defaultdict(list)
    for record in records:
        by_recording[recording_of(record)].append(record)
    total, edges = np.zeros(len(limits), int), np.round(limits / POSE_STD_BIN, 6)
    for clips in by_recording.values():
        passing = np.zeros(len(limits), int)
        for clip in (clip for clip in clips if clip.unstable_pose_std and clip.outcome != SPLIT_CONFLICT):
            steps, counts = np.array(list(clip.unstable_pose_std.items())).T
            passing += (steps + 1 <= edges[:, None]) @ counts * (limits > (clip.max_pose_std or 0))
        is_listed = any(clip.host or clip.file_digest for clip in clips)
        quota = manifest.recipe.chunks_per_video or (DEFAULT_CHUNKS_PER_LISTED_VIDEO if is_listed else None)
        total += passing.clip(max=max(0, quota - sum(clip.chunks for clip in clips))) if quota else passing
    return total
