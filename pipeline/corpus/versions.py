"""Starting a label version."""

from datetime import UTC, datetime
from importlib import metadata

import imageio_ffmpeg

from avgaze.labelers.choice import PRESETS, Fingerprint, LabelerChoice
from avgaze.pipeline.corpus.manifest import Manifest, Version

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
_TORCH_LIBRARIES = ["face-alignment", "timm", "torch", "torchvision"]


def new_version(
    name: str, labelers: LabelerChoice, fingerprints: dict[str, Fingerprint], max_pose_std: float
) -> Version:
    """Make a version with no shards, recording its labelers and the versions of the libraries in use."""
    names = _LIBRARIES + ([] if labelers == PRESETS["embedded"] else _TORCH_LIBRARIES)
    return Version(
        name=name,
        created=datetime.now(UTC),
        labelers=labelers,
        fingerprints=fingerprints,
        max_pose_std=max_pose_std,
        libraries={name: found.version for name in names for found in metadata.distributions(name=name)}
        | {"ffmpeg": imageio_ffmpeg.get_ffmpeg_version()},
    )


def next_name(manifest: Manifest) -> str:
    """Name the next version. Pruned ones count too: checkpoints and published copies may still go by their names."""
    names = [*manifest.versions, *(version.name for version in manifest.pruned)]
    return f"v{max(int(name.removeprefix('v')) for name in names) + 1:04d}"
