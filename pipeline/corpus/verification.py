"""Checking a corpus against its manifest, and its rows against the rules of a chunk."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from labelers.geometry import head_direction
from pipeline.build.picking import CANDIDATE_COLUMNS, Taken, candidates_of
from pipeline.chunk import POSE_SCALE
from pipeline.corpus.columns import SCHEMA, jpegs_of, to_numpy
from pipeline.corpus.files import sha256_of
from pipeline.corpus.ledger import read_ledger, tally
from pipeline.corpus.manifest import Funnel, Shard, StoredFile, Version
from pipeline.corpus.reading import read_columns, row_groups
from pipeline.corpus.reuploads import find_reuploads
from pipeline.corpus.snapshot import Snapshot
from pipeline.filterbank import log_filterbank

_FINITE = ("start_seconds", "crop_box", "fbank", "av_score", "confidence")


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def verify_corpus(corpus: Snapshot) -> Findings:
    manifest, found = corpus.manifest, Findings()
    shards = [(version, shard) for version in manifest.versions.values() for shard in version.shards]
    found.faults += filter(None, (_file_fault(corpus, file) for file in [*manifest.ledger, *(s for _, s in shards)]))
    if found.faults:
        return found
    for version, shard in shards:
        found.faults += (f"{shard.path}: {fault}" for fault in _shard_faults(corpus, version, shard))
    if not found.faults:
        found.faults += _corpus_faults(corpus)
        found.warnings += map(str, find_reuploads(corpus, manifest.version))
    listed = {str(corpus.root / shard.path) for _, shard in shards}
    for stray in sorted(set(map(str, corpus.root.glob("versions/*/*/*.parquet"))) - listed):
        found.warnings.append(f"{stray} is not in the manifest, yet a reader of its folder will take its rows.")
    return found


def _file_fault(corpus: Snapshot, file: StoredFile) -> str | None:
    try:
        return None if sha256_of(corpus.root / file.path) == file.sha256 else f"{file.path}: its checksum is wrong"
    except FileNotFoundError:
        return f"{file.path}: missing"


def _shard_faults(corpus: Snapshot, version: Version, shard: Shard) -> Iterator[str]:
    count = 0
    for rows in row_groups(corpus, shard):
        if rows.schema.names != SCHEMA.names:
            yield "its columns are not a chunk's"
            return
        count += len(rows)
        for rule, holds in _rules(rows, None if shard.set_aside else version.max_pose_std).items():
            if not np.all(holds):
                yield f"{rows['chunk_id'][int(np.argmin(holds))]}: {rule}"
    if count != shard.chunks:
        yield f"{count} rows, where the manifest says {shard.chunks}"


def _rules(rows: pa.Table, max_pose_std: float | None) -> dict[str, np.ndarray | list[bool]]:
    """For each way in which a row can be wrong, whether each row is free of it."""
    rules: dict[str, np.ndarray | list[bool]] = {
        f"{name} is not finite": np.isfinite(to_numpy(rows, name)).reshape(len(rows), -1).all(1) for name in _FINITE
    }
    rules["a frame is no whole JPEG"] = [
        all(jpeg[:2] == b"\xff\xd8" and jpeg[-2:] == b"\xff\xd9" for jpeg in frames) for frames in jpegs_of(rows)
    ]
    banks = np.array([log_filterbank(audio) for audio in to_numpy(rows, "audio")])
    rules["fbank is not that of audio"] = np.isclose(banks, to_numpy(rows, "fbank"), atol=0.01).all((1, 2))
    if max_pose_std is None:
        return rules  # a labeler may have found no face in a chunk that is set aside
    pose, gaze, confidence = (to_numpy(rows, name).astype(float) for name in ("head_pose", "gaze", "confidence"))
    spread = np.sqrt((pose / POSE_SCALE).var(axis=1).mean(axis=1))
    follows_head = np.isclose(gaze, head_direction(pose.reshape(-1, 6)).reshape(gaze.shape), atol=1e-3).all(2)
    return rules | {
        "pose_std is not that of head_pose": np.isclose(spread, to_numpy(rows, "pose_std"), atol=1e-4),
        "pose_std is over the limit": spread <= max_pose_std + 1e-6,
        "gaze is not a unit vector": np.isclose(np.linalg.norm(gaze, axis=2), 1, atol=1e-3).all(1),
        "unmeasured gaze is not the head's direction": (to_numpy(rows, "gaze_measured") | follows_head).all(1),
        "confidence is outside 0..1": (confidence >= 0) & (confidence <= 1),
    }


def _corpus_faults(corpus: Snapshot) -> Iterator[str]:
    manifest = corpus.manifest
    splits: dict[str, set[str]] = defaultdict(set)
    chunk_ids: set[str] = set()
    for version in manifest.versions.values():
        taken: dict[str, Taken] = defaultdict(Taken)
        for shard in version.shards:
            rows = read_columns(corpus, [shard], ["video_id", *CANDIDATE_COLUMNS])
            for video_id, chunk in zip(rows["video_id"].to_pylist(), candidates_of(rows), strict=True):
                if chunk in taken[video_id]:
                    yield f"{version.name}: {chunk.chunk_id} repeats a chunk"
                taken[video_id].add(chunk)
                splits[video_id].add(shard.split)
                chunk_ids.add(chunk.chunk_id)
    yield from (f"{video_id} lies in two splits" for video_id, names in splits.items() if len(names) > 1)
    yield from (f"{video_id} was forgotten, yet has rows" for video_id in splits.keys() & set(manifest.forgotten))
    if len(chunk_ids) > manifest.funnel.windows_kept:
        yield f"{len(chunk_ids)} chunks are stored, and the ledger counts {manifest.funnel.windows_kept}"
    if (
        manifest.ledger and tally(Funnel(), read_ledger(corpus).values()) != manifest.funnel
    ):  # a published copy has none
        yield "the manifest's totals are not those of the ledger"
