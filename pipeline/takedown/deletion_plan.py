"""Finding all that a corpus holds of some videos and chunks. Deletes nothing."""

import contextlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.examples import example_files
from avgaze.pipeline.corpus.ledger import FORGOTTEN, REOPENED, ClipRecord
from avgaze.pipeline.corpus.places import read_places
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.reports import stored_reports
from avgaze.pipeline.corpus.snapshot import DamagedCorpus, Snapshot
from avgaze.pipeline.download.kept import kept_downloads
from avgaze.pipeline.execution.journal import is_damaged, read_work_file, work_files
from avgaze.pipeline.sources.digests import hash_file
from avgaze.pipeline.takedown.names import Names, names_in
from avgaze.pipeline.takedown.removed_chunks import StoredChunk, parse_chunk_id, records_without


@dataclass(frozen=True)
class DeletionPlan:
    """Everything that a takedown will delete, and what it must leave to the user."""

    names: set[str]  # the videos' IDs and the digests of their files
    chunk_ids: set[str]  # of the chunks that go singly
    new_names: set[str]  # of both, those that the corpus does not bar yet
    unknown: list[str]  # what was asked for and matches nothing that the corpus has met
    records: list[ClipRecord]  # those that are still to be wiped
    recounted: dict[str, ClipRecord]  # by key: the clips that lose single chunks, as they will be
    rows: dict[str, int]  # by the path of a shard that has any
    chunks: int  # each counted once, however many versions hold it
    reports: list[Path]
    examples: list[Path]  # of dropped windows
    work: list[Path]
    downloads: list[Path]
    look_alikes: list[ClipRecord]  # other videos that a build took for copies of these; they stay
    users_files: list[Path]  # named as the videos are, among kept downloads; they stay
    missing_folders: list[Path]  # where downloads were kept

    @property
    def files(self) -> list[Path]:
        return [*self.reports, *self.examples, *self.work, *self.downloads]

    @property
    def is_empty(self) -> bool:
        return not (self.new_names or self.records or self.rows or self.files)

    @property
    def lost_splits(self) -> set[str]:
        """The splits in which the videos had chunks in shards that were lost to damage."""
        return {record.split for record in self.records if record.outcome == REOPENED and record.split}

    @property
    def videos_of_chunks(self) -> set[str]:
        """The IDs of the videos that lose single chunks."""
        return _videos_of(self.chunk_ids)


