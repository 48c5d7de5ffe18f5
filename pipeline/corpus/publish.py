"""Copying versions of a corpus to a folder, an object store or the Hugging Face Hub, where they read as a corpus."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.card import CARD_NAME, HUB_CARD_MARK, ROOT_CARD_NAME, dataset_card, hub_card, root_card
from avgaze.pipeline.corpus.layout import COPY_MARKER, commit_number, is_local
from avgaze.pipeline.corpus.manifest import Manifest, Shard, Version, manifest_path, version_named
from avgaze.pipeline.corpus.reading import chunk_ids, read_ids
from avgaze.pipeline.corpus.snapshot import (
    Damage,
    DamagedCorpus,
    Snapshot,
    manifest_numbers,
    open_corpus,
    require_no_evident_damage,
    without_secrets,
)

if TYPE_CHECKING:
    from huggingface_hub import CommitOperation

UNFINISHED = ".part"


def open_store(url: str) -> "Store":
    """Open the place that a URL or a path names."""
    return HubStore(url) if url.startswith("hf://") and not url.startswith("hf://buckets/") else Store(url)


class Store:
    """An fsspec store, in which each write and removal takes effect at once."""

    bystanders = frozenset({f".{COPY_MARKER}{UNFINISHED}"})  # what a place may hold and still count as empty
    keeps_history = False

    def __init__(self, url: str) -> None:
        self.url = url
        self.root = UPath(url) if "://" in url else UPath(Path(url).resolve())
        self._fs, self._base = self.root.fs, self.root.path.rstrip("/")

    def sizes(self, folder: str = "", depth: int | None = None) -> dict[str, int]:
        """List the files' sizes, by path from the root. With a depth, folders are listed too."""
        self._fs.invalidate_cache()
        found = self._fs.find(f"{self._base}/{folder}".rstrip("/"), depth, withdirs=bool(depth), detail=True)
        return {path[len(self._base) + 1 :]: info["size"] for path, info in found.items() if self._is_entry(path, info)}

    def _is_entry(self, path: str, info: dict[str, object]) -> bool:
        return path.rstrip("/") != self._base or bool(info["type"] == "file" and info["size"])

    def write(self, path: str, data: bytes) -> None:
        """Write a file, which appears whole or not at all."""
        target = f"{self._base}/{path}"
        if self._fs.async_impl:  # an object store: objects appear whole, and making a folder would make a bucket
            self._fs.pipe_file(target, data)
        else:
            folder, _, name = target.rpartition("/")
            self._fs.makedirs(folder, exist_ok=True)
            hidden = f"{folder}/.{name}{UNFINISHED}"  # or pandas, reading the folder, would take it for a shard
            self._fs.pipe_file(hidden, data)
            self._fs.mv(hidden, target)

    def remove(self, path: str) -> None:
        """Remove a file."""
        self._fs.rm_file(f"{self._base}/{path}")

    def finish(self, manifest: Manifest) -> None:
        """End a publish, after which the copy has this manifest."""


class HubStore(Store):
    """A dataset repository on the Hugging Face Hub, in which all writes and removals take effect as one commit.

    A repository that does not exist is created, and is private.
    """

    bystanders = frozenset({".gitattributes", CARD_NAME})  # the Hub puts these in a new repository
    keeps_history = True

    def __init__(self, url: str) -> None:
        try:
            from huggingface_hub import HfApi, parse_hf_uri
        except ImportError:
            raise UserError("Publishing to the Hugging Face Hub needs the `hub` extra: pip install '.[hub]'") from None
        if not url.startswith("hf://datasets/"):
            raise UserError(f"{url} is not a dataset repository. Name one as hf://datasets/OWNER/NAME.")
        self._api, self._uri = HfApi(), parse_hf_uri(url.rstrip("/"))
        if not self._api.repo_exists(self._uri.id, repo_type="dataset"):
            self._api.create_repo(self._uri.id, repo_type="dataset", private=True)
        # Read before the listing, so that the Hub refuses our commit if another has come in between.
        self._parent = self._api.dataset_info(self._uri.id, revision=self._uri.revision).sha
        self._operations: list[CommitOperation] = []
        super().__init__(url)

    def write(self, path: str, data: bytes) -> None:
        """Add a file to the commit. A shard is uploaded now, so that only one is ever in memory."""
        from huggingface_hub import CommitOperationAdd
        from huggingface_hub.utils import disable_progress_bars

        self._operations.append(addition := CommitOperationAdd(self._in_repository(path), data))
        if path.endswith(".parquet"):
            with disable_progress_bars():
                self._api.preupload_lfs_files(
                    self._uri.id, [addition], repo_type="dataset", revision=self._uri.revision
                )

    def remove(self, path: str) -> None:
        """Add a file's removal to the commit."""
        from huggingface_hub import CommitOperationDelete

        self._operations.append(CommitOperationDelete(self._in_repository(path)))

    def finish(self, manifest: Manifest) -> None:
        """Add the repository's card, unless it has one of the user's own, and make the commit."""
        card = self.root / CARD_NAME
        if not card.exists() or HUB_CARD_MARK.encode() in card.read_bytes():
            self.write(CARD_NAME, hub_card(manifest).encode())
        self._api.create_commit(
            self._uri.id,
            self._operations,
            commit_message=f"Publish {manifest.current} ({manifest.version.chunks:,} chunks)",
            repo_type="dataset",
            revision=self._uri.revision,
            parent_commit=self._parent,
        )
        self._fs.invalidate_cache()

    def _in_repository(self, path: str) -> str:
        return f"{self._uri.path_in_repo}/{path}".lstrip("/")


