"""Corpora of rendered faces with invented labels, committed by the real writer. No network runs."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgaze.labelers.choice import PRESETS, ROLES, Fingerprint
from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import gaze_from_angles, rotation_from_head_angles
from avgaze.pipeline.chunk import PAPER_SHAPE, Chunk, Labels
from avgaze.pipeline.corpus.columns import to_table
from avgaze.pipeline.corpus.ledger import DONE, ClipRecord, tally, write_ledger_file
from avgaze.pipeline.corpus.manifest import FORMAT, Funnel, Manifest, Recipe
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.shards import ShardWriter
from avgaze.pipeline.corpus.versions import new_version
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.crops import crop_image, encode_jpeg
from avgaze.pipeline.rendering import Scene, render_audio, render_frame


def rendered_jpeg(scene, t, alter=lambda frame: frame):
    frame = alter(render_frame(scene, t))
    scale = frame.shape[1] / scene.size_px[0]
    centre, half = scene.face_centre_px(t) * scale, scene.face_px * scale
    return encode_jpeg(crop_image(frame, (*(centre - half), *(centre + half))))


@cache
def _media(seed):
    scene = Scene(("hopper", "astronaut")[seed % 2], seconds=PAPER_SHAPE.seconds, seed=seed)
    return tuple(rendered_jpeg(scene, frame / 25) for frame in range(PAPER_SHAPE.frames)), render_audio(scene)[
        : PAPER_SHAPE.samples
    ]


def video_rows(video_id, chunks=3, *, seed=0, source=None, angles=(0, 0, 0), confidence=0.8, measured=True, jpegs=None):
    """`angles` and `confidence` may differ by chunk; so may `jpegs`, which gives one picture a chunk."""
    frames, audio = _media(seed)
    first = Chunk("", video_id, source or f"{video_id}.mp4", 0, (10, 10, 230, 230), 0, frames, audio, 0.5)
    records = [replace(first, chunk_id=f"{video_id}-{n}", start_seconds=n * PAPER_SHAPE.seconds) for n in range(chunks)]
    if jpegs:
        records = [
            replace(record, jpegs=(jpeg,) * PAPER_SHAPE.frames) for record, jpeg in zip(records, jpegs, strict=True)
        ]
    labels = [
        Labels(
            faces=[Face(np.zeros((68, 3), np.float32), 1.0)] * PAPER_SHAPE.frames,
            head_pose=np.tile([*rotation_from_head_angles(turn), 0, 0, 4], (PAPER_SHAPE.frames, 1)),
            gaze=np.tile(gaze_from_angles(turn[:2]), (PAPER_SHAPE.frames, 1)),
            gaze_measured=np.full(PAPER_SHAPE.frames, measured),
            confidence=sure,
            gaze_confidence=sure / 2,
        )
        for turn, sure in zip(np.broadcast_to(angles, (chunks, 3)), np.broadcast_to(confidence, chunks), strict=True)
    ]
    return to_table(records, labels)


def commit_version(root, videos, *, name="v1", set_aside=(), failures=(), format=FORMAT):
    """Make `videos`, pairs of a split and `video_rows`, the current version. `failures` are ledger records."""
    with open_writer(root, "test", create=True) as writer:
        prints = {role: Fingerprint(name=role, revision=1, weights_sha256={}, licence="MIT") for role in ROLES}
        version = new_version(name, PRESETS["embedded"], prints, 0.1).model_copy(update={"format": format})
        shards, records = ShardWriter(writer.root, version.folder, writer.next_number, format), list(failures)
        for aside, group in ((False, videos), (True, set_aside)):
            for split, rows in group:
                shards.add(rows, split, aside)
                key, source = rows["video_id"][0].as_py(), rows["source"][0].as_py()
                records.append(
                    ClipRecord(key=key, source=source, outcome=DONE, video_id=key, split=split, chunks=len(rows))
                )
        version.shards = shards.finish()
        manifest = writer.manifest or Manifest(
            format=format,
            number=0,
            written=datetime.now(UTC),
            recipe=Recipe(),
            current=name,
            versions={},
            ledger=[write_ledger_file(writer.root, 1, records)],
            funnel=tally(Funnel(), records),
        )
        writer.commit(manifest.model_copy(update={"current": name, "versions": manifest.versions | {name: version}}))
        return writer.snapshot


def commit_without(root, *, video_id=None, version=None):
    """Rewrite every shard without a video, or drop a whole version."""
    with open_writer(root, "test") as writer:
        manifest = writer.manifest.model_copy(deep=True)
        if version:
            manifest.pruned.append(manifest.versions.pop(version).model_copy(update={"shards": []}))
        if video_id:
            manifest.forgotten.append(video_id)
            for kept in manifest.versions.values():
                shards = ShardWriter(writer.root, kept.folder, writer.next_number, kept.format)
                for shard in kept.shards:
                    rows = pa.concat_tables(row_groups(writer.snapshot, shard))
                    shards.add(rows.filter(pc.field("video_id") != video_id), shard.split, shard.set_aside)
                kept.shards = shards.finish()
        writer.commit(manifest, [file.path for file in writer.manifest.files])
        return writer.snapshot


def three_splits(chunks=3):
    splits = {"a": "train", "b": "train", "c": "validation", "d": "test"}
    return [(split, video_rows(name, chunks, seed=seed)) for seed, (name, split) in enumerate(splits.items())]
