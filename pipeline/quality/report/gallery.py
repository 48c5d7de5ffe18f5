"""Choosing the chunks that a page shows, and reading their pictures and sound."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

import numpy as np
import PIL.Image
import pyarrow as pa

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, gaze_from_angles
from avgaze.pipeline.corpus.columns import jpegs_of, to_numpy
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.reading import open_shard
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.drawing import label_lines_px
from avgaze.pipeline.quality.report.stats import CorpusStats

TILE_PX = 256  # the page draws in a square of this side, whatever the size of the crops
_STILL_PX = 128

_PICTURE_COLUMNS = ["frames", "head_pose", "gaze", "gaze_measured"]
_HEAT = np.array([(12, 10, 38), (84, 24, 120), (186, 56, 112), (250, 140, 92), (253, 246, 190)])
_PALETTE = np.stack([np.interp(np.arange(256), np.linspace(0, 255, len(_HEAT)), ramp) for ramp in _HEAT.T], axis=1)

GALLERY_CHUNKS = 12
MOST_STILLS = 1000  # a version with no more chunks than this has a picture of each on its page
_GALLERY_BYTES = 3_400_000  # grainy footage and long chunks get fewer places, so that the page stays small
_VIDEO_BYTES = 30_000_000
_VIDEO_CHUNKS = 200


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


def galleries(corpus: Snapshot, stats: CorpusStats) -> tuple[dict[str, list[int]], dict[int, Media]]:
    """Choose the random, the most turned and the least confident chunks. Returns their rows by title, and media."""
    # By a hash of the ID, so that two versions of a corpus show the same chunks.
    shuffled = np.argsort([short_digest(chunk_id) for chunk_id in stats.chunk_ids])
    turn_deg = degrees_between(gaze_from_angles(stats.head_deg[:, :2]), [0, 0, -1])
    chosen = {
        "Random": shuffled[:GALLERY_CHUNKS].tolist(),
        "Most turned": _highest(turn_deg, stats.video_ids),
        "Least confident": _highest(-stats.confidence, stats.video_ids),
    }
    read = read_playable(corpus, stats, {row for rows in chosen.values() for row in rows})
    chosen = {title: within_budget(read, rows, _GALLERY_BYTES) for title, rows in chosen.items()}
    playable = {row: read[row] for rows in chosen.values() for row in rows}
    others = set(range(len(stats))) - playable.keys() if len(stats) <= MOST_STILLS else ()
    return chosen, read_stills(corpus, stats, others) | playable


def video_media(corpus: Snapshot, stats: CorpusStats, rows: list[int]) -> dict[int, Media]:
    """Read a picture of each of these rows. As many of the first as the page has room for can be played."""
    read = read_playable(corpus, stats, rows[:_VIDEO_CHUNKS])
    playable = {row: read[row] for row in within_budget(read, rows[:_VIDEO_CHUNKS], _VIDEO_BYTES)}
    return read_stills(corpus, stats, rows[len(playable) :]) | playable


def _highest(scores: Floats, video_ids: list[str]) -> list[int]:
    """The rows with the highest scores; no one video may fill the gallery."""
    allowed = max(2, -(-GALLERY_CHUNKS // max(len(set(video_ids)), 1)))
    taken: Counter[str] = Counter()
    rows: list[int] = []
    for row in np.argsort(-scores, kind="stable").tolist():
        taken[video_ids[row]] += 1
        if taken[video_ids[row]] <= allowed and len(rows) < GALLERY_CHUNKS:
            rows.append(row)
    return rows
