"""Which split a new recording goes to."""

import hashlib

from avgaze.pipeline.corpus.manifest import Split


def split_of(video_id: str, pin: str = "any") -> Split:
    """80/10/10 by hash. `train` deals the test tenth out among the other two, and `test` takes every video."""
    if pin == "test":
        return "test"
    draw = int.from_bytes(hashlib.sha256(video_id.encode()).digest()[:8]) % 90
    if draw >= 81:
        return "test" if pin != "train" else "train" if draw < 89 else "validation"
    return "train" if draw < 72 else "validation"


def pin_allows(pin: str, split: Split) -> bool:
    return pin not in ("train", "test") or (split == "test") == (pin == "test")
