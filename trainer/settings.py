"""The settings of training. Cheap to import."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from avgaze.labelers.errors import UserError

Variant = Literal["static", "temporal", "audio", "audio-visual"]
Supervision = Literal["both", "gaze", "head-pose"]


class TrainSettings(BaseModel):
    """The model's variant and how it is trained."""

    model_config = ConfigDict(title="Training")

    variant: Variant = Field("audio-visual", description="One frame, several frames, sound, or frames and sound.")
    frames: int = Field(7, description="The middle 1, 3, 5 or 7 frames of each chunk, and the sound that they span.")
    input_px: int = Field(224, ge=32, le=256, description="The side at which the network sees a crop.")
    supervision: Supervision = Field("both", description="Which labels to learn from.")
    pretrained: bool = Field(True, description="Start the ResNet from ImageNet weights.")
    backbone_file: Path | None = Field(None, description="Those weights as a file, in place of the hub's copy.")
    epochs: int = Field(20, ge=1, le=100_000, description="Passes over the training split.")
    batch_size: int = Field(32, ge=4, le=65_536, description="Chunks in a step, on each rank.")
    learning_rate: float = Field(3e-4, gt=0, le=1, description="The peak of the schedule.")
    modality_dropout: float = Field(0.5, ge=0, lt=1, description="The share of chunks that lose picture or sound.")
    mirror: bool = Field(True, description="Flip half of the chunks left to right, with their labels.")
    weight_by_pose: bool = Field(False, description="Let rare head poses count for more in the loss.")
    weight_by_gaze_confidence: bool = Field(False, description="Let surer gaze labels count for more in the loss.")
    min_confidence: float = Field(0, ge=0, le=1, description="Train only on chunks with at least this confidence.")
    train_seed: int = Field(0, ge=0, lt=2**32, description="Seeds the first weights, the order and the augmentation.")
    ranks: int = Field(1, ge=1, le=64, description="Data-parallel processes: one a GPU, or several on the CPU.")
    loaders: int | None = Field(
        None, ge=0, le=256, description="Loading processes for each rank. Default: none on the CPU, up to 8 on a GPU."
    )
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = Field(
        "auto", description="auto is mixed on a GPU and 32 bits on the CPU."
    )

    @field_validator("frames")
    @classmethod
    def _has_a_middle_frame(cls, frames: int) -> int:
        if frames not in (1, 3, 5, 7):
            raise ValueError("must be 1, 3, 5 or 7")
        return frames

    def training(self) -> "TrainSettings":
        """Return the training settings alone, out of a model that also holds others."""
        return TrainSettings(**{name: getattr(self, name) for name in TrainSettings.model_fields})


DEMO_TRAINING: dict[str, Any] = {
    "pretrained": False,
    "input_px": 64,
    "frames": 3,
    "epochs": 5,
    "batch_size": 8,
    "learning_rate": 1e-3,
}


def require_trainer() -> None:
    """Refuse now, before any long work, if the trainer's libraries are missing."""
    packages = {name: name for name in ("torch", "timm", "lightning", "tensorboard")} | {"sklearn": "scikit-learn"}
    missing = [package for module, package in packages.items() if not find_spec(module)]
    if missing:
        raise UserError(
            f"The trainer needs {', '.join(missing)}. In avgaze's source folder, run: pip install '.[train]'"
        )
