"""The manifest: one numbered JSON file a commit, which describes the whole corpus. Cheap to import."""

from datetime import datetime
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from avgaze.labelers.choice import Fingerprint, LabelerChoice

if TYPE_CHECKING:
    from avgaze.pipeline.chunk import ChunkShape

FORMAT = 2

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Pin = Literal["train", "test"]  # train: anywhere but test
SET_ASIDE = "_set_aside"  # Arrow's readers skip a folder that starts with an underscore

POSE_STD_BIN = 0.01
POSE_STD_LAST_BIN = 100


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
    forgotten: list[str] = []  # video IDs and digests of files that no build may bring back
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


def manifest_path(number: int) -> str:
    """Return the path, from the corpus's root, of the manifest with this number."""
    return f"manifests/{number:06d}.json"
