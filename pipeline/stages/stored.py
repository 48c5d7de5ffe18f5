"""Keeping track, during a build, of the chunks that the corpus holds of each recording."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.ledger import RECOVERED, ClipRecord
from avgaze.pipeline.corpus.reading import chunk_ids, read_columns, read_video
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.splits import recording_of
from avgaze.pipeline.sources.local import parse_cut_name
from avgaze.pipeline.stages.picking import CANDIDATE_COLUMNS, Candidate, PoseBin, candidates_of

_AUDIO_COLUMNS = ["start_seconds", "audio"]
_SAME_AUDIO_CORRELATION = 0.98


class StoredChunks:
    """The chunks that the corpus holds, by recording.

    It covers all versions: after a rollback, the current one may lack chunks that the corpus still holds.
    """

    def __init__(self, corpus: Snapshot, records: Iterable[ClipRecord]) -> None:
        self._corpus = corpus
        self._videos: dict[str, dict[str, None]] = defaultdict(dict)  # by recording; both in input order
        self._at_path: dict[str, list[ClipRecord]] = defaultdict(list)
        self.grew_from: dict[str, str] = {}  # by video
        self._became_piece: dict[str, tuple[str, int]] = {}  # by video: of which video, and from which window
        for record in records:
            if record.video_id and record.split:
                self._videos[recording_of(record)][record.video_id] = None
                self.note_growth(record)
            if record.chunks and record.video_id == record.content:
                self._at_path[record.source if record.outcome == RECOVERED else record.file_place].append(record)
        self._added: dict[str, list[Candidate]] = defaultdict(list)

    def of_recording(self, recording: str) -> list[Candidate]:
        """List a recording's chunks, both those stored earlier and those that this build has taken."""
        rows = [row for video_id in self._videos.get(recording, ()) for row in self._rows_by_video.get(video_id, ())]
        earlier = candidates_of(self._table.take(rows)) if rows else []
        chunks = [*{chunk.chunk_id: chunk for chunk in earlier}.values(), *self._added.get(recording, ())]
        for at, chunk in enumerate(chunks):
            if piece := self._became_piece.get(self.grew_from.get(chunk.video_id, chunk.video_id)):
                chunks[at] = replace(chunk, video_id=piece[0], window=chunk.window + piece[1])
        return chunks

    def is_only_in_other_versions(self, chunk: Candidate) -> bool:
        """Tell whether the corpus holds this chunk, but its current version does not."""
        return len(self._corpus.manifest.versions) > 1 and chunk.chunk_id in self._not_current

    def add(self, recording: str, new: Sequence[Candidate], restored: Sequence[Candidate]) -> None:
        """Note the chunks that a build has taken, and those that it has put back into the current version."""
        self._added[recording] += new
        if restored:
            self._not_current.difference_update(chunk.chunk_id for chunk in restored)

    def note_growth(self, record: ClipRecord) -> None:
        """Record which earlier video this file grew from, if any, so that their chunks count as one video's."""
        if not (record.video_id and record.grew_from):
            return
        if record.video_id != record.content and (cut := parse_cut_name(Path(record.source))):
            # While it was too short for its name, it was stored as a video of its own, from 0 s.
            self._became_piece[record.grew_from] = (
                record.video_id,
                round(cut[1] / self._corpus.manifest.recipe.shape.seconds),
            )
        else:
            self.grew_from[record.video_id] = record.grew_from

    def earlier_state_of(self, record: ClipRecord, rows: Iterable[pa.Table]) -> str:
        """Find the video that was stored from this file's path and has the same audio at the same times, or "".

        It finds a file that grew and had its header rewritten, as a recorder does when it stops.
        """
        earlier = [*self._at_path.get(record.file_place, ()), *self._at_path.get(record.source, ())]
        if record.video_id != record.content or not (earlier := [r for r in earlier if r.content != record.content]):
            return ""
        before = earlier[-1]
        sounds = dict(_sounds(read_video(self._corpus, self._corpus.manifest.shards, before.content, _AUDIO_COLUMNS)))
        alike = [_is_same_audio(audio, sounds[start]) for start, audio in _sounds(rows) if start in sounds]
        return before.grew_from or before.content if sum(alike) > len(alike) / 2 else ""

    def pose_counts_before(self, recording: str) -> Counter[PoseBin]:
        """Count the poses of the recordings that come earlier in input order, which is what `--balance` weighs."""
        counts = self._pose_counts
        if recording not in counts:
            return self._all_pose_counts
        total = Counter[PoseBin]()
        for earlier, poses in counts.items():
            if earlier == recording:
                break
            total.update(poses)
        return total

    def count_poses(self, recording: str, chunks: Sequence[Candidate]) -> None:
        """Add the poses of these chunks to the counts that `--balance` weighs."""
        for counts in (self._all_pose_counts, self._pose_counts.setdefault(recording, Counter())):
            counts.update(chunk.pose_bin for chunk in chunks)

    @cached_property
    def _table(self) -> pa.Table:
        return read_columns(self._corpus, self._corpus.manifest.shards, CANDIDATE_COLUMNS).combine_chunks()

    @cached_property
    def _rows_by_video(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, video_id in enumerate(self._table["video_id"].to_pylist()):
            rows[video_id].append(row)
        return rows

    @cached_property
    def _not_current(self) -> set[str]:
        return set(self._table["chunk_id"].to_pylist()) - chunk_ids(self._corpus, self._corpus.manifest.version.shards)

    @cached_property
    def _pose_counts(self) -> dict[str, Counter[PoseBin]]:
        shards = [shard for shard in self._corpus.manifest.version.shards if not shard.set_aside]
        by_video: dict[str, Counter[PoseBin]] = defaultdict(Counter)
        for chunk in candidates_of(read_columns(self._corpus, shards, CANDIDATE_COLUMNS)):
            by_video[chunk.video_id][chunk.pose_bin] += 1
        return {name: sum((by_video[one] for one in videos), Counter()) for name, videos in self._videos.items()}

    @cached_property
    def _all_pose_counts(self) -> Counter[PoseBin]:
        return sum(self._pose_counts.values(), Counter())


def _sounds(tables: Iterable[pa.Table]) -> Iterable[tuple[int, np.ndarray]]:
    """Each row's start in milliseconds, and its audio."""
    for rows in tables:
        starts = np.round(to_numpy(rows, "start_seconds") * 1000).astype(int).tolist()
        yield from zip(starts, to_numpy(rows, "audio"), strict=True)


def _is_same_audio(a: np.ndarray, b: np.ndarray) -> bool:
    a, b = a.astype(float), b.astype(float)
    return bool(a @ b >= _SAME_AUDIO_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b))
