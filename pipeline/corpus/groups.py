"""Groups: the videos that must share a split, because they are pieces or copies of one recording, or one speaker's."""

from collections import defaultdict
from collections.abc import Iterable

import scipy  # loads `cluster` on first use, which is slow

from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import Shard, Split
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.recordings import RecordingNames, recording_of
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.sources.digests import is_digest
from avgaze.pipeline.sources.recordings import recording_in_path

_COLUMNS = ["video_id", "source", "group_id"]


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
