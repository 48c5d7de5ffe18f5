"""The dataset card: the README.md of a version's folder. Cheap to import."""

import json
import posixpath

from avgaze.pipeline.corpus.manifest import SET_ASIDE, SPLITS, Manifest, Version

CARD_NAME = "README.md"
ROOT_CARD_NAME = ".huggingface.yaml"  # `datasets` reads it as a card, and the root's README.md stays the user's
HUB_CARD_MARK = "<!-- `avgaze publish` rewrites this file. Delete this line to keep your own text. -->"

COLUMNS = {
    "chunk_id": ("string", "Made from the video, the time and the face; the same on every run"),
    "video_id": ("string", "The YouTube ID, or a digest of the file's content"),
    "source": ("string", "The URL or file name"),
    "start_seconds": ("float64", "When the first frame is shown in the whole source video"),
    "crop_box": ("4 float32", "x0, y0, x1, y1 of the crop in the source frame, in pixels"),
    "padded_share": ("float32", "The share of the crop that lies outside the frame, and is black"),
    "frames": ("{frames} × {{bytes, path}}", "JPEG, {crop_px} × {crop_px}, 25 a second"),
    "audio": ("{samples} int16", "The same {ms} ms; mono, 16 kHz"),
    "fbank": ("{steps} × 40 float32", "Log mel filterbank of `audio`, scaled to zero mean and unit variance"),
    "av_score": ("float32", "How well this face's lips follow the sound; higher is better"),
    "landmarks": (
        "{frames} × N × 3 float32",
        "Pixels of the crop, then depth or NaN; 68 in iBUG order come first. All NaN in some profiles",
    ),
    "face_presence": ("{frames} float32", "0..1, the landmarker's belief that it saw a face"),
    "head_pose": ("{frames} × 6 float32", "A rotation vector in radians, then a translation"),
    "gaze": ("{frames} × 3 float32", "A unit vector from the face outward"),
    "gaze_measured": ("{frames} bool", "False where the eyes could not be read, and `gaze` is the head's direction"),
    "confidence": ("float32", "0..1 for the middle frame's head pose; expect larger errors where it is lower"),
    "pose_std": ("float32", "How much the head moves during the chunk"),
    "group_id": ("string", "The speaker, or else the recording with its copies; a group lies in one split"),
    "head_pitch_deg": ("float32", "Of the middle frame; positive looks up"),
    "head_yaw_deg": ("float32", "Of the middle frame; positive looks to the image's left"),
    "head_roll_deg": ("float32", "Of the middle frame; positive is clockwise"),
    "gaze_pitch_deg": ("float32", "Of the middle frame; positive looks up"),
    "gaze_yaw_deg": ("float32", "Of the middle frame; positive looks to the image's left"),
    "gaze_confidence": ("float32", "0..1 for the middle frame's gaze, or null if it was labelled without one"),
}
_COLUMN_COUNTS = {1: 17, 2: len(COLUMNS)}  # by format, each of which adds its columns at the end

_CARD = """\
---
pretty_name: {title}
annotations_creators: [machine-generated]
license: other
license_name: terms-of-the-footage-and-the-labelers
tags: [gaze-estimation, head-pose-estimation, audio-visual]
{configs}
---

# Talking-head chunks with head pose and gaze, version {version.name}

Each row is {ms} ms of one speaker: {frames} crops of the face, the sound, and labels for every frame.
The middle frame is the training target.
**Every label was made by a model**, so each carries that model's errors and biases.

```python
import datasets
splits = datasets.load_dataset("path/to/this/folder")
```

## Contents

| Split | Chunks | Shards | MB |
|---|--:|--:|--:|
{counts}

All chunks of a recording are in one split. Every chunk has `pose_std` ≤ {version.max_pose_std:g}.{notes}

## Labelers

| Role | Labeler | Licence | Weights (SHA-256) |
|---|---|---|---|
{labelers}

Labels made with non-commercial weights may be bound by the same terms. The footage shows real people unless it was
rendered, and stays under its owners' terms: this card grants no rights to it.

## Columns

| Column | Type | Meaning |
|---|---|---|
{columns}

## Conventions

- Labels are in the crop's camera: x right, y down, z away from the lens, a focal length of {focal_px} px, and the
  principal point at the centre.
- A rotation of zero faces the lens, and the gaze (0, 0, −1) looks into it from the crop's centre.
- Translation is in img2pose's units, in which the outer corners of the eyes are 0.83 apart.
- One square serves all frames. It is centred between the eyes and the base of the nose in the middle one, and
  its side is twice the distance from brow to chin.
- `pose_std = sqrt(mean(var(head_pose / s, axis=0)))`, with s = (0.2353, 0.5395, 0.1767, 0.1320, 0.1358, 0.3663).\
{stability}

## Origin

{made} on {version.created:%Y-%m-%d}{parent} by avgaze, with {libraries}.{export}
"""


