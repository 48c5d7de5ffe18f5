"""The ledger: what became of each clip. A commit adds a file of JSON lines, and a clip's last line holds."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from labelers.errors import UserError
from pipeline.corpus.files import atomic_file, describe
from pipeline.corpus.manifest import Funnel, Split, StoredFile
from pipeline.corpus.snapshot import Snapshot

DONE = "done"


class ClipRecord(BaseModel):
    key: str
    source: str
    outcome: str
    detail: str = ""
    video_id: str | None = None
    clips: int = 1  # more for the rows of a list that have no file; 0 withdraws the record
    open: bool = False  # a later build takes it up again
    attempts: int = 0  # runs in which its download failed
    host: str = ""  # digest of the URL template that gave this outcome
    place: str = ""  # digest of the path of the file, or of the list
    stamp: str = ""  # the file's size and time, which spare hashing it again
    content: str = ""  # digest of the file's bytes
    split: Split | None = None
    chunks: int = 0
    windows_dropped: dict[str, int] = {}
    unstable_pose_std: dict[int, int] = {}


def read_ledger(corpus: Snapshot) -> dict[str, ClipRecord]:
    """Each clip's record, by key."""
    records: dict[str, ClipRecord] = {}
    for stored in corpus.manifest.ledger:
        try:
            with (corpus.root / stored.path).open("rb") as lines:
                records |= {record.key: record for record in map(ClipRecord.model_validate_json, lines)}
        except (FileNotFoundError, ValidationError) as error:
            raise UserError(f"{corpus.root / stored.path} is missing or damaged. Restore it from a copy.") from error
    return {key: record for key, record in records.items() if record.clips}


def write_ledger_file(root: Path, manifest_number: int, records: Iterable[ClipRecord]) -> StoredFile:
    path = root / "ledger" / f"{manifest_number:06d}.jsonl"
    with atomic_file(path) as file:
        file.writelines(record.model_dump_json(exclude_defaults=True).encode() + b"\n" for record in records)
    return describe(root, path)


def tally(funnel: Funnel, added: Iterable[ClipRecord], removed: Iterable[ClipRecord] = ()) -> Funnel:
    clips, dropped, spreads = Counter(funnel.clips), Counter(funnel.windows_dropped), Counter(funnel.unstable_pose_std)
    kept = funnel.windows_kept
    for sign, records in ((1, added), (-1, removed)):
        for record in records:
            clips[record.outcome] += sign * record.clips
            kept += sign * record.chunks
            dropped.update({reason: sign * count for reason, count in record.windows_dropped.items()})
            spreads.update({step: sign * count for step, count in record.unstable_pose_std.items()})
    return Funnel(clips=+clips, windows_kept=kept, windows_dropped=+dropped, unstable_pose_std=+spreads)
