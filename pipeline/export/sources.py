"""Reading what the sources of an export know of their videos, with the takedowns of each applied to all."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.pipeline.corpus.damage import require_no_evident_damage
from avgaze.pipeline.corpus.groups import video_groups
from avgaze.pipeline.corpus.layout import is_local
from avgaze.pipeline.corpus.ledger import DONE, RECOVERED, ClipRecord, read_ledger, recovered_key
from avgaze.pipeline.corpus.places import Places, read_places
from avgaze.pipeline.corpus.reader import Corpus, as_read_error
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.sources.digests import is_digest
from avgaze.pipeline.stages.dropped import pose_std_bin
from avgaze.pipeline.stages.pins import Pins
from avgaze.pipeline.takedown.deletion_plan import wiped
from avgaze.pipeline.takedown.names import Names
from avgaze.pipeline.takedown.removed_chunks import StoredChunk, records_without


@dataclass
class Source:
    """One version of a corpus that is exported from."""

    corpus: Corpus
    records: list[ClipRecord]  # its ledger, and a `recovered` record for chunks that it does not count
    groups: dict[str, list[str]]  # by video; several if a table names speakers in it
    pins: Pins
    places: Places


def read_source(corpus: Corpus) -> Source:
    """Read a corpus's ledger, groups and pins. Raises UserError if it has lost a file."""
    snapshot, shards = corpus.snapshot, corpus.snapshot.manifest.version.shards
    with as_read_error(snapshot):
        require_no_evident_damage(snapshot)
        records = list(read_ledger(snapshot).values())
        single, pins = video_groups(snapshot, records, shards), Pins(snapshot)
        rows = read_columns(snapshot, shards, ["video_id", "source", "group_id"])
    groups = {video_id: [group_id] for video_id, group_id in single.items()}
    counted = Counter[str | None]()
    for record in records:
        counted[record.video_id] += record.chunks
    parts = [("source", "first"), ("split", "first"), ("source", "count"), ("group_id", "distinct")]
    for video in rows.group_by("video_id", use_threads=False).aggregate(parts).to_pylist():
        groups.setdefault(video_id := video["video_id"], sorted(video["group_id_distinct"]))
        if (chunks := video["source_count"] - counted[video_id]) > 0:  # a published copy has no ledger
            holder = {"key": recovered_key(video_id), "outcome": RECOVERED, "video_id": video_id, "chunks": chunks}
            holder |= {"source": video["source_first"], "split": video["split_first"]}
            records.append(ClipRecord(**holder, content=video_id if is_digest(video_id) else ""))
    with as_read_error(snapshot):
        _count_set_aside_as_dropped(snapshot, records)
    places = read_places(Path(snapshot.root.path)) if is_local(snapshot.root) else Places()
    return Source(corpus, records, groups, pins, places)


def _count_set_aside_as_dropped(corpus: Snapshot, records: list[ClipRecord]) -> None:
    """Count the chunks that are set aside as a build under this limit would have, so a looser one adds them again."""
    version = corpus.manifest.version
    if not (shards := [shard for shard in version.shards if shard.set_aside]):
        return
    by_bin: dict[int | None, list[StoredChunk]] = defaultdict(list)  # None: a labeler lost the face
    for row in read_columns(corpus, shards, [*StoredChunk._fields, "pose_std"]).to_pylist():
        step = pose_std_bin(row["pose_std"]) if row["pose_std"] is not None and math.isfinite(row["pose_std"]) else None
        by_bin[step].append(StoredChunk(*(row[name] for name in StoredChunk._fields)))
    clips = {record.key: record for record in records if record.outcome != RECOVERED}
    for step, chunks in by_bin.items():
        reason = "face_lost" if step is None else "unstable"
        for key, without in records_without(clips.values(), chunks).items():
            clip, count = clips[key], clips[key].chunks - without.chunks
            clip.chunks, clip.max_pose_std = without.chunks, min(clip.max_pose_std or math.inf, version.max_pose_std)
            clip.windows_dropped = dict(Counter(clip.windows_dropped) + Counter({reason: count}))
            if step is not None:
                clip.unstable_pose_std = dict(Counter(clip.unstable_pose_std) + Counter({step: count}))
            if not clip.chunks and clip.outcome == DONE:
                clip.outcome = reason


def apply_takedowns(sources: Sequence[Source]) -> list[str]:
    """Wipe in every source the records of what any has forgotten. Returns all the names that the export must bar.

    One corpus may know a video by its ID and another by a file's digest, so names are followed through all ledgers.
    """
    barred = list(dict.fromkeys(name for source in sources for name in source.corpus.snapshot.manifest.forgotten))
    if not barred:
        return []
    known = Names([record for source in sources for record in source.records], [(name, "") for name in barred])
    names = known.with_aliases(barred)
    for source in sources:
        source.records = [wiped(record) if known.of(record) & names else record for record in source.records]
    return barred + sorted(names - set(barred))
