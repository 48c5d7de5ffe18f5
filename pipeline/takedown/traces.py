"""Finding all that a corpus holds of some videos. Deletes nothing."""

import glob
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pyarrow.compute as pc

from labelers.errors import UserError
from pipeline.build.journal import JOURNAL
from pipeline.corpus.files import sha256_of
from pipeline.corpus.ledger import ClipRecord, read_ledger
from pipeline.corpus.places import read_places
from pipeline.corpus.reading import read_columns
from pipeline.corpus.snapshot import Snapshot
from pipeline.relabel.history import REPORTS
from pipeline.relabel.jobs import answers_about
from pipeline.sources.local import files_of, parse_cut_name

FORGOTTEN = "forgotten"

_ID = re.compile(r"[A-Za-z0-9_-]+")
_CHUNK_ID = re.compile(r"(.+)_\d{8,}_x\d\dy\d\d")
_TITLED = re.compile(r".* \[([A-Za-z0-9_-]{11})\]")
_YOUTUBE_ID_LETTERS = 11
_DIGEST_LETTERS = 16


@dataclass(frozen=True)
class Traces:
    names: set[str]  # the videos' IDs and the digests of their files
    new_names: set[str]  # those that the corpus does not bar yet
    unknown: list[str]  # IDs that were asked for, and of which nothing is here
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
    asked = {name for video in videos for name in _names_for(video, ledger)}
    folders = read_places(root).kept_downloads
    names = _with_aliases(asked, ledger)
    downloads = sorted({path for folder in folders for name in names for path in _downloads(folder, name)})
    names = _with_aliases(names | {_digest(path) for path in downloads if path.is_file()}, ledger)
    records = [record for record in ledger if _names_of(record) & names]
    rows = {}
    for version in manifest.versions.values():
        for shard in version.shards:
            if count := len(read_columns(corpus, [shard], ["video_id"]).filter(pc.field("video_id").isin(names))):
                rows[shard.path] = count
    journal = [path for path in root.glob(f"{JOURNAL}/*/*.arrow") if path.name.split(".")[0] in names]
    seen = {name for record in records for name in _names_of(record)} | {path.name.split(".")[0] for path in journal}
    records = [record for record in records if record != wiped(record)]
    return Traces(
        names=names,
        new_names=names - set(manifest.forgotten),
        unknown=sorted(asked - seen - set(manifest.forgotten)),
        records=records,
        rows=rows,
        reports=sorted(path for path in root.glob(f"{REPORTS}/*") if path.is_file()) if records or rows else [],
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


def _names_for(video: str, ledger: list[ClipRecord]) -> set[str]:
    video = video.strip()
    if "://" in video:
        url = urlsplit(video)
        name = parse_qs(url.query).get("v", [Path(url.path).stem])[0]
        if len(name) == _YOUTUBE_ID_LETTERS or any(record.video_id == name for record in ledger):
            return {name}
    elif any(video in _names_of(record) for record in ledger):
        return {video}
    elif Path(video).is_file():
        return {_digest(Path(video)), *_id_in_name(video)}
    elif found := {record.content for record in ledger if record.content and video in _spellings(record.source)}:
        if len(found) > 1:
            raise UserError(
                f"{len(found)} videos are named {video}. Give one of their IDs: {', '.join(sorted(found))}."
            )
        return found
    elif _ID.fullmatch(video):
        return {chunk[1] if (chunk := _CHUNK_ID.fullmatch(video)) else video}
    raise UserError(f"{video!r} is no video ID, YouTube URL or file, and no file in the corpus has that name.")


def _spellings(source: str) -> set[str]:
    return {source, Path(source).name, Path(source).stem}


def _id_in_name(file_name: str) -> list[str]:
    """The YouTube ID in a name that a downloader gave: `ID_start_end.ext` or `Title [ID].ext`."""
    if cut := parse_cut_name(Path(file_name)):
        return [cut[0]]
    return [titled[1]] if (titled := _TITLED.fullmatch(Path(file_name).stem)) else []


def _names_of(record: ClipRecord) -> set[str]:
    return {name for name in (record.video_id, record.content, *_id_in_name(record.source)) if name}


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
