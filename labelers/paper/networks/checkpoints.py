"""Reading published checkpoints: tensors only, and all of them."""

import warnings
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

# The keys under which img2pose, ETH-XGaze and ptgaze keep the tensors, beside their optimisers' state.
_WRAPPERS = ("fpn_model", "model_state", "model")


class WrongFile(Exception):
    """A file is not the wanted checkpoint. The text says what is wrong with it."""


def load_checkpoint(module: nn.Module, file: Path) -> None:
    """Load a file's tensors into a module. Raises WrongFile unless every one fits."""
    tensors = _read(file)
    try:
        # torchvision's modules take the older spellings of their keys as they load.
        missing, unexpected = module.load_state_dict(tensors, strict=False)
    except RuntimeError:
        raise WrongFile("holds tensors of other shapes") from None
    if missing:
        raise WrongFile(f"lacks {len(missing)} of the model's tensors, such as {missing[0]}")
    if unexpected:
        raise WrongFile(f"holds {len(unexpected)} tensors that the model lacks, such as {unexpected[0]}")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise WrongFile("holds numbers that are not finite")


def _read(file: Path) -> dict[str, Tensor]:
    stored: object
    try:
        with warnings.catch_warnings(action="ignore"):
            if file.suffix == ".safetensors":
                stored = safetensors.torch.load_file(file)
            else:
                stored = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # a damaged file can fail in any way; torch's own advice would be to unpickle it
        raise WrongFile("is cut short, is not a checkpoint, or holds code, which is never run") from None
    if isinstance(stored, dict):
        stored = next((stored[key] for key in _WRAPPERS if key in stored), stored)
    if not isinstance(stored, dict) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise WrongFile("holds no set of tensors")
    return {str(key).removeprefix("module."): tensor for key, tensor in stored.items()}
