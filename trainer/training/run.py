"""A run's folder, and the rule for when running again resumes it."""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import atomic_file, unfinished
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.outputs import require_folder
from avgaze.trainer.checkpoint import Origin
from avgaze.trainer.settings import TrainSettings

RECORD = "run.json"
METRICS = "metrics.csv"
SUMMARY = "summary.txt"
LOCK = ".lock"
_FINISHED = "finished"
# None changes the result. The data's digest stands for the version, and the ranks for the devices.
_MAY_CHANGE = {"loaders", "backbone_file", "logger", "version", "devices"}


class Record(Origin):
    """What `run.json` holds."""

    lanes: int  # kept from the first start, so that a resumed epoch has the same order with any number of loaders


@dataclass(frozen=True)
class Run:
    """A training run: its folder, its corpus and its settings."""

    folder: Path
    corpus: Snapshot  # at the manifest that the run started on
    record: Record

    @property
    def finished(self) -> bool:
        """Whether every epoch has been trained."""
        return (self.folder / _FINISHED).exists()

    def begin(self) -> None:
        """Write `run.json`, which marks the folder as this run's."""
        with atomic_file(self.folder / RECORD) as file:
            file.write(self.record.model_dump_json(indent=2).encode())

    def finish(self) -> None:
        """Mark the run as finished."""
        (self.folder / _FINISHED).touch()


def at_version(corpus: Snapshot, name: str | None) -> Snapshot:
    """Return the corpus as if this label version were current. Raises UserError if it has none of that name."""
    manifest = corpus.manifest
    if name is not None and name not in manifest.versions:
        raise UserError(f"There is no version {name!r}. The corpus has {', '.join(manifest.versions)}.")
    return Snapshot(corpus.root, manifest.model_copy(update={"current": name or manifest.current}))


def runs_folder(corpus: Snapshot) -> Path:
    """Return the default folder for runs: beside the corpus, or in the current folder for one at a URL."""
    parent = Path() if corpus.root.protocol else Path(corpus.root.parent.path)
    return parent / f"{Path(corpus.location).name}-runs"


def run_name(corpus: Snapshot, settings: TrainSettings) -> str:
    """Return a run's default name, which is the same only for the same data and settings."""
    left_out = _MAY_CHANGE | ({"frames"} if settings.frames == corpus.manifest.recipe.chunk_frames else set())
    identity = _data_sha256(corpus) + settings.model_dump_json(exclude=left_out, exclude_defaults=True)
    return f"{corpus.manifest.current}-{settings.variant}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def open_run(folder: Path, corpus: Snapshot, settings: TrainSettings, lanes: int) -> Run:
    """Return a new run, or the one that the folder holds if it has these settings and data. Writes nothing."""
    require_folder(folder)
    if not (folder / RECORD).exists():
        if folder.is_dir() and not all(map(_is_left_by_a_start, folder.iterdir())):
            raise UserError(f"{folder} holds files and is not a training run. Give --out a new or empty folder.")
        record = Record(
            corpus=corpus.location,
            version=corpus.manifest.current,
            manifest=corpus.manifest.number,
            data_sha256=_data_sha256(corpus),
            labelers=corpus.manifest.version.labelers,
            shape=corpus.manifest.recipe.shape,
            settings=settings,
            lanes=lanes,
        )
        return Run(folder, corpus, record)

    try:
        record = Record.model_validate_json((folder / RECORD).read_bytes())
    except ValidationError as error:
        raise UserError(f"{folder / RECORD} is damaged. Give --out another folder.") from error
    before, now = (each.model_dump(exclude=_MAY_CHANGE) for each in (record.settings, settings))
    if changed := [f"{name.replace('_', '-')} = {value}" for name, value in before.items() if value != now[name]]:
        raise UserError(f"{folder} holds a run with {', '.join(changed)}. Give the same settings, or another --out.")
    other_data = UserError(
        f"{folder} holds a run on other data: manifest {record.manifest} of {record.corpus}, version "
        f"{record.version}. Give another --out."
    )
    if settings.version not in (None, record.version):
        raise other_data
    if not _was_trained_on(record, corpus):
        if (folder / _FINISHED).exists() or record.manifest > corpus.manifest.number:
            raise other_data
        if not (first := first_snapshot(record, corpus.root)):
            raise other_data
        corpus = first
    return Run(folder, corpus, record.model_copy(update={"settings": settings, "corpus": corpus.location}))


def first_snapshot(origin: Origin, location: str | UPath) -> Snapshot | None:
    """Open a corpus at the manifest and version that a run began on. Returns None if those hold other data."""
    corpus = open_corpus(location, origin.manifest)
    if origin.version not in corpus.manifest.versions:
        return None
    corpus = at_version(corpus, origin.version)
    return corpus if _was_trained_on(origin, corpus) else None


def _was_trained_on(origin: Origin, corpus: Snapshot) -> bool:
    """Tell whether the corpus has the run's shards. Its path cannot tell, since it may have been built anew."""
    return _data_sha256(corpus) == origin.data_sha256


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """Return a run's losses and validation angles, one dict for each finished epoch."""
    with (folder / METRICS).open(newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def _is_left_by_a_start(path: Path) -> bool:
    """Whether a run that stopped before it wrote its record left this file. Taking a lock empties the lock's file."""
    if path.is_symlink() or not path.is_file():
        return False
    return path == unfinished(path.with_name(RECORD)) or (path.name == LOCK and not path.stat().st_size)


def _data_sha256(corpus: Snapshot) -> str:
    version = corpus.manifest.version
    shards = version.shards_of("train") + version.shards_of("validation")
    return hashlib.sha256("".join(shard.split + shard.sha256 for shard in shards).encode()).hexdigest()
