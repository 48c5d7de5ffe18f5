"""Giving each video of an export its split and its group."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from avgaze.pipeline.corpus.groups import related_videos
from avgaze.pipeline.corpus.ledger import RECOVERED, ClipRecord
from avgaze.pipeline.corpus.manifest import SPLITS, Split
from avgaze.pipeline.corpus.recordings import recording_of
from avgaze.pipeline.export.sources import Source
from avgaze.pipeline.sources.table_rows import speaker_key
from avgaze.pipeline.takedown.names import names_in


class Place(NamedTuple):
    """Where a video's rows go."""

    split: Split
    group_id: str | None  # None: its rows keep their own, since it shows several speakers


def place_videos(sources: Sequence[Source], copies: Iterable[tuple[str, str]] = ()) -> dict[str, Place]:
    """Join the videos that share a name, a group or, by `copies`, their footage, and give each set one split.

    A set goes to the most held-out split that any source has for it, so that no test footage is ever trained on.
    Videos that the selection leaves out count too, since a later build may add to them.
    """
    found: dict[str, _Video] = defaultdict(_Video)
    for number, source in enumerate(sources):
        for record in source.records:
            if record.split and (video_id := record.video_id or record.copy_of):
                video = found[video_id]
                video.splits.add("test" if _is_pinned_elsewhere(record, source, sources) else record.split)
                video.sources.add(number)
                video.groups += [name for name in source.groups.get(video_id, ()) if name not in video.groups]
                video.records.append(record)
    first_of: dict[str, str] = {}
    grouped = [(one, first_of.setdefault(speaker_key(name), one)) for one in found for name in found[one].groups]
    records = [record for source in sources for record in source.records]
    recordings = {name for record in records for name in (record.video_id, recording_of(record))}
    places: dict[str, Place] = {}
    for members in related_videos(records, [*grouped, *copies]):
        videos = {member.video_id or "": found[member.video_id or ""] for member in members}
        split = max((split for video in videos.values() for split in video.splits), key=SPLITS.index)
        places |= {video_id: Place(split, name) for video_id, name in _groups(videos, recordings).items()}
    return places


@dataclass
class _Video:
    """What the sources say of one video."""

    splits: set[Split] = field(default_factory=set)
    sources: set[int] = field(default_factory=set)
    groups: list[str] = field(default_factory=list)
    records: list[ClipRecord] = field(default_factory=list)

    @property
    def has_parts(self) -> bool:
        """Whether its rows may be of different speakers. Of a published copy, only the groups can tell."""
        is_unrecorded = all(record.outcome == RECOVERED for record in self.records)
        return len(self.groups) > 1 and (is_unrecorded or any(one.speaker and one.part for one in self.records))


def _is_pinned_elsewhere(record: ClipRecord, own: Source, sources: Sequence[Source]) -> bool:
    """Tell whether another source has pinned the clip's recording to test, even without building it."""
    pinning = [source for source in sources if "test" in map(source.pins.of, names_in(record))]
    return bool(pinning) and all(source is not own for source in pinning)


def _groups(videos: dict[str, _Video], recordings: set[str | None]) -> dict[str, str | None]:
    """Name the groups of one set. A speaker keeps their name, and the videos without one become one group."""
    names = [name for video in videos.values() for name in video.groups]
    speakers = {speaker_key(name): name for name in reversed(names) if name not in recordings}
    is_one_person = len(speakers) == 1 and not any(video.has_parts for video in videos.values())
    common = next(iter(speakers.values()) if is_one_person else (name for name in names if name in recordings), None)
    origins = {(number, split) for video in videos.values() for number in video.sources for split in video.splits}
    groups: dict[str, str | None] = {}
    for video_id, video in videos.items():
        own = next((speakers[speaker_key(name)] for name in video.groups if name not in recordings), None)
        groups[video_id] = None if video.has_parts else video.groups[0] if len(origins) == 1 else own or common
    return groups
