"""Checking that a shard has its version's format, and the rules of the columns that format 2 added."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from avgaze.pipeline.corpus.columns import ANGLES, angles_of, to_numpy
from avgaze.pipeline.corpus.ledger import RECOVERED, ClipRecord
from avgaze.pipeline.corpus.manifest import Shard, Version
from avgaze.pipeline.corpus.reading import format_of, open_shard, read_columns, read_table
from avgaze.pipeline.corpus.snapshot import Snapshot

_COLUMNS = ["chunk_id", "group_id", "gaze_confidence", *ANGLES, *ANGLES["head_pose"], *ANGLES["gaze"]]


def format_errors(corpus: Snapshot, version: Version, shard: Shard) -> Iterator[str]:
    """Yield a message if the shard is not of the version's format, or for each rule that its rows break."""
    with open_shard(corpus, shard) as file:
        if format_of(file) != version.format:
            yield f"its columns are not those of format {version.format}"
            return
        if version.format == 1:
            return
        rows = read_table(file, _COLUMNS)
    confidence, is_null = to_numpy(rows, "gaze_confidence"), rows["gaze_confidence"].is_null().to_numpy()
    rules = {
        "group_id is empty": np.array([bool(name) for name in rows["group_id"].to_pylist()], bool),
        "gaze_confidence is outside 0..1": is_null | ((confidence >= 0) & (confidence <= 1)),
    }
    for source in ANGLES:
        for name, angles in angles_of(rows, source).items():
            rules[f"{name} is not that of {source}"] = np.isclose(to_numpy(rows, name), angles, 0, 0.01, equal_nan=True)
    yield from (
        f"{rows['chunk_id'][int(np.argmin(holds))]}: {rule}" for rule, holds in rules.items() if not holds.all()
    )


def group_errors(corpus: Snapshot, records: Iterable[ClipRecord]) -> Iterator[str]:
    """Yield a message for each group that lies in two splits, and each video that lies in two groups.

    A video may if a table names speakers in it, which only the ledger can show.
    """
    table = read_columns(corpus, corpus.manifest.shards, ["video_id", "group_id"]).drop_null()
    splits, groups = defaultdict(set), defaultdict(set)
    for row in table.group_by(table.column_names, use_threads=False).aggregate([]).to_pylist():
        splits[row["group_id"]].add(row["split"])
        groups[row["video_id"]].add(row["group_id"])
    yield from (f"group {group_id} lies in two splits" for group_id, names in splits.items() if len(names) > 1)
    records = [record for record in records if record.outcome != RECOVERED]
    plain = {record.video_id for record in records} - {record.video_id for record in records if record.speaker}
    yield from (f"{video} lies in two groups" for video, names in groups.items() if len(names) > 1 and video in plain)
