"""The setting that names a cluster. Cheap to import."""

from pydantic import BaseModel, ConfigDict, Field


class ClusterSettings(BaseModel):
    """Where the work runs, if not on this machine."""

    model_config = ConfigDict(title="Cluster")

    ray: str | None = Field(
        None, description="Do the work on the Ray cluster at this HOST:PORT, from one of its nodes."
    )
