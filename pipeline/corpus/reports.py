"""The pages and pictures in a corpus's `reports` folder. They show faces, and are written without the lock."""

from pathlib import Path

from labelers.errors import UserError
from pipeline.corpus.files import atomic_file
from pipeline.corpus.snapshot import MARKER, Snapshot, open_corpus

REPORTS = "reports"

_SUFFIXES = (".html", ".htm", ".png")


def reports_folder(corpus: Snapshot) -> Path | None:
    """None for a published copy, which is only read."""
    is_ours = corpus.root.protocol in ("", "file", "local") and (corpus.root / MARKER).exists()
    return Path(corpus.root.path, REPORTS) if is_ours else None


def stored_reports(root: Path) -> list[Path]:
    return [path for path in (root / REPORTS).rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file()]


def save_report(corpus: Snapshot, path: Path, data: bytes) -> None:
    """`forget` commits and then deletes reports; this saves and then looks. So one of the two sees the other."""
    with atomic_file(path) as file:
        file.write(data)
    if reports_folder(corpus) and open_corpus(corpus.root.path).manifest.forgotten != corpus.manifest.forgotten:
        path.unlink(missing_ok=True)
        raise UserError(f"A video was forgotten while {path.name} was being made. Run this again.")
