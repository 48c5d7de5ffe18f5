"""The settings of labelling and building. Cheap to import."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from avgaze.labelers import registry
from avgaze.labelers.choice import PRESETS, ROLES, LabelerChoice, Preset, flag_of
from avgaze.labelers.errors import UserError
from avgaze.labelers.paper.weights import TEACHERS

DEFAULT_MAX_POSE_STD = 0.1
DEFAULT_CHUNKS_PER_LISTED_VIDEO = 10

_EARLIER_PAPER_DETECTORS = ("s3fd", "blazeface")


def _role_help(what: str, role: str) -> str:
    return f"The {what} alone: {', '.join(registry.built_in_names(role))}, a plugin's name, or module:Class."


class LabelerSettings(BaseModel):
    """Which labelers to use, where their weights are, and where they run."""

    model_config = ConfigDict(title="Labelers")

    labelers: Preset | None = Field(None, description="A labeler for every role. Default: the corpus's, or embedded.")
    detector: str | None = Field(None, description=_role_help("face detector", "detector"))
    landmarks: str | None = Field(None, description=_role_help("landmarker", "landmarks"))
    head_pose: str | None = Field(None, description=_role_help("head-pose labeler", "head_pose"))
    gaze: str | None = Field(None, description=_role_help("gaze labeler", "gaze"))
    weights: Path | None = Field(None, description="A folder of weight files, looked in before the cache.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")

    @field_validator(*ROLES)
    @classmethod
    def _known_labeler(cls, name: str | None, info: ValidationInfo) -> str | None:
        try:
            return None if name is None else registry.find(str(info.field_name), name).name
        except UserError as error:
            raise ValueError(str(error)) from None

    def choice(self, inherited: LabelerChoice = PRESETS["embedded"]) -> LabelerChoice:
        """Choose the labelers: the preset, or else what is inherited, with the roles that were set alone.

        Raises UserError rather than inherit a `module:Class`, since a corpus or a checkpoint may come from anyone,
        and importing a module runs it.
        """
        names = dict(PRESETS[self.labelers] if self.labelers else inherited)
        has_teachers = any(name in TEACHERS for _, name in inherited)
        if self.labelers == "paper" and has_teachers and inherited.detector in _EARLIER_PAPER_DETECTORS:
            names["detector"] = inherited.detector  # so the command that made a corpus extends it
        for role in ROLES:
            if not getattr(self, role) and registry.is_import_path(names[role]):
                raise UserError(
                    f"These labels were made by {names[role]!r}, and avgaze imports only code that you name yourself. "
                    f"If you trust it, give that name as {flag_of(role)}."
                )
        return LabelerChoice(**{role: getattr(self, role) or names[role] for role in ROLES})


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
    split: Literal["train", "validation", "test", "random"] | None = Field(
        None,
        description="test, validation: pin the inputs to it. train: keep them out of test. random: 80/10/10. "
        "Default: as before, or as a list's name says, or random.",
    )
    seed: int | None = Field(None, ge=0, description="Seeds the order of a list's videos. Default: the corpus's, or 0.")
    chunk_frames: int | None = Field(
        None, ge=3, le=25, description="Frames in a chunk, an odd number, at 25 a second. Default: the corpus's, or 7."
    )
    crop_px: int | None = Field(None, ge=128, le=512, description="A crop's side. Default: the corpus's, or 256.")
    stability: Literal["pose", "rotation"] | None = Field(
        None, description="What --max-pose-std measures: rotation and translation, or rotation. Default: pose."
    )
    speaker_check: bool | None = Field(
        None, description="Drop a face that is still, dubbed or out of step. Default: the corpus's, or on."
    )
    videos: Path | None = Field(None, description="Take a list's videos from this folder and download nothing.")
    retry: list[str] = Field([], description="Try again the clips with this outcome. Repeatable.")
    stall_seconds: float = Field(60, gt=0, description="Give up a clip whose worker makes no progress for this long.")

    @field_validator("chunk_frames")
    @classmethod
    def _odd_frames(cls, frames: int | None) -> int | None:
        if frames and frames % 2 == 0:
            raise ValueError("must be odd, so that a chunk has a middle frame")
        return frames
