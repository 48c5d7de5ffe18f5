"""The labelers that need no GPU: Google's small face networks, and geometry on top of them.

The classes load on first use, so that `labelers.embedded.weights` stays cheap to import.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from avgaze.labelers.embedded.blazeface import BlazeFace
    from avgaze.labelers.embedded.face_mesh import FaceMesh
    from avgaze.labelers.embedded.iris_gaze import IrisGaze
    from avgaze.labelers.embedded.mesh_fit import MeshFit
    from avgaze.labelers.roles import Labelers

__all__ = ["BlazeFace", "FaceMesh", "IrisGaze", "MeshFit", "load_embedded"]
_MODULES = {"BlazeFace": "blazeface", "FaceMesh": "face_mesh", "IrisGaze": "iris_gaze", "MeshFit": "mesh_fit"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def load_embedded(weights_dir: Path | None = None) -> "Labelers":
    """Load the embedded labeler of every role."""
    from avgaze.labelers.embedded import BlazeFace, FaceMesh, IrisGaze, MeshFit
    from avgaze.labelers.embedded.weights import EMBEDDED
    from avgaze.labelers.roles import Labelers

    files = EMBEDDED.files(weights_dir)
    return Labelers(BlazeFace(files), FaceMesh(files), MeshFit(files), IrisGaze(files))
