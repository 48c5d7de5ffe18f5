"""Counting the windows that give no chunk."""

from collections import Counter
from dataclasses import dataclass, field

from avgaze.pipeline.corpus.examples import DropExample
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, POSE_STD_LAST_BIN
from avgaze.pipeline.extract.voice_tally import VoiceTally


def pose_std_bin(pose_std: float) -> int:
    """Return the bin in which the ledger counts an unstable window."""
    return min(int(pose_std / POSE_STD_BIN), POSE_STD_LAST_BIN)


@dataclass
class DroppedWindows:
    """Counts of the windows that gave no chunk."""

    by_reason: Counter[str] = field(default_factory=Counter)
    unstable_pose_std: Counter[int] = field(default_factory=Counter)  # by floor(pose_std / POSE_STD_BIN)
    examples: dict[str, DropExample] = field(default_factory=dict)  # by reason
    voices: VoiceTally = field(default_factory=VoiceTally)

    def add_unstable(self, pose_std: float) -> None:
        """Count one window that was dropped as unstable, with its pose_std."""
        self.by_reason["unstable"] += 1
        self.unstable_pose_std[pose_std_bin(pose_std)] += 1

    def add_example(self, reason: str, start_seconds: float, jpeg: bytes) -> None:
        """Keep a window as the example of its reason, unless there is one."""
        self.examples.setdefault(reason, DropExample(start_seconds=start_seconds, jpeg=jpeg))
