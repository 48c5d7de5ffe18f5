"""Choosing a new recording's split, so that no footage and no speaker lies in two."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.groups import group_splits, video_groups
from avgaze.pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.recordings import RecordingNames, recording_of
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.splits import pin_allows, split_of
from avgaze.pipeline.sources.table_rows import speaker_key
from avgaze.pipeline.stages.tasks import Claim


@dataclass(frozen=True)
class SplitChoice:
    """The split that a recording goes to, or the reason why it can go to none."""

    split: Split | None  # None: it can go to none
    copy_of: str = ""  # the video that it looks like, if that decided; in a conflict, only one with no speaker
    conflict: str = ""  # why it can go to none
    group_id: str = ""  # of the clips that have no speaker


class SplitChooser:
    """Chooses each new recording's split, from the splits of the footage that is stored or already taken."""

    def __init__(self, corpus: Snapshot, records: Iterable[ClipRecord]) -> None:
        self._corpus, self._records = corpus, list(records)
        self.names, self.footage = RecordingNames(self._records), FootageIndex(corpus)
        self._chosen_groups: dict[str, str] = {}  # by video
        self._with_speakers = {record.video_id for record in self._records if record.speaker and record.chunks}
        self._chosen_splits: dict[str, Split] = {}  # by folded `group_id`
        self._tied_splits: dict[str, Split] = {}  # by a claim's tie

    def required(self, clips: Sequence[ClipRecord], claim: Claim) -> dict[Split, str]:
        """Find the splits that tables and speakers call for, each with who does. Two are a conflict."""
        found = dict(claim.splits)
        for speaker in (clip.speaker for clip in clips if clip.speaker):
            # The rows count as well as the ledger, which a repair may have had to write anew.
            key, splits = speaker_key(speaker), [split for split, _ in self.names.of_speaker(speaker)]
            for split in filter(None, [*splits, self._stored_splits.get(key), self._chosen_splits.get(key)]):
                found.setdefault(split, f"speaker {speaker}")
        for split, _ in self.names.of_speaker(name := recording_of(clips[0])):  # they would share a `group_id`
            found.setdefault(split, f"speaker {name}")
        return found or (
            {self._tied_splits[claim.tie]: f"speaker {claim.tie}"} if claim.tie in self._tied_splits else {}
        )

    def choose(
        self, clips: Sequence[ClipRecord], pin: str, claim: Claim, rows: Callable[[], Iterable[pa.Table]]
    ) -> SplitChoice:
        """Choose the split and the group for these clips of one recording, whose stable chunks are `rows()`.

        A name or the same audio proves that footage is the same, and then a conflict leaves it no split.
        Footage that only looks alike, such as another take in the same studio, is joined where the pin allows.
        """
        matches = [match for clip in clips for match in self.names.matches(clip)]
        own = [match for match in matches if match[1] in {clip.video_id for clip in clips}]
        proven = dict(reversed(own or matches))  # rows that are stored keep their split
        required = self.required(clips, claim)
        alike = self.footage.look_alikes(rows())
        splits = {*proven, *required, *(one.split for one in alike)}
        if len(splits) > 1 or not all(pin_allows(pin, split) for split in splits):
            for one in alike:
                if one.split not in proven and self.footage.shares_audio(one.video_id, rows()):
                    proven[one.split] = one.video_id
        unnamed = next((video_id for video_id in proven.values() if video_id not in self._with_speakers), "")
        if len(proven) > 1 or not all(pin_allows(pin, split) for split in proven):
            places = " and ".join(f"{video_id} in {split}" for split, video_id in sorted(proven.items()))
            pinned = "" if len(proven) > 1 else f", and it is pinned to {pin}"
            return SplitChoice(None, unnamed, conflict=f"the same recording as {places}{pinned}")
        if len(fixed := {*proven, *required}) > 1 or not all(pin_allows(pin, split) for split in fixed):
            causes = [f"{who} calls for {split}" for split, who in required.items()]
            causes += [f"it is the same recording as {video_id} in {split}" for split, video_id in proven.items()]
            causes += [f"it is pinned to {pin}"] * (len(fixed) == 1)
            return SplitChoice(None, unnamed, conflict=", and ".join(causes))
        allowed = [one for one in alike if pin_allows(pin, one.split) and (not fixed or one.split in fixed)]
        copy_of, group_id = allowed[0].video_id if allowed and not own else "", recording_of(clips[0])
        self._with_speakers |= {clip.video_id for clip in clips if clip.speaker}
        speakers = {clip.speaker for clip in clips}
        if joined := next(iter(proven.items()), None) or (allowed and (allowed[0].split, copy_of)):
            split, original = joined
            # A copy is its original's speaker's. A look-alike, or another part of the video, may be someone else's.
            if original not in self._with_speakers or (not own and self._is_copy(original, proven, rows)):
                group_id = self._chosen_groups.get(original) or self._stored_groups.get(original, original)
        else:
            drawn_by = claim.tie or speaker_key(max(speakers)) or group_id
            split = min(required) if required else split_of(drawn_by, pin)
        shared = (min(speakers) if len(speakers) == 1 else "") or group_id
        self._chosen_groups |= {clip.video_id or "": shared for clip in clips}
        self._chosen_splits[speaker_key(group_id)] = split
        if claim.tie:
            self._tied_splits.setdefault(claim.tie, split)
        return SplitChoice(split, copy_of, group_id=group_id)

    def refused_twin(self, record: ClipRecord, original: str, conflict: str) -> ClipRecord:
        """Return the record of a file that cannot join the video with its bytes, tied to it if that names nobody."""
        record = record.with_outcome(SPLIT_CONFLICT, conflict)
        record.copy_of = original if record.speaker and original not in self._with_speakers else ""
        self.names.add(record)
        return record

    def _is_copy(self, original: str, proven: dict[Split, str], rows: Callable[[], Iterable[pa.Table]]) -> bool:
        return original in proven.values() or self.footage.shares_audio(original, rows())

    @cached_property
    def _stored_splits(self) -> dict[str, Split]:
        return {speaker_key(group_id): split for group_id, split in group_splits(self._corpus).items()}

    @cached_property
    def _stored_groups(self) -> dict[str, str]:
        return video_groups(self._corpus, self._records)
