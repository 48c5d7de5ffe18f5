"""From a choice of labelers to its devices, its fingerprints and its loaded models."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from avgaze.labelers.accurate.weights import ACCURATE
from avgaze.labelers.choice import PRESETS, Fingerprint, LabelerChoice, flag_of
from avgaze.labelers.devices import devices
from avgaze.labelers.embedded.weights import EMBEDDED
from avgaze.labelers.errors import UserError, user_code
from avgaze.labelers.opencv import opencv_explained
from avgaze.labelers.paper.search import AFLW2000_SEARCH
from avgaze.labelers.paper.weights import TEACHERS
from avgaze.labelers.registry import BUILT_IN, Entry, entries, needs_label_process
from avgaze.labelers.roles import Labelers
from avgaze.labelers.weights import sha256_of

_GUIDE = BUILT_IN[PRESETS["embedded"].landmarks]


@opencv_explained()
def label_devices(choice: LabelerChoice, device: str) -> list[str]:
    """List the devices that get a labelling process each. Empty if the labelers run inside the CPU workers."""
    if not needs_label_process(choice):
        return []
    return _devices_for([entry for entry in _installed(choice) if entry.role != "detector"], device)


@opencv_explained()
def fingerprints(choice: LabelerChoice, weights_dir: Path | None, device: str) -> dict[str, Fingerprint]:
    """Fingerprint each role's labeler. Fetches what is missing; raises UserError for a missing file, package or GPU.

    Whether a checkpoint is the right one shows only when it is loaded.
    """
    chosen = _installed(choice)
    if device.startswith("cuda"):
        label_devices(choice, device)
    EMBEDDED.files(weights_dir)  # other labelers need them too: to follow faces, and to be checked against
    return {entry.role: _fingerprint(entry, weights_dir) for entry in chosen}


@opencv_explained()
def load_labelers(choice: LabelerChoice, weights_dir: Path | None, device: str) -> Labelers:
    """Load every role in this process. Those that use a GPU go on the first device that `device` stands for."""
    chosen = _installed(choice)
    on_gpu = [entry for entry in chosen if entry.uses_gpu()]
    device = _devices_for(on_gpu, device)[0] if on_gpu else "cpu"
    labelers = Labelers(**{one.role: _create(one, weights_dir, device if one in on_gpu else "cpu") for one in chosen})
    if choice.landmarks not in TEACHERS:
        return labelers
    from avgaze.labelers.paper.networks.pixels import decoder_on

    # Decoders differ in their rounding. The choice rests on the first role alone, so a relabel of later roles agrees.
    guide = _create(_GUIDE, weights_dir, "cpu")
    return replace(labelers, guide=guide, pose_first=choice.head_pose in TEACHERS, decode=decoder_on(device))


def _installed(choice: LabelerChoice) -> list[Entry]:
    """The choice's entries, once the packages that its built-in labelers need are known to be there."""
    chosen = entries(choice)
    for name in (entry.name for entry in chosen):
        if name in TEACHERS:
            _require(
                name,
                "paper",
                ["torch", "torchvision", "safetensors", "huggingface_hub", "skimage", TEACHERS[name].package],
            )
        elif name in ACCURATE:
            _require(name, "accurate", ["openvino"])
    return chosen


def _require(labeler: str, extra: str, packages: list[str]) -> None:
    for package in packages:
        if not find_spec(package):
            raise UserError(
                f"The labeler {labeler} needs {package}, which is not installed. "
                f"In avgaze's source folder, run: pip install '.[{extra}]'"
            )


def _devices_for(chosen: list[Entry], device: str) -> list[str]:
    if device.startswith("cuda:") and not any(entry.name in TEACHERS for entry in chosen):
        return [device]  # a user's labeler may reach a GPU that torch cannot
    return devices(device)


def _create(entry: Entry, weights_dir: Path | None, device: str) -> Any:
    cls = entry.load_class()
    if not entry.weights:
        from avgaze.labelers.checked import CHECKED

        with user_code(f"{flag_of(entry.role)} {entry.name} failed to start on {device}"):
            return CHECKED[entry.role](entry.name, cls(device))
    if entry.name not in TEACHERS:
        return cls(entry.files(weights_dir))
    from avgaze.labelers.paper.networks.running import load_network

    network = load_network(entry.name, weights_dir, device)
    if entry.role == "gaze":
        return cls(network, eyes=_create(BUILT_IN["iris"], weights_dir, "cpu"))
    return cls(network, entry.files(weights_dir)) if entry.role == "head_pose" else cls(network)


def _fingerprint(entry: Entry, weights_dir: Path | None) -> Fingerprint:
    from avgaze.labelers import gaze, key_frames, labelling
    from avgaze.labelers.paper.head_pose import pose_units

    cls, files = entry.load_class(), entry.files(weights_dir)
    settings: dict[str, float | int | str] = {}
    if entry.weights and (step := key_frames.key_frame_step(cls)) > 1:
        settings |= {"key_frame_step": step, "key_frame_revision": key_frames.REVISION}
    if entry.role == "head_pose":
        settings["confidence_revision"] = labelling.CONFIDENCE_REVISION
    elif entry.role == "gaze":
        settings["gaze_confidence_revision"] = gaze.GAZE_CONFIDENCE_REVISION
    if entry.name == "img2pose":
        pose_units(files)  # a wrong file fails now, not in a worker
        settings |= AFLW2000_SEARCH._asdict()
    elif entry.role == "landmarks" and entry.name in TEACHERS:
        settings["guide_revision"] = _GUIDE.load_class().revision
    elif entry.role == "gaze" and entry.name in TEACHERS:
        settings["open_eyes_revision"] = BUILT_IN["iris"].load_class().revision
    return Fingerprint(
        name=entry.name,
        revision=cls.revision,
        weights_sha256={name: sha256_of(file) for name, file in files.items()},
        settings=settings,
        licence="; ".join(dict.fromkeys(one.licence for one in entry.all_weights or [cls])),
    )
