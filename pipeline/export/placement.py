"""Giving each video of an export its split and its group, by its names and by the footage that sources share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from avgaze.pipeline.copies.audio import read_audio, shares_audio
from avgaze.pipeline.copies.search import FrameSearch
from avgaze.pipeline.copies.signatures import Signatures, read_cached, shard_signatures
from avgaze.pipeline.corpus.ledger import RECOVERED, ClipRecord
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Split
from avgaze.pipeline.corpus.reader import as_read_error
from avgaze.pipeline.corpus.splits import recording_of, related_videos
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


def copies_between(sources: Sequence[Source]) -> list[tuple[str, str]]:
    """Pair each video with those of earlier sources that it must join. In a pair, the earlier one comes first.

    As in a build, the same picture with the same sound always joins. A video that only looks like others, such as a
    later piece of the same shot, joins the most similar one, unless a pin or a table may keep them apart.
    """
    earlier: list[_Footage] = []
    pairs = []
    for source in sources if len(sources) > 1 else ():
        footage = _Footage(source)
        for video_id, split in footage.splits.items():
            if earlier and not any(video_id in one.splits for one in earlier):
                pairs += [(original, video_id) for original in _originals(footage, video_id, split, earlier)]
        earlier.append(footage)
    return pairs


class _Footage:
    """The pictures and the sound of a source's videos, less those that are forgotten."""

    def __init__(self, source: Source) -> None:
        self._corpus, self.search = source.corpus.snapshot, FrameSearch()
        manifest = self._corpus.manifest
        self.splits: dict[str, Split] = {}
        self.rows: dict[str, list[int]] = defaultdict(list)  # in `search`
        self._shards: dict[str, list[Shard]] = defaultdict(list)
        self._is_pinned = "train" in manifest.input_splits.values()
        self._unnamed = {r.video_id for r in source.records} - {r.video_id for r in source.records if r.table}
        self._has_ledger = bool(manifest.ledger)
        known = {record.video_id for record in source.records if record.split}
        for shard in (shard for split in SPLITS for shard in manifest.version.shards_of(split) if shard.chunks):
            with as_read_error(self._corpus):
                signatures = read_cached(self._corpus, shard) or shard_signatures(self._corpus, shard)
            self._add(shard, signatures.where(np.array([one in known for one in signatures.video_ids.tolist()])))

    def is_free(self, video_id: str, own: Split, other: Split) -> bool:
        """Tell whether it is certain that no pin or table keeps the video from sharing a split with one in `other`."""
        is_kept_from_test = self._is_pinned and own != other == "test"
        return self._has_ledger and video_id in self._unnamed and not is_kept_from_test

    def audio(self, video_id: str) -> Iterator[pa.Table]:
        with as_read_error(self._corpus):
            yield from read_audio(self._corpus, self._shards[video_id], video_id)

    def _add(self, shard: Shard, signatures: Signatures) -> None:
        video_ids = signatures.video_ids.tolist()
        for row, video_id in enumerate(video_ids, len(self.search)):
            self.rows[video_id].append(row)
        for video_id in dict.fromkeys(video_ids):
            self.splits[video_id] = shard.split
            self._shards[video_id].append(shard)
        self.search.add(signatures, shard.split)


def _originals(footage: _Footage, video_id: str, split: Split, earlier: Sequence[_Footage]) -> Iterator[str]:
    """Yield at most one earlier video of each split that this one must join."""
    thumbnails, joined = footage.search.thumbnails.take(footage.rows[video_id]), set[Split]()
    matches = [(match, other) for other in earlier for match in other.search.matches(thumbnails)]
    for match, other in sorted(matches, key=lambda pair: -pair[0].similarity):
        if match.split in joined:
            continue
        is_free = footage.is_free(video_id, split, match.split) and other.is_free(match.video_id, match.split, split)
        if (is_free and not joined) or shares_audio(other.audio(match.video_id), footage.audio(video_id)):
            joined.add(match.split)
            yield match.video_id
