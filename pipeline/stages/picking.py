"""Pure functions that choose which of a recording's stable chunks to take: by duplicates, quota and then target."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from avgaze.labelers.geometry import head_angles_deg
from avgaze.pipeline.chunk import FRAME_RATE_HZ
from avgaze.pipeline.corpus.columns import middle_of

T = TypeVar("T")
PoseBin = tuple[int, int]

CANDIDATE_COLUMNS = ["chunk_id", "video_id", "start_seconds", "crop_box", "head_pose"]

_YAW_EDGES_DEG = [-45, -30, -15, 15, 30, 45]
_PITCH_EDGES_DEG = [-20, 20]


@dataclass(frozen=True, slots=True)
class Candidate:
    """What selection needs to know of a chunk."""

    chunk_id: str
    window: int
    centre_px: tuple[float, float]
    side_px: float
    pose_bin: PoseBin
    video_id: str


def candidates_of(table: pa.Table) -> list[Candidate]:
    """Describe each row of a table that has the CANDIDATE_COLUMNS."""
    if not len(table):
        return []
    seconds = len(table["head_pose"][0]) / FRAME_RATE_HZ
    pitch, yaw, _ = head_angles_deg(middle_of(table, "head_pose")).T
    bins = zip(np.digitize(yaw, _YAW_EDGES_DEG).tolist(), np.digitize(pitch, _PITCH_EDGES_DEG).tolist(), strict=True)
    columns = (table[name].to_pylist() for name in ("chunk_id", "video_id", "start_seconds", "crop_box"))
    return [
        Candidate(chunk_id, round(start / seconds), ((x0 + x1) / 2, (y0 + y1) / 2), x1 - x0, pose_bin, video_id)
        for chunk_id, video_id, start, (x0, y0, x1, y1), pose_bin in zip(*columns, bins, strict=True)
    ]


class Taken:
    """A set of chunks, in which two are equal if they show the same face in the same window of the same video.

    A file that has grown counts as the video that it `grew_from`.
    """

    def __init__(self, chunks: Iterable[Candidate] = (), grew_from: Mapping[str, str] | None = None) -> None:
        self._by_window: dict[tuple[str, int], list[Candidate]] = defaultdict(list)
        self._grew_from = grew_from or {}
        for chunk in chunks:
            self.add(chunk)

    def add(self, chunk: Candidate) -> None:
        """Add a chunk to the set."""
        self._by_window[self._window_key(chunk)].append(chunk)

    def __contains__(self, chunk: Candidate) -> bool:
        return any(_same_face(chunk, other) for other in self._by_window.get(self._window_key(chunk), ()))

    def _window_key(self, chunk: Candidate) -> tuple[str, int]:
        return self._grew_from.get(chunk.video_id, chunk.video_id), chunk.window


def _same_face(a: Candidate, b: Candidate) -> bool:
    near = np.hypot(*np.subtract(a.centre_px, b.centre_px)) < a.side_px / 4
    return bool(near) or a.chunk_id == b.chunk_id


def spread(items: Sequence[T], count: int) -> list[T]:
    """Take `count` evenly spaced items: the middle one of each of that many equal parts."""
    if count >= len(items):
        return list(items)
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def pick(candidates: Sequence[Candidate], count: int, pose_counts: Counter[PoseBin] | None) -> list[Candidate]:
    """Choose `count` chunks, spread evenly over the footage.

    Given the corpus's `pose_counts`, each pick goes to the pose that the corpus has least of.
    """
    pieces = {video_id: at for at, video_id in enumerate(dict.fromkeys(one.video_id for one in candidates))}
    in_time = sorted(candidates, key=lambda candidate: (pieces[candidate.video_id], candidate.window))
    if pose_counts is None or count >= len(in_time):
        return spread(in_time, count)
    offered, shares = Counter(candidate.pose_bin for candidate in in_time), Counter[PoseBin]()
    for _ in range(count):
        shares[min(offered - shares, key=lambda pose: (pose_counts[pose] + shares[pose], pose))] += 1
    picks = [one for pose, share in shares.items() for one in spread([c for c in in_time if c.pose_bin == pose], share)]
    return sorted(picks, key=lambda candidate: (pieces[candidate.video_id], candidate.window))


@dataclass(frozen=True)
class ClipSelection:
    """What becomes of one clip's stable chunks."""

    taken: list[Candidate]
    held: list[Candidate]  # in the corpus already
    repeated: int  # offered by an earlier clip too
    over_quota: int
    over_target: int


def select_chunks(
    offers: Sequence[Sequence[Candidate]],
    stored: Sequence[Candidate],
    quota: int | None,
    wanted: int | None,
    pose_counts: Counter[PoseBin] | None,
    grew_from: Mapping[str, str],
) -> list[ClipSelection]:
    """Select from what each clip of one recording offers, given the chunks of it that are `stored`."""
    in_corpus, seen = Taken(stored, grew_from), Taken((), grew_from)
    distinct: list[list[Candidate]] = []
    for offer in offers:
        distinct.append([one for one in offer if one not in seen])
        for one in distinct[-1]:
            seen.add(one)
    offered = list(itertools.chain(*distinct))
    if quota is not None:
        # Those stored are candidates again, so that a target raised in steps gives the rows of one build.
        again = sum(chunk in in_corpus for chunk in offered)
        offered = pick(offered, max(0, quota - len(stored) + again), pose_counts)
    allowed = [chunk for chunk in offered if chunk not in in_corpus]
    if quota is not None:
        allowed = spread(allowed, max(0, quota - len(stored)))
    allowed_set, taken_set = set(allowed), set(allowed if wanted is None else spread(allowed, wanted))
    selections = []
    for offer, mine in zip(offers, distinct, strict=True):
        held, taken = [one for one in mine if one in in_corpus], [one for one in mine if one in taken_set]
        in_quota = sum(one in allowed_set for one in mine)
        over_quota = len(mine) - len(held) - in_quota
        selections.append(ClipSelection(taken, held, len(offer) - len(mine), over_quota, in_quota - len(taken)))
    return selections
