"""The report's warnings about whatever would spoil training."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from avgaze.pipeline.copies.reuploads import Reupload
from avgaze.pipeline.corpus.manifest import SPLITS, Version
from avgaze.pipeline.quality.report.stats import TURNED_YAW_DEG, CorpusStats

_FEW_VIDEOS = 3
_HEAVY_TIMES_MEDIAN = 5
_LEAST_TURNED_SHARE = 0.05


class QualityWarning(NamedTuple):
    """A problem that the report found, with advice on it."""

    finding: str
    advice: str
    section: str  # the part of the page that shows it


def quality_warnings(version: Version, stats: CorpusStats, reuploads: Sequence[Reupload]) -> Iterator[QualityWarning]:
    """Yield a warning for each problem of this version that would spoil training."""
    if not len(stats):
        yield QualityWarning("This version has no chunks.", "The funnel says where the clips were lost.", "funnel")
        return
    if version.held_back:
        yield QualityWarning("This version was held back.", version.held_back, "labelers")
    if copies := sum(pair.same_audio for pair in reuploads):
        yield QualityWarning(
            f"{_pairs_that_look(copies)} like the same footage in different splits.",
            "The sound is the same too, so scores on those splits will be too good. "
            "Run avgaze repair, which moves the copies into one split.",
            "reuploads",
        )
    if alike := len(reuploads) - copies:
        yield QualityWarning(
            f"{_pairs_that_look(alike)} alike across splits, but no shared sound was found.",
            "If the pictures show one person, scores may be too good. Remove one of such a pair with avgaze forget.",
            "reuploads",
        )
    if empty := [split for split in SPLITS if not any(shard.chunks for shard in version.shards_of(split))]:
        yield QualityWarning(
            f"The {' and '.join(empty)} {'split is' if len(empty) == 1 else 'splits are'} empty.",
            "Whole videos are hashed into splits, 80/10/10, so add more videos.",
            "videos",
        )
    if heavy := _dominant([video.chunks for video in stats.videos]):
        videos = "One video gives" if len(heavy) == 1 else f"{len(heavy):,} videos give"
        yield QualityWarning(
            f"{videos} {sum(heavy) / len(stats):.0%} of the chunks.",
            "A model will learn those faces. Add videos, or build anew with --chunks-per-video.",
            "videos",
        )
    if stats.measured_share < 0.5:
        yield QualityWarning(
            f"In {1 - stats.measured_share:.0%} of the chunks, gaze is only the head's direction.",
            "The eyes were shut, hidden or too small. Use closer footage, or relabel with another gaze labeler.",
            "directions",
        )
    if stats.turned_share < _LEAST_TURNED_SHARE:
        yield QualityWarning(
            f"{stats.turned_share:.1%} of the heads are turned by more than {TURNED_YAW_DEG}°.",
            "A model will be weak on turned heads. Add footage of them; --balance favours them within a quota.",
            "directions",
        )


def _pairs_that_look(count: int) -> str:
    return "One pair of videos looks" if count == 1 else f"{count:,} pairs of videos look"


def _dominant(counts: list[int]) -> list[int]:
    """Of chunk counts, largest first: a handful that make up half, or outliers that make up a quarter."""
    for few in range(1, _FEW_VIDEOS + 1):
        if sum(counts[:few]) > sum(counts) / 2:
            return counts[:few]
    limit = _HEAVY_TIMES_MEDIAN * statistics.median(counts)
    heavy = [count for count in counts if count > limit]
    return heavy if sum(heavy) > sum(counts) / 4 else []
