"""Writing shards in a staging folder, and moving them into their version just before the commit."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avgaze.pipeline.corpus.layout import STAGING
from avgaze.pipeline.corpus.manifest import Shard, Version
from avgaze.pipeline.corpus.shards import ShardWriter
from avgaze.pipeline.corpus.writer import CorpusWriter


class Stage:
    """The staging folder in which one commit's shards are written, where no reader sees them."""

    def __init__(self, writer: CorpusWriter) -> None:
        self._root, self._number = writer.root, writer.next_number
        self.writers: list[ShardWriter] = []

    def shard_writer(self, version: Version) -> ShardWriter:
        """Start writing shards for this version in the staging folder."""
        self.writers.append(ShardWriter(self._root, f"{STAGING}/{version.folder}", self._number, version.format))
        return self.writers[-1]

    def move_in(self, version: Version, shards: list[Shard]) -> list[Shard]:
        """Move staged shards into their version, and return them with their final paths.

        A new version's folder appears whole, by one rename.
        """
        moved = [shard.model_copy(update={"path": shard.path.removeprefix(f"{STAGING}/")}) for shard in shards]
        if shards and not (self._root / version.folder).exists():
            _move(self._root / STAGING / version.folder, self._root / version.folder)
        else:
            for before, after in zip(shards, moved, strict=True):
                _move(self._root / before.path, self._root / after.path)
        return moved


@contextmanager
def open_stage(writer: CorpusWriter) -> Iterator[Stage]:
    """Open the staging folder. It is empty at the start, even after a kill, and is deleted at the end."""
    clear_stage(writer)
    stage = Stage(writer)
    try:
        yield stage
    finally:
        for shards in stage.writers:
            shards.abandon()
        clear_stage(writer)


def clear_stage(writer: CorpusWriter) -> None:
    """Delete the staging folder, with whatever a killed run left in it."""
    if (writer.root / STAGING).exists():
        shutil.rmtree(writer.root / STAGING)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
