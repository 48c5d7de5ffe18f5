"""The one writer of a corpus: its lock, its commits, the files that follow each, and clearing up after a kill.

Three things follow a commit:
- Spare copies of the ledger and pin files, which are small, and record what nothing else does.
- A reserve of disk space, so that a takedown, a prune or a repair can commit on a full disk.
- `CORPUS/current`, a link to a folder of links to the current version's three splits. It takes no room, and one
  rename takes a reader from one state to the next.
"""

import contextlib
import gzip
import hashlib
import os
import shutil
import socket
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.card import CARD_NAME, ROOT_CARD_NAME, dataset_card, root_card
from avgaze.pipeline.corpus.files import (
    UNFINISHED,
    finish,
    flush_folder,
    short_digest,
    unfinished,
    unless_disk_full,
    write_if_changed,
)
from avgaze.pipeline.corpus.layout import (
    COPY_MARKER,
    CURRENT,
    MANIFEST_COPY,
    MARKER,
    SIGNATURES,
    SPARES,
    VIEWS,
    WORK,
    is_url,
    numbered_files,
)
from avgaze.pipeline.corpus.manifest import SPLITS, Manifest, StoredFile, manifest_path
from avgaze.pipeline.corpus.snapshot import (
    Snapshot,
    evident_damage,
    holds_corpus,
    is_uncommitted,
    manifest_numbers,
    open_corpus,
    read_manifest_copy,
    require_no_evident_damage,
)

LITTER = {"lost+found", ".DS_Store"}
_MARKER_TEXT = b"This folder is a corpus written by avgaze. `avgaze status` describes it.\n"

_RESERVE = f"{WORK}/reserve"
_LEAST_RESERVE_BYTES = 256 * 1024
_RESERVE_BYTES_PER_SHARD = 2048  # its lines in the manifests and cards of two commits, and its link

_VIEW_MARK = ".avgaze-view"  # tells our folder from a user's, even after a copy has turned the links into files


class CorpusWriter:
    """Commits to a corpus whose lock is held. It deletes only files that it can prove are unfinished or replaced."""

    def __init__(self, root: Path, manifest: Manifest | None, next_number: int | None = None) -> None:
        self.root, self.manifest = root, manifest
        self.next_number = next_number or (manifest.number + 1 if manifest else 1)

    def __enter__(self) -> "CorpusWriter":
        self._clear_leftovers()
        if self.manifest:
            with unless_disk_full():
                self._write_derived_files()
        self._announce_commit()
        return self

    def __exit__(self, *_: object) -> None:
        self._clear_leftovers()
        if self.manifest:
            fill_reserve(self.root, self.manifest)

    @property
    def snapshot(self) -> Snapshot:
        """The corpus as of the last commit."""
        assert self.manifest, "nothing has been committed"
        return Snapshot(UPath(self.root), self.manifest)

    def commit(self, manifest: Manifest, replaced: Iterable[str] = ()) -> None:
        """Make this manifest the corpus's state, then delete the `replaced` files that it no longer lists.

        The files that it lists must be in place.
        """
        obsolete = {*replaced, *(self.manifest.replaced if self.manifest else ())} - {f.path for f in manifest.files}
        obsolete &= numbered_files(self.root).keys()  # one that is missing may yet come back from a backup
        update = {"number": self.next_number, "written": datetime.now(UTC), "replaced": sorted(obsolete)}
        update["format"] = max(manifest.format, *(version.format for version in manifest.versions.values()))
        manifest, path = manifest.model_copy(update=update), self.root / manifest_path(self.next_number)
        unfinished(path).write_bytes(manifest_bytes(manifest))
        finish(path)
        self.manifest, self.next_number = manifest, self.next_number + 1
        self._announce_commit()
        try:
            self._write_derived_files()  # first, so that no card names a deleted shard
        except OSError:
            self._delete_replaced()  # which may make room
            self._write_derived_files()
        self._delete_replaced()

    def _announce_commit(self) -> None:
        """Create the next manifest's unfinished file, which proves that files of its number are not committed."""
        path = unfinished(self.root / manifest_path(self.next_number))
        path.touch()
        flush_folder(path.parent)

    def _write_derived_files(self) -> None:
        manifest = self.snapshot.manifest
        if read_manifest_copy(self.root) != manifest:
            write_if_changed(self.root / MANIFEST_COPY, gzip.compress(manifest_bytes(manifest)))
        write_spares(self.root, manifest)
        update_current(self.root, manifest)
        write_if_changed(self.root / ROOT_CARD_NAME, root_card(manifest).encode())
        for version in manifest.versions.values():
            write_if_changed(self.root / version.folder / CARD_NAME, dataset_card(manifest, version).encode())
        write_if_changed(self.root / MARKER, _MARKER_TEXT)

    def _delete_replaced(self) -> None:
        manifest = self.snapshot.manifest
        present = numbered_files(self.root)  # a manifest may come from anyone, and name any path
        for path in present.keys() & set(manifest.replaced):
            (self.root / path).unlink()
        delete_unlisted_spares(self.root, manifest)
        listed = {shard.sha256 for shard in manifest.shards}
        for signature in self.root.glob(f"{SIGNATURES}/*"):
            if signature.name.partition(".")[0] not in listed:
                signature.unlink()
        for folder in self.root.glob("versions/*"):
            if folder.name in {version.name for version in manifest.pruned}:
                (folder / CARD_NAME).unlink(missing_ok=True)
            if folder.name not in manifest.versions:
                for empty in [*folder.glob("*"), folder]:
                    with contextlib.suppress(OSError):
                        empty.rmdir()

    def _clear_leftovers(self) -> None:
        """Delete what a stopped writer left. In a damaged corpus, finished files wait: `repair` may need their rows."""
        announced = set(self.root.glob(f"manifests/.*{UNFINISHED}"))
        for path in set(self.root.rglob(f".*{UNFINISHED}")) - announced:
            path.unlink(missing_ok=True)
        if self.manifest:
            with unless_disk_full():
                update_current(self.root, self.manifest)  # first, so that it never names a deleted shard
            self._delete_replaced()
            if evident_damage(self.snapshot):
                return
        listed = {file.path for file in self.manifest.files} if self.manifest else set()
        for name, number in numbered_files(self.root).items():
            if name not in listed and is_uncommitted(self.root, number):
                (self.root / name).unlink()
        for path in announced:
            path.unlink()


