"""The journal, which keeps the finished work of a build or a relabel until it is in a shard.

A job's result is made durable as soon as it arrives, in any order. So a kill loses only the jobs that were
running, and shards can still be large and written in input order. Each entry is an Arrow file with a checksum at
its end.
"""

import json
import logging
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel

from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.corpus.columns import schema_for
from avgaze.pipeline.corpus.examples import DropExample
from avgaze.pipeline.corpus.files import atomic_file, short_digest
from avgaze.pipeline.corpus.layout import ANSWERS, JOURNAL
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.outcomes import WORKER_ERRORS
from avgaze.pipeline.extract.voice_tally import VoiceTally
from avgaze.pipeline.sources.clips import ClipError, Segment

logger = logging.getLogger(__name__)

_NOTE = b"avgaze"

_ARROW_END = b"ARROW1"
_CHECKSUM_BYTES = 8


class Note(BaseModel, ser_json_inf_nan="constants"):
    """The metadata of a journal entry: the job's failure, or its counts of dropped windows."""

    outcome: str | None = None  # set if the job failed
    detail: str = ""
    host: str = ""  # of a download, whether it worked or not
    windows_dropped: dict[str, int] = {}
    unstable_pose_std: dict[int, int] = {}
    examples: dict[str, DropExample] = {}  # by reason
    continued: Segment | None = None  # where a listed face was at the end, if its segment goes on
    voices: VoiceTally = VoiceTally()
    trial_samples: list[list[float]] = []

    @classmethod
    def of_error(cls, error: ClipError) -> "Note":
        """Make the note of a job that failed."""
        return cls(outcome=error.outcome, detail=error.detail)


class Journal:
    """A folder of finished jobs' results, with one file a job.

    Opening it deletes the entries in `area` that were made under other `terms`, such as other fingerprints.
    """

    def __init__(self, area: Path, terms: str) -> None:
        self._folder = area / short_digest(terms)
        self._folder.mkdir(parents=True, exist_ok=True)
        for other in set(area.iterdir()) - {self._folder}:
            shutil.rmtree(other) if other.is_dir() else other.unlink()
        for path in self._entries():
            if is_damaged(path):
                logger.warning("%s is damaged, so its work is done again.", path)
                path.unlink()
            elif _NOTE not in read_work_file(path).schema.metadata or read_note(path).outcome in WORKER_ERRORS:
                path.unlink()  # what stopped the last run may have caused the error

    def entry(self, video_id: str, key: str, part: int | str = 0) -> Path:
        """Return the path of one job's result, which exists once the job is done."""
        return self._folder / f"{video_id}.{short_digest(key)}.{part}.arrow"

    def discard(self, keys: Iterable[str]) -> None:
        """Delete the entries with these keys."""
        if entries := self._entries():
            digests = set(map(short_digest, keys))
            for path in entries:
                if path.name.split(".")[1] in digests:
                    path.unlink()

    def clear(self) -> None:
        """Delete the whole journal."""
        shutil.rmtree(self._folder.parent)

    def mark_proven(self, host: str) -> None:
        """Note that a download from this host has worked."""
        (self._folder / f"proven-{host}").touch()

    def is_proven(self, host: str) -> bool:
        """Tell whether a download from this host has been noted as working."""
        return (self._folder / f"proven-{host}").exists()

    def _entries(self) -> list[Path]:
        return sorted(self._folder.glob("[!.]*.arrow"))


def journal_terms(version: Version, *others: object) -> str:
    """Put into words all that a job's result depends on: the version's format and labelers, and `others`."""
    prints = {role: one.model_dump(exclude={"licence"}) for role, one in version.fingerprints.items()}
    return json.dumps([version.format, prints, *others], sort_keys=True)


def write_entry(path: Path, note: Note, rows: pa.Table | None = None) -> None:
    """Store a job's result atomically, as an Arrow file followed by its checksum."""
    rows = schema_for(PAPER_SHAPE.frames).empty_table() if rows is None else rows
    table = rows.replace_schema_metadata({_NOTE: note.model_dump_json()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as out:
        out.write_table(table)
    with atomic_file(path) as file:
        file.write(data := sink.getvalue())
        file.write(_checksum(data))


def read_note(path: Path) -> Note:
    """Read an entry's note, and none of its rows."""
    return Note.model_validate_json(read_work_file(path).schema.metadata[_NOTE])


def read_rows(path: Path) -> pa.Table:
    """Map an entry's rows into memory."""
    return read_work_file(path).replace_schema_metadata()


def read_work_file(path: Path) -> pa.Table:
    """Map a work file's table into memory, so that only the columns that are used are read."""
    return pa.ipc.open_file(_split(path)[0]).read_all()


def work_files(root: Path) -> list[Path]:
    """List the uncommitted work files of builds and relabels."""
    return sorted(path for folder in (JOURNAL, ANSWERS) for path in root.glob(f"{folder}/*/[!.]*.arrow"))


def is_damaged(path: Path) -> bool:
    """Tell whether a work file fails its checksum or cannot be read."""
    try:
        data, checksum = _split(path)
        if checksum:
            return checksum != _checksum(data)
        pa.ipc.open_file(data).read_all().validate(full=True)  # version 0.1.0 wrote no checksum
    except FileNotFoundError:
        return False  # a running command has finished with it
    except (pa.ArrowException, OSError):
        return True
    return False


def _split(path: Path) -> tuple[pa.Buffer, bytes]:
    with pa.memory_map(str(path)) as file:
        data = file.read_buffer()
    tail = data[max(0, len(data) - _CHECKSUM_BYTES) :].to_pybytes()
    return (data, b"") if tail.endswith(_ARROW_END) else (data[: len(data) - len(tail)], tail)


def _checksum(data: pa.Buffer) -> bytes:
    return b"%08x" % zlib.crc32(data)
