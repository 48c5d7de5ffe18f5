"""The records that describe a clip before it is decoded, and a clip's error. Cheap to import."""

from dataclasses import dataclass
from pathlib import Path

NOT_IN_FOLDER = "not_in_folder"
AMBIGUOUS = "ambiguous_file"
WRONG_LENGTH = "wrong_length"

Span = tuple[float, float]  # start and end, in seconds of the whole video


@dataclass(frozen=True)
class Segment:
    """One good row of an AVSpeech list."""

    video_id: str
    start_seconds: float
    end_seconds: float
    point_xy: tuple[float, float]  # the speaker's face, as shares of the upright frame from its top left
    line: int


@dataclass(frozen=True)
class Footage:
    """A video file on this machine."""

    path: Path
    source: str  # what rows name as their origin: a file name, or a URL without secrets
    offset_seconds: float = 0.0  # where the file's time 0 lies in the whole video
    detail: str = ""  # for the ledger, such as the format that was downloaded


class ClipError(Exception):
    """An error that costs one clip and is recorded as its outcome."""

    def __init__(self, outcome: str, detail: str, traceback: str = "") -> None:
        super().__init__(outcome, detail)
        self.outcome, self.detail, self.traceback = outcome, detail, traceback  # the last is a worker's

    def __str__(self) -> str:
        return f"{self.outcome}: {self.detail}"
