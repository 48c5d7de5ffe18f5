"""The AV-Gaze network and its loss."""

from pathlib import Path
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import FBANK_SHAPE, POSE_SCALE
from avgaze.trainer.architecture import Architecture

BACKBONE = "resnet18.a1_in1k"
FEATURES = 256


class Prediction(NamedTuple):
    head_pose: Tensor  # N × 6, in the corpus's units
    gaze: Tensor  # N × 3, unit vectors


class AVGaze(nn.Module):
    """Picture and sound are embedded apart and then joined. An absent one is embedded as zeros."""

    pose_scale: Tensor
    mean_head_pose: Tensor
    mean_gaze: Tensor
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture.sees:
            self.backbone = timm.create_model(BACKBONE, num_classes=0)
            self.frame_features = nn.Linear(512, FEATURES)
            if architecture.variant != "static":
                self.lstm = nn.LSTM(FEATURES, FEATURES, bidirectional=True, batch_first=True)
            self.picture_features = _layer(FEATURES if architecture.variant == "static" else 2 * FEATURES, FEATURES)
        if architecture.hears:
            inputs = (architecture.fbank_span.stop - architecture.fbank_span.start) * FBANK_SHAPE[1]
            self.sound_features = nn.Sequential(
                nn.Flatten(), _layer(inputs, 512), nn.Dropout(0.3), _layer(512, FEATURES)
            )
        joined = FEATURES * (architecture.sees + architecture.hears)
        self.fusion = nn.Sequential(_layer(joined, FEATURES), _layer(FEATURES, FEATURES))
        self.head_pose = nn.Linear(FEATURES, 6)
        self.gaze = nn.Linear(6 + FEATURES, 3)
        self.register_buffer("pose_scale", torch.tensor(POSE_SCALE, dtype=torch.float32))
        self.register_buffer("mean_head_pose", torch.zeros(6))
        self.register_buffer("mean_gaze", torch.tensor([0.0, 0.0, -1.0]))
        self.register_buffer("pixel_mean", 255 * torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN))
        self.register_buffer("pixel_std", 255 * torch.tensor(timm.data.IMAGENET_DEFAULT_STD))

    def load_imagenet_weights(self, file: Path | None) -> None:
        try:
            source = timm.create_model(BACKBONE, True, pretrained_cfg_overlay={"file": str(file)} if file else None)
        except Exception as error:  # the hub's client, safetensors and torch share no narrower class
            raise UserError(
                f"The ImageNet weights could not be loaded from {file or 'the hub'} ({type(error).__name__}). Give "
                f"--backbone-file the model.safetensors of timm/{BACKBONE}, or start from none with --no-pretrained."
            ) from error
        self.backbone.load_state_dict({k: v for k, v in source.state_dict().items() if not k.startswith("fc.")})

    def encode_video(self, frames: Tensor) -> Tensor:
        """N × 256 from N × frames × height × width × RGB in 0..255. A single frame stands for all of them."""
        pixels = ((frames.flatten(0, 1) - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)
        pooled = self.backbone(pixels).unflatten(0, frames.shape[:2])
        with _full_precision(pooled):
            features = self.frame_features(pooled.float())
            if self.architecture.variant != "static":
                features = self.lstm(features.expand(-1, self.architecture.frames, -1))[0]
            return self.picture_features(features[:, self.architecture.frames // 2])

    def encode_audio(self, fbank: Tensor) -> Tensor:
        """N × 256 from whole chunks' filterbanks."""
        return self.sound_features(fbank[:, self.architecture.fbank_span]).float()

    def join(self, seen: Tensor | None, heard: Tensor | None) -> Tensor:
        """The paper's z′."""
        present = seen if seen is not None else heard
        assert present is not None
        inputs = [(seen, self.architecture.sees), (heard, self.architecture.hears)]
        parts = [torch.zeros_like(present) if part is None else part for part, taken in inputs if taken]
        with _full_precision(present):
            return self.fusion(torch.cat(parts, dim=1))

    def answer(self, joined: Tensor) -> Prediction:
        # Both heads give a departure from the training mean, so an untrained network starts near that control.
        with _full_precision(joined):
            scaled_pose = self.head_pose(joined)
            gaze = self.mean_gaze + self.gaze(torch.cat([scaled_pose, joined], dim=1))
            return Prediction(self.mean_head_pose + scaled_pose * self.pose_scale, nn.functional.normalize(gaze, dim=1))

    def embed(self, frames: Tensor, fbank: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """What this variant sees and hears."""
        return (
            self.encode_video(frames) if self.architecture.sees else None,
            self.encode_audio(fbank) if self.architecture.hears else None,
        )

    def losses(self, prediction: Prediction, head_pose: Tensor, gaze: Tensor) -> tuple[Tensor, Tensor]:
        """For each chunk: the mean squared error of the normalised head pose, and 1 − cosine of the gaze."""
        pose_loss = ((prediction.head_pose - head_pose) / self.pose_scale).square().mean(1)
        return pose_loss, 1 - nn.functional.cosine_similarity(prediction.gaze, gaze, dim=1)


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"There is no {name}: torch sees {torch.cuda.device_count()} GPUs. Try --device cpu.")
    return device


def _layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


def _full_precision(like: Tensor) -> torch.autocast:
    """bfloat16 cannot tell the cosine of 3° from 1, and the small layers cost nothing in 32 bits."""
    return torch.autocast(like.device.type, enabled=False)
