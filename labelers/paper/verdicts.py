"""Which arithmetic the teachers chose at start-up. Cheap to import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from avgaze.labelers.roles import Labelers


def precision_verdicts(labelers: "Labelers") -> list[str]:
    """Return a sentence for each teacher that was tried in 16 bits. A labelling process has no log of its own."""
    networks = (getattr(one, "network", None) for one in (labelers.landmarks, labelers.head_pose, labelers.gaze))
    return [verdict for network in networks if (verdict := getattr(network, "verdict", None))]
