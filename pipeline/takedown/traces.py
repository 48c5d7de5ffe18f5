"""Finding all that a corpus holds of some videos. Deletes nothing."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pyarrow.compute as pc

from labelers.errors import UserError
from pipeline.build.journal import JOURNAL
from pipeline.build.plan import FORGOTTEN
from pipeline.corpus.files import sha256_of
from pipeline.corpus.ledger import ClipRecord, read_ledger
from pipeline.corpus.places import read_places
from pipeline.corpus.reading import read_columns
from pipeline.corpus.snapshot import Snapshot
from pipeline.relabel.history import REPORTS
from pipeline.relabel.jobs import answers_about
from pipeline.sources.local import files_of, id_in_name

_ID = re.compile(r"[A-Za-z0-9_-]+")
_YOUTUBE_ID = re.compile(r"[A-Za-z0-9_-]{11}")
_CHUNK_ID = re.compile(r"(.+)_\d{8,}_x\d\dy\d\d")
_DIGEST_LETTERS = 16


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
    """Each video is given by its ID, its URL, a chunk's ID, its file, or its file's name in the corpus."""
    root, manifest = Path(corpus.root.path), corpus.manifest
    ledger = list(read_ledger(corpus).values())
    index = _index(ledger)
    asked = {name for video in videos for name in _names_for(video, index)}
    folders = read_places(root).kept_downloads
    names = _with_aliases(asked, ledger)
    downloads = sorted({path for folder in folders for name in names for path in _downloads(folder, name)})
    names = _with_aliases(names | {_digest(path) for path in downloads if path.is_file()}, ledger)
    records = [record for record in ledger if _names_of(record) & names and record != wiped(record)]
    rows = {}
    for version in manifest.versions.values():
        for shard in version.shards:
            if count := len(read_columns(corpus, [shard], ["video_id"]).filter(pc.field("video_id").isin(names))):
                rows[shard.path] = count
    journal = [path for path in root.glob(f"{JOURNAL}/*/*.arrow") if path.name.split(".")[0] in names]
    return Traces(
        names=names,
        new_names=names - set(manifest.forgotten),
        unknown=sorted(asked - index.keys() - set(manifest.forgotten)),
        records=records,
        rows=rows,
        reports=[*root.glob(f"{REPORTS}/*.html"), *root.glob(f"{REPORTS}/*.png")] if records or rows else [],
        work=journal + answers_about(root, names),
        downloads=downloads,
        missing_folders=[folder for folder in folders if not folder.is_dir()],
    )


def wiped(record: ClipRecord) -> ClipRecord:
    """Without its file's name. The digests that stay let a build skip the file unread."""
    # A file's key holds its name; a row's key is its ID, times and point, by which the row is known again.
    key = f"{record.content}:{FORGOTTEN}:{record.place}" if record.stamp else record.key
    kept = record.model_dump(include={"clips", "place", "stamp", "content"})
    video_id = record.video_id or min(_names_of(record))
    return ClipRecord(key=key, source=f"forgotten video {video_id}", outcome=FORGOTTEN, video_id=video_id, **kept)


def _index(ledger: list[ClipRecord]) -> dict[str, set[str]]:
    """From each thing that a user may call a video to the IDs and digests that it stands for."""
    index = defaultdict(set)
    for record in ledger:
        for name in _names_of(record):
            index[name].add(name)
        if record.content:
            for spelling in (record.source, Path(record.source).name, Path(record.source).stem):
                index[spelling].add(record.content)
    return dict(index)


def _names_for(video: str, index: dict[str, set[str]]) -> set[str]:
    name = video.strip()
    if is_url := "://" in name:
        url = urlsplit(name)
        name = parse_qs(url.query).get("v", [Path(url.path).stem])[0]
    elif name not in index.get(name, ()) and Path(name).is_file():
        return {_digest(Path(name)), *id_in_name(name)}
    found = index.get(name, set())
    if len(files := sorted(found - {name})) > 1:
        raise UserError(f"{len(files)} videos are named {name}. Give their IDs: {', '.join(files)}.")
    if _YOUTUBE_ID.fullmatch(name):
        return found | {name}  # and `ID.mp4`, which a build knows by its digest
    if found:
        return found
    if _ID.fullmatch(name) and not is_url:
        return {chunk[1] if (chunk := _CHUNK_ID.fullmatch(name)) else name}
    raise UserError(f"{video!r} is no video ID, YouTube URL or file, and no file in the corpus has that name.")


def _names_of(record: ClipRecord) -> set[str]:
    return {name for name in (record.video_id, record.content, *id_in_name(record.source)) if name}


def _with_aliases(names: Iterable[str], ledger: list[ClipRecord]) -> set[str]:
    """A video goes by its ID and by the digest of each of its files, and any of these leads to the others."""
    names, groups = set(names), [_names_of(record) for record in ledger if record.content]
    while more := {name for group in groups if group & names for name in group} - names:
        names |= more
    return names


def _downloads(folder: Path, video_id: str) -> list[Path]:
    """With those that a kill left half moved."""
    halves = (path for ending in (".*.part", "_*.*_*.part") for path in folder.glob(glob.escape(video_id) + ending))
    return [*files_of(folder, video_id), *halves]


def _digest(path: Path) -> str:
    return sha256_of(path)[:_DIGEST_LETTERS]
