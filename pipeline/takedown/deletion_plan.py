"""Finding all that a corpus holds of some videos. Deletes nothing."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from avgaze.pipeline.corpus.examples import example_files
from avgaze.pipeline.corpus.ledger import FORGOTTEN, REOPENED, ClipRecord
from avgaze.pipeline.corpus.places import read_places
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.reports import stored_reports
from avgaze.pipeline.corpus.snapshot import DamagedCorpus, Snapshot
from avgaze.pipeline.corpus.work_files import is_damaged, read_work_file, work_files
from avgaze.pipeline.download.kept import kept_downloads
from avgaze.pipeline.sources.digests import hash_file
from avgaze.pipeline.takedown.names import Names, names_in


@dataclass(frozen=True)
class DeletionPlan:
    """Everything that a takedown will delete, and what it must leave to the user."""

    names: set[str]  # the videos' IDs and the digests of their files
    new_names: set[str]  # those that the corpus does not bar yet
    unknown: list[str]  # what was asked for and matches nothing that the corpus has met
    records: list[ClipRecord]  # those that are still to be wiped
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


def plan_deletion(corpus: Snapshot, ledger: list[ClipRecord], videos: Sequence[str]) -> DeletionPlan:
    """Find every row, record and file of these videos, which may be named in any way that `forget` accepts."""
    root, manifest = Path(corpus.root.path), corpus.manifest
    tables = {one.path: read_columns(corpus, [one], ["video_id", "source", "chunk_id"]) for one in manifest.shards}
    sources = {pair for rows in tables.values() for pair in zip(rows[0].to_pylist(), rows[1].to_pylist(), strict=True)}
    known = Names(ledger, sources)
    asked = {video: known.meant_by(video) for video in videos}
    names = known.with_aliases(set().union(*asked.values()))
    folders = []
    with contextlib.suppress(DamagedCorpus):  # the repair that comes first says so
        folders = read_places(root).kept_downloads
    kept = [kept_downloads(folder, name) for folder in folders for name in names]
    downloads = sorted({path for ours, _ in kept for path in ours})
    names = known.with_aliases(names | {hash_file(path).digest for path in downloads if path.stat().st_size})
    records = [record for record in ledger if known.of(record) & names and record != wiped(record)]
    is_theirs = pc.field("video_id").isin(pa.array(names, pa.string()))
    theirs = {path: rows.filter(is_theirs)["chunk_id"].to_pylist() for path, rows in tables.items()}
    rows = +Counter({path: len(chunk_ids) for path, chunk_ids in theirs.items()})
    originals = {record.copy_of for record in records}
    copies = (
        r for r in ledger if r.chunks and r.video_id not in names and (r.copy_of in names or r.video_id in originals)
    )
    return DeletionPlan(
        names=names,
        new_names=names - set(manifest.forgotten),
        unknown=[
            video
            for video, meant in asked.items()
            if not any(name in known or name in manifest.forgotten for name in meant)
        ],
        records=records,
        rows=rows,
        chunks=len({chunk_id for chunk_ids in theirs.values() for chunk_id in chunk_ids}),
        reports=stored_reports(root) if records or rows else [],
        examples=example_files(root, names | {record.video_id or "" for record in records}),
        work=[path for path in work_files(root) if _is_about(path, names)],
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


def _is_about(work_file: Path, names: set[str]) -> bool:
    if work_file.name.split(".")[0] in names or is_damaged(work_file):
        return True
    return not names.isdisjoint(read_work_file(work_file)["video_id"].to_pylist())
