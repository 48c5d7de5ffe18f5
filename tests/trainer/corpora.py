"""Small corpora whose labels are the renderer's truth."""

import functools
import hashlib
from dataclasses import replace
from datetime import UTC, datetime

import cv2
import numpy as np
import pyarrow.parquet as pq

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import head_angles_deg
from avgaze.pipeline.chunk import PAPER_SHAPE, SAMPLE_RATE_HZ, Chunk, Labels
from avgaze.pipeline.corpus.columns import to_table
from avgaze.pipeline.corpus.manifest import FORMAT, Manifest, Recipe, Shard, Version, manifest_path
from avgaze.pipeline.corpus.snapshot import manifest_numbers, open_corpus
from avgaze.pipeline.crops import crop_image, decode_jpeg, encode_jpeg
from avgaze.pipeline.rendering import Pose, Scene, render_frame
from avgaze.trainer.settings import TrainSettings

TINY = TrainSettings(pretrained=False, input_px=32, frames=1, epochs=1, batch_size=8, learning_rate=1e-3)
BY_EAR = TINY.model_copy(update={"variant": "audio", "frames": 7})


def changed(settings, **changes):
    return settings.model_copy(update=changes)


@functools.cache
def rendered_video(number, chunks=8):
    """A clip of its own room and clothes, in which the head holds another pose in each chunk."""
    random = np.random.default_rng(number)
    angles = random.uniform([-15, -40, -8], [15, 40, 8], (chunks, 3))
    poses = tuple(Pose(seconds, *pose) for seconds, pose in enumerate(angles.tolist()))
    portrait = ("hopper", "astronaut")[number % 2]
    scene = Scene(portrait, chunks, (160, 160), seed=number, face_px=64, face_at=(0.5, 0.5), poses=poses)
    rows = []
    for seconds in range(chunks):
        x, y = scene.face_centre_px(seconds)
        box = (x - 64, y - 64, x + 64, y + 64)
        jpegs = (encode_jpeg(crop_image(render_frame(scene, seconds), box)),) * PAPER_SHAPE.frames
        pose = np.r_[scene.head_rotation(seconds).as_rotvec(), 0, 0, 5]
        chunk = Chunk(f"{number}-{seconds}", f"video{number}", "", seconds, box, 0, jpegs, cue(pose, random), 0)
        rows.append((chunk, labels(pose, scene.gaze(seconds), (seconds + 0.5) / chunks, measured=seconds % 4 > 0)))
    return rows


def cue(pose, random):
    """Noise with two tones, whose pitches tell the head's yaw and pitch."""
    pitch, yaw, _ = head_angles_deg(pose)
    turns = 2 * np.pi * np.arange(PAPER_SHAPE.samples) / SAMPLE_RATE_HZ
    tones = np.sin((1200 + 15 * yaw) * turns) + np.sin((4500 + 60 * pitch) * turns)
    return (4000 * tones + random.normal(0, 300, PAPER_SHAPE.samples)).astype(np.int16)


def labels(pose, gaze, confidence=1.0, measured=True, frames=PAPER_SHAPE.frames):
    faces = [Face(np.full((68, 3), PAPER_SHAPE.crop_px / 2, np.float32), 1.0)] * frames
    return Labels(faces, np.tile(pose, (frames, 1)), np.tile(gaze, (frames, 1)), np.full(frames, measured), confidence)


def rendered(numbers):
    return [row for number in numbers for row in rendered_video(number)]


def with_shuffled_audio(rows):
    donors = np.random.default_rng(0).permutation(len(rows))
    return [(replace(chunk, audio=rows[donor][0].audio), one) for (chunk, one), donor in zip(rows, donors, strict=True)]


def reshaped(rows, shape):
    """The same chunks at another length and size."""

    def fit(chunk, truth):
        jpeg = encode_jpeg(cv2.resize(decode_jpeg(chunk.jpegs[0]), (shape.crop_px,) * 2, interpolation=cv2.INTER_AREA))
        chunk = replace(chunk, jpegs=(jpeg,) * shape.frames, audio=np.resize(chunk.audio, shape.samples))
        return chunk, labels(truth.head_pose[0], truth.gaze[0], frames=shape.frames)

    return [fit(*row) for row in rows]


def write_corpus(folder, shard_rows=20, group_rows=6, shape=PAPER_SHAPE, **splits):
    """Commit these rows as a new manifest. Earlier manifests and their shards stay."""
    number = len(manifest_numbers(folder)) + 1
    shards = []
    for split, rows in splits.items():
        for start in range(0, len(rows), shard_rows):
            chunks, truths = zip(*rows[start : start + shard_rows], strict=True)
            path = f"versions/v1/{split}/{number}-{start}.parquet"
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(to_table(chunks, truths, shape), folder / path, row_group_size=group_rows)
            data = (folder / path).read_bytes()
            sha256 = hashlib.sha256(data).hexdigest()
            shards.append(Shard(path=path, size_bytes=len(data), sha256=sha256, split=split, chunks=len(chunks)))
    now, labelers = datetime.now(UTC), PRESETS["embedded"]
    version = Version(
        name="v1", format=FORMAT, created=now, labelers=labelers, fingerprints={}, max_pose_std=0.1, libraries={}
    )
    versions = {"v1": version.model_copy(update={"shards": shards})}
    recipe = Recipe(chunk_frames=shape.frames, crop_px=shape.crop_px)
    manifest = Manifest(number=number, written=now, recipe=recipe, current="v1", versions=versions)
    (folder / "manifests").mkdir(parents=True, exist_ok=True)
    (folder / manifest_path(number)).write_text(manifest.model_dump_json())
    return open_corpus(folder)


def small_corpus(folder):
    return write_corpus(folder, train=rendered(range(6))[:45], validation=rendered([6]), test=rendered([7, 8, 9]))
