"""Opening a corpus for reading, in a folder or at an fsspec URL, and finding what it has lost. Cheap to import.

A writer creates the next manifest's unfinished file before it names any shard, and commits by renaming that file.
So a shard's number has either a manifest or an unfinished one, and if it has neither, a manifest was lost.
"""

import gzip
import json
import re
import shlex
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import sha256_of, unfinished_name
from avgaze.pipeline.corpus.layout import COPY_MARKER, MANIFEST_COPY, MARKER, is_local, is_url, numbered_files
from avgaze.pipeline.corpus.manifest import FORMAT, Manifest, Shard, StoredFile, manifest_path

_ERRORS_SHOWN = 20
_SECRET = re.compile(r"(?<=:/)(?!/)[^\s]*@|(?<=://)[^\s]*@|\?\S+")  # a URL's user and password, and its query

MISSING = "missing"


@dataclass(frozen=True)
class Snapshot:
    """A corpus as one manifest describes it. Later commits do not change it."""

    root: UPath
    manifest: Manifest

    @property
    def location(self) -> str:
        """The corpus's folder, or its URL without any secret."""
        return without_secrets(str(self.root), str(self.root))


def holds_corpus(folder: Path) -> bool:
    """Tell whether anything was ever committed in this folder, even if it has been lost since."""
    return bool(manifest_numbers(folder) or read_manifest_copy(folder) or highest_proven_commit(folder))


def open_corpus(location: str | Path | UPath, number: int | None = None) -> Snapshot:
    """Open the corpus at its newest manifest, or at the one with this number. Raises UserError if that is lost."""
    url = str(location)
    if "://" not in url:
        return _open(UPath(Path(url).resolve()), url, number)
    try:
        return _open(UPath(location), url, number)
    except Exception as error:  # each store has errors of its own, and any of them may quote the URL
        text = (
            str(error) if isinstance(error, UserError) else f"Could not read {url} ({type(error).__name__}: {error})."
        )
        raise UserError(without_secrets(text, url)) from None


def without_secrets(text: str, url: str) -> str:
    """Remove the URL's user, password and query from the text."""
    for secret in _SECRET.findall(url) if "://" in url or is_url(url) else []:
        password = secret.rstrip("@").partition(":")[2]
        for form in filter(None, (secret, password, unquote(password))):
            text = text.replace(form, "" if form == secret else "***")
    return text


def _open(root: UPath, location: str, number: int | None) -> Snapshot:
    # The evidence is read first: a commit that falls in between then adds a manifest, and is no false alarm.
    copy, proven = read_manifest_copy(root), highest_proven_commit(root)
    numbers = manifest_numbers(root)
    newest = max(proven, copy.number if copy else 0, *numbers)
    if not newest:
        raise UserError(f"{location} is not a corpus. Make one with: avgaze build VIDEO... --out CORPUS")
    if number is not None and number not in numbers:
        raise UserError(f"{location} has no manifest {number}; its newest is {newest}.")
    number = number or newest
    manifest = read_manifest(root, number)
    if not manifest or (copy and copy.number == number and copy != manifest):
        raise DamagedCorpus(root, [Damage(manifest_path(number), "damaged" if number in numbers else "missing")])
    return Snapshot(root, manifest)


class Damage(NamedTuple):
    """A file of a corpus, and what is wrong with it."""

    path: str  # from the corpus's root
    problem: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class DamagedCorpus(UserError):
    """The error for a corpus with missing or changed files. Its message names them, and says what to do."""

    def __init__(self, root: UPath, errors: Sequence[Damage | str]) -> None:
        where = without_secrets(str(root), str(root))
        lines = [str(error) for error in errors[:_ERRORS_SHOWN]]
        lines += [f"and {len(errors) - _ERRORS_SHOWN:,} more"] * (len(errors) > _ERRORS_SHOWN)
        hint = f"Restore any lost file from a backup, or run: avgaze repair {shlex.quote(where)}"
        if (root / COPY_MARKER).exists():
            hint = "This is a published copy: delete the damaged files from it, and publish to it again."
        super().__init__("\n  ".join([f"{where} is damaged.", *lines]) + f"\n{hint}")

    def __reduce__(self) -> tuple[type[UserError], tuple[str]]:
        return UserError, (str(self),)


def manifest_numbers(root: UPath | Path) -> list[int]:
    """List the numbers of the manifest files that are there, in ascending order."""
    return sorted(int(path.stem) for path in (root / "manifests").glob("*.json") if path.stem.isdecimal())


def read_manifest(root: UPath | Path, number: int) -> Manifest | None:
    """Read the manifest with this number. Returns None if it is missing or damaged."""
    try:
        manifest = _parse_manifest(root, (root / manifest_path(number)).read_bytes())
    except FileNotFoundError:
        return None
    return manifest if manifest and manifest.number == number else None


def read_manifest_copy(root: UPath | Path) -> Manifest | None:
    """Read the second copy of the newest manifest, or return None if it is missing or damaged.

    A kill can leave it one commit behind.
    """
    try:
        return _parse_manifest(root, gzip.decompress((root / MANIFEST_COPY).read_bytes()))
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


def _parse_manifest(root: UPath | Path, data: bytes) -> Manifest | None:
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


def damaged_files(corpus: Snapshot, files: Iterable[StoredFile], read_shards: bool = True) -> list[Damage]:
    """Find which of these files are missing or changed. Without `read_shards`, a shard is judged by its size."""
    found = []
    for file in files:
        path = corpus.root / file.path
        try:
            if (size_bytes := path.stat().st_size) != file.size_bytes:
                found.append(Damage(file.path, f"{size_bytes:,} bytes, where {file.size_bytes:,} were written"))
            elif (read_shards or not isinstance(file, Shard)) and sha256_of(path) != file.sha256:
                found.append(Damage(file.path, "its checksum is wrong"))
        except FileNotFoundError:
            found.append(Damage(file.path, MISSING))
    return found


def evident_damage(corpus: Snapshot) -> list[Damage]:
    """Find the damage that shows without reading the shards."""
    return damaged_files(corpus, corpus.manifest.files, read_shards=False)


def require_no_evident_damage(corpus: Snapshot) -> None:
    """Raise DamagedCorpus for any damage that shows without reading the shards."""
    if found := evident_damage(corpus):
        raise DamagedCorpus(corpus.root, found)


def require_intact(corpus: Snapshot, shard: Shard) -> None:
    """Raise DamagedCorpus unless the shard's checksum is right.

    Call it before copying rows: the copy's own checksum would hide the damage for good.
    """
    if found := damaged_files(corpus, [shard]):
        raise DamagedCorpus(corpus.root, found)


def damaged_history(corpus: Snapshot) -> dict[int, Damage]:
    """Find the earlier manifests that cannot be read, by number. Training runs are pinned to them."""
    found = {}
    for number in sorted(set(range(1, corpus.manifest.number)) - set(corpus.manifest.lost_manifests)):
        if not read_manifest(corpus.root, number):
            path = manifest_path(number)
            found[number] = Damage(path, "damaged" if (corpus.root / path).exists() else MISSING)
    return found


def stray_files(corpus: Snapshot) -> dict[str, int]:
    """Find files that are named like a writer's, but that no manifest lists and no writer may delete.

    Each path maps to the commit number in its name.
    """
    if not is_local(corpus.root) or (corpus.root / COPY_MARKER).exists():
        return {}
    known = {file.path for file in corpus.manifest.files} | set(corpus.manifest.replaced)
    return {
        path: number
        for path, number in numbered_files(corpus.root).items()
        if path not in known and not is_uncommitted(corpus.root, number)
    }
