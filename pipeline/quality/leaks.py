"""Finding recordings and speakers that lie in more than one split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from avgaze.pipeline.corpus.groups import related_videos
from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import Split

_NAMED = 3


@dataclass(frozen=True)
class Leak:
    """The videos of one recording, or of one speaker, that lies in more than one split."""

    videos: list[ClipRecord]  # one record of each, in input order

    def __str__(self) -> str:
        sources: dict[Split | None, list[str]] = defaultdict(list)
        for video in self.videos:
            sources[video.split].append(f"{video.video_id} ({video.source})")
        sides = (
            f"{', '.join(names[:_NAMED])}{f' and {len(names) - _NAMED:,} more' * (len(names) > _NAMED)} in {split}"
            for split, names in sources.items()
        )
        speaker = next((f"speaker {video.speaker}" for video in self.videos if video.speaker), None)
        return f"{speaker or 'one recording'} lies in {len(sources)} splits: {'; '.join(sides)}"


def find_leaks(records: Sequence[ClipRecord], copies: Iterable[tuple[str, str]]) -> list[Leak]:
    """Group the videos by their names, speakers and these pairs of copies, and return the groups that span splits."""
    return [Leak(videos) for videos in related_videos(records, copies) if len({video.split for video in videos}) > 1]
