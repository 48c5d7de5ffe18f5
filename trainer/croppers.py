"""The labelers that find and crop faces for a trained model."""

from avgaze.labelers.choice import PRESETS, LabelerChoice
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.settings import LabelerSettings


def load_croppers(settings: LabelerSettings, inherited: LabelerChoice = PRESETS["embedded"]) -> Labelers:
    """Only the detector and the landmarker are used, so no teacher of pose or gaze is fetched."""
    chosen = settings.choice(inherited)
    choice = PRESETS["embedded"].model_copy(update={"detector": chosen.detector, "landmarks": chosen.landmarks})
    return load_labelers(choice, settings.weights, settings.device)
