"""The ledger, which records each clip's outcome. A commit adds a file of JSON lines, and a clip's last line counts."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from avgaze.pipeline.corpus.files import atomic_file, describe
from avgaze.pipeline.corpus.manifest import SPLITS, Funnel, Manifest, Split, StoredFile
from avgaze.pipeline.corpus.snapshot import DamagedCorpus, Snapshot, damaged_files

DONE = "done"
FORGOTTEN = "forgotten"
SPLIT_CONFLICT = "split_conflict"
DUPLICATE = "duplicate"
CHANGED = "changed"
REOPENED = "reopened"
RECOVERED = "recovered"


class ClipRecord(BaseModel):
    """One line of the ledger: which clip it is, its outcome, and how many chunks it gave."""

    key: str
    source: str
    outcome: str
    detail: str = ""
    video_id: str | None = None
    clips: int = 1  # more for the rows of a list that have no file; 0 withdraws the record
    open: bool = False  # a later build takes it up again
    attempts: int = 0  # runs in which its download failed
    host: str = ""  # digest of the URL template that gave this outcome
    place: str = ""  # digest of the path of the file, or of the list; after it, a table's row has its `part`
    stamp: str = ""  # the file's size and time, which save hashing it again
    content: str = ""  # digest of the file's bytes
    head: str = ""  # digest of its first bytes, by which it is known again when it has grown
    middle: str = ""  # digest of the bytes at its middle, which stay in place when a recorder rewrites its header
    file_digest: str = ""  # for a list's row: digest of its file under --videos
    recording: str = ""  # the ID of the recording that the file's path says it is a piece of
    grew_from: str = ""  # the video that this file was, when it was first built and still incomplete
    copy_of: str = ""  # the video whose split it joined, because it looks like the same footage; see `is_tie`
    table: str = ""  # digest of the path of the table that has it as a row
    speaker: str = ""  # as a table names them
    stated: str = ""  # digest of the speakers and splits that tables gave its recording
    max_pose_std: float | None = None  # the limit that it was built under
    split: Split | None = None
    moved_from: list[Split] = []  # where it lay before a merge or a repair moved it
    chunks: int = 0
    windows_dropped: dict[str, int] = {}
    unstable_pose_std: dict[int, int] = {}
    removed_chunks: list[str] = []  # their IDs, by which a repair bars them again if the manifest is lost

    @property
    def file_place(self) -> str:
        """The digest of the file's path, which all its parts share."""
        return self.place.partition("@")[0]

    @property
    def part(self) -> str:
        """Which part of its file a table's row asked for, as `@start-end@x,y`, or "" for all of it."""
        return self.place.removeprefix(self.file_place)

    @property
    def is_tie(self) -> bool:
        """Whether it was left out, but shows that its speaker is in `copy_of`, a stored video that names nobody."""
        return bool(self.speaker and self.copy_of and not self.split)

    @property
    def moved_out_of(self) -> list[Split]:
        """The less held-out splits that it lay in. A table or a pin that asks for one of them still accepts it."""
        return [old for old in self.moved_from if self.split and SPLITS.index(old) < SPLITS.index(self.split)]

    def with_outcome(self, outcome: str, detail: str = "", open: bool = False) -> "ClipRecord":
        """Return a copy with this outcome."""
        return self.model_copy(update={"outcome": outcome, "detail": detail, "open": open})


def read_ledger(corpus: Snapshot) -> dict[str, ClipRecord]:
    """Read each clip's record, by key, in the order in which the clips were first met."""
    if found := damaged_files(corpus, corpus.manifest.ledger):
        raise DamagedCorpus(corpus.root, found)
    return latest_records((corpus.root / stored.path).read_bytes() for stored in corpus.manifest.ledger)


def latest_records(contents: Iterable[bytes]) -> dict[str, ClipRecord]:
    """Parse these ledger files and keep each clip's last record. A line that cannot be read is left out."""
    records: dict[str, ClipRecord] = {}
    for content in contents:
        for line in content.splitlines():
            with contextlib.suppress(ValidationError):
                record = ClipRecord.model_validate_json(line)
                records[record.key] = record
    return {key: record for key, record in records.items() if record.clips}


def recovered_key(video_id: str) -> str:
    """Return the key of the record that counts a video's chunks while it is not known which clips gave them."""
    return f"{RECOVERED}:{video_id}"


def replace_ledger(root: Path, number: int, manifest: Manifest, records: Collection[ClipRecord]) -> None:
    """Write these records as the whole ledger of the manifest, which the caller commits under this number."""
    manifest.ledger = [write_ledger_file(root, number, records)]
    manifest.funnel = tally(Funnel(), records)


def write_ledger_file(root: Path, manifest_number: int, records: Iterable[ClipRecord]) -> StoredFile:
    """Write these records as one commit's ledger file, and return its entry for the manifest."""
    path = root / "ledger" / f"{manifest_number:06d}.jsonl"
    with atomic_file(path) as file:
        file.writelines(record.model_dump_json(exclude_defaults=True).encode() + b"\n" for record in records)
    return describe(root, path)


def tally(funnel: Funnel, added: Iterable[ClipRecord], removed: Iterable[ClipRecord] = ()) -> Funnel:
    """Return the funnel's totals with some records added and others removed."""
    clips, dropped, spreads = Counter(funnel.clips), Counter(funnel.windows_dropped), Counter(funnel.unstable_pose_std)
    kept = funnel.windows_kept
    for sign, records in ((1, added), (-1, removed)):
        for record in records:
            clips[record.outcome] += sign * record.clips
            kept += sign * record.chunks
            dropped.update({reason: sign * count for reason, count in record.windows_dropped.items()})
            spreads.update({step: sign * count for step, count in record.unstable_pose_std.items()})
    return Funnel(clips=+clips, windows_kept=kept, windows_dropped=+dropped, unstable_pose_std=+spreads)
