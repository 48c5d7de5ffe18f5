"""Choosing a new recording's split, so that no footage lies in two."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.groups import video_groups
from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.recordings import RecordingNames, recording_of
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.splits import pin_allows, split_of


@dataclass(frozen=True)
class SplitChoice:
    """The split that a recording goes to, or the reason why it can go to none."""

    split: Split | None  # None: it can go to none
    copy_of: str = ""  # the video that it looks like, if that decided
    conflict: str = ""  # why it can go to none
    group_id: str = ""


class SplitChooser:
    """Chooses each new recording's split, from the splits of the footage that is stored or already taken."""

    def __init__(self, corpus: Snapshot, records: Iterable[ClipRecord]) -> None:
        self._corpus, self._records = corpus, list(records)
        self.names, self.footage = RecordingNames(self._records), FootageIndex(corpus)
        self._chosen_groups: dict[str, str] = {}  # by video

    def choose(self, clips: Sequence[ClipRecord], pin: str, rows: Callable[[], Iterable[pa.Table]]) -> SplitChoice:
        """Choose the split and the group for these clips of one recording, whose stable chunks are `rows()`.

        A name or the same audio proves that footage is the same, and then a conflict leaves it no split.
        Footage that only looks alike, such as another take in the same studio, is joined where the pin allows.
        """
        matches = [match for clip in clips for match in self.names.matches(clip)]
        own = [match for match in matches if match[1] in {clip.video_id for clip in clips}]
        proven = dict(reversed(own or matches))  # rows that are stored keep their split
        alike = self.footage.look_alikes(rows())
        splits = {*proven, *(one.split for one in alike)}
        if len(splits) > 1 or not all(pin_allows(pin, split) for split in splits):
            for one in alike:
                if one.split not in proven and self.footage.shares_audio(one.video_id, rows()):
                    proven[one.split] = one.video_id
        if len(proven) > 1 or not all(pin_allows(pin, split) for split in proven):
            places = " and ".join(f"{video_id} in {split}" for split, video_id in sorted(proven.items()))
            pinned = "" if len(proven) > 1 else f", and it is pinned to {pin}"
            return SplitChoice(None, conflict=f"the same recording as {places}{pinned}")
        allowed = [one for one in alike if pin_allows(pin, one.split) and (not proven or one.split in proven)]
        copy_of = allowed[0].video_id if allowed and not own else ""
        if joined := next(iter(proven.items()), None) or (allowed and (allowed[0].split, copy_of)):
            split, original = joined
            group_id = self._chosen_groups.get(original) or self._stored_groups.get(original, original)
        else:
            split = split_of(group_id := recording_of(clips[0]), pin)
        self._chosen_groups |= {clip.video_id or "": group_id for clip in clips}
        return SplitChoice(split, copy_of, group_id=group_id)

    @cached_property
    def _stored_groups(self) -> dict[str, str]:
        return video_groups(self._corpus, self._records)
