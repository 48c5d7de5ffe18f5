"""Reading a video's audio back from its shards."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgaze.pipeline.copies.audio import AudioMatcher
from avgaze.pipeline.copies.signatures import digests_of
from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.manifest import Shard
from avgaze.pipeline.corpus.reading import open_shard
from avgaze.pipeline.corpus.snapshot import Snapshot

AUDIO_COLUMNS = ["video_id", "chunk_id", "audio"]

_MOST_CHUNKS = 2048  # of one video; more would make comparing two long ones quadratic


def read_audio(corpus: Snapshot, shards: Iterable[Shard], video_id: str) -> Iterator[pa.Table]:
    """Yield the `AUDIO_COLUMNS` of the video's rows, a row group at a time."""
    for shard in shards:
        with open_shard(corpus, shard) as file:
            wanted = pc.equal(file.read(["video_id"], use_threads=False)["video_id"], video_id).to_numpy()
            start = 0
            for group in range(file.num_row_groups):
                end = start + file.metadata.row_group(group).num_rows
                if wanted[start:end].any():
                    yield file.read_row_group(group, AUDIO_COLUMNS, use_threads=False).filter(wanted[start:end])
                start = end


def shares_audio(stored: Iterable[pa.Table], offered: Iterable[pa.Table]) -> bool:
    """Tell whether any offered chunk repeats the audio of a stored one."""
    matcher = matcher_of(stored)
    return any(matcher.matches(to_numpy(rows, "audio")) for rows in offered if len(rows))


def matcher_of(stored: Iterable[pa.Table]) -> AudioMatcher:
    """Build a matcher from a sample of the stored chunks.

    The sample is the chunks with the lowest digests, so it is the same in whatever order the rows come.
    """
    windows: dict[int, np.ndarray] = {}
    for rows in stored:
        windows.update(zip(digests_of(rows).tolist(), map(np.copy, to_numpy(rows, "audio")), strict=True))
        if len(windows) > _MOST_CHUNKS:
            windows = {digest: windows[digest] for digest in sorted(windows)[:_MOST_CHUNKS]}
    return AudioMatcher([windows[digest] for digest in sorted(windows)])
