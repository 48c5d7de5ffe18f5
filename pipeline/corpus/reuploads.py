"""The same footage under two video IDs, found from the stored crops.

Crops are cut by the face, so two copies line up whatever their size and framing. Pictures are compared, not sound:
two copies seldom keep the same moments, and a speaker in the same shot leaks into a test set as much as a repeat does.
"""

import io
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from labelers.errors import UserError
from labelers.faces import Floats
from pipeline.chunk import CROP_PX, TARGET_FRAME
from pipeline.corpus.manifest import SPLITS, Shard, Split, Version
from pipeline.corpus.reading import open_shard
from pipeline.corpus.snapshot import Snapshot

LEAST_SIMILARITY = 0.9

_PICTURES_A_VIDEO = 6
_LONG_VIDEO_STRIDE = 8
_THUMBNAIL_PX = CROP_PX // 8  # JPEG decodes fastest at this scale
_BLOCK = 512
_ORDERINGS = 8


@dataclass(frozen=True)
class Appearance:
    """A video, and the chunk of it that was compared."""

    video_id: str
    source: str
    split: Split
    chunk_id: str


@dataclass(frozen=True)
class Reupload:
    one: Appearance
    other: Appearance
    similarity: float

    def __str__(self) -> str:
        one, other = (f"{side.video_id} ({side.source}, {side.split})" for side in (self.one, self.other))
        return f"{one} and {other} look like the same footage"


def find_reuploads(corpus: Snapshot, version: Version) -> list[Reupload]:
    """Pairs of videos in different splits that show the same footage, surest first."""
    shards = [shard for split in SPLITS for shard in version.shards_of(split) if shard.chunks]
    if len({shard.split for shard in shards}) < 2:
        return []
    appearances, parts = [], []
    for shard, sample in zip(shards, _samples(corpus, shards), strict=True):
        if sample:
            appearances += [sample[row] for row in sorted(sample)]
            parts.append(describe_pictures(np.array(list(_thumbnails(corpus, shard, sample)))))
    splits = np.array([SPLITS.index(appearance.split) for appearance in appearances])

    best: dict[tuple[str, str], Reupload] = {}
    for similarity, *rows in sorted(set(similar_pairs(np.concatenate(parts), splits)), reverse=True):
        one, other = (appearances[row] for row in rows)
        best.setdefault((one.video_id, other.video_id), Reupload(one, other, similarity))
    return list(best.values())


def describe_pictures(thumbnails_ycbcr: NDArray[np.uint8]) -> Floats:
    """Unit vectors whose dot product is near 1 for pictures of the same thing."""
    planes = thumbnails_ycbcr.astype(np.float32).transpose(0, 3, 1, 2)
    return _unit(np.hstack([_slopes(planes[:, :1], 12, 4.0), 0.5 * _slopes(planes[:, 1:], 6, 1.3)]))


def similar_pairs(vectors: Floats, groups: NDArray[np.integer]) -> Iterator[tuple[float, int, int]]:
    """Likeness, a row, and a row of a higher group, for rows that are alike. May repeat a pair.

    Rows are sorted by which side of some random planes they lie on, which puts like ones together, and compared
    within blocks. So the work grows with the rows and not with their square.
    """
    random = np.random.default_rng(0)
    centred = vectors - vectors.mean(0)
    for _ in range(_ORDERINGS if len(vectors) > _BLOCK else 1):
        order = np.lexsort(random.standard_normal((24, vectors.shape[1]), np.float32) @ centred.T > 0)
        for rows in np.array_split(order, -(-len(order) // _BLOCK)):
            higher = rows[groups[rows] > 0]
            likeness = vectors[rows] @ vectors[higher].T * (groups[rows, None] < groups[higher])
            # One match a row each way, so that a picture shared by a thousand videos does not give a million pairs.
            if len(higher):
                a = np.r_[np.arange(len(rows)), likeness.argmax(0)]
                b = np.r_[likeness.argmax(1), np.arange(len(higher))]
                close = likeness[a, b] >= LEAST_SIMILARITY
                a, b = a[close], b[close]
                yield from zip(likeness[a, b].tolist(), rows[a].tolist(), higher[b].tolist(), strict=True)


def _slopes(planes: Floats, cells: int, knee: float) -> Floats:
    """Differences between neighbouring cells, flattened beyond the knee so that no caption outweighs a face."""
    offsets = (np.arange(_THUMBNAIL_PX) + 0.5) * cells / _THUMBNAIL_PX - (np.arange(cells)[:, None] + 0.5)
    blur = np.exp(-0.5 * (offsets / 0.55) ** 2).astype(np.float32)
    blur /= blur.sum(1, keepdims=True)
    coarse = blur @ planes @ blur.T
    slopes = np.hstack([np.diff(coarse, axis=axis).reshape(len(planes), -1) for axis in (2, 3)])
    return _unit(slopes / (np.abs(slopes) + knee))


def _unit(vectors: Floats) -> Floats:
    """A blank picture stays near zero, and so matches nothing."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(0.1)


def _samples(corpus: Snapshot, shards: Sequence[Shard]) -> list[dict[int, Appearance]]:
    """For each shard, by row: a few chunks spread over each video."""
    videos = defaultdict(list)
    for index, shard in enumerate(shards):
        with open_shard(corpus, shard) as file:
            names = file.read(["video_id", "source", "chunk_id"], use_threads=False).to_pylist()
        for row, fields in enumerate(names):
            videos[fields["video_id"]].append((index, row, fields))
    samples: list[dict[int, Appearance]] = [{} for _ in shards]
    for chunks in videos.values():
        count = max(min(len(chunks), _PICTURES_A_VIDEO), len(chunks) // _LONG_VIDEO_STRIDE)
        for step in range(count):
            index, row, fields = chunks[(2 * step + 1) * len(chunks) // (2 * count)]
            samples[index][row] = Appearance(split=shards[index].split, **fields)
    return samples


def _thumbnails(corpus: Snapshot, shard: Shard, rows: Container[int]) -> Iterator[NDArray[np.uint8]]:
    with open_shard(corpus, shard) as file:
        start = 0
        for group in range(file.num_row_groups):
            size = file.metadata.row_group(group).num_rows
            if wanted := [at for at in range(size) if start + at in rows]:
                frames = file.read_row_group(group, ["frames"], use_threads=False)["frames"]
                for at in wanted:
                    try:
                        picture = PIL.Image.open(
                            io.BytesIO(frames[at][TARGET_FRAME]["bytes"].as_py()), formats=["JPEG"]
                        )
                        picture.draft("YCbCr", (_THUMBNAIL_PX, _THUMBNAIL_PX))
                        yield np.asarray(picture).reshape(_THUMBNAIL_PX, _THUMBNAIL_PX, 3)
                    except (OSError, ValueError) as error:
                        raise UserError(f"{shard.path} holds a damaged picture. Restore it from a copy.") from error
            start += size
