"""The devices that --device stands for. Imports torch only when it must count GPUs."""

import functools
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

from avgaze.labelers.errors import UserError

logger = logging.getLogger(__name__)

_DEVICE_FILES = Path("/dev")
_CONTAINER_MEMORY_FILE = Path("/sys/fs/cgroup/memory.max")
_GPU_OVERHEAD_BYTES = 1.5e9  # of a process, beyond what its networks' first batches took: CUDA's own, and the crops
_HOST_OVERHEAD_BYTES = 0.5e9  # the crops and their JPEGs


def devices(wanted: str) -> list[str]:
    """List the devices for auto, cpu, cuda or cuda:N. Raises UserError if a GPU that was asked for cannot be used."""
    if wanted == "cpu":
        return ["cpu"]
    gpus, why_none = _usable_gpus()
    if wanted == "auto":
        if not gpus and _has_visible_gpu():
            _warn_once(f"This machine has a GPU, but the labelers run on the CPU: {why_none}.")
        return gpus or ["cpu"]
    if chosen := [gpu for gpu in gpus if wanted in ("cuda", gpu)]:
        return chosen
    if gpus:
        raise UserError(f"--device {wanted}: there is no such GPU. Choose from {', '.join(gpus)}.")
    raise UserError(f"--device {wanted}: {why_none}. --device cpu works, slowly.")


def room_for_copies(device: str, gpus: int) -> int:
    """Count how many more processes like this one, which has run its networks, fit on each of so many devices.

    Together they may take half of the machine's memory.
    """
    import resource  # not on Windows, which can still read a corpus

    own_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + _HOST_OVERHEAD_BYTES
    room = _memory_bytes() / 2 / gpus / own_bytes - 1
    if device != "cpu":
        import torch

        free_bytes = torch.cuda.mem_get_info(device)[0] - _GPU_OVERHEAD_BYTES
        room = min(room, free_bytes / (torch.cuda.max_memory_reserved(device) + _GPU_OVERHEAD_BYTES))
    return max(int(room), 0)


def _memory_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(installed, int(_CONTAINER_MEMORY_FILE.read_text()))
    except (OSError, ValueError):  # there is no limit
        return installed


def _usable_gpus() -> tuple[list[str], str]:
    """The GPUs that torch can use, and the reason to give if there is none."""
    if not find_spec("torch"):
        return [], "torch, which finds the GPUs, is not installed; a labeler of your own can be given --device cuda:N"
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        count = torch.cuda.device_count()
        if count and torch.cuda.is_available():
            return [f"cuda:{index}" for index in range(count)], ""
    if count:
        detail = str(caught[-1].message).partition(". ")[0] if caught else "the driver may be too old"
        problem = (
            f"cannot start CUDA {torch.version.cuda} ({detail}): update the driver, or install a torch to match it"
        )
    elif torch.version.cuda:
        problem = "finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES"
    else:
        problem = "is built without CUDA"
    return [], f"torch {torch.__version__} {problem}"


def _has_visible_gpu() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and any(_DEVICE_FILES.glob("nvidia[0-9]*"))


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)