@dataclass
class Published:
    """What a publish did, with the copy's manifest afterwards."""

    manifest: Manifest
    shards_copied: int = 0
    bytes_copied: int = 0
    shards_removed: int = 0
    withdrawn: list[str] = field(default_factory=list)  # versions that are pruned here, and unfit to stay there
    is_in_history: bool = False  # the store's earlier commits still hold the removed shards


def publish(
    corpus: Snapshot,
    url: str,
    version: str | None = None,
    progress: Callable[[int, int], None] = lambda *_: None,
    drop_lost: bool = False,
) -> Published:
    """Copy a version to `url` and make it current there. Versions published earlier are brought up to date.

    `progress` gets the bytes copied and the bytes to copy. Readers see the old manifest until the new one is whole.
    Chunks that the corpus has lost and the copy still holds are removed there only with `drop_lost`.
    """
    chosen = version_named(corpus.manifest, version)
    require_no_evident_damage(corpus)
    try:
        return _publish(corpus, open_store(url), chosen, progress, drop_lost)
    except UserError as error:
        raise UserError(without_secrets(str(error), url)) from None
    except Exception as error:  # each store has errors of its own, and any of them may quote the URL
        message = (
            f"Could not publish to {url} ({type(error).__name__}: {error}). "
            "What was copied is kept: mend the cause and run this again."
        )
        raise UserError(without_secrets(message, url)) from None


def _publish(
    corpus: Snapshot, store: Store, chosen: Version, progress: Callable[[int, int], None], drop_lost: bool
) -> Published:
    _claim(corpus, store)
    before = open_corpus(store.root) if manifest_numbers(store.root) else None
    there = store.sizes("versions")
    result = _plan(corpus, before, chosen, there)
    manifest = result.manifest
    if before and not drop_lost:
        _refuse_to_lose_chunks(corpus, before, manifest, there)

    recorded = {shard.path: shard.sha256 for shard in before.manifest.shards} if before else {}
    missing = [
        shard
        for shard in manifest.shards
        if there.get(shard.path) != shard.size_bytes or recorded.get(shard.path, shard.sha256) != shard.sha256
    ]
    total = sum(shard.size_bytes for shard in missing)
    for shard in missing:
        progress(result.bytes_copied, total)
        store.write(shard.path, _checked_bytes(corpus, shard))
        result.shards_copied += 1
        result.bytes_copied += shard.size_bytes
    progress(total, total)

    cards = {f"{version.folder}/{CARD_NAME}": version for version in manifest.versions.values()}
    for path, version in cards.items():
        store.write(path, dataset_card(manifest, version).encode())
    store.write(ROOT_CARD_NAME, root_card(manifest).encode())
    if not before or manifest != before.manifest:
        manifest.number += 1
        store.write(manifest_path(manifest.number), manifest.model_dump_json().encode())

    # Judged by the listing and not by the last manifest, so that a run which was stopped here is finished by the next.
    for path in there.keys() - cards.keys() - {shard.path for shard in manifest.shards}:
        ours = path.endswith((UNFINISHED, f"/{CARD_NAME}")) or commit_number(path.rpartition("/")[2])
        if ours and (store.root / path).exists():
            store.remove(path)
            result.shards_removed += path.endswith(".parquet")
    store.finish(manifest)
    result.is_in_history = store.keeps_history and bool(result.shards_removed)
    return result


