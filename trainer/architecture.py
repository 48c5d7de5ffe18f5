"""The network's variant and input sizes. It is apart from the model so that loading processes need no timm."""

from pydantic import BaseModel, ConfigDict

from avgaze.pipeline.chunk import FBANK_STEPS_PER_FRAME, ChunkShape
from avgaze.trainer.settings import TrainSettings, Variant


class Architecture(BaseModel):
    """Says which network is built, and so which part of a chunk it takes."""

    model_config = ConfigDict(frozen=True)

    variant: Variant
    frames: int
    input_px: int
    shape: ChunkShape = ChunkShape()  # of the corpus's chunks; checkpoint format 1 has only the paper's

    @classmethod
    def of(cls, settings: TrainSettings, shape: ChunkShape) -> "Architecture":
        """Return the architecture that these settings ask for, on chunks of this shape."""
        frames = 1 if settings.variant == "static" else settings.frames or shape.frames
        return cls(variant=settings.variant, frames=frames, input_px=settings.input_px, shape=shape)

    @property
    def uses_video(self) -> bool:
        """Whether the network takes frames."""
        return self.variant != "audio"

    @property
    def uses_audio(self) -> bool:
        """Whether the network takes the filterbank."""
        return self.variant in ("audio", "audio-visual")

    def frame_span(self, available: int) -> slice:
        """Return which of so many frames the network is given."""
        margin = (available - self.frames) // 2
        return slice(margin, available - margin) if self.uses_video else slice(0)

    @property
    def fbank_span(self) -> slice:
        """Which steps of a chunk's filterbank the network is given."""
        margin = (self.shape.frames - self.frames) // 2 * FBANK_STEPS_PER_FRAME
        return slice(margin, self.shape.fbank_shape[0] - margin)
