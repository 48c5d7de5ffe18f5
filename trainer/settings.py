"""The settings of training. Cheap to import."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from avgaze.labelers.errors import UserError

Variant = Literal["static", "temporal", "audio", "audio-visual"]
Supervision = Literal["both", "gaze", "head-pose"]

MAX_FRAMES = 25
LOGGERS = ("tensorboard", "csv", "mlflow", "wandb")


class TrainSettings(BaseModel):
    """The model's variant and how it is trained."""

    model_config = ConfigDict(title="Training")

    version: str | None = Field(None, description="The label version to train on. Default: the current one.")
    where: str | None = Field(None, description="Train and validate only on chunks that meet this SQL condition.")
    variant: Variant = Field("audio-visual", description="One frame, several frames, sound, or frames and sound.")
    frames: int | None = Field(
        None, description="The middle frames of each chunk, an odd number, and the sound that they span. Default: all."
    )
    input_px: int = Field(224, ge=32, le=512, description="The side at which the network sees a crop.")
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
    devices: str | None = Field(
        None, description="As Lightning takes them: a count, GPU numbers such as 0,2, or auto for all. Sets the ranks."
    )
    loaders: int | None = Field(
        None, ge=0, le=256, description="Loading processes for each rank. Default: none on the CPU, up to 8 on a GPU."
    )
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = Field(
        "auto", description="auto is mixed on a GPU and 32 bits on the CPU."
    )
    logger: list[str] = Field(
        [], description=f"{', '.join(LOGGERS)}, or module:function for any other. Repeatable. Default: tensorboard."
    )

    @field_validator("frames")
    @classmethod
    def _has_a_middle_frame(cls, frames: int | None) -> int | None:
        if frames is not None and frames not in range(1, MAX_FRAMES + 1, 2):
            raise ValueError(f"must be an odd number from 1 to {MAX_FRAMES}")
        return frames

    @field_validator("devices", mode="before", json_schema_input_type=str | int | list[int] | None)
    @classmethod
    def _devices_as_text(cls, devices: object) -> str | None:
        if devices is None:
            return None
        text = "".join(f"{gpu}," for gpu in devices) if isinstance(devices, list | tuple) else str(devices)
        if not re.fullmatch(r"auto|-1|[1-9]|[1-5]\d|6[0-4]|(\d{1,2},)+\d{0,2}", text := text.replace(" ", "")):
            raise ValueError("must be a count from 1 to 64, GPU numbers such as 0,2 (or 1, for one), or auto")
        return text

    @field_validator("logger", mode="before")
    @classmethod
    def _loggers_as_a_list(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @field_validator("logger")
    @classmethod
    def _known_loggers(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in LOGGERS and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
                raise ValueError(f"{name!r} is not one of {', '.join(LOGGERS)}, nor a module:function")
        return list(dict.fromkeys(names))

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


def require_trainer(*also: str) -> None:
    """Refuse now, before any long work, if the trainer's libraries are missing, or those that it `also` needs."""
    packages = {name: name for name in ("torch", "timm", "lightning", "tensorboard", *also)}
    packages["sklearn"] = "scikit-learn"
    missing = [package for module, package in packages.items() if not find_spec(module)]
    if missing:
        raise UserError(
            f"The trainer needs {', '.join(missing)}. In avgaze's source folder, run: pip install '.[train]'"
        )