def dataset_card(manifest: Manifest, version: Version, folder: str | None = None) -> str:
    """Write the Markdown of a version's dataset card, which lies in `folder`, by default the version's own.

    Its front matter names the committed shards, which are all that `datasets.load_dataset` then reads.
    """
    counts = []
    for split in SPLITS:
        shards = version.shards_of(split)
        chunks, megabytes = sum(shard.chunks for shard in shards), sum(shard.size_bytes for shard in shards) / 1e6
        counts.append(f"| {split} | {chunks:,} | {len(shards):,} | {megabytes:,.1f} |")

    notes = []
    if aside := sum(shard.chunks for shard in version.shards if shard.set_aside):
        notes.append(f"`{SET_ASIDE}/` holds {aside:,} more that these labelers rejected; they are in no split.")
    if manifest.recipe.balance:
        notes.append("Chunks were chosen to favour rare head poses.")
    labelers = [
        f"| {role.replace('_', ' ')} | {used.name} | {used.licence} | "
        + ", ".join(f"{posixpath.basename(file)} `{digest[:12]}`" for file, digest in used.weights_sha256.items())
        + " |"
        for role, used in version.fingerprints.items()
    ]
    columns = list(COLUMNS.items())[: _COLUMN_COUNTS[version.format]]
    shape = manifest.recipe.shape
    sizes = {"frames": shape.frames, "crop_px": shape.crop_px, "samples": shape.samples, "steps": shape.fbank_shape[0]}
    sizes |= {"ms": round(1000 * shape.seconds), "focal_px": 2 * shape.crop_px}
    return _CARD.format(
        **sizes,
        stability="\n  Only the three components of rotation count." * (shape.stability == "rotation"),
        version=version,
        title=json.dumps(f"avgaze corpus, version {version.name}"),
        configs=_configs(version, folder or version.folder),
        counts="\n".join(counts),
        notes="".join(f"\n{note}" for note in notes),
        labelers="\n".join(labelers),
        columns="\n".join(f"| `{name}` | {kind} | {meaning} |" for name, (kind, meaning) in columns).format(**sizes),
        made="Exported" if version.export and not version.parent else "Labelled",
        export=f"\nIt began as an export of {version.export}." if version.export else "",
        parent=f" from the chunks of {version.parent}" if version.parent else "",
        libraries=", ".join(f"{name} {number}" for name, number in version.libraries.items()),
    )


def hub_card(manifest: Manifest) -> str:
    """Write the card of a repository on the Hugging Face Hub, which describes the current version."""
    return f"{dataset_card(manifest, manifest.version, '.')}\n{HUB_CARD_MARK}\n"


def root_card(manifest: Manifest) -> str:
    """Write the YAML that makes `datasets.load_dataset` on the corpus's root read only the current version."""
    return _configs(manifest.version, ".") + "\n"


def _configs(version: Version, folder: str) -> str:
    data_files = ""
    for split in SPLITS:
        # `datasets` refuses a split without rows.
        if paths := [posixpath.relpath(shard.path, folder) for shard in version.shards_of(split) if shard.chunks]:
            data_files += f"\n  - split: {split}\n    path: {json.dumps(paths)}"
    # Given no path at all, it would look for files by itself. Its error quotes this one.
    return f"configs:\n- config_name: default\n  data_files:{data_files or ' this-version-has-no-chunks'}"
