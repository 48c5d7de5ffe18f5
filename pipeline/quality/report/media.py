"""Reading chunks' pictures, sound and labels in the form in which the page holds them."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

import numpy as np
import PIL.Image
import pyarrow as pa

from avgaze.labelers.faces import Floats
from avgaze.pipeline.corpus.columns import jpegs_of, to_numpy
from avgaze.pipeline.corpus.reading import open_shard
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.drawing import label_lines_px
from avgaze.pipeline.quality.report.stats import CorpusStats

TILE_PX = 256  # the page draws in a square of this side, whatever the size of the crops
_STILL_PX = 128

_PICTURE_COLUMNS = ["frames", "head_pose", "gaze", "gaze_measured"]
_HEAT = np.array([(12, 10, 38), (84, 24, 120), (186, 56, 112), (250, 140, 92), (253, 246, 190)])
_PALETTE = np.stack([np.interp(np.arange(256), np.linspace(0, 255, len(_HEAT)), ramp) for ramp in _HEAT.T], axis=1)


class Media(TypedDict):
    """A chunk that can be played, or a still, which has only its middle frame. Files are in base64."""

    jpegs: list[str]
    lines_px: list[list[list[list[float]]]]  # `label_lines_px` of each frame
    gaze_measured: list[bool]
    audio_pcm: NotRequired[str]
    fbank_png: NotRequired[str]


def read_playable(corpus: Snapshot, stats: CorpusStats, rows: Iterable[int]) -> dict[int, Media]:
    """Read all frames, the sound and the filterbank of these rows of `stats`."""
    found = {}
    for row, chunk in _read_rows(corpus, stats, rows, [*_PICTURE_COLUMNS, "audio", "fbank"]):
        found[row] = _pictures(chunk, slice(None), TILE_PX)
        found[row]["audio_pcm"] = _base64(to_numpy(chunk, "audio")[0].astype("<i2").tobytes())
        found[row]["fbank_png"] = _base64(_filterbank_png(to_numpy(chunk, "fbank")[0]))
    return found


def read_stills(
    corpus: Snapshot, stats: CorpusStats, rows: Iterable[int], side_px: int = _STILL_PX
) -> dict[int, Media]:
    """Read a small picture of the middle frame of these rows of `stats`."""
    middle = corpus.manifest.recipe.shape.middle_frame
    chunks = _read_rows(corpus, stats, rows, _PICTURE_COLUMNS)
    return {row: _pictures(chunk, slice(middle, middle + 1), side_px) for row, chunk in chunks}


def within_budget(media: dict[int, Media], rows: list[int], budget_bytes: int) -> list[int]:
    """Return the first of these rows whose media fit the budget, and at least one."""
    sizes = np.cumsum([sum(map(len, media[row]["jpegs"])) + len(media[row].get("audio_pcm", "")) for row in rows])
    return rows[: max(1, int((sizes <= budget_bytes).sum()))]


def _read_rows(
    corpus: Snapshot, stats: CorpusStats, rows: Iterable[int], columns: list[str]
) -> Iterator[tuple[int, pa.Table]]:
    """Yield each row with its table of one chunk. Each row group is read once."""
    by_shard = defaultdict(list)
    for row in sorted(rows):
        by_shard[stats.places[row][0].path].append(row)
    for wanted in by_shard.values():
        with open_shard(corpus, stats.places[wanted[0]][0]) as file:
            starts = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))])
            places = np.array([stats.places[row][1] for row in wanted])
            groups = np.searchsorted(starts, places, "right") - 1
            for group in np.unique(groups).tolist():
                table = file.read_row_group(group, columns, use_threads=False)
                for at in np.flatnonzero(groups == group):
                    yield wanted[at], table.take([places[at] - starts[group]])


def _pictures(chunk: pa.Table, frames: slice, side_px: int) -> Media:
    poses, gazes, measured = (to_numpy(chunk, name)[0][frames] for name in _PICTURE_COLUMNS[1:])
    lines_px = [label_lines_px(pose, gaze, TILE_PX, TILE_PX) for pose, gaze in zip(poses, gazes, strict=True)]
    return Media(
        jpegs=[_base64(_no_larger(jpeg, side_px)) for jpeg in jpegs_of(chunk)[0][frames]],
        lines_px=np.nan_to_num(np.array(lines_px, float)).round(1).tolist(),
        gaze_measured=measured.tolist(),
    )


def _no_larger(jpeg: bytes, side_px: int) -> bytes:
    picture = PIL.Image.open(io.BytesIO(jpeg))
    if picture.width <= side_px:
        return jpeg
    picture.thumbnail((side_px, side_px), reducing_gap=1)
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def _filterbank_png(fbank: Floats) -> bytes:
    """Draw a filterbank as a PNG, in which time runs right and frequency runs up."""
    frame = PIL.Image.fromarray(np.interp(fbank.T[::-1], [-2.5, 2.5], [0, 255]).astype(np.uint8))
    frame.putpalette(_PALETTE.astype(np.uint8).tobytes())
    frame.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
