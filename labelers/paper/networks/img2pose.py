"""img2pose's inference on torchvision's detection parts. Attributes are named as the checkpoints name them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import box_area, clip_boxes_to_image, roi_align

from avgaze.labelers.paper.networks.inputs import constant, imagenet_input
from avgaze.labelers.paper.search import AFLW2000_SEARCH, Search

_CHANNELS = 256
_ANCHOR_SIDES_PX = (16, 32, 64, 128, 256)  # one a level
_ANCHOR_SHAPES = (0.5, 1.0, 2.0)
_POOLED_CELLS = 7
_POOLED_SAMPLES = 2  # along each side of a cell
_CANONICAL_SIDE_PX, _CANONICAL_OCTAVE = 224, 4  # a box of this side is pooled at a stride of 2 ** 4
_PADDED_TO_PX = 32
_SAME_PROPOSAL_IOU = 0.4
_MIN_SIDE_PX = 1e-3
_MAX_LOG_GROWTH = math.log(1000 / 16)  # torchvision's limit
_MIN_SCORE = 0.05
_MIN_FACE_IOU = 0.3  # more than a neighbour's box can reach


class Proposals(NamedTuple):
    """B × P proposals, best objectness first. Where an image has fewer than P, the rest have an objectness of −∞."""

    boxes_px: Tensor  # in the resized image
    objectness: Tensor
    face_logits: Tensor
    raw_poses: Tensor
    size_px: tuple[int, int]  # width and height of the resized image


class Img2PoseNetwork(nn.Module):
    """img2pose's detector, which gives a head pose for each face that it proposes."""

    def __init__(self, search: Search = AFLW2000_SEARCH) -> None:
        super().__init__()
        self.search = search
        self.backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
        self.rpn = nn.ModuleDict({"head": RPNHead(_CHANNELS, len(_ANCHOR_SHAPES))})
        pose = nn.Sequential(nn.Linear(1024, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 12))
        self.roi_heads = nn.ModuleDict(
            {
                "class_head": TwoMLPHead(_CHANNELS * _POOLED_CELLS**2, 1024),
                "class_predictor": nn.ModuleDict({"cls_score": nn.Linear(1024, 2)}),
                "box_head": TwoMLPHead(_CHANNELS * _POOLED_CELLS**2, 1024),
                "box_predictor": nn.ModuleDict({"dof_pred": pose}),
            }
        )
        sides = _ANCHOR_SIDES_PX[search.finest_level :]
        self._anchors = AnchorGenerator(tuple((side,) for side in sides), (_ANCHOR_SHAPES,) * len(sides))

    def forward(self, crops: Tensor, faces_px: Tensor) -> Tensor:
        """B × 12: the raw pose and box of the best proposal on each face, then the resized width and height.

        The pose is NaN where no proposal lies on the face, or the arithmetic overflowed.
        """
        found = self.propose(crops)
        size = constant(found.size_px, crops.device)
        faces = faces_px * (size / constant(crops.shape[2:0:-1], crops.device)).repeat(2)
        on_face = _overlap(found.boxes_px, faces) >= _MIN_FACE_IOU
        usable = on_face & found.objectness.isfinite() & (found.face_logits.sigmoid() > _MIN_SCORE)
        # By logit, since the scores of several proposals on a clear face all round to 1.
        best = torch.arange(len(crops), device=crops.device), found.face_logits.where(usable, -math.inf).argmax(1)
        chosen = torch.cat([found.raw_poses[best], found.boxes_px[best]], 1).where(usable[best][:, None], math.nan)
        return torch.cat([chosen, size.expand(len(crops), 2)], 1)

    def propose(self, crops: Tensor) -> Proposals:
        """Propose faces, each with a score and a pose."""
        images = self.resized(crops)
        levels = self.pyramid(images.tensors)
        logits, offsets = (
            [m.permute(0, 2, 3, 1).flatten(1).float() for m in maps] for maps in self.rpn["head"](levels)
        )
        levels = [level.float() for level in levels]  # anchors take their type, and 16 bits are too few for a box
        boxes, objectness = self._regions(images, levels, logits, offsets)
        pooled = pool_regions(levels[:-1], boxes, images.image_sizes[0][0])
        classes = self.roi_heads.get_submodule("class_predictor.cls_score")(
            self.roi_heads["class_head"](pooled)
        ).float()
        poses = self.roi_heads.get_submodule("box_predictor.dof_pred")(self.roi_heads["box_head"](pooled)).float()
        face_logits = (classes[:, 1] - classes[:, 0]).view(len(crops), -1)
        # An overflow voids the whole image. Otherwise a proposal that it spared would pass for the best.
        finite = torch.cat([*logits, *offsets, face_logits], 1).isfinite().all(1, keepdim=True)
        face_logits = face_logits.where(finite, math.nan)
        height, width = images.image_sizes[0]
        return Proposals(boxes, objectness, face_logits, poses.view(len(crops), -1, 12)[..., 6:], (width, height))

    def resized(self, crops: Tensor) -> ImageList:
        """Normalise, resize and pad the crops as upstream does."""
        sides = crops.shape[1:3]
        scale = min(self.search.min_side_px / min(sides), self.search.max_side_px / max(sides))
        height, width = (math.floor(side * scale) for side in sides)
        pixels = functional.interpolate(imagenet_input(crops), (height, width), mode="bilinear")
        padded = functional.pad(pixels, (0, -width % _PADDED_TO_PX, 0, -height % _PADDED_TO_PX))
        return ImageList(padded, [(height, width)] * len(crops))

    def pyramid(self, pixels: Tensor) -> list[Tensor]:
        """The backbone's own feature maps, finest first, without computing those that the search leaves out."""
        stages, fpn = list(self.backbone.body(pixels).values()), self.backbone.fpn
        levels: list[Tensor] = []
        above = None
        for level in reversed(range(self.search.finest_level, len(stages))):
            merged = fpn.inner_blocks[level](stages[level])
            above = merged if above is None else merged + functional.interpolate(above, merged.shape[-2:])
            levels.insert(0, fpn.layer_blocks[level](above))
        return [*levels, levels[-1][..., ::2, ::2]]

    def _regions(
        self, images: ImageList, levels: list[Tensor], logits: list[Tensor], offsets: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """torchvision's region proposals, for a whole batch at once: its own loop waits on the GPU for each image."""
        one_image = ImageList(images.tensors, images.image_sizes[:1])
        anchors = self._anchors(one_image, levels)[0].split([level.shape[1] for level in logits])
        rows = torch.arange(len(images.tensors), device=images.tensors.device)
        candidates = []
        for level, (logit, offset, anchor) in enumerate(zip(logits, offsets, anchors, strict=True)):
            logit, best = logit.topk(min(self.search.candidates, len(anchor)))
            offset = offset.view(len(rows), -1, 4)[rows[:, None], best]
            box = _decoded(offset.flatten(0, 1), anchor[best.flatten()])
            candidates.append((box.view(len(rows), -1, 4), logit, torch.full_like(best, level)))
        boxes, objectness, level_of = (torch.cat(parts, 1) for parts in zip(*candidates, strict=True))
        boxes = clip_boxes_to_image(boxes, images.image_sizes[0])
        objectness = objectness.where((boxes[..., 2:] - boxes[..., :2]).amin(-1) >= _MIN_SIDE_PX, -math.inf)

        kept = []
        for _ in range(self.search.proposals):  # greedy NMS within each level, which can stop this early
            logit, best = objectness.max(1)
            kept.append((box := boxes[rows, best], logit))
            alike = (level_of == level_of[rows, best, None]) & (_overlap(boxes, box) > _SAME_PROPOSAL_IOU)
            objectness = objectness.masked_fill(alike, -math.inf)
        boxes, objectness = (torch.stack(parts, 1) for parts in zip(*kept, strict=True))
        return boxes, objectness


def pool_regions(levels: list[Tensor], boxes_px: Tensor, height_px: int) -> Tensor:
    """Pool each of B × P boxes from the level that suits its size, exactly as torchvision's MultiScaleRoIAlign does.

    That waits for the GPU to say which boxes each level has. This pools every box from every level, and then chooses.
    """
    images = torch.arange(len(boxes_px), device=boxes_px.device)[:, None, None].expand(-1, boxes_px.shape[1], 1)
    regions = torch.cat([images, boxes_px.nan_to_num()], 2).flatten(0, 1)  # NaN would be read as an index
    wanted = (_CANONICAL_OCTAVE + (box_area(regions[:, 1:]).sqrt() / _CANONICAL_SIDE_PX).log2() + 1e-6).floor()
    chosen = None
    for level in levels:
        octave = round(math.log2(height_px / level.shape[2]))
        pooled = roi_align(level, regions, _POOLED_CELLS, 2.0**-octave, _POOLED_SAMPLES)
        chosen = pooled if chosen is None else pooled.where(wanted[:, None, None, None] >= octave, chosen)
    assert chosen is not None
    return chosen


def _decoded(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Faster R-CNN's boxes: each anchor is shifted by shares of its size, and grown by a logarithm."""
    sizes = anchors[:, 2:] - anchors[:, :2]
    centres = offsets[:, :2] * sizes + (anchors[:, :2] + sizes / 2)
    half = offsets[:, 2:].clamp(max=_MAX_LOG_GROWTH).exp() * sizes / 2
    return torch.cat([centres - half, centres + half], 1)


def _overlap(boxes: Tensor, one_each: Tensor) -> Tensor:
    """The IoU of B × P boxes with B boxes."""
    x0, y0, x1, y1 = boxes.unbind(-1)
    left, top, right, bottom = one_each[:, None].unbind(-1)
    shared = (x1.minimum(right) - x0.maximum(left)).relu() * (y1.minimum(bottom) - y0.maximum(top)).relu()
    return shared / ((x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - shared)
