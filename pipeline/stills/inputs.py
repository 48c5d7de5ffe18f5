"""Which images to label: files, folders, and CSVs that may add a box and the true angles."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Box
from avgaze.pipeline.sources.text import UNREADABLE, open_text

BOX_COLUMNS = ("x0", "y0", "x1", "y1")
HEAD_COLUMNS = ("pitch_deg", "yaw_deg", "roll_deg")
GAZE_COLUMNS = ("gaze_pitch_deg", "gaze_yaw_deg")

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".pgm"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
_HEADER_WITHIN_ROWS = 20
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_MIN_BOX_PX, _MAX_NUMBER = 4, 1e6


@dataclass(frozen=True)
class Still:
    """One image to label, with what its CSV row says about it."""

    name: str  # as the user wrote it
    path: Path
    box_px: Box | None = None
    true_head_deg: tuple[float, ...] | None = None
    true_gaze_deg: tuple[float, ...] | None = None


def list_stills(inputs: Sequence[Path]) -> list[Still]:
    """List the images that these files, folders and CSVs name, in order."""
    stills: list[Still] = []
    for path in inputs:
        if path.is_dir():
            found = [Still(str(file), file) for file in sorted(path.rglob("*")) if _is_image(file, path)]
        elif not path.exists():
            raise UserError(f"{path} does not exist.")
        else:
            found = list(_read_table(path)) if path.suffix.lower() in _TABLE_SUFFIXES else [Still(str(path), path)]
        if not found:
            raise UserError(f"{path} holds no pictures.")
        stills += found
    return stills


def _is_image(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.suffix.lower() in _IMAGE_SUFFIXES and not hidden and file.is_file()


def _read_table(path: Path) -> Iterator[Still]:
    try:
        with open_text(path) as file:
            text = file.read().strip("\ufeff\x1a")
        delimiter, header_rows, header = _find_header(path, text)
        for line, cells in itertools.islice(_rows(text, delimiter), header_rows, None):
            if any(cells) and list(map(_column_name, cells)) != header:
                try:
                    yield _still(path.parent, header, cells, decimal_comma=delimiter == ";")
                except ValueError as error:
                    raise UserError(f"{path}, line {line}: {error}") from None
    except csv.Error as error:
        raise UserError(f"{path} is not a valid CSV: {error}.") from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line number, and its cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, [cell.strip() for cell in row]


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip("\ufeff").strip().lower())


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the rows up to and including the header, and the header. Titles may stand above it."""
    for delimiter in ",;\t|":
        for count, (_, row) in enumerate(itertools.islice(_rows(text, delimiter), _HEADER_WITHIN_ROWS), 1):
            if "file" not in (header := list(map(_column_name, row))):
                continue
            for group in (("file",), BOX_COLUMNS, HEAD_COLUMNS, GAZE_COLUMNS):
                counts = [header.count(name) for name in group]
                if any(counts) and set(counts) != {1}:
                    raise UserError(f"{path}: the header must name each of {', '.join(group)} once.")
            return delimiter, count, header
    raise UserError(f"{path} has no column named file. Its header should be like: file,x0,y0,x1,y1")


def _still(folder: Path, header: list[str], cells: list[str], decimal_comma: bool) -> Still:
    if any(cells[len(header) :]):
        raise ValueError(f"{len(cells)} values under {len(header)} columns. Quote values that hold the delimiter.")
    row = dict(zip(header, cells, strict=False))
    if not (name := row.get("file")):
        raise ValueError("the file column is empty.")
    if UNREADABLE in name:
        raise ValueError(f"the name {name!r} is not UTF-8. Save the table as CSV UTF-8.")
    head, gaze, corners = (_numbers(row, group, decimal_comma) for group in (HEAD_COLUMNS, GAZE_COLUMNS, BOX_COLUMNS))
    box = None
    if corners:
        x0, y0, x1, y1 = corners
        if min(x1 - x0, y1 - y0) < _MIN_BOX_PX:
            raise ValueError(f"the box is {x1 - x0:g} × {y1 - y0:g}. Give its left, top, right and bottom in pixels.")
        box = (x0, y0, x1, y1)
    return Still(name, folder / name.replace("\\", "/"), box, head, gaze)


def _numbers(row: dict[str, str], columns: Sequence[str], decimal_comma: bool) -> tuple[float, ...] | None:
    """All of the columns, or None where all are blank."""
    if all(row.get(column, "").lower() in _NO_VALUE for column in columns):
        return None
    numbers = []
    for column in columns:
        text = row.get(column, "")
        try:
            number = float((text.replace(",", ".") if decimal_comma else text).replace("−", "-"))
        except ValueError:
            number = math.nan
        if not abs(number) < _MAX_NUMBER:
            raise ValueError(
                f"{column} is {text!r}. Write a number like -12.5, or leave {', '.join(columns)} all blank."
            )
        numbers.append(number)
    return tuple(numbers)
