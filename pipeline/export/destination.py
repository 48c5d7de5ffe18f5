"""The folder of an export, which is no corpus until its manifest is written.

Until then it has a mark of its own in place of a corpus's. That mark is what allows the next export to clear it.
"""

import contextlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import unfinished_name
from avgaze.pipeline.corpus.layout import MARKER, SPARES, WORK
from avgaze.pipeline.corpus.places import PLACES
from avgaze.pipeline.corpus.snapshot import holds_corpus
from avgaze.pipeline.corpus.writer import LITTER, require_local

UNFINISHED_MARKER = "avgaze-unfinished-export"

_FOLDERS = (WORK, "versions", "ledger", "pins", "manifests", SPARES)  # written before the manifest
_FILES = (PLACES, unfinished_name(PLACES))  # likewise
_LOCK = f"{WORK}/lock"  # a corpus's own, so that no other writer starts before the export has ended
_MARKER_TEXT = "`avgaze export` began this folder. If `avgaze status` finds no corpus here, export to it again.\n"


def require_free(out: Path) -> None:
    """Raise UserError unless the folder is new, empty, or holds nothing but an export that was stopped."""
    require_local(out)
    if inside := next((folder for folder in out.resolve().parents if (folder / MARKER).exists()), None):
        raise UserError(f"{out} is inside the corpus {inside}. Export to a folder of its own.")
    if out.is_dir() and holds_corpus(out):
        raise UserError(f"{out} is a corpus already. Export to a new folder, and name {out} as a source to add to it.")
    if out.exists() or out.is_symlink():
        ours = {UNFINISHED_MARKER, *_FOLDERS, *_FILES} if (out / UNFINISHED_MARKER).is_file() else set()
        if not out.is_dir() or {path.name for path in out.iterdir()} - LITTER - ours:
            raise UserError(f"{out} exists and is not an empty folder, so it is left alone. Choose another.")


@contextmanager
def open_destination(out: Path) -> Iterator[Path]:
    """Lock and clear the folder, and yield its real path. Unless the block commits, what it wrote is deleted."""
    require_free(out)
    root, is_new = out.resolve(), not out.exists()
    root.mkdir(parents=True, exist_ok=True)
    (root / UNFINISHED_MARKER).write_text(_MARKER_TEXT)
    (root / WORK).mkdir(exist_ok=True)
    lock = FileLock(root / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"{out} is being written by another export. Wait for it to end, or stop it.") from None
    try:
        require_free(out)  # another export may just have finished
        _clear(root)
        yield root
    finally:
        if not holds_corpus(root):
            _clear(root)
            shutil.rmtree(root / WORK)
        (root / UNFINISHED_MARKER).unlink(missing_ok=True)
        lock.release()
        if is_new:
            with contextlib.suppress(OSError):  # it holds the export
                root.rmdir()


def _clear(root: Path) -> None:
    for name in _FILES:
        (root / name).unlink(missing_ok=True)
    for folder in [*(root / name for name in _FOLDERS if name != WORK), *(root / WORK).iterdir()]:
        if folder.is_dir():
            shutil.rmtree(folder)
