"""The AV-Gaze network and its loss."""

from pathlib import Path
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import FBANK_FILTERS, POSE_SCALE
from avgaze.trainer.architecture import Architecture

BACKBONE = "resnet18.a1_in1k"
FEATURES = 256


class Prediction(NamedTuple):
    """Head pose and gaze in the middle frame of each chunk, in the corpus's units and axes."""

    head_pose: Tensor  # N × 6: a rotation vector in radians, then a translation
    gaze: Tensor  # N × 3, unit vectors


class AVGaze(nn.Module):
    """Predicts head pose and gaze from a chunk's frames, its audio, or both.

    Video and audio are encoded apart and then fused. An absent input's features are zeros. The layers' names are
    part of checkpoint format 1.
    """

    pose_scale: Tensor
    mean_head_pose: Tensor
    mean_gaze: Tensor
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture.uses_video:
            self.backbone = timm.create_model(BACKBONE, num_classes=0)
            self.frame_features = nn.Linear(512, FEATURES)
            if architecture.variant != "static":
                self.lstm = nn.LSTM(FEATURES, FEATURES, bidirectional=True, batch_first=True)
            self.picture_features = _layer(FEATURES if architecture.variant == "static" else 2 * FEATURES, FEATURES)
        if architecture.uses_audio:
            inputs = (architecture.fbank_span.stop - architecture.fbank_span.start) * FBANK_FILTERS
            self.sound_features = nn.Sequential(
                nn.Flatten(), _layer(inputs, 512), nn.Dropout(0.3), _layer(512, FEATURES)
            )
        fused = FEATURES * (architecture.uses_video + architecture.uses_audio)
        self.fusion = nn.Sequential(_layer(fused, FEATURES), _layer(FEATURES, FEATURES))
        self.head_pose = nn.Linear(FEATURES, 6)
        self.gaze = nn.Linear(6 + FEATURES, 3)
        self.register_buffer("pose_scale", torch.tensor(POSE_SCALE, dtype=torch.float32))
        self.register_buffer("mean_head_pose", torch.zeros(6))
        self.register_buffer("mean_gaze", torch.tensor([0.0, 0.0, -1.0]))
        self.register_buffer("pixel_mean", 255 * torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN))
        self.register_buffer("pixel_std", 255 * torch.tensor(timm.data.IMAGENET_DEFAULT_STD))

    def load_imagenet_weights(self, file: Path | None) -> None:
        """Start the ResNet from ImageNet weights, from a file or else from the Hugging Face hub."""
        try:
            source = timm.create_model(BACKBONE, True, pretrained_cfg_overlay={"file": str(file)} if file else None)
        except Exception as error:  # the hub's client, safetensors and torch share no narrower class
            raise UserError(
                f"The ImageNet weights could not be loaded from {file or 'the hub'} ({type(error).__name__}). Give "
                f"--backbone-file the model.safetensors of timm/{BACKBONE}, or start from none with --no-pretrained."
            ) from error
        self.backbone.load_state_dict({k: v for k, v in source.state_dict().items() if not k.startswith("fc.")})

    def forward(self, frames: Tensor | None = None, fbank: Tensor | None = None) -> Prediction:
        """Predict head pose and gaze for a batch, such as one of `ChunkDataset`.

        `frames` is N × T × 3 × H × W, RGB in 0..255, and `fbank` is N × steps × 40, as in the corpus.
        Either may be None.
        """
        return self.decode(self.fuse(*self.encode(frames, fbank)))

    def encode(self, frames: Tensor | None, fbank: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """Return the video and audio features. One is None if its input is absent or this variant has no use for it."""
        return (
            self.encode_video(frames) if frames is not None and self.architecture.uses_video else None,
            self.encode_audio(fbank) if fbank is not None and self.architecture.uses_audio else None,
        )

    def encode_video(self, frames: Tensor) -> Tensor:
        """Return N × 256 features of N × T × 3 × H × W frames, RGB in 0..255.

        It takes the middle frames that it was trained on, and resizes them. A single frame stands for all of them.
        """
        count = self.architecture.frames
        if frames.ndim != 5 or frames.shape[2] != 3 or 1 < frames.shape[1] < count:
            raise ValueError(f"frames must be N × T × 3 × H × W, with T = 1 or T ≥ {count}, not {tuple(frames.shape)}.")
        start = max(0, frames.shape[1] - count) // 2
        frames = frames[:, start : start + count]
        pixels = _resized(frames.flatten(0, 1).float(), self.architecture.input_px)
        pixels = (pixels - self.pixel_mean[:, None, None]) / self.pixel_std[:, None, None]
        pooled = self.backbone(pixels).unflatten(0, frames.shape[:2])
        with _full_precision(pooled):
            features = self.frame_features(pooled.float())
            if self.architecture.variant != "static":
                features = self.lstm(features.expand(-1, count, -1))[0]
            return self.picture_features(features[:, count // 2])

    def encode_audio(self, fbank: Tensor) -> Tensor:
        """Return N × 256 features of N × steps × 40 filterbanks, each of a whole chunk."""
        if fbank.shape[1:] != (wanted := self.architecture.shape.fbank_shape):
            raise ValueError(f"fbank must be N × {wanted[0]} × {wanted[1]}, not {tuple(fbank.shape)}.")
        return self.sound_features(fbank[:, self.architecture.fbank_span].float()).float()

    def fuse(self, video: Tensor | None, audio: Tensor | None) -> Tensor:
        """Return the paper's z′, N × 256, from video and audio features. Either may be None."""
        present = video if video is not None else audio
        if present is None:
            raise ValueError(f"The {self.architecture.variant} model was given no input that it uses.")
        inputs = [(video, self.architecture.uses_video), (audio, self.architecture.uses_audio)]
        parts = [torch.zeros_like(present) if part is None else part for part, used in inputs if used]
        with _full_precision(present):
            return self.fusion(torch.cat(parts, dim=1))

    def decode(self, fused: Tensor) -> Prediction:
        """Predict head pose and gaze from z′."""
        # Both heads give a departure from the training mean, so an untrained network starts near that control.
        with _full_precision(fused):
            scaled_pose = self.head_pose(fused)
            gaze = self.mean_gaze + self.gaze(torch.cat([scaled_pose, fused], dim=1))
            return Prediction(self.mean_head_pose + scaled_pose * self.pose_scale, nn.functional.normalize(gaze, dim=1))

    def losses(self, prediction: Prediction, head_pose: Tensor, gaze: Tensor) -> tuple[Tensor, Tensor]:
        """Return for each chunk the mean squared error of the normalised head pose, and 1 − cosine of the gaze."""
        pose_loss = ((prediction.head_pose - head_pose) / self.pose_scale).square().mean(1)
        return pose_loss, 1 - nn.functional.cosine_similarity(prediction.gaze, gaze, dim=1)


def pick_device(name: str) -> torch.device:
    """Turn "auto", "cpu", "cuda" or "cuda:N" into a device. Raises UserError if that GPU is not there."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"There is no {name}: torch sees {torch.cuda.device_count()} GPUs. Try --device cpu.")
    return device


def _resized(images: Tensor, side_px: int) -> Tensor:
    """Resize as `decode_frames` does for training: halve while that is possible, then interpolate."""
    while min(images.shape[2:]) >= 2 * side_px - 1:  # libjpeg rounds an odd side up
        images = nn.functional.avg_pool2d(images, 2, ceil_mode=True, count_include_pad=False)
    if images.shape[2:] == (side_px, side_px):
        return images
    return nn.functional.interpolate(images, (side_px, side_px), mode="bilinear")


def _layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


def _full_precision(like: Tensor) -> torch.autocast:
    """Turn mixed precision off: bfloat16 cannot tell the cosine of 3° from 1, and the small layers cost little."""
    return torch.autocast(like.device.type, enabled=False)
