"""Finding all that a corpus holds of some videos. Deletes nothing."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.journal import JOURNAL
from pipeline.build.plan import FORGOTTEN
from pipeline.corpus.ledger import ClipRecord, read_ledger
from pipeline.corpus.places import read_places
from pipeline.corpus.reading import read_columns
from pipeline.corpus.reports import stored_reports
from pipeline.corpus.snapshot import Snapshot
from pipeline.relabel.jobs import answers_about
from pipeline.sources.local import files_of
from pipeline.takedown.names import Names, digest_of, names_in


@dataclass(frozen=True)
class Traces:
    names: set[str]  # the videos' IDs and the digests of their files
    new_names: set[str]  # those that the corpus does not bar yet
    unknown: list[str]  # IDs that were asked for, and that the ledger does not know
    records: list[ClipRecord]  # those that are still to be wiped
    rows: dict[str, int]  # by the path of a shard that has any
    reports: list[Path]
    work: list[Path]
    downloads: list[Path]
    missing_folders: list[Path]  # where downloads were kept

    @property
    def files(self) -> list[Path]:
        return [*self.reports, *self.work, *self.downloads]

    @property
    def is_empty(self) -> bool:
        return not (self.new_names or self.records or self.rows or self.files)


def find_traces(corpus: Snapshot, videos: Sequence[str]) -> Traces:
    root, manifest = Path(corpus.root.path), corpus.manifest
    ledger = list(read_ledger(corpus).values())
    known = Names(ledger)
    asked = {name for video in videos for name in known.meant_by(video)}
    folders = read_places(root).kept_downloads
    names = known.with_aliases(asked)
    downloads = sorted({path for folder in folders for name in names for path in _downloads(folder, name)})
    names = known.with_aliases(names | {digest_of(path) for path in downloads if path.is_file()})
    records = [record for record in ledger if known.of(record) & names and record != wiped(record)]
    rows, is_theirs = {}, pc.field("video_id").isin(pa.array(names, pa.string()))
    for version in manifest.versions.values():
        for shard in version.shards:
            if count := len(read_columns(corpus, [shard], ["video_id"]).filter(is_theirs)):
                rows[shard.path] = count
    journal = [path for path in root.glob(f"{JOURNAL}/*/*.arrow") if path.name.split(".")[0] in names]
    return Traces(
        names=names,
        new_names=names - set(manifest.forgotten),
        unknown=sorted(name for name in asked & names - set(manifest.forgotten) if name not in known),
        records=records,
        rows=rows,
        reports=stored_reports(root) if records or rows else [],
        work=journal + answers_about(root, names),
        downloads=downloads,
        missing_folders=[folder for folder in folders if not folder.is_dir()],
    )


def wiped(record: ClipRecord) -> ClipRecord:
    """Without its file's name. The digests that stay let a build skip the file unread."""
    # A file's key holds its name; a row's key is its ID, times and point, by which the row is known again.
    key = f"{record.content}:{FORGOTTEN}:{record.place}" if record.stamp else record.key
    kept = record.model_dump(include={"clips", "place", "stamp", "content"})
    video_id = record.video_id or min(names_in(record) - {record.content}, default=record.content)
    return ClipRecord(key=key, source=f"forgotten video {video_id}", outcome=FORGOTTEN, video_id=video_id, **kept)


def _downloads(folder: Path, video_id: str) -> list[Path]:
    """With those that a kill left half moved."""
    halves = (path for ending in (".*.part", "_*.*_*.part") for path in folder.glob(glob.escape(video_id) + ending))
    return [*files_of(folder, video_id), *halves]
