"""Getting pixels onto a device: decoding JPEGs there, copying arrays there, and warping patches there."""

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
import torchvision.io
from torch import Tensor
from torch.nn import functional

from avgaze.labelers.faces import Image
from avgaze.labelers.paper.networks.trial import trial_crops

_MAX_DECODER_GAP = 2  # mean grey levels; decoders differ in how they enlarge colour

_on_device: dict[int, Tensor] = {}  # the pixels of each decoded crop, by the id of its array and for as long as that


def decoder_on(device: str) -> Callable[[Sequence[bytes]], list[Image]] | None:
    """Return a decoder of JPEGs of one size, or None if torchvision has none for this device that agrees with OpenCV.

    It returns arrays, which the checks of the eyes read. `to_device` knows them, and does not copy them back.
    """
    encoded = [cv2.imencode(".jpg", crop[..., ::-1])[1] for crop in trial_crops()]
    try:
        decoded = _decode(device, [jpeg.tobytes() for jpeg in encoded])
    except (RuntimeError, AttributeError):
        return None
    expected = np.array([cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB) for jpeg in encoded], float)
    return functools.partial(_decode, device) if abs(expected - decoded).mean() <= _MAX_DECODER_GAP else None


def _decode(device: str, jpegs: Sequence[bytes]) -> list[Image]:
    if not jpegs:
        return []
    encoded = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # if it goes, OpenCV takes over
        planes = torchvision.io.decode_jpeg(encoded, torchvision.io.ImageReadMode.RGB, device=device)
    pixels = torch.stack([plane.permute(1, 2, 0) for plane in planes]).contiguous()
    crops = list(to_host(pixels))
    for crop, tensor in zip(crops, pixels, strict=True):
        _on_device[id(crop)] = tensor
        weakref.finalize(crop, _on_device.pop, id(crop))
    return crops


def to_device(arrays: Sequence[np.ndarray], device: str) -> Tensor:
    """Stack arrays on a device. The copy to a GPU is queued behind its work, and this call waits for neither."""
    if all(id(array) in _on_device for array in arrays):
        return torch.stack([_on_device[id(array)] for array in arrays]).to(device)
    stacked = torch.from_numpy(np.stack(arrays))
    return (stacked.pin_memory() if device.startswith("cuda") else stacked).to(device, non_blocking=True)


def to_host(tensor: Tensor) -> np.ndarray:
    """Fetch a tensor, and sleep until it is there: torch's own wait would keep a core busy."""
    copy = tensor.to("cpu", non_blocking=True)
    if tensor.is_cuda:
        arrived = torch.cuda.Event(blocking=True)
        arrived.record(torch.cuda.current_stream(tensor.device))
        arrived.synchronize()
    return copy.numpy()


def warp(images: Tensor, to_images: Tensor, size: int) -> Tensor:
    """Sample a square patch from each image, bilinearly and black past its edge. Channels are last in both.

    `to_images` is B × 3 × 3, from the patch to the image, in continuous pixel coordinates.
    """
    centres = torch.arange(size, device=images.device) + 0.5
    x, y, w = (
        row[:, 0] * centres + (row[:, 1] * centres[:, None] + row[:, 2]) for row in to_images[..., None, None].unbind(1)
    )
    height, width = images.shape[1:3]
    grid = torch.stack([x / w * (2 / width) - 1, y / w * (2 / height) - 1], -1)
    patches = functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    return patches.permute(0, 2, 3, 1).contiguous()
