"""The pages and images in a corpus's `reports` folder. They show faces, and are written without the lock."""

import struct
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import atomic_file
from avgaze.pipeline.corpus.layout import MARKER, is_local
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.outputs import Output, first_bytes

REPORTS = "reports"

_SUFFIXES = (".html", ".htm", ".png")
_PAGE_TITLE_END = " · avgaze</title>".encode()
_SHEET_CELL_PX, _SHEET_MARGIN_PX = (524, 308), 12


def reports_folder(corpus: Snapshot) -> Path | None:
    """Return the corpus's folder of reports, or None for a published copy, which is only read."""
    is_ours = is_local(corpus.root) and (corpus.root / MARKER).exists()
    return Path(corpus.root.path, REPORTS) if is_ours else None


def stored_reports(root: Path) -> list[Path]:
    """List the pages and images in the corpus's folder of reports."""
    return [path for path in (root / REPORTS).rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file()]


def diff_sheet_path(corpus: Snapshot, old: str, new: str) -> Path:
    """Return where a diff's image goes: among the reports, or in the current folder for a published copy."""
    return (reports_folder(corpus) or Path.cwd()) / f"diff-{old}-{new}.png"


def report_output(corpus: Snapshot, path: Path) -> Output:
    """Describe the output at this path: a report's page or, for `.png`, a diff's image.

    A file under a name that the corpus gives to its own reports may always be replaced.
    """
    is_own = path.parent == reports_folder(corpus)
    if path.suffix == ".png":
        return Output(path, "a picture of `avgaze diff`", lambda found: is_own or _is_sheet(found))
    is_own = is_own and path.stem in corpus.manifest.versions
    return Output(path, "a page of `avgaze report`", lambda found: is_own or _is_page(found), "--out")


def _is_page(path: Path) -> bool:
    return _PAGE_TITLE_END in first_bytes(path)


def _is_sheet(path: Path) -> bool:
    """A sheet is a PNG with no metadata, whose sides are whole numbers of cells and a margin."""
    header = first_bytes(path, 41)
    if not header.startswith(b"\x89PNG") or header[37:] != b"IDAT":
        return False
    sides = zip(struct.unpack(">II", header[16:24]), _SHEET_CELL_PX, strict=True)
    return all(side > cell and side % cell == _SHEET_MARGIN_PX for side, cell in sides)


def save_report(corpus: Snapshot, path: Path, data: bytes) -> None:
    """Save a report, and delete it again with a UserError if a video was forgotten meanwhile.

    `forget` commits and then deletes reports, while this saves and then checks. So one of the two sees the other.
    """
    (output := report_output(corpus, path)).check()
    if (folder := reports_folder(corpus)) and path.absolute().is_relative_to(folder):
        with atomic_file(path) as file:  # under a name by which the next writer clears what a kill leaves
            file.write(data)
    else:
        with output.writing() as unfinished:
            unfinished.write_bytes(data)
        path = path.resolve()
    if reports_folder(corpus) and open_corpus(corpus.root.path).manifest.forgotten != corpus.manifest.forgotten:
        path.unlink(missing_ok=True)
        raise UserError(f"A video was forgotten while {path.name} was being made. Run this again.")
