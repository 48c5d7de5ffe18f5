"""Choosing a new recording's split, so that no footage lies in two."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from pipeline.copies.index import FootageIndex
from pipeline.corpus.ledger import ClipRecord
from pipeline.corpus.manifest import Split
from pipeline.corpus.recordings import RecordingNames, recording_of
from pipeline.corpus.snapshot import Snapshot
from pipeline.corpus.splits import pin_allows, split_of


@dataclass(frozen=True)
class SplitChoice:
    split: Split | None  # None: it can go to none
    copy_of: str = ""  # the video that it looks like, if that decided
    conflict: str = ""  # why it can go to none


class SplitChooser:
    """Knows the split of all footage that is stored or has been taken in this build."""

    def __init__(self, corpus: Snapshot, records: Iterable[ClipRecord]) -> None:
        self.names, self.footage = RecordingNames(records), FootageIndex(corpus)

    def choose(self, clips: Sequence[ClipRecord], pin: str, rows: Callable[[], Iterable[pa.Table]]) -> SplitChoice:
        """The split for these clips of one recording, whose stable chunks are `rows()`.

        A name or the same sound proves that footage is the same, and then a conflict leaves it no split.
        Footage that only looks alike, such as another take in the same studio, is joined where the pin allows.
        """
        matches = [match for clip in clips for match in self.names.matches(clip)]
        own = [match for match in matches if match[1] in {clip.video_id for clip in clips}]
        proven = dict(reversed(own or matches))  # rows that are stored keep their split
        alike = self.footage.look_alikes(rows())
        splits = {*proven, *(one.split for one in alike)}
        if len(splits) > 1 or not all(pin_allows(pin, split) for split in splits):
            for one in alike:
                if one.split not in proven and self.footage.shares_sound(one.video_id, rows()):
                    proven[one.split] = one.video_id
        if len(proven) > 1 or not all(pin_allows(pin, split) for split in proven):
            places = " and ".join(f"{video_id} in {split}" for split, video_id in sorted(proven.items()))
            pinned = "" if len(proven) > 1 else f", and it is pinned to {pin}"
            return SplitChoice(None, conflict=f"the same recording as {places}{pinned}")
        allowed = [one for one in alike if pin_allows(pin, one.split) and (not proven or one.split in proven)]
        if allowed and not own:
            return SplitChoice(allowed[0].split, copy_of=allowed[0].video_id)
        return SplitChoice(next(iter(proven), None) or split_of(recording_of(clips[0]), pin))
