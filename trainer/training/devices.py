"""Chooses the devices that a run trains on, and its precision."""

from typing import Literal

import torch

from avgaze.labelers.errors import UserError
from avgaze.trainer.model import pick_device
from avgaze.trainer.settings import TrainSettings


def pick_devices(name: str, settings: TrainSettings) -> list[torch.device]:
    """Return each rank's device, from `device`, `devices` and `ranks`. Raises UserError if they cannot be had."""
    first, wanted = pick_device(name), settings.devices or str(settings.ranks)
    start, on_gpu = first.index or 0, first.type == "cuda"
    if "," in wanted:
        numbers = [int(number) for number in wanted.split(",") if number]
        if not on_gpu:
            raise UserError(f"--devices {wanted} names GPUs, and this run is on the CPU. Give a count of processes.")
        if first.index is not None or len(set(numbers)) < len(numbers):
            raise UserError("Name each GPU once, in --devices alone.")
    elif wanted in ("auto", "-1"):
        numbers = list(range(start, torch.cuda.device_count() if on_gpu else 1))
    else:
        numbers = list(range(start, start + int(wanted)))
    if settings.ranks not in (1, len(numbers)):
        raise UserError(f"--devices {wanted} gives {len(numbers)} ranks, not {settings.ranks}. Leave --ranks out.")
    if settings.precision == "16-mixed" and not on_gpu:
        raise UserError("--precision 16-mixed needs a GPU. On the CPU, mixed precision is bf16-mixed.")
    return [pick_device(f"cuda:{number}") if on_gpu else first for number in numbers]


def pick_precision(
    settings: TrainSettings, devices: list[torch.device]
) -> Literal["32-true", "bf16-mixed", "16-mixed"]:
    """Return Lightning's precision. On GPUs, "auto" is bfloat16 if they all have it."""
    if settings.precision != "auto":
        return settings.precision
    if devices[0].type == "cpu":
        return "32-true"
    # torch's own check asks only GPU 0, which may be of another kind.
    return "bf16-mixed" if all(torch.cuda.get_device_capability(gpu.index)[0] >= 8 for gpu in devices) else "16-mixed"
