"""Opening a corpus for reading, in a folder or at an fsspec URL. Cheap to import."""

import json
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from labelers.errors import UserError
from pipeline.corpus.manifest import FORMAT, Manifest, manifest_path

MARKER = "avgaze-corpus"  # the file that says whose folder this is


@dataclass(frozen=True)
class Snapshot:
    """A corpus as one manifest describes it. Later commits do not change it."""

    root: UPath
    manifest: Manifest


def manifest_numbers(root: UPath | Path) -> list[int]:
    return sorted(int(path.stem) for path in (root / "manifests").glob("*.json") if path.stem.isdecimal())


def open_corpus(location: str | Path | UPath, number: int | None = None) -> Snapshot:
    """The corpus at its newest manifest, or at the one with this number."""
    root = UPath(location) if "://" in str(location) else UPath(Path(str(location)).resolve())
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
