"""Folders of this machine that a corpus was made with. Paths are private, so they are not in the manifest."""

from pathlib import Path

from pydantic import BaseModel, ValidationError
from upath import UPath

from avgaze.pipeline.corpus.files import atomic_file
from avgaze.pipeline.corpus.snapshot import Damage, DamagedCorpus

PLACES = "places.json"


class Places(BaseModel):
    kept_downloads: list[Path] = []  # which `forget` must reach
    weights: dict[str, Path] = {}  # by version


def read_places(root: Path) -> Places:
    try:
        return Places.model_validate_json((root / PLACES).read_bytes())
    except FileNotFoundError:
        return Places()
    except ValidationError as error:
        raise DamagedCorpus(UPath(root), [Damage(PLACES, "damaged")]) from error


def remember_places(root: Path, version: str, weights: Path | None, kept_downloads: Path | None = None) -> None:
    """Call with the corpus's lock held."""
    before = read_places(root)
    places = before.model_copy(deep=True)
    if weights:
        places.weights[version] = weights.absolute()  # not resolved: a link may be moved to newer weights
    if kept_downloads and kept_downloads.resolve() not in places.kept_downloads:
        places.kept_downloads.append(kept_downloads.resolve())
    if places != before:
        with atomic_file(root / PLACES) as file:
            file.write(places.model_dump_json(indent=1).encode())
