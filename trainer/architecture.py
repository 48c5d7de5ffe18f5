"""The network's variant and input sizes. It is apart from the model so that loading processes need no timm."""

from pydantic import BaseModel, ConfigDict

from avgaze.pipeline.chunk import FBANK_SHAPE, FRAMES
from avgaze.trainer.settings import TrainSettings, Variant

_FBANK_STEPS_PER_FRAME = 8


class Architecture(BaseModel):
    """Says which network is built, and so which part of a chunk it takes."""

    model_config = ConfigDict(frozen=True)

    variant: Variant
    frames: int
    input_px: int

    @classmethod
    def of(cls, settings: TrainSettings) -> "Architecture":
        """Return the architecture that these settings ask for."""
        frames = 1 if settings.variant == "static" else settings.frames
        return cls(variant=settings.variant, frames=frames, input_px=settings.input_px)

    @property
    def uses_video(self) -> bool:
        """Whether the network takes frames."""
        return self.variant != "audio"

    @property
    def uses_audio(self) -> bool:
        """Whether the network takes the filterbank."""
        return self.variant in ("audio", "audio-visual")

    @property
    def frame_span(self) -> slice:
        """Which of a chunk's frames the network is given."""
        margin = (FRAMES - self.frames) // 2
        return slice(margin, FRAMES - margin) if self.uses_video else slice(0)

    @property
    def fbank_span(self) -> slice:
        """Which steps of a chunk's filterbank the network is given."""
        margin = (FRAMES - self.frames) // 2 * _FBANK_STEPS_PER_FRAME
        return slice(margin, FBANK_SHAPE[0] - margin)
