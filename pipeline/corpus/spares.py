"""Spare copies of the ledger and pin files. They are small, and nothing else records what they do."""

import gzip
import hashlib
import zlib
from pathlib import Path

from pipeline.corpus.files import write_if_changed
from pipeline.corpus.layout import SPARES
from pipeline.corpus.manifest import Manifest, StoredFile


def write_spares(root: Path, manifest: Manifest) -> None:
    """Copy each sound file that has no spare yet."""
    for file in [*manifest.ledger, *manifest.pins]:
        spare, path = _spare_path(root, file), root / file.path
        if not spare.exists() and path.is_file() and _is_content(data := path.read_bytes(), file):
            write_if_changed(spare, gzip.compress(data, compresslevel=1))


def delete_unlisted_spares(root: Path, manifest: Manifest) -> None:
    for path in set(root.glob(f"{SPARES}/*.gz")) - {_spare_path(root, file) for file in manifest.files}:
        path.unlink()


def read_spare(root: Path, file: StoredFile) -> bytes | None:
    """The file's bytes as they were written, or None if it has no sound spare."""
    try:
        data = gzip.decompress(_spare_path(root, file).read_bytes())
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return data if _is_content(data, file) else None


def _spare_path(root: Path, file: StoredFile) -> Path:
    return root / SPARES / f"{Path(file.sha256).name}.gz"


def _is_content(data: bytes, file: StoredFile) -> bool:
    return hashlib.sha256(data).hexdigest() == file.sha256
