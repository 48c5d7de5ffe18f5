"""Recordings that lie in more than one split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from pipeline.corpus.ledger import ClipRecord
from pipeline.corpus.manifest import Split
from pipeline.corpus.recordings import RecordingNames

_NAMED = 3


@dataclass(frozen=True)
class Leak:
    videos: list[ClipRecord]  # one record of each, in input order

    def __str__(self) -> str:
        sources: dict[Split | None, list[str]] = defaultdict(list)
        for video in self.videos:
            sources[video.split].append(f"{video.video_id} ({video.source})")
        sides = (
            f"{', '.join(names[:_NAMED])}{f' and {len(names) - _NAMED:,} more' * (len(names) > _NAMED)} in {split}"
            for split, names in sources.items()
        )
        return f"one recording lies in {len(sources)} splits: {'; '.join(sides)}"


def find_leaks(records: Sequence[ClipRecord], copies: Iterable[tuple[str, str]]) -> list[Leak]:
    """Group the videos by their names and by these pairs of copies, and return the groups that span splits."""
    records = [record for record in records if record.split]
    videos: dict[str | None, ClipRecord] = {}
    for record in (record for record in records if record.video_id):
        videos.setdefault(record.video_id, record)
    groups, names = DisjointSet(videos), RecordingNames(records)
    named = [(record.video_id or record.copy_of, other) for record in records for _, other in names.matches(record)]
    for one, other in [*named, *copies]:
        if one in videos and other in videos:
            groups.merge(one, other)
    members = defaultdict(list)
    for video_id, record in videos.items():
        members[groups[video_id]].append(record)
    return [Leak(group) for group in members.values() if len({record.split for record in group}) > 1]
