"""Opening a corpus for reading, in a folder or at an fsspec URL. Cheap to import."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from upath import UPath

from labelers.errors import UserError
from pipeline.corpus.manifest import FORMAT, Manifest, manifest_path

MARKER = "avgaze-corpus"  # the file that says whose folder this is

_SECRET = re.compile(r"(?<=://)[^\s]*@|\?\S+")  # a URL's user and password, and its query


@dataclass(frozen=True)
class Snapshot:
    """A corpus as one manifest describes it. Later commits do not change it."""

    root: UPath
    manifest: Manifest


def manifest_numbers(root: UPath | Path) -> list[int]:
    return sorted(int(path.stem) for path in (root / "manifests").glob("*.json") if path.stem.isdecimal())


def open_corpus(location: str | Path | UPath, number: int | None = None) -> Snapshot:
    """The corpus at its newest manifest, or at the one with this number."""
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
    """The text without the URL's password or query."""
    for secret in _SECRET.findall(url) if "://" in url else []:
        password = secret.rstrip("@").partition(":")[2]
        for form in filter(None, (secret, password, unquote(password))):
            text = text.replace(form, "" if form == secret else "***")
    return text


def _open(root: UPath, location: str, number: int | None) -> Snapshot:
    numbers = manifest_numbers(root)
    if not numbers:
        raise UserError(f"{location} is not a corpus. Make one with: avgaze build VIDEO... --out CORPUS")
    if number is not None and number not in numbers:
        raise UserError(f"{location} has no manifest {number}; its newest is {numbers[-1]}.")
    path = root / manifest_path(numbers[-1] if number is None else number)
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise UserError(
                f"{location} has format {fields['format']}, and this avgaze reads up to {FORMAT}. Upgrade avgaze."
            )
        return Snapshot(root, Manifest.model_validate(fields))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy.") from error
