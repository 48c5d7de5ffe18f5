"""Which labeler fills each role, and what a corpus records about it. Cheap to import."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Preset = Literal["embedded", "accurate", "paper"]

ROLES = ("detector", "landmarks", "head_pose", "gaze")


class LabelerChoice(BaseModel):
    """The name of each role's labeler. Any name is valid here, so a corpus opens without its labelers."""

    model_config = ConfigDict(frozen=True)

    detector: str
    landmarks: str
    head_pose: str
    gaze: str


PRESETS: dict[Preset, LabelerChoice] = {
    "embedded": LabelerChoice(detector="blazeface", landmarks="face-mesh", head_pose="mesh-fit", gaze="iris"),
    "accurate": LabelerChoice(detector="yunet", landmarks="face-mesh", head_pose="opentrack", gaze="intel-iris"),
    "paper": LabelerChoice(detector="yunet", landmarks="fan", head_pose="img2pose", gaze="xgaze-resnet18"),
}


class Fingerprint(BaseModel):
    """All that decides one role's answers: equal fingerprints give equal labels.

    The licence is recorded for readers of the corpus, and takes no part in comparisons.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    revision: int  # raised whenever a change of code changes the answers
    weights_sha256: dict[str, str]  # by file name
    settings: dict[str, float | int | str] = {}
    licence: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._compared() == other._compared()

    def _compared(self) -> tuple[object, ...]:
        # avgaze 0.1.0 had the first confidence formula, and did not record it.
        return self.name, self.revision, self.weights_sha256, {"confidence_revision": 1} | self.settings


def flag_of(role: str) -> str:
    """The command-line option that sets a role."""
    return f"--{role.replace('_', '-')}"
