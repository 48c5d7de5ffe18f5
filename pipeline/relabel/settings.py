"""The settings of a relabel. Cheap to import."""

from pydantic import BaseModel, ConfigDict, Field

from avgaze.pipeline.stages.settings import BuildJobSettings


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
