"""Finding the files that a corpus has lost, or that are not as they were written. Cheap to import."""

from collections.abc import Iterable

from avgaze.pipeline.corpus.commits import is_uncommitted, read_manifest
from avgaze.pipeline.corpus.files import sha256_of
from avgaze.pipeline.corpus.layout import COPY_MARKER, is_local, numbered_files
from avgaze.pipeline.corpus.manifest import Shard, StoredFile, manifest_path
from avgaze.pipeline.corpus.snapshot import Damage, DamagedCorpus, Snapshot

MISSING = "missing"


def damaged_files(corpus: Snapshot, files: Iterable[StoredFile], read_shards: bool = True) -> list[Damage]:
    """Find which of these files are missing or changed. Without `read_shards`, a shard is judged by its size."""
    found = []
    for file in files:
        path = corpus.root / file.path
        try:
            if (size_bytes := path.stat().st_size) != file.size_bytes:
                found.append(Damage(file.path, f"{size_bytes:,} bytes, where {file.size_bytes:,} were written"))
            elif (read_shards or not isinstance(file, Shard)) and sha256_of(path) != file.sha256:
                found.append(Damage(file.path, "its checksum is wrong"))
        except FileNotFoundError:
            found.append(Damage(file.path, MISSING))
    return found


def evident_damage(corpus: Snapshot) -> list[Damage]:
    """Find the damage that shows without reading the shards."""
    return damaged_files(corpus, corpus.manifest.files, read_shards=False)


def require_no_evident_damage(corpus: Snapshot) -> None:
    """Raise DamagedCorpus for any damage that shows without reading the shards."""
    if found := evident_damage(corpus):
        raise DamagedCorpus(corpus.root, found)


def require_intact(corpus: Snapshot, shard: Shard) -> None:
    """Raise DamagedCorpus unless the shard's checksum is right.

    Call it before copying rows: the copy's own checksum would hide the damage for good.
    """
    if found := damaged_files(corpus, [shard]):
        raise DamagedCorpus(corpus.root, found)


def damaged_history(corpus: Snapshot) -> dict[int, Damage]:
    """Find the earlier manifests that cannot be read, by number. Training runs are pinned to them."""
    found = {}
    for number in sorted(set(range(1, corpus.manifest.number)) - set(corpus.manifest.lost_manifests)):
        if not read_manifest(corpus.root, number):
            path = manifest_path(number)
            found[number] = Damage(path, "damaged" if (corpus.root / path).exists() else MISSING)
    return found


def stray_files(corpus: Snapshot) -> dict[str, int]:
    """Find files that are named like a writer's, but that no manifest lists and no writer may delete.

    Each path maps to the commit number in its name.
    """
    if not is_local(corpus.root) or (corpus.root / COPY_MARKER).exists():
        return {}
    known = {file.path for file in corpus.manifest.files} | set(corpus.manifest.replaced)
    return {
        path: number
        for path, number in numbered_files(corpus.root).items()
        if path not in known and not is_uncommitted(corpus.root, number)
    }
