"""Finished work that is not yet in a shard.

A worker's result is made durable the moment that it arrives, in any order. So a kill loses only the pieces that were
running, and shards can still be large and written in input order.
"""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel

from avgaze.pipeline.corpus.columns import SCHEMA
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.layout import JOURNAL
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.outcomes import WORKER_ERRORS
from avgaze.pipeline.corpus.work_files import discard_damaged, read_work_file, write_work_file
from avgaze.pipeline.sources.clips import ClipError

_NOTE = b"avgaze"


class Note(BaseModel, ser_json_inf_nan="constants"):
    """What goes with a piece's rows."""

    outcome: str | None = None  # set if it failed
    detail: str = ""
    host: str = ""  # of a download, whether it worked or not
    windows_dropped: dict[str, int] = {}
    unstable_pose_std: dict[int, int] = {}
    trial_samples: list[list[float]] = []

    @classmethod
    def of_error(cls, error: ClipError) -> "Note":
        return cls(outcome=error.outcome, detail=error.detail)


class Journal:
    def __init__(self, root: Path, version: Version, notify: Callable[[str], None]) -> None:
        labels = version.model_dump_json(include={"fingerprints", "max_pose_std"})
        self._folder = root / JOURNAL / short_digest(labels)
        self._folder.mkdir(parents=True, exist_ok=True)
        for other in set(self._folder.parent.iterdir()) - {self._folder}:
            shutil.rmtree(other)  # made by other labelers
        discard_damaged(self._folder, notify)
        for path in self._folder.glob("[!.]*.arrow"):
            if read_note(path).outcome in WORKER_ERRORS:
                path.unlink()  # what stopped the last run may have caused it

    def entry(self, video_id: str, clip_key: str, piece: int) -> Path:
        return self._folder / f"{video_id}.{short_digest(clip_key)}.{piece}.arrow"

    def discard(self, clip_keys: Iterable[str]) -> None:
        if entries := list(self._folder.glob("[!.]*.arrow")):
            digests = set(map(short_digest, clip_keys))
            for path in entries:
                if path.name.split(".")[1] in digests:
                    path.unlink()

    def mark_proven(self, host: str) -> None:
        (self._folder / f"proven-{host}").touch()

    def is_proven(self, host: str) -> bool:
        return (self._folder / f"proven-{host}").exists()


def write_entry(path: Path, note: Note, rows: pa.Table | None = None) -> None:
    rows = SCHEMA.empty_table() if rows is None else rows
    write_work_file(path, rows.replace_schema_metadata({_NOTE: note.model_dump_json()}))


def read_note(path: Path) -> Note:
    return Note.model_validate_json(read_work_file(path).schema.metadata[_NOTE])


def read_rows(path: Path) -> pa.Table:
    return read_work_file(path).replace_schema_metadata(SCHEMA.metadata)
