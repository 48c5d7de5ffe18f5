"""Checkpoints. They hold tensors and plain values only, and are read without running any code that they name."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from avgaze.labelers.choice import LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import ChunkShape
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.model import AVGaze
from avgaze.trainer.settings import TrainSettings

FORMAT = 2
BEST, LAST = "best.ckpt", "last.ckpt"

Inputs = Literal["both", "picture", "sound"]


class Origin(BaseModel):
    """The corpus and the settings that a run was trained with."""

    corpus: str  # a folder, or a URL without its secrets
    version: str
    manifest: int
    data_sha256: str  # over the checksums of the train and validation shards
    labelers: LabelerChoice
    shape: ChunkShape = ChunkShape()
    settings: TrainSettings


@dataclass(frozen=True)
class Checkpoint:
    """A loaded model and what it was trained on."""

    path: Path
    model: AVGaze
    origin: Origin
    epochs: int  # how many were finished
    trained_videos: NDArray[np.int64]  # as `id_digests`

    @property
    def knows_head_pose(self) -> bool:
        """Whether it was trained on head pose."""
        return self.origin.settings.supervision != "gaze"

    @property
    def learnt_inputs(self) -> set[Inputs]:
        """The inputs that it was trained to predict from."""
        architecture = self.model.architecture
        if not (architecture.uses_video and architecture.uses_audio):
            return {"picture" if architecture.uses_video else "sound"}
        return {"both", "picture", "sound"} if self.origin.settings.modality_dropout else {"both"}


def describe(
    origin: Origin, architecture: Architecture, epochs: int, trained_videos: NDArray[np.int64]
) -> dict[str, Any]:
    """Return what a checkpoint holds under "avgaze", beside Lightning's own entries."""
    return {
        # A reader of format 1 would cut the paper's chunks for any model.
        "format": 1 if architecture.shape == ChunkShape() else FORMAT,
        **origin.model_dump(mode="json"),
        "architecture": architecture.model_dump(),
        "epochs": epochs,
        "trained_videos": torch.from_numpy(trained_videos),
    }


def read_contents(path: Path) -> dict[str, Any]:
    """Read a checkpoint file as plain data. Raises UserError if it is damaged or of a newer format."""
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
        found = contents.get("avgaze")["format"]
        newer = found > FORMAT
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # an unpickler that is fed another kind of file can raise almost anything
        raise UserError(f"{path} is not a checkpoint of `avgaze train`, or it is damaged.") from error
    if newer:
        raise UserError(f"{path} has format {found}, and this avgaze reads up to {FORMAT}. Upgrade avgaze.")
    return contents


def load_checkpoint(path: str | os.PathLike[str], device: torch.device | str = "cpu") -> Checkpoint:
    """Load a checkpoint with its model in evaluation mode. A run's folder stands for its best checkpoint."""
    path = Path(path, BEST) if Path(path).is_dir() else Path(path)
    if not path.exists():
        raise UserError(f"There is no checkpoint {path}. `avgaze train CORPUS` makes one.")
    contents = read_contents(path)
    about = contents["avgaze"]
    try:
        model = AVGaze(Architecture.model_validate(about["architecture"]))
        model.load_state_dict({name.removeprefix("model."): value for name, value in contents["state_dict"].items()})
        origin, epochs, videos = Origin.model_validate(about), about["epochs"], about["trained_videos"].numpy()
    except (RuntimeError, KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy.") from error
    return Checkpoint(path, model.to(device).eval().requires_grad_(False), origin, epochs, videos)


def load_model(run: str | os.PathLike[str], device: torch.device | str = "cpu") -> AVGaze:
    """Load a trained model, frozen and in evaluation mode. Call it as `model(frames, fbank)`.

    `run` is a checkpoint file, or a run's folder for its best checkpoint. No code in the file is run.
    Raises UserError if it is missing, damaged or of a newer format.
    """
    return load_checkpoint(run, device).model
