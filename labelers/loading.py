"""From the names of labelers to their fingerprints and to the loaded models."""

from pathlib import Path
from typing import Any

from labelers.choice import PRESETS, ROLES, Fingerprint, LabelerChoice
from labelers.errors import UserError
from labelers.roles import Labelers

EMBEDDED_LICENCE = "Apache-2.0"


def fingerprints(choice: LabelerChoice, weights_dir: Path | None, device: str) -> dict[str, Fingerprint]:
    """By role. Fetches what is missing, and raises UserError for anything that would stop the labelers loading."""
    from labelers.embedded.weights import SHA256, embedded_files

    embedded_files(weights_dir)
    return {
        role: Fingerprint(
            name=getattr(choice, role),
            revision=_embedded_class(choice, role).REVISION,
            weights_sha256=SHA256,
            licence=EMBEDDED_LICENCE,
        )
        for role in ROLES
    }


def load_labelers(choice: LabelerChoice, weights_dir: Path | None, device: str) -> Labelers:
    """Every role, in this process."""
    from labelers.embedded.weights import embedded_files

    files = embedded_files(weights_dir)
    return Labelers(**{role: _embedded_class(choice, role)(files) for role in ROLES})


def _embedded_class(choice: LabelerChoice, role: str) -> Any:
    from labelers import embedded

    if getattr(choice, role) != getattr(PRESETS["embedded"], role):
        raise UserError(f"{getattr(choice, role)} is not available yet.")
    names = {"detector": "BlazeFace", "landmarks": "FaceMesh", "head_pose": "MeshFit", "gaze": "IrisGaze"}
    return getattr(embedded, names[role])
