"""Judging a whole recording by how many of its windows had their own voice.

Each shot or stretch is a fresh chance for a dub to fit by luck. So where most do not fit, only the surest are kept.
"""

from collections.abc import Iterable

from pydantic import BaseModel

FOREIGN_REASONS = ("other_voice", "out_of_step")

_LEAST_FOREIGN = 10  # windows


class VoiceTally(BaseModel):
    """What the speaker rule found in one piece."""

    own: int = 0  # windows that it passed
    foreign: int = 0  # those in which a face did not fit the voice
    unsure: set[str] = set()  # the IDs of the chunks that it passed only narrowly


def is_mostly_dubbed(tallies: Iterable[VoiceTally]) -> bool:
    """Tell whether these pieces of one recording have another's voice more often than their own."""
    tallies = list(tallies)
    foreign = sum(tally.foreign for tally in tallies)
    return foreign >= _LEAST_FOREIGN and foreign > sum(tally.own for tally in tallies)