def _claim(corpus: Snapshot, store: Store) -> None:
    """Mark an empty destination as this corpus's copy, and refuse one that is anything else."""
    if is_local(store.root) and Path(store.root.path).is_relative_to(corpus.root.path):
        raise UserError(f"{store.url} is inside the corpus. Publish to a place of its own.")
    # A corpus is known by the times at which its versions were made, which outlast moving, extending and pruning it.
    births = {one.created.isoformat() for one in [*corpus.manifest.versions.values(), *corpus.manifest.pruned]}
    if entries := store.sizes(depth=1).keys() - store.bystanders:
        if COPY_MARKER not in entries:
            raise UserError(f"{store.url} is not empty and is not a published copy. Choose an empty place.")
        if births.isdisjoint((store.root / COPY_MARKER).read_text().split()):
            raise UserError(f"{store.url} is a copy of another corpus. Choose an empty place.")
    store.write(COPY_MARKER, "\n".join(sorted(births)).encode())


def _plan(corpus: Snapshot, before: Snapshot | None, chosen: Version, there: dict[str, int]) -> Published:
    """What the copy should hold, as a manifest that still has the number of the one before."""
    local = corpus.manifest
    versions, withdrawn = {}, []
    if before:
        if set(before.manifest.forgotten) - set(local.forgotten):
            raise UserError(
                "The copy has forgotten videos or chunks that this corpus has not, so publishing would bring them "
                "back. Publish from the newest state of the corpus, or forget them here too."
            )
        forgotten = set(local.forgotten) - set(before.manifest.forgotten)
        for name, earlier in before.manifest.versions.items():
            if name in local.versions:
                versions[name] = local.versions[name]
            elif _is_fit(before, earlier, there, forgotten):
                versions[name] = earlier
            else:
                withdrawn.append(name)  # pruned here, so there are no shards to put in its place
    versions[chosen.name] = chosen
    manifest = Manifest(
        format=max(version.format for version in versions.values()),
        number=before.manifest.number if before else 0,
        written=local.written,
        recipe=local.recipe,
        current=chosen.name,
        versions={
            name: version.model_copy(update={"shards": [shard for shard in version.shards if not shard.set_aside]})
            for name, version in versions.items()
        },
        funnel=local.funnel,
        forgotten=local.forgotten,
    )
    return Published(manifest, withdrawn=withdrawn)


def _is_fit(copy: Snapshot, version: Version, there: dict[str, int], forgotten: set[str]) -> bool:
    """Whether the copy has all of the version's shards, and none holds a forgotten video or chunk."""
    if any(there.get(shard.path) != shard.size_bytes for shard in version.shards):
        return False
    return not forgotten or all(forgotten.isdisjoint(ids) for ids in read_ids(copy, version.shards))


def _refuse_to_lose_chunks(corpus: Snapshot, copy: Snapshot, planned: Manifest, there: dict[str, int]) -> None:
    """Raise UserError if publishing would delete the last copy of rows that the corpus has lost."""
    staying, lost = {(shard.path, shard.sha256) for shard in planned.shards}, {}
    for name in planned.versions.keys() & corpus.manifest.versions.keys() & copy.manifest.versions.keys():
        shards = copy.manifest.versions[name].shards
        going = [
            one for one in shards if (one.path, one.sha256) not in staying and there.get(one.path) == one.size_bytes
        ]
        if going:
            held = chunk_ids(corpus, corpus.manifest.shards)
            forgotten = set(planned.forgotten)
            for shard in going:
                if count := sum(ids[0] not in held and forgotten.isdisjoint(ids) for ids in read_ids(copy, [shard])):
                    lost[shard.path] = count
    if lost:
        raise UserError(
            f"The copy holds {sum(lost.values()):,} chunks that this corpus lacks, in {', '.join(sorted(lost))}. "
            "Build them again, or put those files back in the corpus and run `avgaze repair`. "
            "--drop-lost removes them from the copy too."
        )


def _checked_bytes(corpus: Snapshot, shard: Shard) -> bytes:
    path = corpus.root / shard.path
    if not path.exists() or hashlib.sha256(data := path.read_bytes()).hexdigest() != shard.sha256:
        raise DamagedCorpus(corpus.root, [Damage(shard.path, "missing or damaged, so nothing new was published")])
    return data
