"""Finding a model's weight files in the user's folder or a cache, and downloading them. Cheap to import."""

import hashlib
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from avgaze.labelers.errors import UserError

logger = logging.getLogger(__name__)

Files = dict[str, Path]  # by file name; the checkpoint comes first

_SILENCE_SECONDS = 60


class Source(Protocol):
    """A place that publishes a model's files, and the cache that keeps them."""

    @property
    def address(self) -> str:
        """Where a person finds the files."""

    @property
    def paths(self) -> tuple[str, ...]:
        """Where its files lie in a --weights folder, the checkpoint first."""

    def cached(self) -> Files | None:
        """The files, if the cache has them all."""

    def fetch(self) -> Files:
        """Download the files into the cache. A failure leaves no part of a file there."""


@dataclass(frozen=True, kw_only=True)
class Weights:
    """A model's files: their licence, where they come from, and the names that they may have in --weights."""

    name: str
    licence: str
    source: Source | str  # text: an address from which only a person can download
    official: tuple[str, ...] = ()  # the authors' checkpoints, best first; they win over the source's
    companions: tuple[str, ...] = ()  # used with an official checkpoint, where the folder has them
    addresses: Mapping[str, str] = field(default_factory=dict)  # of official checkpoints that the source lacks
    sha256: Mapping[str, str] = field(default_factory=dict)  # files that are all needed, with exactly these bytes
    manual_steps: str = ""  # how to get the files by hand, where it takes more than a download

    @property
    def address(self) -> str:
        """Where a person finds the files."""
        return self.source if isinstance(self.source, str) else self.source.address

    @property
    def checkpoints(self) -> tuple[str, ...]:
        """The paths that the checkpoint may have in a --weights folder, best first."""
        return self.official if isinstance(self.source, str) else (*self.official, self.source.paths[0])

    def find(self, weights_dir: Path | None) -> Files | None:
        """The files, if they are in the folder or the cache."""
        if weights_dir:
            if not weights_dir.is_dir():
                raise UserError(f"--weights: {weights_dir} is not a folder.")
            for name, wanted in self.sha256.items():
                if (file := weights_dir / name).is_file() and sha256_of(file) != wanted:
                    raise UserError(f"{file} is damaged, or is not the file from {self.address}. {self.hint(None)}")
            for path in self.checkpoints:
                if (found := self._in_folder(weights_dir, path)) and found.keys() >= self.sha256.keys():
                    return found
        return None if isinstance(self.source, str) else self.source.cached()

    def files(self, weights_dir: Path | None) -> Files:
        """The files, downloaded if need be."""
        if found := self.find(weights_dir):
            return found
        if isinstance(self.source, str):
            raise UserError(f"The weights of {self.name} cannot be downloaded by a program. {self.hint(weights_dir)}")
        logger.info("Downloading the weights of %s from %s", self.name, self.address)
        try:
            return self.source.fetch()
        except Exception as error:  # each source's client raises its own types
            raise UserError(
                f"Could not download the weights of {self.name} ({_cause(error)}). {self.hint(weights_dir)}"
            ) from None

    def hint(self, weights_dir: Path | None, file: Path | None = None) -> str:
        """Tell a user how to get this official checkpoint by hand, or else the source's."""
        path = file.name if file and file.name in self.addresses else self.checkpoints[-1]
        place = f"{weights_dir / path}." if weights_dir else f"DIR/{path}, and pass --weights DIR."
        address = self.addresses.get(path, self.address)
        return self.manual_steps or f"Get {Path(path).name} from {address} and save it as {place}"

    def portable(self, weights_dir: Path | None) -> dict[Path, Path]:
        """The files, each by the path that it must have inside another --weights folder."""
        files = self.files(weights_dir)
        checkpoint = next(path for path in map(Path, self.checkpoints) if path.name == next(iter(files)))
        return {checkpoint.with_name(name): file for name, file in files.items()}

    def _in_folder(self, folder: Path, checkpoint: str) -> Files | None:
        if not (folder / checkpoint).is_file():
            return None
        if isinstance(self.source, str) or checkpoint in self.official:
            paths = (checkpoint, *(prefix + name for name in self.companions for prefix in ("models/", "")))
        else:
            paths = self.source.paths
        return {file.name: file for path in paths if (file := folder / path).is_file()}


def sha256_of(file: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def intact(folder: Path, sha256: Mapping[str, str]) -> Files | None:
    """The named files, if the folder holds them all with exactly these bytes."""
    files = {name: folder / name for name in sha256}
    return files if all(file.is_file() and sha256_of(file) == sha256[name] for name, file in files.items()) else None


def download(url: str, sha256: str, file: Path) -> Path:
    """Download a file, and keep it only if its SHA-256 is the known one."""
    import pooch

    pooch_logger = pooch.get_logger()
    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=1 << 16, timeout=_SILENCE_SECONDS)
    was_disabled, pooch_logger.disabled = pooch_logger.disabled, True  # it prints past the user's handlers
    try:
        pooch.retrieve(url, sha256, file.name, file.parent, downloader=downloader)
    except ValueError as error:
        if isinstance(error, OSError):  # requests' errors about URLs and proxies are both
            raise
        raise UserError("the host sent a file with another SHA-256") from None
    finally:
        pooch_logger.disabled = was_disabled
    file.chmod(0o644)  # pooch leaves it private, and a cache may be shared between users
    return file


def _cause(error: Exception) -> str:
    """Only our own words and the system's are passed on: a client's can quote a proxy or a signed URL."""
    if isinstance(error, UserError):
        return str(error)
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
