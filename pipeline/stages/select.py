"""The select stage: in input order, decide each clip's outcome, the chunks that it gives, and their split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.columns import with_groups
from avgaze.pipeline.corpus.examples import ClipExample
from avgaze.pipeline.corpus.ledger import CHANGED, DONE, DUPLICATE, SPLIT_CONFLICT, ClipRecord, recovered_key
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.outcomes import NOT_EXAMINED, NOT_SELECTED
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.splits import RecordingNames, group_splits, pin_allows, recording_of, split_of, video_groups
from avgaze.pipeline.download.errors import FAILED, NEEDS_ACCOUNT, THROTTLED, UNAVAILABLE
from avgaze.pipeline.execution.journal import read_rows
from avgaze.pipeline.quality.teacher_check import TeacherCheck
from avgaze.pipeline.sources.table_rows import speaker_key
from avgaze.pipeline.stages.picking import Candidate, ClipSelection, candidates_of, select_chunks
from avgaze.pipeline.stages.stored import StoredChunks
from avgaze.pipeline.stages.tasks import Claim, ClipResult, VideoTask, doubted_chunks
from avgaze.pipeline.takedown.removed_chunks import REMOVED, RemovedChunks

OVER_TARGET = "over_target"

_OF_WHOLE_VIDEO = {FAILED, THROTTLED, UNAVAILABLE, NEEDS_ACCOUNT}
_ALWAYS_OPEN = {FAILED, THROTTLED, CHANGED, "unreadable"}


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


@dataclass(frozen=True)
class SelectedRows:
    """The rows that are taken from one entry of the journal, which may be none."""

    rows: pa.Table
    split: Split | None
    journal_bytes: int


@dataclass(frozen=True)
class SelectedExamples:
    """The examples of one clip's dropped windows, which replace any that it gave before."""

    key: str
    examples: list[ClipExample]


Selected = ClipRecord | SelectedRows | SelectedExamples