def plan_deletion(
    corpus: Snapshot, ledger: list[ClipRecord], videos: Sequence[str], chunks: Collection[str] = ()
) -> DeletionPlan:
    """Find every row, record and file of these videos and chunks.

    A video may be named in any way that `forget` accepts, and a chunk by its ID.
    """
    root, manifest = Path(corpus.root.path), corpus.manifest
    tables = {one.path: read_columns(corpus, [one], list(StoredChunk._fields)) for one in manifest.shards}
    stored = {chunk.chunk_id: chunk for rows in tables.values() for chunk in _chunks_of(rows)}
    known = Names(ledger, {(chunk.video_id, chunk.source) for chunk in stored.values()})
    if chunks and (stray := next((name for name in videos if parse_chunk_id(name) and name not in known), None)):
        raise UserError(f"{stray} has no --chunk before it, so its whole video would go. Give --chunk for each chunk.")
    asked = {video: known.meant_by(video) for video in videos}
    names = known.with_aliases(set().union(*asked.values()))
    folders = []
    with contextlib.suppress(DamagedCorpus):  # the repair that comes first says so
        folders = read_places(root).kept_downloads
    kept = [kept_downloads(folder, name) for folder in folders for name in names]
    downloads = sorted({path for ours, _ in kept for path in ours})
    names = known.with_aliases(names | {hash_file(path).digest for path in downloads if path.stat().st_size})
    records = [record for record in ledger if known.of(record) & names and record != wiped(record)]
    chunk_ids = _single_chunks(chunks, stored, ledger, names | set(manifest.forgotten))
    singles = [stored[one] for one in sorted(chunk_ids & stored.keys()) if stored[one].video_id not in names]
    is_theirs = pc.field("video_id").isin(pa.array(names, pa.string()))
    is_theirs |= pc.field("chunk_id").isin(pa.array(chunk_ids, pa.string()))
    theirs = {path: rows.filter(is_theirs)["chunk_id"].to_pylist() for path, rows in tables.items()}
    rows = +Counter({path: len(found) for path, found in theirs.items()})
    originals = {record.copy_of for record in records}
    copies = (
        r for r in ledger if r.chunks and r.video_id not in names and (r.copy_of in names or r.video_id in originals)
    )
    return DeletionPlan(
        names=names,
        chunk_ids=chunk_ids,
        new_names=(names | chunk_ids) - set(manifest.forgotten),
        unknown=[
            video
            for video, meant in asked.items()
            if not any(name in known or name in manifest.forgotten for name in meant)
        ],
        records=records,
        recounted=records_without(ledger, singles),
        rows=rows,
        chunks=len({chunk_id for found in theirs.values() for chunk_id in found}),
        reports=stored_reports(root) if records or rows else [],
        examples=example_files(root, names | {record.video_id or "" for record in records}),
        work=[path for path in work_files(root) if _is_about(path, names, chunk_ids)],
        downloads=downloads,
        look_alikes=list({record.video_id: record for record in copies}.values()),
        users_files=sorted({path for _, users in kept for path in users}),
        missing_folders=[folder for folder in folders if not folder.is_dir()],
    )


def wiped(record: ClipRecord) -> ClipRecord:
    """Return the record as `forgotten`, without its file's name. Its digests stay, so a build knows the file again."""
    # A file's key holds its name; a row's key is its ID, times and point, by which the row is known again.
    key = f"{record.content}:{FORGOTTEN}:{record.place}" if record.stamp else record.key
    kept = record.model_dump(include={"clips", "place", "stamp", "content", "head", "middle", "file_digest"})
    video_id = record.video_id or min(names_in(record) - {record.content}, default=record.content)
    return ClipRecord(key=key, source=f"forgotten video {video_id}", outcome=FORGOTTEN, video_id=video_id, **kept)


def _chunks_of(rows: pa.Table) -> list[StoredChunk]:
    return list(map(StoredChunk, *(rows[name].to_pylist() for name in StoredChunk._fields)))


def _single_chunks(
    asked: Collection[str], stored: Collection[str], ledger: list[ClipRecord], barred: set[str]
) -> set[str]:
    """Check that each ID is that of a chunk which is stored, was lost to damage, or is barred already."""
    chunk_ids = {one.strip() for one in asked}
    excused = barred | {record.video_id for record in ledger if record.outcome == REOPENED}
    absent = (one for one in chunk_ids if one not in stored and (one not in barred or not parse_chunk_id(one)))
    if unknown := sorted(one for one in absent if not (name := parse_chunk_id(one)) or name.video_id not in excused):
        more = f", nor {len(unknown) - 1:,} more of those given" * (len(unknown) > 1)
        raise UserError(f"The corpus has no chunk {unknown[0]!r}{more}. Nothing was changed.")
    return chunk_ids


def _is_about(work_file: Path, names: set[str], chunk_ids: set[str]) -> bool:
    if work_file.name.split(".")[0] in names or is_damaged(work_file):
        return True
    rows = read_work_file(work_file)
    if "chunk_id" not in rows.column_names:  # a relabel's labels name only their videos
        names = names | _videos_of(chunk_ids)
    elif not chunk_ids.isdisjoint(rows["chunk_id"].to_pylist()):
        return True
    return not names.isdisjoint(rows["video_id"].to_pylist())


def _videos_of(chunk_ids: set[str]) -> set[str]:
    return {name.video_id for name in map(parse_chunk_id, chunk_ids) if name}
