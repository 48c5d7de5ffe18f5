"""The manifest: one numbered JSON file a commit, which describes the whole corpus. Cheap to import."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from avgaze.labelers.choice import Fingerprint, LabelerChoice
from avgaze.labelers.errors import UserError

if TYPE_CHECKING:
    from avgaze.pipeline.chunk import ChunkShape

FORMAT = 2

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Pin = Split  # train: anywhere but test
SET_ASIDE = "_set_aside"  # Arrow's readers skip a folder that starts with an underscore

POSE_STD_BIN = 0.01
POSE_STD_LAST_BIN = 100

_ID_END_LETTERS = len("00000280_x16y14")  # a chunk's time and its face's cell


class StoredFile(BaseModel):
    """A file that a manifest lists, with its size and checksum."""

    path: str  # from the corpus's root, with forward slashes
    size_bytes: int
    sha256: str


class Shard(StoredFile):
    """A Parquet file of chunks, all of one split."""

    split: Split
    chunks: int
    set_aside: bool = False  # holds chunks that fail this version's stability limit


class PinFile(StoredFile):
    """A file that lists the videos and file digests that an input held when it was pinned."""

    pin: Pin
    place: str  # digest of the input's path


class ExportSource(BaseModel):
    """A version of another corpus that an export took chunks from."""

    name: str  # the last part of its path or URL, since the rest is private
    version: str
    created: datetime  # of the version, by which the corpus is known wherever it lies
    manifest: int
    chunks: int  # that it gave
    export: "Export | None" = None  # if it began as an export itself


class Export(BaseModel):
    """The export that a corpus began as."""

    where: str | None = None
    sources: list[ExportSource]

    def __str__(self) -> str:
        sources = ", ".join(f"{one.name} {one.version} ({one.chunks:,} chunks)" for one in self.sources)
        return sources + (f", where `{' '.join(self.where.split())}`" if self.where else "")


class Version(BaseModel):
    """One set of labels over the stored chunks."""

    name: str
    format: int = 1  # of all its shards; avgaze 0.1.0 did not record it
    created: datetime
    parent: str | None = None
    labelers: LabelerChoice
    fingerprints: dict[str, Fingerprint]  # by role
    max_pose_std: float
    libraries: dict[str, str]
    teachers_checked: bool = False  # compared with the embedded labelers, axis by axis
    held_back: str | None = None  # why the drift gate did not make it current
    rolled_back: bool = False  # a person went back from it, so no relabel makes it current again unasked
    export: Export | None = None
    shards: list[Shard] = []

    @property
    def folder(self) -> str:
        return f"versions/{self.name}"

    @property
    def chunks(self) -> int:
        """The number of chunks in the three splits, without those set aside."""
        return sum(shard.chunks for split in SPLITS for shard in self.shards_of(split))

    def shards_of(self, split: Split) -> list[Shard]:
        """List the shards of a split, without those set aside."""
        return [shard for shard in self.shards if shard.split == split and not shard.set_aside]


class Funnel(BaseModel):
    """The totals of the ledger, kept in the manifest so that `status` reads one file."""

    clips: dict[str, int] = {}  # by outcome
    windows_kept: int = 0
    windows_dropped: dict[str, int] = {}  # by reason
    unstable_pose_std: dict[int, int] = {}  # unstable windows by floor(pose_std / POSE_STD_BIN)


class Recipe(BaseModel):
    """The settings that decide which chunks a build takes. A later build must agree with them."""

    chunks_per_video: int | None = None  # None: the default for each kind of input
    balance: bool = False
    seed: int = 0
    speaker_check: bool | None = None  # None: built before there was one, so the next build chooses
    chunk_frames: int = 7
    crop_px: int = 256
    stability: Literal["pose", "rotation"] = "pose"

    @property
    def shape(self) -> "ChunkShape":
        """The shape of the corpus's chunks."""
        from avgaze.pipeline.chunk import ChunkShape  # brings NumPy, which `status` need not wait for

        return ChunkShape(self.chunk_frames, self.crop_px, self.stability)


class Manifest(BaseModel):
    """The state of a corpus after one commit: its versions, files, recipe and totals."""

    format: int = FORMAT  # no lower than that of any version, so that an avgaze that is too old refuses the corpus
    number: int
    written: datetime
    recipe: Recipe
    current: str
    versions: dict[str, Version]
    pruned: list[Version] = []  # without shards; their names are never used again
    ledger: list[StoredFile] = []  # the outcome of every clip
    funnel: Funnel = Funnel()
    forgotten: list[str] = []  # IDs of videos and chunks, and digests of files, that no build may bring back
    left_out: dict[str, str] = {}  # see `leave_out`
    input_splits: dict[str, str] = {}  # by the digest of an input's path: train, test, random, or any if unasked
    pins: list[PinFile] = []
    proven_hosts: list[str] = []  # digests of the URL templates from which a download has worked
    replaced: list[str] = []  # paths that this commit made obsolete, which a writer may therefore delete
    lost_manifests: list[int] = []  # earlier numbers that a repair found missing or damaged

    @property
    def version(self) -> Version:
        """The current version."""
        return self.versions[self.current]

    @property
    def shards(self) -> list[Shard]:
        """The shards of all versions."""
        return [shard for version in self.versions.values() for shard in version.shards]

    @property
    def files(self) -> list[StoredFile]:
        """Every file that this manifest lists."""
        return [*self.ledger, *self.pins, *self.shards]

    def leave_out(self, chunk_ids: Iterable[str]) -> None:
        """Record the chunks that an export did not select, so that no build adds them.

        They may be many, so IDs that begin alike share a key, and their ends are joined by spaces.
        """
        ends = defaultdict(list)
        for chunk_id in sorted(chunk_ids):
            ends[chunk_id[:-_ID_END_LETTERS]].append(chunk_id[-_ID_END_LETTERS:])
        self.left_out = {start: " ".join(own) for start, own in ends.items()}

    def left_out_chunks(self) -> list[str]:
        """List the IDs that `leave_out` recorded."""
        return [start + end for start, ends in self.left_out.items() for end in ends.split()]


def manifest_path(number: int) -> str:
    """Return the path, from the corpus's root, of the manifest with this number."""
    return f"manifests/{number:06d}.json"


def version_named(manifest: Manifest, name: str | None) -> Version:
    """Return the version with this name, or the current one for None. Raises UserError if there is none."""
    if name is not None and name not in manifest.versions:
        raise UserError(f"There is no version {name}. The corpus has: {', '.join(manifest.versions)}.")
    return manifest.versions[name or manifest.current]
