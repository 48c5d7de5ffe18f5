"""From the names of labelers to their fingerprints and to the loaded models."""

import hashlib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from avgaze.labelers import embedded
from avgaze.labelers.choice import ROLES, Fingerprint, LabelerChoice
from avgaze.labelers.embedded import weights as embedded_weights
from avgaze.labelers.errors import UserError
from avgaze.labelers.opencv import opencv_explained
from avgaze.labelers.paper import Network
from avgaze.labelers.paper.search import AFLW2000_SEARCH
from avgaze.labelers.paper.weights import TEACHERS, Files
from avgaze.labelers.roles import Labelers

_EMBEDDED_CLASSES = {"blazeface": "BlazeFace", "face-mesh": "FaceMesh", "mesh-fit": "MeshFit", "iris": "IrisGaze"}


def teachers_of(choice: LabelerChoice) -> list[str]:
    """The names in a choice that need torch."""
    return [name for role in ROLES if (name := getattr(choice, role)) in TEACHERS]


@opencv_explained()
def fingerprints(choice: LabelerChoice, weights_dir: Path | None, device: str) -> dict[str, Fingerprint]:
    """By role. Fetches what is missing, and raises UserError for a missing file, package or device.

    Whether a checkpoint is the right one shows only when it is loaded.
    """
    if teachers := teachers_of(choice):
        require_packages(teachers)
        if device.startswith("cuda"):
            from avgaze.labelers.paper.networks.running import devices

            devices(device)
    embedded_weights.embedded_files(weights_dir)  # teachers need them too: for shut eyes, and to be checked against
    return {role: _fingerprint(getattr(choice, role), weights_dir) for role in ROLES}


@opencv_explained()
def load_labelers(choice: LabelerChoice, weights_dir: Path | None, device: str) -> Labelers:
    """Every role in this process, with the teachers on the first device that `device` stands for."""
    networks = {}
    if teachers := teachers_of(choice):
        require_packages(teachers)
        from avgaze.labelers.paper.networks.running import devices, load_network

        networks = {name: load_network(name, weights_dir, devices(device)[0]) for name in teachers}
    return assemble(choice, weights_dir, networks)


def assemble(choice: LabelerChoice, weights_dir: Path | None, networks: Mapping[str, Network]) -> Labelers:
    """Every role, around the teachers' networks, wherever those run."""
    embedded_files = embedded_weights.embedded_files(weights_dir)

    def labeler(name: str) -> Any:
        if name not in TEACHERS:
            return _class_of(name)(embedded_files)
        if TEACHERS[name].role == "gaze":
            return _class_of(name)(networks[name], eyes=labeler("iris"))
        if TEACHERS[name].role == "head_pose":
            return _class_of(name)(networks[name], TEACHERS[name].files(weights_dir))
        return _class_of(name)(networks[name])

    return Labelers(**{role: labeler(getattr(choice, role)) for role in ROLES})


def require_packages(teachers: list[str]) -> None:
    for name in teachers:
        for package in ("torch", "torchvision", "safetensors", "huggingface_hub", TEACHERS[name].package):
            if not find_spec(package):
                raise UserError(
                    f"The labeler {name} needs {package}, which is not installed. "
                    "In avgaze's source folder, run: pip install '.[paper]'"
                )


def _fingerprint(name: str, weights_dir: Path | None) -> Fingerprint:
    revision = _class_of(name).REVISION
    if name not in TEACHERS:
        licence = embedded_weights.LICENCE
        return Fingerprint(name=name, revision=revision, weights_sha256=embedded_weights.SHA256, licence=licence)
    teacher = TEACHERS[name]
    files = teacher.files(weights_dir)
    settings: dict[str, float | int | str] = {}
    if teacher.role == "gaze":
        settings["open_eyes_revision"] = embedded.IrisGaze.REVISION
    elif teacher.role == "head_pose":
        from avgaze.labelers.paper.head_pose import pose_units

        pose_units(files)  # a wrong file fails now, not in a worker
        settings |= AFLW2000_SEARCH._asdict()
    return Fingerprint(
        name=name, revision=revision, weights_sha256=_hashes(files), settings=settings, licence=teacher.licence
    )


def _class_of(name: str) -> Any:
    if name not in TEACHERS:
        return getattr(embedded, _EMBEDDED_CLASSES[name])
    from avgaze.labelers.paper.detector import S3fd
    from avgaze.labelers.paper.gaze import NormalisedGaze
    from avgaze.labelers.paper.head_pose import Img2Pose
    from avgaze.labelers.paper.landmarks import Fan

    return {"detector": S3fd, "landmarks": Fan, "head_pose": Img2Pose, "gaze": NormalisedGaze}[TEACHERS[name].role]


def _hashes(files: Files) -> dict[str, str]:
    hashes = {}
    for name, file in files.items():
        with file.open("rb") as stream:
            hashes[name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return hashes
