"""Giving each video of an export one split and one group."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from avgaze.pipeline.corpus.groups import related_videos
from avgaze.pipeline.corpus.manifest import SPLITS, Split
from avgaze.pipeline.corpus.recordings import recording_of
from avgaze.pipeline.export.sources import Source
from avgaze.pipeline.takedown.names import names_in


class Place(NamedTuple):
    """Where a video's rows go."""

    split: Split
    group_id: str


def place_videos(sources: Sequence[Source], copies: Iterable[tuple[str, str]] = ()) -> dict[str, Place]:
    """Join the videos that share a name, a group or, by `copies`, their footage, and give each set one place.

    A set goes to the most held-out split that any source has for it, so that no test footage is ever trained on.
    Videos that the selection leaves out count too, since a later build may add to them.
    """
    splits: dict[str, list[Split]] = defaultdict(list)
    groups: dict[str, list[str]] = defaultdict(list)
    for source in sources:
        for record in source.records:
            if record.split and (video_id := record.video_id or record.copy_of):
                names = names_in(record)
                pinned_in = [one for one in sources if "test" in map(one.pins.of, names)]
                is_pinned_elsewhere = pinned_in and all(one is not source for one in pinned_in)
                splits[video_id].append("test" if is_pinned_elsewhere else record.split)
            if record.split and record.video_id:
                groups[record.video_id].append(source.groups[record.video_id])
    first_of: dict[str, str] = {}
    grouped = [(video_id, first_of.setdefault(name, video_id)) for video_id, own in groups.items() for name in own]
    records = [record for source in sources for record in source.records]
    recordings = {name for record in records for name in (record.video_id, recording_of(record))}
    places = {}
    for videos in related_videos(records, [*grouped, *copies]):
        ids = [video.video_id or "" for video in videos]
        found = [name for video_id in ids for name in groups[video_id]]
        speaker = next((name for name in found if name not in recordings), None)
        split = max((split for video_id in ids for split in splits[video_id]), key=SPLITS.index)
        places |= dict.fromkeys(ids, Place(split, speaker or found[0]))
    return places
