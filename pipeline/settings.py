"""The settings of a build and a relabel, in the groups that `--help` shows. Cheap to import."""

import shlex
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from avgaze.labelers import registry
from avgaze.labelers.choice import PRESETS, ROLES, LabelerChoice, Preset, flag_of
from avgaze.labelers.errors import UserError
from avgaze.labelers.paper.weights import TEACHERS

DEFAULT_MAX_POSE_STD = 0.1
DEFAULT_CHUNKS_PER_LISTED_VIDEO = 10

_EARLIER_PAPER_DETECTORS = ("s3fd", "blazeface")

YOUTUBE_PACE_SECONDS = 15.0  # a video takes about 4 requests, and a guest is allowed about 1,000 an hour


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


class DownloadSettings(BaseModel):
    """Where a list's videos are downloaded from, how, and within which limits."""

    model_config = ConfigDict(title="Downloads", hide_input_in_errors=True)

    url_template: SecretStr | None = Field(None, description="Where videos are, with {id} in it. Default: YouTube.")
    route: Literal["auto", "section", "whole"] = Field(
        "auto", description="Fetch the listed sections or whole files. auto: sections where they are safe and work."
    )
    cookies: Path | None = Field(None, repr=False, description="A cookies.txt file. It is never changed.")
    proxy: SecretStr | None = Field(None, description="A proxy's URL.")
    yt_dlp_options: SecretStr | None = Field(None, description="More options for yt-dlp, quoted as in a shell.")
    keep_downloads: Path | None = Field(None, description="Keep downloads in this folder, which --videos can read.")
    pace_seconds: float | None = Field(
        None, ge=0, le=3600, description="Time between videos. Default: 15 for YouTube, 0 with --url-template."
    )
    download_seconds: float = Field(900, gt=0, le=86400, description="Give up one download after this long.")
    max_download_mb: float = Field(
        2000, gt=0, allow_inf_nan=False, description="Skip a video whose download is larger than this."
    )
    throttle_hours: float = Field(24, gt=0, le=1000, description="Stop when the host has throttled for this long.")
    max_attempts: int = Field(3, ge=1, description="Runs in which a failed download is tried.")

    @property
    def seconds_between_videos(self) -> float:
        if self.pace_seconds is not None:
            return self.pace_seconds
        return 0.0 if self.url_template else YOUTUBE_PACE_SECONDS

    @field_validator("url_template")
    @classmethod
    def _is_a_template(cls, template: SecretStr | None) -> SecretStr | None:
        if template is not None:
            try:
                url = urlsplit(template.get_secret_value())
                good = url.scheme in ("http", "https") and url.hostname and url.port != 0
                good = good and "{id}" in url.path + url.query
            except ValueError:  # its text may quote a password
                good = False
            if not good:
                raise PydanticCustomError("url", "give an http(s) URL with {id} in it, as in https://host/{id}.mp4")
        return template

    @field_validator("yt_dlp_options", mode="before")
    @classmethod
    def _join_a_list(cls, options: object) -> object:
        return shlex.join(map(str, options)) if isinstance(options, list | tuple) else options

    @field_validator("yt_dlp_options")
    @classmethod
    def _are_options(cls, options: SecretStr | None) -> SecretStr | None:
        try:
            words = shlex.split(options.get_secret_value()) if options else []
        except ValueError:
            raise PydanticCustomError("options", "a quote is not closed") from None
        if any(word.partition("=")[0] in ("--cookies", "--proxy") for word in words):
            raise PydanticCustomError("options", "give --cookies and --proxy to avgaze itself, which guards them")
        return options


class ClusterSettings(BaseModel):
    """Where the work runs, if not on this machine."""

    model_config = ConfigDict(title="Cluster")

    ray: str | None = Field(
        None, description="Do the work on the Ray cluster at this HOST:PORT, from one of its nodes."
    )


class BuildJobSettings(LabelerSettings, LabellingSettings, BuildSettings, DownloadSettings):
    """All the settings that a build reads."""


class GateSettings(BaseModel):
    """How far a new version's labels may lie from the current ones, and still become current unattended."""

    model_config = ConfigDict(title="Drift gate")

    max_head_median_deg: float = Field(8, ge=0, description="The median angle between old and new head poses.")
    max_head_p95_deg: float = Field(25, ge=0, description="Its 95th percentile.")
    max_gaze_median_deg: float = Field(15, ge=0, description="The median angle between old and new gaze.")
    max_gaze_p95_deg: float = Field(35, ge=0, description="Its 95th percentile.")
    min_correlation: float = Field(0.3, ge=-1, le=1, description="Between old and new on each axis. Catches a flip.")
    max_spread_ratio: float = Field(3, ge=1, description="An axis may vary this many times more, or less.")
    max_lost_share: float = Field(0.25, ge=0, le=1, description="Of the chunks, and of the frames with measured gaze.")


class VersionSettings(BaseModel):
    """Whether a version is made, and made current, whatever has changed."""

    model_config = ConfigDict(title="Versions")

    force: bool = Field(False, description="Run every role again, even if nothing changed.")
    promote: bool = Field(False, description="Make the version current, whatever the drift gate says.")


class RelabelSettings(BuildJobSettings, GateSettings, VersionSettings):
    """All the settings that a relabel reads."""
