"""What runs inside an actor: checking its node, loading its models, and a job."""

import functools
import pickle
import time
import traceback
from collections.abc import Callable
from importlib import metadata
from typing import Any

from avgaze.labelers.choice import PRESETS, Fingerprint
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.execution.ray.files import unpack
from avgaze.pipeline.sources.clips import ClipError

# Those that decode, crop, encode or label: another version can change a row.
_LIBRARIES = ("avgaze", "ai-edge-litert", "av", "numpy", "opencv-python-headless")
_EXTRA_LIBRARIES = ("openvino", "timm", "torch", "torchvision")
_HEARTBEAT_SECONDS = 0.5


def pack_call(function: Callable[..., object], *args: object) -> bytes:
    """Pickle `function(actor, *args)` for `WorkerActor.start`."""
    return pickle.dumps(functools.partial(_answer, function, args))


def _answer(function: Callable[..., object], args: tuple[object, ...], actor: Any) -> bytes:
    """Pickle the result in a tuple, or the error. Errors are returned, since Ray would wrap them in its own type."""
    try:
        return pickle.dumps((function(actor, *args),))
    except (ClipError, UserError) as error:
        return pickle.dumps(error)
    except Exception as error:
        return pickle.dumps(ClipError("error", f"{type(error).__name__}: {error}", traceback.format_exc()))


def library_versions(setup: WorkerSetup) -> dict[str, str]:
    """Look up this machine's versions of the libraries that decide a row."""
    names = _LIBRARIES + (() if setup.choice == PRESETS["embedded"] else _EXTRA_LIBRARIES)
    # Without the local part, so that a driver with torch for CPUs can lead nodes with torch for CUDA.
    return {name: found.version.partition("+")[0] for name in names for found in metadata.distributions(name=name)}


def check_node(_: object, setup: WorkerSetup, libraries: dict[str, str], expected: dict[str, Fingerprint]) -> None:
    """Raise UserError unless this node has the driver's libraries and weights."""
    for name, version in library_versions(setup).items():
        if libraries.get(name, version) != version:
            raise UserError(f"It has {name} {version}, and the driver {libraries[name]}. Install the same.")
    found = fingerprints(setup.choice, setup.weights_dir, "cpu")
    if changed := [role for role in expected if found[role] != expected[role]]:
        raise UserError(
            f"Its weights or code for {', '.join(changed)} differ from the corpus's. "
            "`avgaze weights --copy-to DIR` on the driver gathers the right files."
        )


def load_models(actor: Any, setup: WorkerSetup, role: str) -> None:
    """Load the models, which the actor then keeps for every job."""
    actor.models = Models.load(setup, role)


def run_job(actor: Any, packed: bytes) -> object:
    """Run a packed function and job with the actor's models."""
    last_heartbeat = time.monotonic()

    def heartbeat() -> None:
        nonlocal last_heartbeat
        if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS:
            last_heartbeat = time.monotonic()
            actor.heartbeat()

    function, job = unpack(packed, actor.read)
    return function(job, actor.models, heartbeat)
