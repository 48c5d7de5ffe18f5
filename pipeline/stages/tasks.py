"""The records that pass between the stages of a build."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from avgaze.pipeline.corpus.ledger import CHANGED, ClipRecord
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.execution.journal import Note, read_note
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