class Selector:
    """Selects from each video in turn. Its answers depend on the corpus and the order of videos, never on timing."""

    def __init__(
        self, corpus: Snapshot, records: dict[str, ClipRecord], teacher_check: TeacherCheck, target: int | None
    ) -> None:
        self._start, self._records, self._teacher_check, self._target = corpus, dict(records), teacher_check, target
        self._splits = SplitChooser(corpus, records.values())
        self._stored = StoredChunks(corpus, records.values())
        barred = {REMOVED: corpus.manifest.forgotten, NOT_SELECTED: corpus.manifest.left_out_chunks()}
        self._barred = {reason: RemovedChunks(names) for reason, names in barred.items()}
        self._holders: dict[str, ClipRecord] = {}  # `recovered` records that have changed, and are not yet given out
        self.footage = self._splits.footage
        self.chunks = corpus.manifest.version.chunks
        self.split_conflicts = 0  # clips

    @property
    def chunks_wanted(self) -> int | None:
        """How many more chunks the target needs, or None if there is no target."""
        return None if self._target is None else max(0, self._target - self.chunks)

    def may_need_more(self, ahead: list[VideoTask]) -> bool:
        """Tell whether the target may need a video beyond these. Requests are scarce, so none is made in vain."""
        wanted = self.chunks_wanted
        return wanted is None or sum(task.quota or 1 for task in ahead if task.clips) < wanted

    def select(self, task: VideoTask, results: Sequence[ClipResult]) -> Iterator[Selected]:
        """Yield the records of a task's clips, and the rows that the corpus takes from them."""
        for record in task.verdicts:
            yield (checked := self._checked_verdict(record, task))
            self.split_conflicts += checked.outcome == SPLIT_CONFLICT and bool(checked.clips)
        for record in task.surplus:
            if all(result.record.host and result.record.outcome in _OF_WHOLE_VIDEO for result in results):
                yield from self._failure(
                    results[0].record.model_copy(update={"key": record.key, "source": record.source})
                )
            else:
                yield record
        recordings = defaultdict(list)
        for result in results:
            if not result.entries:
                yield from self._failure(result.record)
                continue
            record, before = result.record, self._records.get(result.record.key)
            record.grew_from = record.grew_from or (before.grew_from if before else "")
            record.grew_from = record.grew_from or self._stored.earlier_state_of(record, _rows([result]))
            self._stored.note_growth(record)
            recordings[recording_of(record)].append(result)
        for recording, clips in recordings.items():
            yield from self._select_recording(recording, clips, task)

    def _failure(self, record: ClipRecord) -> Iterator[ClipRecord]:
        before = self._records.get(record.key)
        if not (before and before.chunks):  # or else what it gave earlier still stands
            attempts = before.attempts if before and before.host == record.host else 0
            update = {"open": record.outcome in _ALWAYS_OPEN, "attempts": attempts + (record.outcome == FAILED)}
            yield record.model_copy(
                update=update | (before.model_dump(include={"split", "moved_from"}) if before else {})
            )

    def _checked_verdict(self, record: ClipRecord, task: VideoTask) -> ClipRecord:
        """Turn a duplicate into a `split_conflict` if its pin or its table rules out the split of its original.

        Any other duplicate ties the recording that its name gives, and its speaker, to the split of its original.
        """
        if record.outcome == DUPLICATE and record.content and record.clips:
            for split, video_id in self._splits.names.of_bytes(record.content):
                if not pin_allows(pin := task.split_pin, split):
                    detail = f"the same bytes as {video_id} in {split}, and it is pinned to {pin}"
                    return self._splits.refused_twin(record, video_id, detail)
                for other, who in self._splits.required([record], task.claim).items():
                    if other != split:
                        detail = f"the same bytes as {video_id} in {split}, and {who} calls for {other}"
                        return self._splits.refused_twin(record, video_id, detail)
                record.split, record.copy_of = split, video_id
                self._splits.names.add(record)
        return record

    def _select_recording(self, recording: str, clips: list[ClipResult], task: VideoTask) -> Iterator[Selected]:
        stored, balance = self._stored.of_recording(recording), self._start.manifest.recipe.balance
        found = [[one for rows in _rows([clip]) for one in candidates_of(rows)] for clip in clips]
        doubted = doubted_chunks(clips) - {one.chunk_id for one in stored}
        voiced = [[one for one in stable if one.chunk_id not in doubted] for stable in found]
        offers = [[one for one in stable if not self._why_barred(one)] for stable in voiced]
        poses = self._stored.pose_counts_before(recording) if balance else None
        selections = select_chunks(offers, stored, task.quota, self.chunks_wanted, poses, self._stored.grew_from)
        choice = SplitChoice(None)
        if stored or any(selection.taken for selection in selections):
            records, pin = [clip.record for clip in clips], task.split_pin
            for before in filter(None, (self._records.get(record.key) for record in records)):
                if before.split and any(pin_allows(pin, old) for old in before.moved_out_of):
                    pin = before.split
            choice = self._splits.choose(records, pin, task.claim, lambda: _rows(clips))
        stopped_at_target = not task.quota and any(clip.windows_unread[NOT_EXAMINED] for clip in clips)
        is_cut_short = stopped_at_target or any(selection.over_target for selection in selections)
        for clip, selection, stable, own in zip(clips, selections, found, voiced, strict=True):
            barred = {"other_voice": len(stable) - len(own), **Counter(filter(None, map(self._why_barred, own)))}
            record = self._record_of(clip, selection, choice, is_cut_short, barred)
            yield record
            yield _examples_of(clip)
            if holder := self._holders.pop(recovered_key(record.video_id or ""), None):
                yield holder
            self._splits.names.add(record)
            self.split_conflicts += SPLIT_CONFLICT in record.windows_dropped
            taken = selection.taken if choice.split else []
            held = selection.held if choice.split else []
            restored = [one for one in held if self._stored.is_only_in_other_versions(one)]
            yield from self._selected_rows(clip, taken, restored, choice)
            self._stored.add(recording, taken, restored)
            self.chunks += len(taken) + len(restored)
            if balance:
                self._stored.count_poses(recording, [*taken, *restored])

    def _why_barred(self, chunk: Candidate) -> str | None:
        grew_from = self._stored.grew_from
        return next((why for why, chunks in self._barred.items() if chunks.covers(chunk.chunk_id, grew_from)), None)

    def _record_of(
        self,
        clip: ClipResult,
        selection: ClipSelection,
        choice: SplitChoice,
        is_cut_short: bool,
        barred: dict[str, int],
    ) -> ClipRecord:
        record, before = self._counted(clip), self._records.get(clip.record.key)
        earlier = before.chunks if before else 0
        earlier += self._claim_recovered(record.video_id or "", len(selection.held) - earlier)
        dropped = Counter({DUPLICATE: selection.repeated + len(selection.held) - earlier} | barred)
        unstored = len(selection.taken) + selection.over_quota + selection.over_target
        if choice.conflict:
            dropped[SPLIT_CONFLICT], record.detail = unstored, choice.conflict
            selection = replace(selection, taken=[], over_quota=0, over_target=0)
        dropped.update({"over_quota": selection.over_quota, OVER_TARGET: selection.over_target})
        record.chunks = earlier + len(selection.taken)
        record.split = choice.split or (before.split if before else None)
        if choice.conflict and before and before.split:
            record.speaker = before.speaker
        is_tie = bool(record.speaker and not record.split)
        record.copy_of = choice.copy_of if is_tie or not choice.conflict else ""
        record.copy_of = record.copy_of or (before.copy_of if before and before.split else "")
        record.moved_from = before.moved_from if before else []
        record.removed_chunks = before.removed_chunks if before else []
        record.windows_dropped = dict(dropped + Counter(record.windows_dropped))
        record.open = is_cut_short and not choice.conflict and bool(unstored or earlier)
        if not record.outcome:  # it has one if a piece failed
            record.outcome = DONE if record.chunks else OVER_TARGET if record.open else _main_reason(record, +dropped)
        return record

    def _claim_recovered(self, video_id: str, chunks: int) -> int:
        """Take up to this many chunks over from the record that has counted them since a repair. Returns how many."""
        key = recovered_key(video_id)
        if chunks <= 0 or not (holder := self._records.get(key)):
            return 0
        left = max(0, holder.chunks - chunks)
        self._records[key] = self._holders[key] = holder.model_copy(update={"chunks": left, "clips": int(left > 0)})
        return holder.chunks - left

    def _counted(self, clip: ClipResult) -> ClipRecord:
        dropped, spreads, detail = Counter(clip.windows_unread), Counter[int](), ""
        for note in clip.notes:
            dropped.update(note.windows_dropped)
            spreads.update(note.unstable_pose_std)
            detail = note.detail
            self._teacher_check.add_samples(clip.record.video_id or "", note.trial_samples)
        counts = {"windows_dropped": dict(dropped), "unstable_pose_std": dict(spreads)}
        limit = self._start.manifest.version.max_pose_std
        return clip.record.model_copy(update=counts | {"detail": clip.record.detail or detail, "max_pose_std": limit})

    def _selected_rows(
        self, clip: ClipResult, new: list[Candidate], restored: list[Candidate], choice: SplitChoice
    ) -> Iterator[SelectedRows]:
        """Yield the new chunks, and those of the corpus that its current version lacks."""
        split, groups = choice.split, {clip.record.video_id or "": clip.record.speaker or choice.group_id}
        for entry in clip.entries:
            rows = _among(read_rows(entry), [*new, *restored])
            yield SelectedRows(with_groups(rows, groups), split, entry.stat().st_size)
            if split and len(added := _among(rows, new)):
                self.footage.add(added, split)


def _examples_of(clip: ClipResult) -> SelectedExamples:
    key, video_id = clip.record.key, clip.record.video_id or ""
    found = (item for note in clip.notes for item in note.examples.items())
    return SelectedExamples(
        key, [ClipExample(key=key, video_id=video_id, reason=why, **dict(one)) for why, one in found]
    )


def _rows(clips: Iterable[ClipResult]) -> Iterator[pa.Table]:
    return filter(len, (read_rows(entry) for clip in clips for entry in clip.entries))


def _among(rows: pa.Table, chunks: list[Candidate]) -> pa.Table:
    if not chunks or not len(rows):
        return rows.slice(0, 0)
    chosen = pc.is_in(rows["chunk_id"], pa.array([chunk.chunk_id for chunk in chunks]))
    return rows if pc.all(chosen).as_py() else rows.filter(chosen)  # a filter copies every JPEG


def _main_reason(record: ClipRecord, selection_reasons: Counter[str]) -> str:
    """Why a clip gave nothing: selection's reason if it had stable chunks, or else the commonest."""
    reasons = selection_reasons or Counter(record.windows_dropped)
    return min(reasons, key=lambda reason: (-reasons[reason], reason))
