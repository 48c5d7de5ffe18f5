"""Opening a corpus for reading, in a folder or at an fsspec URL. Cheap to import."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.commits import highest_proven_commit, manifest_numbers, read_manifest, read_manifest_copy
from avgaze.pipeline.corpus.layout import COPY_MARKER, is_url
from avgaze.pipeline.corpus.manifest import Manifest, manifest_path

_ERRORS_SHOWN = 20
_SECRET = re.compile(r"(?<=:/)(?!/)[^\s]*@|(?<=://)[^\s]*@|\?\S+")  # a URL's user and password, and its query


@dataclass(frozen=True)
class Snapshot:
    """A corpus as one manifest describes it. Later commits do not change it."""

    root: UPath
    manifest: Manifest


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
