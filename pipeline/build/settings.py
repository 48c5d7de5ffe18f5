"""All that a build is told. Cheap to import."""

from pipeline.download.settings import DownloadSettings
from pipeline.settings import BuildSettings, LabelerSettings, LabellingSettings


class BuildJobSettings(LabelerSettings, LabellingSettings, BuildSettings, DownloadSettings):
    pass
