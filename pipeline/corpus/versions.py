"""Starting a label version, and telling whether only avgaze has changed since another."""

from datetime import UTC, datetime
from importlib import metadata

import imageio_ffmpeg

from avgaze.labelers.choice import PRESETS, Fingerprint, LabelerChoice
from avgaze.labelers.registry import BUILT_IN
from avgaze.pipeline.corpus.manifest import FORMAT, Manifest, Version

_LIBRARIES = [
    "avgaze",
    "ai-edge-litert",
    "av",
    "imageio-ffmpeg",
    "numpy",
    "opencv-python-headless",
    "pyarrow",
    "yt-dlp",
]
_EXTRA_LIBRARIES = ["openvino", "face-alignment", "timm", "torch", "torchvision"]


def new_version(
    name: str, labelers: LabelerChoice, fingerprints: dict[str, Fingerprint], max_pose_std: float
) -> Version:
    """Make a version with no shards, recording its labelers and the versions of the libraries in use."""
    names = _LIBRARIES + ([] if labelers == PRESETS["embedded"] else _EXTRA_LIBRARIES)
    return Version(
        name=name,
        format=FORMAT,
        created=datetime.now(UTC),
        labelers=labelers,
        fingerprints=fingerprints,
        max_pose_std=max_pose_std,
        libraries={name: found.version for name in names for found in metadata.distributions(name=name)}
        | {"ffmpeg": imageio_ffmpeg.get_ffmpeg_version()},
    )


def is_same_labeler(old: Fingerprint, new: Fingerprint) -> bool:
    """Tell whether two fingerprints are of one labeler with the same weights, in any release of avgaze.

    The settings and a built-in labeler's revision are avgaze's. The revision of a user's labeler is the user's.
    """
    is_same_code = new.name in BUILT_IN or old.revision == new.revision
    return is_same_code and (old.name, old.weights_sha256) == (new.name, new.weights_sha256)


def is_upgrade(old: Version, new: Version) -> bool:
    """Tell whether the versions have the same labelers and weights, and avgaze's code for them has changed."""
    pairs = [(old.fingerprints[role], after) for role, after in new.fingerprints.items()]
    return old.fingerprints != new.fingerprints and all(is_same_labeler(*pair) for pair in pairs)


def next_name(manifest: Manifest) -> str:
    """Name the next version. Pruned ones count too: checkpoints and published copies may still go by their names."""
    names = [*manifest.versions, *(version.name for version in manifest.pruned)]
    return f"v{max(int(name.removeprefix('v')) for name in names) + 1:04d}"
