"""Where each of the three networks comes from, and under which licence. Cheap to import."""

from collections.abc import Mapping
from dataclasses import dataclass

from platformdirs import user_cache_path

from avgaze.labelers.weights import Files, Weights, download, intact

DETECTOR_FILE = "face_detection_yunet_2026may.onnx"
HEAD_POSE_FILE = "head-pose-0.4-small-int8.onnx"
GAZE_FILE = "gaze-estimation-adas-0002.xml"


@dataclass(frozen=True)
class Folder:
    """Files that their maker publishes under one address, kept in avgaze's cache. A damaged one counts as missing."""

    address: str
    sha256: Mapping[str, str]

    @property
    def paths(self) -> tuple[str, ...]:
        """The files' names."""
        return tuple(self.sha256)

    def cached(self) -> Files | None:
        """The cached files."""
        return intact(user_cache_path("avgaze"), self.sha256)

    def fetch(self) -> Files:
        """Download the files, and keep each only if its SHA-256 is the known one."""
        cache = user_cache_path("avgaze")
        return {name: download(self.address + name, wanted, cache / name) for name, wanted in self.sha256.items()}


def published(name: str, licence: str, address: str, sha256: Mapping[str, str]) -> Weights:
    """Describe a network whose files lie under one address."""
    steps = f"Get {' and '.join(address + file for file in sha256)}, and pass the folder you saved to as --weights."
    return Weights(name=name, licence=licence, source=Folder(address, sha256), sha256=sha256, manual_steps=steps)


YUNET = published(
    "yunet",
    "MIT",
    "https://media.githubusercontent.com/media/opencv/opencv_zoo/26cc381e4d2594bb9f47a26eb8fd96c94a13660d"
    "/models/face_detection_yunet/",
    {DETECTOR_FILE: "ebafce4e3c118d6554634be5c27ab333b4c047a9a8c3faf1d7cf93101c22f0f0"},
)
OPENTRACK = published(
    "opentrack",
    "ISC (trained on research data: 300W-LP and the Basel face model)",
    "https://raw.githubusercontent.com/opentrack/opentrack/05b51d70b0c2a8385505fb6dc772cea6721c09af"
    "/tracker-neuralnet/models/",
    {HEAD_POSE_FILE: "fc887eda67f45621c1ed1ed12b8d23531880d0e830ea6bc431b659ff12877820"},
)
INTEL_GAZE = published(
    "intel-iris",
    "Apache-2.0",
    "https://storage.openvinotoolkit.org/repositories/open_model_zoo/2022.1/models_bin/3"
    "/gaze-estimation-adas-0002/FP16/",
    {
        GAZE_FILE: "7323bc1a755439c525c15230fcd40e99bb17a154f17835db30aa4a95feb22cb4",
        "gaze-estimation-adas-0002.bin": "0aed599f452258243b07154fadc09b56ef90418b94210bd33f47bbba90cbb98c",
    },
)
ACCURATE = {weights.name: weights for weights in (YUNET, OPENTRACK, INTEL_GAZE)}
