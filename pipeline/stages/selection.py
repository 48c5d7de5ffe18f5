"""Which of a recording's stable chunks the corpus takes: duplicates, then the quota, then the target."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from avgaze.pipeline.stages.picking import Candidate, PoseBin, Taken, pick, spread


@dataclass(frozen=True)
class ClipSelection:
    """What becomes of one clip's stable chunks."""

    taken: list[Candidate]
    held: list[Candidate]  # in the corpus already
    repeated: int  # offered by an earlier clip too
    over_quota: int
    over_target: int


def select_chunks(
    offers: Sequence[Sequence[Candidate]],
    stored: Sequence[Candidate],
    quota: int | None,
    wanted: int | None,
    pose_counts: Counter[PoseBin] | None,
    grew_from: Mapping[str, str],
) -> list[ClipSelection]:
    """Select from what each clip of one recording offers, given the chunks of it that are `stored`."""
    in_corpus, seen = Taken(stored, grew_from), Taken((), grew_from)
    distinct: list[list[Candidate]] = []
    for offer in offers:
        distinct.append([one for one in offer if one not in seen])
        for one in distinct[-1]:
            seen.add(one)
    offered = list(itertools.chain(*distinct))
    if quota is not None:
        # Those stored are picked over again, so that a target raised in steps gives the rows of one build.
        again = sum(chunk in in_corpus for chunk in offered)
        offered = pick(offered, max(0, quota - len(stored) + again), pose_counts)
    allowed = [chunk for chunk in offered if chunk not in in_corpus]
    if quota is not None:
        allowed = spread(allowed, max(0, quota - len(stored)))
    allowed_set, taken_set = set(allowed), set(allowed if wanted is None else spread(allowed, wanted))
    selections = []
    for offer, mine in zip(offers, distinct, strict=True):
        held, taken = [one for one in mine if one in in_corpus], [one for one in mine if one in taken_set]
        in_quota = sum(one in allowed_set for one in mine)
        over_quota = len(mine) - len(held) - in_quota
        selections.append(ClipSelection(taken, held, len(offer) - len(mine), over_quota, in_quota - len(taken)))
    return selections
