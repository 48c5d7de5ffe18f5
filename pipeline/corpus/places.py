"""Remembering which local folders a corpus was made with. Paths are private, so they are not in the manifest."""

from pathlib import Path

from pydantic import BaseModel, ValidationError
from upath import UPath

from avgaze.pipeline.corpus.files import write_if_changed
from avgaze.pipeline.corpus.layout import SPARES
from avgaze.pipeline.corpus.snapshot import Damage, DamagedCorpus

PLACES = "places.json"
SPARE_PLACES = f"{SPARES}/{PLACES}"


class Places(BaseModel):
    """The folders of kept downloads and of weights that a corpus has used."""

    kept_downloads: list[Path] = []  # which `forget` must reach
    weights: dict[str, Path] = {}  # by version


def places_file(root: Path) -> str:
    """Name the file that counts: `places.json` or, if it is missing, its spare copy."""
    return PLACES if (root / PLACES).exists() else SPARE_PLACES


def read_places(root: Path) -> Places:
    """Read the folders that the corpus has used. Raises DamagedCorpus if their file is damaged."""
    name = places_file(root)
    try:
        return Places.model_validate_json((root / name).read_bytes())
    except FileNotFoundError:
        return Places()
    except ValidationError as error:
        raise DamagedCorpus(UPath(root), [Damage(name, "damaged")]) from error


def remember_places(root: Path, version: str, weights: Path | None, kept_downloads: Path | None = None) -> None:
    """Record a version's folder of weights, and a folder of kept downloads. The caller holds the corpus's lock."""
    places = read_places(root)
    if weights:
        places.weights[version] = weights.absolute()  # not resolved: a link may be moved to newer weights
    if kept_downloads and kept_downloads.resolve() not in places.kept_downloads:
        places.kept_downloads.append(kept_downloads.resolve())
    for name in (PLACES, SPARE_PLACES) if places != Places() else ():
        write_if_changed(root / name, places.model_dump_json(indent=1).encode())
