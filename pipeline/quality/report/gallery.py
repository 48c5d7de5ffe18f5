"""Choosing the chunks whose pictures and sound a page holds."""

from collections import Counter

import numpy as np

from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import degrees_between, gaze_from_angles
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.quality.report.media import Media, read_playable, read_stills, within_budget
from avgaze.pipeline.quality.report.stats import CorpusStats

GALLERY_CHUNKS = 12
MOST_STILLS = 1000  # a version with no more chunks than this has a picture of each on its page
_GALLERY_BYTES = 3_400_000  # grainy footage and long chunks get fewer places, so that the page stays small
_VIDEO_BYTES = 30_000_000
_VIDEO_CHUNKS = 200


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
