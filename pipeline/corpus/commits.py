"""Reading manifests, and detecting that one has been lost. Cheap to import.

A writer creates the next manifest's unfinished file before it names any shard, and commits by renaming that file.
So a shard's number has either a manifest or an unfinished one, and if it has neither, a manifest was lost.
"""

import gzip
import json
import zlib
from pathlib import Path

from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import unfinished_name
from avgaze.pipeline.corpus.layout import MANIFEST_COPY, MARKER, is_local, numbered_files
from avgaze.pipeline.corpus.manifest import FORMAT, Manifest, manifest_path


def manifest_numbers(root: UPath | Path) -> list[int]:
    """List the numbers of the manifest files that are there, in ascending order."""
    return sorted(int(path.stem) for path in (root / "manifests").glob("*.json") if path.stem.isdecimal())


def read_manifest(root: UPath | Path, number: int) -> Manifest | None:
    """Read the manifest with this number. Returns None if it is missing or damaged."""
    try:
        manifest = _parse(root, (root / manifest_path(number)).read_bytes())
    except FileNotFoundError:
        return None
    return manifest if manifest and manifest.number == number else None


def read_manifest_copy(root: UPath | Path) -> Manifest | None:
    """Read the second copy of the newest manifest, or return None if it is missing or damaged.

    A kill can leave it one commit behind.
    """
    try:
        return _parse(root, gzip.decompress((root / MANIFEST_COPY).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, gzip.BadGzipFile, EOFError, zlib.error):
        return None


def is_uncommitted(root: UPath | Path, number: int) -> bool:
    """Tell whether a writer began this commit and has not completed it."""
    path = root / manifest_path(number)
    return path.with_name(unfinished_name(path.name)).exists() and not path.exists()


def highest_proven_commit(root: UPath | Path) -> int:
    """Return the number of the highest commit that the shards and ledger files prove was made, or 0."""
    if not is_local(root) or not (root / MARKER).exists():
        return 0  # a published copy numbers its manifests anew
    for path, number in sorted(numbered_files(root).items(), key=lambda item: -item[1]):
        # Looked at again: a writer that gives up deletes its files, and then its unfinished manifest.
        if not is_uncommitted(root, number) and (root / path).exists():
            return number
    return 0


def _parse(root: UPath | Path, data: bytes) -> Manifest | None:
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT:
            raise UserError(
                f"{root} has format {fields['format']}, and this avgaze reads up to {FORMAT}. Upgrade avgaze."
            )
        manifest = Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        return None
    return manifest if manifest.current in manifest.versions else None
