"""Writing the files of a published copy to a folder, an object store or the Hugging Face Hub."""

from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.card import CARD_NAME, HUB_CARD_MARK, hub_card
from avgaze.pipeline.corpus.layout import COPY_MARKER
from avgaze.pipeline.corpus.manifest import Manifest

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
