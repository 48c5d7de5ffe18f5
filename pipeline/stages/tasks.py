"""The records that pass between the stages of a build."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from avgaze.pipeline.corpus.ledger import CHANGED, ClipRecord
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.execution.journal import Note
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

    @classmethod
    def changed(cls, record: ClipRecord) -> "ClipResult":
        """Make the result of a file that changed while it was read."""
        return cls(record.with_outcome(CHANGED))

    @classmethod
    def failed(cls, record: ClipRecord, note: Note) -> "ClipResult":
        """Make the result of a clip that failed as the note says."""
        return cls(record.model_copy(update={"outcome": note.outcome, "detail": note.detail, "host": note.host}))
