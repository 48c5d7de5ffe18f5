"""The tasks that pass between the stages of a build, their results, and the count of how much of them is done."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from avgaze.pipeline.corpus.ledger import CHANGED, ClipRecord
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.execution.journal import Note, read_note
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.extract.voice_tally import is_mostly_dubbed
from avgaze.pipeline.sources.clips import Footage, Segment
from avgaze.pipeline.sources.digests import HashedFile
from avgaze.pipeline.sources.table_rows import TableRow


@dataclass(frozen=True)
class Claim:
    """Where tables say that a recording must go."""

    splits: dict[Split, str] = field(default_factory=dict)  # each with the row or stored file that calls for it
    tie: str = ""  # shared by the recordings that speakers join, which all go where the first one does
    is_stated: bool = False  # in a `split` column, which comes before `--split`


@dataclass(frozen=True)
class Clip:
    """A file, or a row of a list or a table, that has work left."""

    record: ClipRecord  # who it is; its outcome is still to come
    footage: Footage | None = None  # None: to be downloaded
    segment: Segment | None = None
    hashed: HashedFile | None = None  # the file of `footage`, as it was when it got its identity
    row: TableRow | None = None


@dataclass
class VideoTask:
    """The open clips of one recording, and outcomes that need no work."""

    clips: list[Clip] = field(default_factory=list)
    verdicts: list[ClipRecord] = field(default_factory=list)
    surplus: list[ClipRecord] = field(default_factory=list)  # rows that the quota will not need
    split_pin: str = "any"
    claim: Claim = field(default_factory=Claim)
    quota: int | None = None
    failed_before: bool = False
    share: float = 0.0  # of all the inputs, for the progress bar


@dataclass
class ClipResult:
    """What became of a clip before selection."""

    record: ClipRecord  # with an outcome only if it failed, wholly or in some pieces
    entries: list[Path] = field(default_factory=list)  # in the journal, of the pieces that were finished
    windows_unread: Counter[str] = field(default_factory=Counter)  # the others, by reason or failure

    @cached_property
    def notes(self) -> list[Note]:
        """The note of each entry."""
        return [read_note(entry) for entry in self.entries]

    @classmethod
    def changed(cls, record: ClipRecord) -> "ClipResult":
        """Make the result of a file that changed while it was read."""
        return cls(record.with_outcome(CHANGED))

    @classmethod
    def failed(cls, record: ClipRecord, note: Note) -> "ClipResult":
        """Make the result of a clip that failed as the note says."""
        return cls(record.model_copy(update={"outcome": note.outcome, "detail": note.detail, "host": note.host}))


def doubted_chunks(clips: Iterable[ClipResult]) -> set[str]:
    """Return the IDs of the chunks whose voice is too unsure to stand, given the rest of their recording."""
    tallies = [note.voices for clip in clips for note in clip.notes]
    return {name for tally in tallies for name in tally.unsure} if is_mostly_dubbed(tallies) else set()


class Progress:
    """Counts chunks as they are labelled, since selection comes in input order and can be much later. Thread-safe."""

    def __init__(self, monitor: Monitor, chunks_wanted: int | None) -> None:
        self._monitor, self._wanted, self._lock = monitor, chunks_wanted, threading.Lock()
        self._share_done = self._share_idle = 0.0
        self._selected, self._waiting = 0, Counter[int]()  # the latter by id() of the task

    def without_idle(self, tasks: Iterable[VideoTask]) -> Iterator[VideoTask]:
        """Pass on the tasks that have work or an outcome. The share of those without work does not count."""
        for task in tasks:
            self._share_idle += 0 if task.clips else task.share
            if task.clips or task.verdicts:
                yield task

    def advance(self, task: VideoTask, share: float, chunks: int = 0) -> None:
        """Count this share of all inputs as done, with the stable chunks that it gave."""
        with self._lock:
            self._share_done += share
            self._waiting[id(task)] = min(self._waiting[id(task)] + chunks, task.quota or 1 << 62)
            self._publish()

    def selected(self, task: VideoTask, chunks_added: int) -> None:
        """Replace the task's estimate with the number of chunks that the run has now taken."""
        with self._lock:
            self._waiting.pop(id(task), None)
            self._selected = chunks_added
            self._publish()

    def _publish(self) -> None:
        chunks, share = self._selected + self._waiting.total(), self._share_done / max(1 - self._share_idle, 1e-9)
        if self._wanted and self._wanted > 0:  # the run ends with its inputs or its target, whichever comes first
            chunks = min(chunks, self._wanted)
            share = max(share, chunks / self._wanted)
        self._monitor.share_done, self._monitor.chunks_done = min(share, 1.0), chunks
