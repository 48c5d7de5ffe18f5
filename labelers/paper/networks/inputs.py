"""The networks' inputs: images as they were trained to see them, and constants."""

import functools

import torch
from torch import Tensor

_IMAGENET_MEAN_AND_DEVIATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def channels_first(images: Tensor) -> Tensor:
    """Convert to B × 3 × height × width, 0..255. In memory the channels stay last, which is fastest."""
    return images.permute(0, 3, 1, 2).float()


def imagenet_input(images: Tensor) -> Tensor:
    """Convert images to channels first, normalised by ImageNet's mean and deviation."""
    mean, deviation = constant(_IMAGENET_MEAN_AND_DEVIATION, images.device)[..., None, None]
    return (channels_first(images) / 255 - mean) / deviation


@functools.lru_cache
def constant(values: tuple[object, ...], device: torch.device) -> Tensor:
    """Return these numbers in float32 on a device. They are kept, since copying them waits for all its queued work."""
    return torch.tensor(values, dtype=torch.float32, device=device)
