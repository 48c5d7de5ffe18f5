"""Input files and folders at fsspec URLs, and their local copies. No message or name from here holds a secret."""

import itertools
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

import fsspec

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import is_disk_full, short_digest
from avgaze.pipeline.corpus.layout import is_url
from avgaze.pipeline.corpus.snapshot import without_secrets
from avgaze.pipeline.execution.monitor import Cancelled, Monitor
from avgaze.pipeline.sources.digests import hash_stream

# What stores call the things that change with a file's bytes, best first.
_VERSION_FIELDS = ("etag", "md5hash", "blob_id", "content-md5", "mtime", "last-modified", "last_modified", "created")
_SECRETS = re.compile(r"^[^/]*(:[^@]*)?@|\?\S*=.*")  # elsewhere, a store allows @ and ? in names


class RemoteError(UserError):
    """A store could not give what was asked for."""


class RemoteMissing(RemoteError):
    """A store has no such file, or will not show it."""


@dataclass(frozen=True)
class Remote:
    """A file or a folder at a URL."""

    url: str = field(repr=False)

    def __str__(self) -> str:
        return without_secrets(self.url, self.url)

    @property
    def path(self) -> Path:
        """Its path in the store, for what its name says. There is no such file on this machine."""
        if self._is_web:
            return Path(unquote(re.split(r"[?#]", self.url)[0].partition("://")[2].partition("/")[2]))
        return Path(_SECRETS.sub("", self.url.partition("://")[2]))

    @property
    def place(self) -> str:
        """A digest of the URL, which a new password does not change. The query counts, as it may choose the file."""
        return short_digest(re.sub(r"(?<=://)[^/]*@", "", self.url, count=1).rstrip("/"))

    def beside(self, name: str) -> "Remote":
        """Return the file with this path from the folder that this file is in."""
        if self._is_web:
            scheme, host, path, _, _ = urlsplit(self.url)
            return Remote(urlunsplit((scheme, host, _joined(path.rpartition("/")[0], quote(name)), "", "")))
        scheme, _, path = self.url.partition("://")
        host, _, folder = path.rpartition("/")[0].partition("/")
        return Remote(f"{scheme}://{host}{_joined(folder, name)}")

    def stamp(self) -> str | None:
        """Return the file's size and version, as `stamp_of` does for a local one, or None for a folder."""
        with self._store() as (store, path):
            store.invalidate_cache()  # an earlier build in this process may have listed it
            info = store.info(path)
            return None if info["type"] == "directory" else _stamp(info)

    def files(self) -> dict[str, tuple["Remote", str]]:
        """List the files below this folder with their stamps, by their paths from it."""
        with self._store() as (store, path):
            found = store.find(folder := path.rstrip("/"), detail=True)
        names = {key[len(folder) + 1 :]: info for key, info in found.items() if info["type"] == "file"}
        return {
            name: (Remote(f"{self.url.rstrip('/')}/{name}"), _stamp(info))
            for name, info in names.items()
            if name and not name.endswith("/")  # S3's consoles make an empty object for each folder
        }

    def copy_to(self, target: Path, heartbeat: Callable[[], None] = lambda: None) -> None:
        """Fetch the file. `heartbeat` is called as it arrives, and may raise to stop it."""
        with self._store() as (store, path):
            callback = fsspec.Callback(hooks={"heartbeat": lambda *_, **__: heartbeat()})
            store.get_file(path, str(target), callback=callback)

    def digest(self) -> str:
        """Hash the file as `hash_file` does, and keep none of it."""
        with self._store() as (store, path), store.open(path, "rb") as file:
            return hash_stream(file)

    @property
    def _is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @contextmanager
    def _store(self) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
        try:
            yield fsspec.url_to_fs(self.url)
        except UserError:
            raise
        except FileNotFoundError:
            raise RemoteMissing(f"{self} does not exist, or cannot be reached.") from None
        except Exception as error:  # each store has errors of its own, and any of them may quote the URL
            if isinstance(error, OSError) and is_disk_full(error):
                raise
            # A web client quotes the URL in an encoding of its own, in which its secrets would not be found.
            text = type(error).__name__ if self._is_web else f"{type(error).__name__}: {error}"
            if isinstance(error, ImportError) and self.url.startswith("s3"):
                text = "it needs the s3 extra: pip install 'avgaze[s3]'"
            kind = RemoteMissing if isinstance(error, PermissionError) else RemoteError
            raise kind(f"Could not read {self} ({without_secrets(text, self.url)}).") from None


def locate(location: str | Path) -> Path | Remote:
    """Tell a URL from a path on this machine. A URL may have passed through a Path, which drops one of its slashes."""
    text = str(location)
    if text.startswith("file:/"):
        return Path("/" + unquote(text.removeprefix("file:").lstrip("/")))
    if not is_url(text) or ("://" not in text and Path(text).exists()):
        return Path(text)
    return Remote(re.sub(r":/+", "://", text, count=1) if "://" not in text else text)


def _joined(folder: str, name: str) -> str:
    """Join paths and resolve `..`, which a store takes for a name."""
    parts: list[str] = []
    for part in PurePosixPath(folder.lstrip("/"), name).parts:
        parts = parts[:-1] if part == ".." else [*parts, part]
    return "/" + "/".join(parts)


def _stamp(info: dict[str, Any]) -> str:
    fields = {name.lower(): value for name, value in info.items()}
    version = next(filter(None, map(fields.get, _VERSION_FIELDS)), "")
    return f"{info.get('size') or 0}:{short_digest(str(version))}"


class Spool:
    """A folder of copies, each kept only while its recording is read. One thread fetches, and any may release."""

    def __init__(self, folder: Path, most_files: int, monitor: Monitor) -> None:
        self._folder, self._most_files, self._monitor = folder, most_files, monitor
        self._held: set[Path] = set()
        self._numbers = itertools.count()
        shutil.rmtree(folder, ignore_errors=True)  # of a build that was killed

    @property
    def has_room(self) -> bool:
        """Whether another recording may be fetched."""
        return len(self._held) < self._most_files

    def fetch(self, remote: Remote, source: str) -> Path:
        """Copy the file to this machine. Raises RemoteError if the store does not give it."""
        # It keeps its name, which pins and cuts go by, as far as a file system allows.
        name = remote.path.name.encode()[-255:].decode(errors="ignore").lstrip(".") or "video"
        path = self._folder / str(next(self._numbers)) / name
        path.parent.mkdir(parents=True)
        self._held.add(path)
        try:
            self._monitor.run_task(f"download {source}", lambda: remote.copy_to(path, self._stop_if_cancelled))
        except BaseException:
            self.release([path])
            raise
        return path

    def release(self, paths: Iterable[Path]) -> None:
        """Delete those of these files that are copies."""
        for path in paths:
            if path in self._held:
                shutil.rmtree(path.parent, ignore_errors=True)
                self._held.discard(path)

    def _stop_if_cancelled(self) -> None:
        if self._monitor.cancelled.is_set():
            raise Cancelled
