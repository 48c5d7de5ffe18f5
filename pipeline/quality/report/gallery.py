"""The report's galleries of chunks to look at and listen to."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import PIL.Image

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, gaze_from_angles
from avgaze.pipeline.corpus.columns import jpegs_of, to_numpy
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.reading import open_shard
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.drawing import label_lines_px
from avgaze.pipeline.quality.report.stats import CorpusStats

GALLERY_CHUNKS = 12
_GALLERY_BYTES = 3_400_000  # of frames; grainy footage gets fewer chunks, so that the page stays under 15 MB

_COLUMNS = ["start_seconds", "frames", "audio", "fbank", "head_pose", "gaze", "gaze_measured"]
_HEAT = np.array([(12, 10, 38), (84, 24, 120), (186, 56, 112), (250, 140, 92), (253, 246, 190)])
_PALETTE = np.stack([np.interp(np.arange(256), np.linspace(0, 255, len(_HEAT)), ramp) for ramp in _HEAT.T], axis=1)


@dataclass(frozen=True)
class Tile:
    """One chunk, with its media in base64."""

    row: int  # in CorpusStats
    start_seconds: float
    jpegs: list[str]
    lines_px: list[list[list[list[float]]]]  # `label_lines_px` of each frame
    gaze_measured: list[bool]
    audio_pcm: str
    fbank_png: str


def galleries(corpus: Snapshot, stats: CorpusStats) -> dict[str, list[Tile]]:
    """Choose and read the random, the most turned and the least confident chunks, by gallery title."""
    # By a hash of the ID, so that two versions of a corpus show the same chunks.
    shuffled = np.argsort([short_digest(chunk_id) for chunk_id in stats.chunk_ids])
    turn_deg = degrees_between(gaze_from_angles(stats.head_deg[:, :2]), [0, 0, -1])
    chosen = {
        "Random": shuffled[:GALLERY_CHUNKS].tolist(),
        "Most turned": _highest(turn_deg, stats.video_ids),
        "Least confident": _highest(-stats.confidence, stats.video_ids),
    }
    tiles = read_tiles(corpus, stats, {row for rows in chosen.values() for row in rows})
    return {title: _within_budget([tiles[row] for row in rows]) for title, rows in chosen.items()}


def read_tiles(corpus: Snapshot, stats: CorpusStats, rows: Iterable[int]) -> dict[int, Tile]:
    """Read the media and labels of these rows of `stats`."""
    tiles, side_px = {}, corpus.manifest.recipe.crop_px
    for row in rows:
        shard, place = stats.places[row]
        with open_shard(corpus, shard) as file:
            group = 0
            while place >= (size := file.metadata.row_group(group).num_rows):
                group, place = group + 1, place - size
            chunk = file.read_row_group(group, _COLUMNS, use_threads=False).slice(place, 1)
        values = {name: to_numpy(chunk, name)[0] for name in _COLUMNS if name != "frames"}
        labels = zip(values["head_pose"], values["gaze"], strict=True)
        tiles[row] = Tile(
            row=row,
            start_seconds=float(values["start_seconds"]),
            jpegs=[_base64(jpeg) for jpeg in jpegs_of(chunk)[0]],
            lines_px=[np.nan_to_num(label_lines_px(*pair, side_px, side_px)).round(1).tolist() for pair in labels],
            gaze_measured=values["gaze_measured"].tolist(),
            audio_pcm=_base64(values["audio"].astype("<i2").tobytes()),
            fbank_png=_base64(_filterbank_png(values["fbank"])),
        )
    return tiles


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


def _within_budget(tiles: list[Tile]) -> list[Tile]:
    sizes = np.cumsum([sum(map(len, tile.jpegs)) for tile in tiles])
    return tiles[: (sizes <= _GALLERY_BYTES).sum()]


def _filterbank_png(fbank: Floats) -> bytes:
    """Draw a filterbank as a PNG, in which time runs right and frequency runs up."""
    frame = PIL.Image.fromarray(np.interp(fbank.T[::-1], [-2.5, 2.5], [0, 255]).astype(np.uint8))
    frame.putpalette(_PALETTE.astype(np.uint8).tobytes())
    frame.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
