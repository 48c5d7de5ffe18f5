"""The report's funnel, which counts what became of the clips and windows."""

import base64
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from avgaze.pipeline.corpus.examples import choose_examples, read_examples
from avgaze.pipeline.corpus.ledger import DONE, ClipRecord
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.outcomes import NOT_EXAMINED, NOT_NEEDED, OUTCOMES
from avgaze.pipeline.corpus.snapshot import Snapshot

_OF_A_VERSION = {
    "chunks": "in the three splits",
    "set_aside": "stored, but rejected by this version's labels",
    "not_in_version": "added to the corpus after this version",
    "not_published": "set aside by this version, or added to the corpus after it",
}


class DroppedWindow(NamedTuple):
    """An example of a dropped window."""

    source: str
    video_id: str
    start_seconds: float
    jpeg: str  # in base64


class Stage(NamedTuple):
    """One row of the funnel: an outcome or a reason for dropping a window, with its count."""

    name: str
    amount: int
    kept: bool = False
    pictures: Sequence[DroppedWindow] = ()

    @property
    def meaning(self) -> str:
        return (OUTCOMES | _OF_A_VERSION).get(self.name, "")

    @property
    def was_examined(self) -> bool:
        """Whether the footage was read. What was not is neither good nor bad, so it has no part in any share."""
        return self.name not in (NOT_EXAMINED, NOT_NEEDED)


def clip_stages(corpus: Snapshot) -> list[Stage]:
    """Count the clips by outcome. `done` comes first, then the commonest."""
    clips = Counter(corpus.manifest.funnel.clips)
    kept = Stage(DONE, clips.pop(DONE, 0), kept=True)
    return _unexamined_last([kept, *(Stage(outcome, count) for outcome, count in clips.most_common())])


def window_stages(corpus: Snapshot, version: Version, records: Mapping[str, ClipRecord]) -> list[Stage]:
    """Count the version's chunks, and then the windows that it lacks by reason, commonest first and with examples."""
    funnel = corpus.manifest.funnel
    aside = sum(shard.chunks for shard in version.shards if shard.set_aside)
    lost = Counter(funnel.windows_dropped)
    lost["set_aside"] = aside
    is_copy = not corpus.manifest.ledger  # which has no set-aside chunks either
    lost["not_published" if is_copy else "not_in_version"] = funnel.windows_kept - version.chunks - aside
    pictures: dict[str, list[DroppedWindow]] = defaultdict(list)
    for one in choose_examples(read_examples(corpus.root, records)):
        jpeg = base64.b64encode(one.jpeg).decode()
        pictures[one.reason].append(DroppedWindow(records[one.key].source, one.video_id, one.start_seconds, jpeg))
    dropped = (Stage(reason, count, pictures=pictures[reason]) for reason, count in (+lost).most_common())
    return _unexamined_last([Stage("chunks", version.chunks, kept=True), *dropped])


def _unexamined_last(stages: list[Stage]) -> list[Stage]:
    return sorted(stages, key=lambda stage: not stage.was_examined)
