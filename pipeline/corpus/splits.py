"""Assigning a new recording to a split."""

import hashlib

from avgaze.pipeline.corpus.manifest import SPLITS, Split


def split_of(video_id: str, pin: str = "any") -> Split:
    """Choose a split by the ID's hash: 80% train, 10% validation and 10% test.

    The pin `train` shares the test tenth out between the other two, and any other pin takes every video.
    """
    if pin == "test":
        return "test"
    if pin == "validation":
        return "validation"
    draw = int.from_bytes(hashlib.sha256(video_id.encode()).digest()[:8]) % 90
    if draw >= 81:
        return "test" if pin != "train" else "train" if draw < 89 else "validation"
    return "train" if draw < 72 else "validation"


def pin_allows(pin: str, split: Split) -> bool:
    """Tell whether a video with this pin may go to this split."""
    return split != "test" if pin == "train" else pin == split or pin not in SPLITS
