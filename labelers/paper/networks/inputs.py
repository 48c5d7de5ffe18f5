"""Images as the networks were trained to see them."""

import functools

import torch
from torch import Tensor


def channels_first(images: Tensor) -> Tensor:
    """Convert to B × 3 × height × width, 0..255. In memory the channels stay last, which is fastest."""
    return images.permute(0, 3, 1, 2).float()


def imagenet_input(images: Tensor) -> Tensor:
    """Convert images to channels first, normalised by ImageNet's mean and deviation."""
    mean, deviation = _imagenet_statistics(images.device)
    return (channels_first(images) / 255 - mean) / deviation


@functools.cache  # making a tensor on a GPU waits for all the work that is queued there
def _imagenet_statistics(device: torch.device) -> Tensor:
    return torch.tensor([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], device=device)[..., None, None]
