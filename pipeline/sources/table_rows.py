"""A row of a table of the user's own files, and reading one from its cells. Cheap to import."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from avgaze.pipeline.corpus.manifest import SPLITS, Split
from avgaze.pipeline.sources.text import UNREADABLE

NUMERIC = ("start", "end", "x", "y")

BLANKS = {"", "na", "n/a", "nan", "null", "none", "-"}  # as R, pandas, databases and people write a missing value
SPLIT_NAMES: dict[str, Split] = {split: split for split in SPLITS}
SPLIT_NAMES |= {"training": "train", "testing": "test"}
SPLIT_NAMES |= {"val": "validation", "valid": "validation", "dev": "validation"}
_NUMBER = re.compile(r"\+?(\d{1,20}[.,]?\d{0,20}|[.,]\d{1,20})(e[+-]?\d{1,2})?", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
# pandas writes a duration after "0 days", and Excel may show one as a time of day.
_CLOCK = re.compile(r"(?:0 days )?(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)( ?am)?", re.ASCII)


@dataclass(frozen=True)
class TableRow:
    """One good row of a table. Its times count from the start of its file."""

    table: str  # the table's file name
    line: int
    file: str
    start_seconds: float = 0.0
    end_seconds: float = math.inf
    point_xy: tuple[float, float] | None = None
    speaker: str = ""
    split: Split | None = None

    def __str__(self) -> str:
        return f"{self.table} line {self.line}"

    @property
    def part(self) -> str:
        """Which part of its file the row asks for, as `@start-end@x,y`, or "" for all of it."""
        if not self.point_xy and (self.start_seconds, self.end_seconds) == (0, math.inf):
            return ""
        point = "@{:.3f},{:.3f}".format(*self.point_xy) if self.point_xy else ""
        return f"@{self.start_seconds:.3f}-{self.end_seconds:.3f}{point}"

    def overlaps(self, part: str) -> bool:
        """Tell whether the row's stretch shares any time with this part of the same file."""
        start, end = map(float, part.split("@")[1].split("-")) if part else (0, math.inf)
        return start < self.end_seconds and self.start_seconds < end


def speaker_key(speaker: str) -> str:
    """Fold a speaker's name, so that `Ann` and `ann`, or `007`, `7` and `7.0`, never lie in two splits."""
    name = " ".join(unicodedata.normalize("NFKC", speaker).casefold().split())
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)) else name


def speaker_node(speaker: str) -> str:
    """Name a speaker so that no recording has the same name."""
    return f"speaker {speaker_key(speaker)}"


def decimal_marks(numbers: Iterable[str], delimiter: str) -> set[str]:
    """Find the decimal marks that a table's numbers prove, or else the one that goes with its delimiter."""
    plain = (text for text in numbers if _NUMBER.fullmatch(text) and not _MAY_BE_THOUSANDS.fullmatch(text))
    return {mark for text in plain for mark in ".," if mark in text} or ({".", ","} if delimiter == ";" else {"."})


def parse_row(table: str, line: int, cells: Mapping[str, str], marks: Collection[str]) -> TableRow:
    """Read a row from its cells, by column. Raises ValueError with what is wrong."""
    for column, text in cells.items():
        if UNREADABLE in text:
            raise ValueError(f"{column} is not text in UTF-8: save the table as CSV (UTF-8)")
        if re.search(r"[\x00-\x1f]", text) or re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", text):
            raise ValueError(f"{column} is {text!r}")
    if not (file := cells.get("file")):
        raise ValueError("it names no file")
    given = {name: text for name in (*NUMERIC, "split") if (text := cells.get(name, "").lower()) not in BLANKS}
    start = _seconds("start", given["start"], marks) if "start" in given else 0.0
    end = _seconds("end", given["end"], marks) if "end" in given else math.inf
    if end <= start:
        raise ValueError(f"the end, {end:g} s, is not after the start, {start:g} s")
    if ("x" in given) != ("y" in given):
        raise ValueError("a point needs both x and y")
    point = (_share("x", given["x"], marks), _share("y", given["y"], marks)) if "x" in given else None
    if "split" in given and given["split"] not in SPLIT_NAMES:
        raise ValueError(f"split is {cells['split']!r}, not train, validation or test")
    speaker = cells.get("speaker", "")
    is_blank = speaker.lower() in BLANKS and speaker not in ("Na", "Nan")  # which are people's names
    speaker = "" if is_blank else unicodedata.normalize("NFC", speaker)
    return TableRow(table, line, file, start, end, point, speaker, SPLIT_NAMES.get(given.get("split", "")))


def _seconds(column: str, text: str, marks: Collection[str]) -> float:
    if not (clock := _CLOCK.fullmatch(" ".join(text.split()))):
        form = "a time: give seconds from 0, as 62.5, or a clock time, as 1:02.5 or 0:01:02.5"
        return _number(column, re.sub(r"\s*s(ecs?|econds?)?$", "", text), marks, form)
    if clock[4] and not clock[1]:
        raise ValueError(f"{column} is {text!r}, a time of day: give it as hours:minutes:seconds")
    hours = int(clock[1] or 0) % 12 if clock[4] else int(clock[1] or 0)
    return hours * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))


def _share(column: str, text: str, marks: Collection[str]) -> float:
    form = "a share of the frame, from 0 to 1"
    share = _number(column, text.removesuffix("%").strip(), marks, form) / (100 if text.endswith("%") else 1)
    if share > 1:
        raise ValueError(f"{column} is {text!r}, not {form}")
    return share


def _number(column: str, text: str, marks: Collection[str], form: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{column} is {text!r}, not {form}")
    if (grouped := _MAY_BE_THOUSANDS.fullmatch(text)) and grouped[1] not in marks:
        raise ValueError(f"{column} is {text!r}, which may be in thousands: use one decimal mark and no thousands mark")
    return float(text.replace(",", "."))
