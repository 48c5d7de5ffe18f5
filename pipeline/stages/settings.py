"""The settings of a build. Cheap to import."""

from avgaze.pipeline.download.settings import DownloadSettings
from avgaze.pipeline.settings import BuildSettings, LabelerSettings, LabellingSettings


class BuildJobSettings(LabelerSettings, LabellingSettings, BuildSettings, DownloadSettings):
    """All the settings that a build reads."""
