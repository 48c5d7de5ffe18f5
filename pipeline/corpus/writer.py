"""The one writer of a corpus: its lock, its commits, and clearing up after a kill."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from labelers.errors import UserError
from pipeline.corpus.card import dataset_card
from pipeline.corpus.files import UNFINISHED, atomic_file
from pipeline.corpus.manifest import Manifest, manifest_path
from pipeline.corpus.snapshot import MARKER, Snapshot, manifest_numbers, open_corpus

WORK = "work"  # holds nothing that was committed

_OURS = re.compile(r"\d{6,}(-\d{4,}\.parquet|\.jsonl)")
_LITTER = {"lost+found", ".DS_Store"}


class CorpusWriter:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifest = open_corpus(root).manifest if manifest_numbers(root) else None

    @property
    def snapshot(self) -> Snapshot:
        assert self.manifest, "nothing has been committed"
        return Snapshot(UPath(self.root), self.manifest)

    @property
    def next_number(self) -> int:
        return self.manifest.number + 1 if self.manifest else 1

    def commit(self, manifest: Manifest) -> None:
        """Make this the corpus's state. The files that it lists must be in place; one rename does the rest."""
        manifest = manifest.model_copy(update={"number": self.next_number, "written": datetime.now(UTC)})
        with atomic_file(self.root / manifest_path(manifest.number)) as file:
            file.write(manifest.model_dump_json(indent=1).encode())
        self.manifest = manifest
        self.write_cards()

    def write_cards(self) -> None:
        manifest = self.snapshot.manifest
        for version in manifest.versions.values():
            path, card = self.root / version.folder / "README.md", dataset_card(manifest, version).encode()
            if not path.exists() or path.read_bytes() != card:
                with atomic_file(path) as file:
                    file.write(card)

    def clear_unlisted(self) -> None:
        """Delete the shards and ledger files that the newest manifest does not list, and anything unfinished."""
        manifest = self.snapshot.manifest
        listed = {file.path for file in manifest.ledger}
        listed |= {shard.path for version in manifest.versions.values() for shard in version.shards}
        for path in [*self.root.glob("versions/*/*/*"), *self.root.glob("ledger/*")]:
            if _OURS.fullmatch(path.name) and path.relative_to(self.root).as_posix() not in listed:
                path.unlink()
        for path in self.root.rglob(f".*{UNFINISHED}"):
            path.unlink()


@contextmanager
def open_writer(location: Path, command: str, create: bool = False) -> Iterator[CorpusWriter]:
    """Hold the corpus's lock, which the system releases however the process ends."""
    root = location.resolve()
    if not (root / MARKER).exists():
        _claim(location, create)
    holder = root / WORK / "holder"
    holder.parent.mkdir(exist_ok=True)
    lock = FileLock(root / WORK / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        name = holder.read_text() if holder.exists() else "another command"
        raise UserError(f"{location} is being written by {name}. Wait for it to end, or stop it.") from None
    try:
        since = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        holder.write_text(f"avgaze {command} (process {os.getpid()} on {socket.gethostname()}, since {since})")
        writer = CorpusWriter(root)
        if writer.manifest:
            writer.clear_unlisted()
            writer.write_cards()
        elif not create or any(root.glob("versions/*/*/*.parquet")):
            raise UserError(f"{location} has no manifest. If it had one, restore its `manifests` folder from a copy.")
        yield writer
    finally:
        lock.release()


def _claim(folder: Path, create: bool) -> None:
    if re.match(r"[a-z0-9]{2,}:/", folder.as_posix()):
        raise UserError("A corpus is written in a folder on this machine. `avgaze publish` copies it to a URL.")
    if not create:
        raise UserError(f"{folder} is not a corpus that can be written to.")
    if folder.exists() and (not folder.is_dir() or {path.name for path in folder.iterdir()} - _LITTER - {MARKER}):
        raise UserError(f"{folder} exists and is not a corpus, so it is left alone. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text("This folder is a corpus written by avgaze. `avgaze status` describes it.\n")
