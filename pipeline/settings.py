"""The settings of labelling and building. Cheap to import."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from avgaze.labelers.choice import (
    PRESETS,
    ROLES,
    DetectorName,
    GazeName,
    HeadPoseName,
    LabelerChoice,
    LandmarksName,
    Preset,
)

DEFAULT_MAX_POSE_STD = 0.1
DEFAULT_CHUNKS_PER_LISTED_VIDEO = 10


class LabelerSettings(BaseModel):
    model_config = ConfigDict(title="Labelers")

    labelers: Preset | None = Field(None, description="A labeler for every role. Default: the corpus's, or embedded.")
    detector: DetectorName | None = Field(None, description="The face detector alone.")
    landmarks: LandmarksName | None = Field(None, description="The landmarker alone.")
    head_pose: HeadPoseName | None = Field(None, description="The head-pose labeler alone.")
    gaze: GazeName | None = Field(None, description="The gaze labeler alone.")
    weights: Path | None = Field(None, description="A folder of weight files, looked in before the cache.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")

    def choice(self, inherited: LabelerChoice = PRESETS["embedded"]) -> LabelerChoice:
        """The preset, or else what is inherited, with the roles that were set alone."""
        base = PRESETS[self.labelers] if self.labelers else inherited
        return base.model_copy(update={role: name for role in ROLES if (name := getattr(self, role))})


class LabellingSettings(BaseModel):
    model_config = ConfigDict(title="Labelling")

    max_pose_std: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="Keep chunks at most this unsteady. Default: the corpus's, or 0.1."
    )
    workers: int | None = Field(None, ge=1, le=1024, description="Worker processes. Default: one a core.")
    teacher_check: bool = Field(True, description="Compare new teachers with the embedded labelers first.")


class BuildSettings(BaseModel):
    model_config = ConfigDict(title="What to take")

    chunks: int | None = Field(None, ge=1, description="Stop when the corpus holds exactly this many.")
    chunks_per_video: int | None = Field(
        None, ge=1, description="At most this many from one video. Default: 10 for lists, no limit for files."
    )
    balance: bool | None = Field(None, description="Spend each video's quota on the rarest head poses.")
    split: Literal["train", "test", "random"] | None = Field(
        None,
        description="test: pin the inputs to test. train: keep them out of it. random: 80/10/10. "
        "Default: as before, or as a list's name says, or random.",
    )
    seed: int | None = Field(None, ge=0, description="Seeds the order of a list's videos. Default: the corpus's, or 0.")
    videos: Path | None = Field(None, description="Take a list's videos from this folder and download nothing.")
    retry: list[str] = Field([], description="Try again the clips with this outcome. Repeatable.")
    stall_seconds: float = Field(60, gt=0, description="Give up a clip whose worker makes no progress for this long.")
