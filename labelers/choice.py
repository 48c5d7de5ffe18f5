"""Which labeler fills each role, and what a corpus records about it. Cheap to import."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Preset = Literal["embedded", "paper"]
DetectorName = Literal["blazeface", "s3fd"]
LandmarksName = Literal["face-mesh", "fan"]
HeadPoseName = Literal["mesh-fit", "img2pose"]
GazeName = Literal["iris", "xgaze-resnet18", "xgaze-resnet50", "unigaze", "unigaze-l16", "unigaze-h14"]

ROLES = ("detector", "landmarks", "head_pose", "gaze")


class LabelerChoice(BaseModel):
    model_config = ConfigDict(frozen=True)

    detector: DetectorName
    landmarks: LandmarksName
    head_pose: HeadPoseName
    gaze: GazeName


PRESETS: dict[Preset, LabelerChoice] = {
    "embedded": LabelerChoice(detector="blazeface", landmarks="face-mesh", head_pose="mesh-fit", gaze="iris"),
    "paper": LabelerChoice(detector="s3fd", landmarks="fan", head_pose="img2pose", gaze="xgaze-resnet18"),
}


class Fingerprint(BaseModel):
    """All that decides one role's answers: equal fingerprints give equal labels."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: int  # raised whenever a change of code changes the answers
    weights_sha256: dict[str, str]  # by file name
    settings: dict[str, float | int | str] = {}
    licence: str