def manifest_bytes(manifest: Manifest) -> bytes:
    """Serialise a manifest as it is stored."""
    return manifest.model_dump_json(indent=1).encode()


@contextmanager
def open_writer(location: Path, command: str, create: bool = False) -> Iterator[CorpusWriter]:
    """Lock the corpus and yield its writer. A corpus that has lost a file is refused and left unchanged."""
    with lock_corpus(location, command, create) as root:
        corpus = open_corpus(root) if holds_corpus(root) or not create else None
        if corpus:
            require_no_evident_damage(corpus)
        with CorpusWriter(root, corpus.manifest if corpus else None) as writer:
            yield writer


@contextmanager
def lock_corpus(location: Path, command: str, create: bool = False) -> Iterator[Path]:
    """Hold the corpus's lock, and yield the corpus's real path.

    The system releases the lock however the process ends.
    """
    root = location.resolve()
    if not (root / MARKER).exists():
        _claim(location, create)
    holder = root / WORK / "holder"
    holder.parent.mkdir(exist_ok=True)
    lock = FileLock(root / WORK / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        name = (holder.read_text(errors="replace") if holder.exists() else "") or "another command"
        raise UserError(f"{location} is being written by {name}. Wait for it to end, or stop it.") from None
    try:
        since = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        with unless_disk_full():
            holder.write_text(f"avgaze {command} (process {os.getpid()} on {socket.gethostname()}, since {since})")
        yield root
    finally:
        lock.release()


def require_local(location: Path) -> None:
    """Raise UserError for a URL, where no corpus can be written."""
    if is_url(location):
        raise UserError("A corpus is written in a folder on this machine. `avgaze publish` copies it to a URL.")


def _claim(folder: Path, create: bool) -> None:
    """Mark a new or empty folder as a corpus, or a corpus that has lost its mark. Refuse any other."""
    require_local(folder)
    has_ledger = bool(manifest_numbers(folder)) and any(path.startswith("ledger/") for path in numbered_files(folder))
    if not (has_ledger or read_manifest_copy(folder)) or (folder / COPY_MARKER).exists():
        if not create:
            raise UserError(f"{folder} is not a corpus that can be written to.")
        if folder.exists() and (not folder.is_dir() or {path.name for path in folder.iterdir()} - LITTER - {MARKER}):
            raise UserError(f"{folder} exists and is not a corpus, so it is left alone. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_bytes(_MARKER_TEXT)


def write_spares(root: Path, manifest: Manifest) -> None:
    """Make a spare copy of each intact ledger and pin file that has none yet."""
    for file in [*manifest.ledger, *manifest.pins]:
        spare, path = _spare_path(root, file), root / file.path
        if not spare.exists() and path.is_file() and _is_content(data := path.read_bytes(), file):
            write_if_changed(spare, gzip.compress(data, compresslevel=1))


def delete_unlisted_spares(root: Path, manifest: Manifest) -> None:
    """Delete the spare copies of files that the manifest no longer lists."""
    for path in set(root.glob(f"{SPARES}/*.gz")) - {_spare_path(root, file) for file in manifest.files}:
        path.unlink()


def read_spare(root: Path, file: StoredFile) -> bytes | None:
    """Read a file's original bytes from its spare copy. Returns None if that is missing or damaged."""
    try:
        data = gzip.decompress(_spare_path(root, file).read_bytes())
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return data if _is_content(data, file) else None


def _spare_path(root: Path, file: StoredFile) -> Path:
    return root / SPARES / f"{Path(file.sha256).name}.gz"


def _is_content(data: bytes, file: StoredFile) -> bool:
    return hashlib.sha256(data).hexdigest() == file.sha256


def fill_reserve(root: Path, manifest: Manifest) -> None:
    """Reserve room for a new ledger and manifest, as far as the disk allows."""
    wanted = _LEAST_RESERVE_BYTES + 2 * sum(file.size_bytes for file in manifest.ledger)
    wanted += _RESERVE_BYTES_PER_SHARD * len(manifest.shards) + 64 * len(manifest.forgotten)
    with unless_disk_full(), (root / _RESERVE).open("ab") as file:
        file.write(os.urandom(max(0, wanted - file.tell())))  # zeros would take no room where files are compressed


def release_reserve(root: Path) -> None:
    """Free the reserved room, so that a commit can use it."""
    (root / _RESERVE).unlink(missing_ok=True)


def update_current(root: Path, manifest: Manifest) -> None:
    """Point `current` at this manifest's current version. A user's own file of that name is left alone."""
    link, view = root / CURRENT, _view_path(manifest)
    is_ours = (
        link.readlink().parts[0] == VIEWS if link.is_symlink() else not link.exists() or (link / _VIEW_MARK).exists()
    )
    if is_ours and not is_current(root, manifest):
        _remove_view(link)
        _remove_view(root / view)
        # Some file systems have no links, and a full disk has no room for a folder. Then there is no such path.
        try:
            _make_view(root, view, manifest)
            unfinished(link).unlink(missing_ok=True)
            unfinished(link).symlink_to(view, target_is_directory=True)
            unfinished(link).replace(link)
        except OSError:
            link.unlink(missing_ok=True)
            _remove_view(root / view)
    for other in set(root.glob(f"{VIEWS}/*")) - {root / view}:
        _remove_view(other)


def is_current(root: Path, manifest: Manifest) -> bool:
    """Tell whether `current` holds what this manifest says."""
    link, card = root / CURRENT, root / CURRENT / CARD_NAME
    if not link.is_symlink() or link.readlink() != _view_path(manifest) or not card.is_file():
        return False
    links = {path.relative_to(link): path.is_symlink() for path in link.glob("*/*")}
    return links == dict.fromkeys(_shard_names(manifest), True) and card.read_bytes() == _card(manifest)


def _view_path(manifest: Manifest) -> Path:
    return Path(VIEWS, f"{manifest.current}-{short_digest(_card(manifest).decode())[:8]}")


def _card(manifest: Manifest) -> bytes:
    return dataset_card(manifest, manifest.version).encode()


def _shard_names(manifest: Manifest) -> list[Path]:
    version = manifest.version
    return [Path(shard.path).relative_to(version.folder) for split in SPLITS for shard in version.shards_of(split)]


def _make_view(root: Path, view: Path, manifest: Manifest) -> None:
    (root / view).mkdir(parents=True, exist_ok=True)
    (root / view / _VIEW_MARK).touch()
    for name in _shard_names(manifest):
        (root / view / name).parent.mkdir(exist_ok=True)
        (root / view / name).symlink_to(Path("../../..", manifest.version.folder, name))
    (root / view / CARD_NAME).write_bytes(_card(manifest))


def _remove_view(folder: Path) -> None:
    if not folder.is_symlink() and (folder / _VIEW_MARK).exists():
        # The mark goes last, so that a removal that is killed is finished by the next.
        for split in SPLITS:
            shutil.rmtree(folder / split, ignore_errors=True)
        (folder / CARD_NAME).unlink(missing_ok=True)
        (folder / _VIEW_MARK).unlink()
        with contextlib.suppress(OSError):  # a user has put something there
            folder.rmdir()
