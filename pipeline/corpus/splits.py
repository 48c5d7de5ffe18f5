"""Which videos must share a split, and which split they get.

A group is the videos that are pieces or copies of one recording, or one speaker's. A leak is a group in two splits.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import scipy  # loads `cluster` on first use, which is slow

from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import SPLITS, Shard, Split
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.sources.digests import is_digest
from avgaze.pipeline.sources.recordings import possible_id, recording_in_path
from avgaze.pipeline.sources.table_rows import speaker_key

_COLUMNS = ["video_id", "source", "group_id"]

_NAMED = 3


def split_of(video_id: str, pin: str = "any") -> Split:
    """Choose a split by the ID's hash: 80% train, 10% validation and 10% test.

    The pin `train` shares the test tenth out between the other two, and any other pin takes every video.
    """
    if pin == "test":
        return "test"
    if pin == "validation":
        return "validation"
    draw = int.from_bytes(hashlib.sha256(video_id.encode()).digest()[:8]) % 90
    if draw >= 81:
        return "test" if pin != "train" else "train" if draw < 89 else "validation"
    return "train" if draw < 72 else "validation"


def pin_allows(pin: str, split: Split) -> bool:
    """Tell whether a video with this pin may go to this split."""
    return split != "test" if pin == "train" else pin == split or pin not in SPLITS


def named_recording(record: ClipRecord) -> str:
    """Return the ID of the recording that a file's path names, or "".

    Version 0.1.0 kept only the path below the input.
    """
    return record.recording or (recording_in_path(record.source) if record.content else "")


def recording_of(record: ClipRecord) -> str:
    """Return the ID of the clip's recording. Clips with the same one share a quota."""
    return named_recording(record) or record.grew_from or record.video_id or ""


class RecordingNames:
    """An index from each name of a recording, and each speaker, to its videos and their splits."""

    def __init__(self, records: Iterable[ClipRecord] = ()) -> None:
        self._videos: dict[str, dict[Split, str]] = defaultdict(dict)  # the first video of that name in each split
        self._speakers: dict[str, dict[Split, str]] = defaultdict(dict)  # likewise
        self._ties: dict[str, list[str]] = defaultdict(list)  # by speaker: videos of theirs that name nobody
        for record in records:
            self.add(record)

    def add(self, record: ClipRecord) -> None:
        """Index the record's video under all its names, if it has a split."""
        if (video_id := record.video_id or record.copy_of) and record.split:  # a duplicate stands for its original
            for name in [*_sure_names(record), *(f"{one}.*" for one in _possible_ids(record))]:
                self._videos[name].setdefault(record.split, video_id)
            if record.speaker:
                self._speakers[speaker_key(record.speaker)].setdefault(record.split, video_id)
        elif record.is_tie:
            self._ties[speaker_key(record.speaker)].append(record.copy_of)

    def of_speaker(self, speaker: str) -> list[tuple[Split, str]]:
        """Find this speaker's first video in each split, and those that they are tied to."""
        if not (speaker and (self._speakers or self._ties)):
            return []
        key = speaker_key(speaker)
        tied = [found for video_id in self._ties.get(key, ()) for found in self.of_bytes(video_id)]
        return [*self._speakers.get(key, {}).items(), *tied]

    def of_bytes(self, digest: str) -> list[tuple[Split, str]]:
        """Find the video that was built from a file with this digest, with its split. The list has one item or none."""
        return list(self._videos.get(digest, {}).items())[:1]

    def matches(self, record: ClipRecord) -> list[tuple[Split, str]]:
        """Find the videos of the same recording as this clip, each with its split.

        A file `ID.mp4` matches a video that is known by that ID, but not another file that merely has the same name.
        """
        sure = _sure_names(record)
        names = [*sure, *(f"{name}.*" for name in sure), *_possible_ids(record)]
        return [match for name in names for match in self._videos.get(name, {}).items()]


def _sure_names(record: ClipRecord) -> list[str]:
    names = record.video_id, named_recording(record), record.grew_from, record.content, record.file_digest
    return [name for name in names if name]


def _possible_ids(record: ClipRecord) -> list[str]:
    return list(filter(None, [possible_id(record.source)])) if record.content else []


def video_groups(
    corpus: Snapshot, records: Iterable[ClipRecord], shards: Iterable[Shard] | None = None
) -> dict[str, str]:
    """Map each video of these ledger records and shards, by default those of all versions, to its `group_id`.

    A stored one stands. Format 1 stores none, so there the records decide, or else the file's path.
    A video whose rows lie in several groups, because a table names several speakers in it, is left out.
    """
    table = read_columns(corpus, corpus.manifest.shards if shards is None else shards, _COLUMNS)
    rows = table.group_by(_COLUMNS, use_threads=False).aggregate([]).to_pylist()
    stored = {row["video_id"]: row["group_id"] for row in rows if row["group_id"]}
    groups = {
        row["video_id"]: (is_digest(row["video_id"]) and recording_in_path(row["source"])) or row["video_id"]
        for row in rows
    }
    records = list(records)
    splits = {record.video_id: record.split for record in records if record.split}
    copies = [(r.video_id, r.copy_of) for r in records if r.video_id and splits.get(r.copy_of) == r.split]
    for videos in related_videos(records, copies):
        ids = [video.video_id or "" for video in videos]
        groups |= dict.fromkeys(ids, next(filter(None, map(stored.get, ids)), recording_of(videos[0])))
    shared = {row["video_id"] for row in rows if row["group_id"] and row["group_id"] != stored[row["video_id"]]}
    return {video_id: group_id for video_id, group_id in (groups | stored).items() if video_id not in shared}


def group_splits(corpus: Snapshot) -> dict[str, Split]:
    """Map each `group_id` that any version stores to its split."""
    table = read_columns(corpus, corpus.manifest.shards, ["group_id"]).drop_null()
    rows = table.group_by(["group_id", "split"], use_threads=False).aggregate([]).to_pylist()
    return {row["group_id"]: row["split"] for row in rows}


def related_videos(records: Iterable[ClipRecord], pairs: Iterable[tuple[str, str]]) -> list[list[ClipRecord]]:
    """Sort the videos that have a split into sets, by their names, their speakers and these pairs of IDs.

    Each set has one record of each of its videos, in input order.
    """
    records = list(records)
    names, records = RecordingNames(records), [record for record in records if record.split]
    videos: dict[str | None, ClipRecord] = {}
    for record in (record for record in records if record.video_id):
        videos.setdefault(record.video_id, record)
    sets = scipy.cluster.hierarchy.DisjointSet(videos)
    named = [
        (r.video_id or r.copy_of, other) for r in records for _, other in names.matches(r) + names.of_speaker(r.speaker)
    ]
    for one, other in [*named, *pairs]:
        if one in videos and other in videos:
            sets.merge(one, other)
    members = defaultdict(list)
    for video_id, record in videos.items():
        members[sets[video_id]].append(record)
    return list(members.values())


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
