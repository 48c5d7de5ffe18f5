"""face-alignment's two networks, decoded in batches on the device.

The package's own entry points run one image at a time and read weights only from its cache.
"""

import torch
from face_alignment.detection.sfd.net_s3fd import s3fd
from face_alignment.models import FAN
from torch import Tensor
from torchvision.ops import nms

from avgaze.labelers.paper.networks.inputs import channels_first, constant

_MEAN_BGR = (104.0, 117.0, 123.0)
_MIN_SCORE = 0.5
_SAME_FACE_IOU = 0.3
_ANCHOR_STRIDES = 4  # an anchor's side
_SHIFT_UNIT, _GROWTH_UNIT = 0.1, 0.2


class S3fdNetwork(s3fd):
    """S3FD with its decoding of boxes."""

    def forward(self, images: Tensor) -> list[Tensor]:
        """For each image, rows of x0, y0, x1, y1 and score, best first."""
        bgr = channels_first(images).flip(1)
        maps = super().forward(bgr - constant(_MEAN_BGR, bgr.device)[:, None, None])
        levels = [_boxes(maps[2 * level], maps[2 * level + 1], stride=4 << level) for level in range(len(maps) // 2)]
        found = []
        for rows in torch.cat(levels, 1):
            rows = rows[rows[:, 4] > _MIN_SCORE]
            inclusive = rows[:, :4] + constant((0, 0, 1, 1), rows.device)  # as the package measures overlap
            found.append(rows[nms(inclusive, rows[:, 4], _SAME_FACE_IOU)])
        return found


def _boxes(logits: Tensor, offsets: Tensor, stride: int) -> Tensor:
    down, across = (torch.arange(cells, device=logits.device) + 0.5 for cells in logits.shape[2:])
    anchors, side = torch.stack(torch.meshgrid(across, down, indexing="xy")) * stride, _ANCHOR_STRIDES * stride
    centres = anchors + offsets[:, :2] * _SHIFT_UNIT * side
    half = (offsets[:, 2:] * _GROWTH_UNIT).exp() * side / 2
    return torch.cat([centres - half, centres + half, logits.softmax(1)[:, 1:]], 1).flatten(2).transpose(1, 2)


class FanNetwork(FAN):
    """FAN with its decoding of heat maps."""

    def __init__(self) -> None:
        super().__init__(num_modules=4)

    def forward(self, patches: Tensor) -> Tensor:
        """B × 68 × 3: x and y in the patch, and the height of the heat map's peak."""
        return heat_map_peaks(super().forward(channels_first(patches) / 255)[-1].float(), patches.shape[1])


def heat_map_peaks(maps: Tensor, patch_px: int) -> Tensor:
    """Find each map's peak, placed within its cell by a parabola through it and its two neighbours."""
    cells, flat = maps.shape[-1], maps.flatten(2)
    height, index = flat.max(2, keepdim=True)
    places = []
    for cell, step in ((index % cells, 1), (index // cells, cells)):
        inside = (cell > 0) & (cell < cells - 1)
        before, after = flat.gather(2, index - step * inside), flat.gather(2, index + step * inside)
        shift = (after - before) / (2 * (2 * height - before - after)).clamp(min=1e-9)
        places.append((cell + 0.5 + shift) * patch_px / cells)
    return torch.cat([*places, height], 2)
