"""Reading no more of one video's listed rows than its quota needs."""

from collections.abc import Iterable

from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.execution.journal import read_rows
from avgaze.pipeline.stages.picking import Candidate, Taken, candidates_of
from avgaze.pipeline.stages.pieces import places_for
from avgaze.pipeline.stages.tasks import Clip, ClipResult, doubted_chunks


def in_reading_order(clips: Iterable[Clip]) -> list[Clip]:
    """Shuffle listed rows by a hash of each, so that those which a target left open come in the same order again."""
    return sorted(clips, key=lambda clip: short_digest(clip.record.key) if clip.segment else "")


class RowQuota:
    """Adds up what a video's rows have given. The quota is met once enough rows hold enough distinct chunks."""

    def __init__(self, quota: int) -> None:
        self._quota, self._seen = quota, Taken()
        self._results: list[ClipResult] = []
        self._offers: list[list[Candidate]] = []  # by row: its chunks that no earlier row gave

    def add(self, result: ClipResult) -> None:
        """Count the chunks of one more row."""
        found = (one for entry in result.entries for one in candidates_of(read_rows(entry)))
        self._results.append(result)
        self._offers.append(offer := [one for one in found if one not in self._seen])
        for one in offer:
            self._seen.add(one)

    @property
    def is_met(self) -> bool:
        doubted = doubted_chunks(self._results)
        counts = [sum(one.chunk_id not in doubted for one in offer) for offer in self._offers]
        return sum(counts) >= self._quota and sum(map(bool, counts)) >= places_for(self._quota)
