"""The records that the planner hands to the rest of a build."""

from dataclasses import dataclass, field

from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.sources.clips import Footage, Segment
from avgaze.pipeline.sources.digests import HashedFile


@dataclass(frozen=True)
class Clip:
    record: ClipRecord  # who it is; its outcome is still to come
    footage: Footage | None = None  # None: to be downloaded
    segment: Segment | None = None
    hashed: HashedFile | None = None  # the file of `footage`, as it was when it got its identity


@dataclass
class VideoTask:
    """The open clips of one recording, and outcomes that need no work."""

    clips: list[Clip] = field(default_factory=list)
    verdicts: list[ClipRecord] = field(default_factory=list)
    surplus: list[ClipRecord] = field(default_factory=list)  # rows that the quota will not need
    split_pin: str = "any"
    quota: int | None = None
    failed_before: bool = False
    share: float = 0.0  # of all the inputs, for the progress bar
