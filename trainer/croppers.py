"""The labelers that find and crop faces for a trained model."""

from avgaze.labelers.choice import PRESETS, LabelerChoice
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.settings import LabelerSettings


def load_croppers(settings: LabelerSettings, inherited: LabelerChoice = PRESETS["embedded"]) -> Labelers:
    """Load the detector and the landmarker. The other roles are not used, so no teacher is fetched or imported."""
    embedded = PRESETS["embedded"]
    unused = {"head_pose": embedded.head_pose, "gaze": embedded.gaze}
    choice = settings.choice(inherited.model_copy(update=unused)).model_copy(update=unused)
    return load_labelers(choice, settings.weights, settings.device)
