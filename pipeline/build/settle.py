"""The writer's side of a build: in input order, decide which chunks go in, and commit them with their outcomes."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from labelers.errors import UserError
from pipeline.build.errands import Errand
from pipeline.build.file_plan import DUPLICATE
from pipeline.build.gather import CHANGED, Gathered
from pipeline.build.journal import Journal, read_note, read_rows
from pipeline.build.picking import Candidate, candidates_of
from pipeline.build.selection import ClipSelection, select_chunks
from pipeline.build.splitting import SplitChoice, SplitChooser
from pipeline.build.stored import StoredChunks
from pipeline.corpus.ledger import DONE, SPLIT_CONFLICT, ClipRecord, recovered_key, tally, write_ledger_file
from pipeline.corpus.manifest import Split
from pipeline.corpus.outcomes import WORKER_FAULTS
from pipeline.corpus.recordings import recording_of
from pipeline.corpus.shards import ShardWriter
from pipeline.corpus.splits import pin_allows
from pipeline.corpus.writer import CorpusWriter
from pipeline.download.faults import FAILED, NEEDS_ACCOUNT, THROTTLED, UNAVAILABLE
from pipeline.teacher_trial import Jury

NOT_FOUND = "not_found"  # "unavailable" from a host that has yet to give any video
OVER_TARGET = "over_target"

COMMIT_CHUNKS = 2000
COMMIT_CLIPS = 20_000
COMMIT_JOURNAL_BYTES = 2_000_000_000  # under a quota, a long file leaves far more in the journal than in a shard
WORKER_FAULTS_IN_A_ROW = 6  # videos
FACELESS_CLIPS = 30

_OF_WHOLE_VIDEO = {FAILED, THROTTLED, UNAVAILABLE, NEEDS_ACCOUNT}
_FACELESS = {"no_face", "no_face_at_point", "face_lost"}
_ALWAYS_OPEN = {FAILED, THROTTLED, CHANGED, "unreadable"}


class Bookkeeper:
    def __init__(
        self, writer: CorpusWriter, records: dict[str, ClipRecord], journal: Journal, jury: Jury, target: int | None
    ) -> None:
        self._writer, self._records, self._journal, self._jury, self._target = writer, records, journal, jury, target
        self._start = writer.snapshot
        self._splits = SplitChooser(self._start, records.values())
        self._stored = StoredChunks(self._start, records.values())
        self._pending: dict[str, ClipRecord] = {}
        self._pending_bytes = 0
        self._worker_faults: list[list[ClipRecord]] = []  # by video, since a worker last finished a clip
        self._shards = self._new_shards()
        self.chunks = self._start.manifest.version.chunks
        self.split_conflicts = 0  # clips

    @property
    def chunks_wanted(self) -> int | None:
        return None if self._target is None else max(0, self._target - self.chunks)

    @property
    def commit_is_due(self) -> bool:
        bulky = self._pending_bytes >= COMMIT_JOURNAL_BYTES
        return bulky or self._shards.chunks >= COMMIT_CHUNKS or len(self._pending) >= COMMIT_CLIPS

    def settle(self, errand: Errand, results: Sequence[Gathered]) -> None:
        for record in errand.verdicts:
            self._pending[record.key] = self._checked_verdict(record, errand.split_pin)
            self.split_conflicts += self._pending[record.key].outcome == SPLIT_CONFLICT and bool(record.clips)
        for record in errand.surplus:
            if all(result.record.host and result.record.outcome in _OF_WHOLE_VIDEO for result in results):
                self._record_failure(results[0].record.model_copy(update={"key": record.key, "source": record.source}))
            else:
                self._pending[record.key] = record
        recordings = defaultdict(list)
        for result in results:
            if not result.entries:
                self._record_failure(result.record)
                continue
            record, before = result.record, self._records.get(result.record.key)
            record.grew_from = record.grew_from or (before.grew_from if before else "")
            record.grew_from = record.grew_from or self._stored.earlier_state_of(record, _rows([result]))
            self._stored.note_growth(record)
            recordings[recording_of(record)].append(result)
        for recording, clips in recordings.items():
            self._settle_recording(recording, clips, errand)
        self._pending_bytes += sum(entry.stat().st_size for result in results for entry in result.entries)
        # A clip that failed before is no evidence, so a rerun gets past clips that always fail.
        faults = [r.record for r in results if r.record.outcome in WORKER_FAULTS and r.record.key not in self._records]
        if recordings:
            self._worker_faults.clear()
        elif faults:
            self._worker_faults.append(faults)

    def require_sound_workers(self) -> None:
        """Stop, rather than spend a whole list's requests on a fault of this machine."""
        if len(self._worker_faults) < WORKER_FAULTS_IN_A_ROW:
            return
        for record in itertools.chain(*self._worker_faults):
            self._pending[record.key] = self._pending.get(record.key, record).model_copy(update={"open": True})
        raise UserError(
            f"{len(self._worker_faults)} videos in a row failed in the workers, the last as `{record.outcome}`: "
            f"{record.detail.rstrip('.')}. If memory is short, lower --workers; on a slow machine, raise "
            "--stall-seconds. Those clips stay open: run the same command again."
        )

    def require_faces(self) -> None:
        """A new detector or landmarker that finds nothing gives the teacher check nothing to judge."""
        if self.chunks or not self._jury.undecided:
            return
        faceless = [record for record in self._pending.values() if record.outcome in _FACELESS]
        if len(faceless) >= FACELESS_CLIPS:
            raise UserError(
                f"The labelers found no face in {len(faceless)} clips, and none has given a chunk. Check the weights "
                "with `avgaze weights`; --no-teacher-check goes on all the same."
            )

    def excuse(self, video_ids: Iterable[str]) -> None:
        """These videos failed while the host or the network was at fault: it costs them no attempt."""
        video_ids = set(video_ids)
        for record in self._pending.values():
            if record.video_id in video_ids and record.host and record.outcome != UNAVAILABLE:
                record.open, record.attempts = True, max(0, record.attempts - 1)

    def commit(self, proven_host: str | None) -> None:
        self._jury.deliberate()
        if not self._pending:
            return
        manifest = self._writer.snapshot.manifest.model_copy(deep=True)
        if proven_host and proven_host not in manifest.proven_hosts:
            manifest.proven_hosts.append(proven_host)
        for record in self._pending.values():
            if record.outcome == UNAVAILABLE and record.host not in manifest.proven_hosts:
                record.outcome, record.open = NOT_FOUND, True
        manifest.version.shards += self._shards.finish()
        manifest.version.teachers_checked = self._jury.passed
        manifest.ledger.append(write_ledger_file(self._writer.root, self._writer.next_number, self._pending.values()))
        replaced = [self._records[key] for key in self._pending if key in self._records]
        manifest.funnel = tally(manifest.funnel, (r for r in self._pending.values() if r.clips), replaced)
        self._writer.commit(manifest)
        self._splits.footage.committed(self._writer.snapshot)
        self._records |= self._pending
        # The work on a video that the target cut short is kept, so a larger target need not fetch it again.
        self._journal.discard(key for key, record in self._pending.items() if not _holds_work(record))
        self._pending, self._pending_bytes, self._shards = {}, 0, self._new_shards()

    def abandon(self) -> None:
        self._shards.abandon()

    def _new_shards(self) -> ShardWriter:
        return ShardWriter(self._writer.root, self._start.manifest.version.folder, self._writer.next_number)

    def _record_failure(self, record: ClipRecord) -> None:
        before = self._records.get(record.key)
        if before and before.chunks:
            return  # what it gave earlier still stands
        attempts = before.attempts if before and before.host == record.host else 0
        update = {"open": record.outcome in _ALWAYS_OPEN, "attempts": attempts + (record.outcome == FAILED)}
        self._pending[record.key] = record.model_copy(update=update | {"split": before.split if before else None})

    def _checked_verdict(self, record: ClipRecord, pin: str) -> ClipRecord:
        """A file with the bytes of one in a split that its own pin rules out is more than a duplicate.

        Any other duplicate ties the recording that its name gives to the split of its original.
        """
        if record.outcome == DUPLICATE and record.content and record.clips:
            for split, video_id in self._splits.names.of_bytes(record.content):
                if not pin_allows(pin, split):
                    detail = f"the same bytes as {video_id} in {split}, and it is pinned to {pin}"
                    return record.with_outcome(SPLIT_CONFLICT, detail)
                record.split, record.copy_of = split, video_id
                self._splits.names.add(record)
        return record

    def _settle_recording(self, recording: str, clips: list[Gathered], errand: Errand) -> None:
        stored, balance = self._stored.of_recording(recording), self._start.manifest.recipe.balance
        offers = [[one for rows in _rows([clip]) for one in candidates_of(rows)] for clip in clips]
        poses = self._stored.pose_counts_before(recording) if balance else None
        selections = select_chunks(offers, stored, errand.quota, self.chunks_wanted, poses, self._stored.grew_from)
        choice = SplitChoice(None)
        if stored or any(selection.taken for selection in selections):
            choice = self._splits.choose([clip.record for clip in clips], errand.split_pin, lambda: _rows(clips))
        is_cut_short = any(selection.over_target for selection in selections)
        for clip, selection in zip(clips, selections, strict=True):
            record = self._record_of(clip, selection, choice, is_cut_short)
            self._pending[record.key] = record
            self._splits.names.add(record)
            self.split_conflicts += SPLIT_CONFLICT in record.windows_dropped
            if choice.split:
                restored = [one for one in selection.held if self._stored.is_only_in_other_versions(one)]
                self._write(clip, selection.taken, restored, choice.split)
                self._stored.add(recording, selection.taken, restored)
                if balance:
                    self._stored.count_poses(recording, [*selection.taken, *restored])

    def _record_of(
        self, clip: Gathered, selection: ClipSelection, choice: SplitChoice, is_cut_short: bool
    ) -> ClipRecord:
        record, before = self._counted(clip), self._records.get(clip.record.key)
        earlier = before.chunks if before else 0
        earlier += self._claim_recovered(record.video_id or "", len(selection.held) - earlier)
        dropped = Counter({DUPLICATE: selection.repeated + len(selection.held) - earlier})
        unstored = len(selection.taken) + selection.over_quota + selection.over_target
        if choice.conflict:
            dropped[SPLIT_CONFLICT], record.detail = unstored, choice.conflict
            selection = replace(selection, taken=[], over_quota=0, over_target=0)
        dropped.update({"over_quota": selection.over_quota, OVER_TARGET: selection.over_target})
        record.chunks = earlier + len(selection.taken)
        record.split = choice.split or (before.split if before else None)
        record.copy_of = choice.copy_of or (before.copy_of if before else "")
        record.windows_dropped = dict(dropped + Counter(record.windows_dropped))
        record.open = is_cut_short and not choice.conflict and bool(unstored or earlier)
        if not record.outcome:  # it has one if a piece failed
            record.outcome = DONE if record.chunks else OVER_TARGET if record.open else _main_reason(record, +dropped)
        return record

    def _claim_recovered(self, video_id: str, chunks: int) -> int:
        """Take up to this many chunks over from the record that has counted them since a repair. Returns how many."""
        key = recovered_key(video_id)
        if chunks <= 0 or not (holder := self._pending.get(key) or self._records.get(key)):
            return 0
        left = max(0, holder.chunks - chunks)
        self._pending[key] = holder.model_copy(update={"chunks": left, "clips": int(left > 0)})
        return holder.chunks - left

    def _counted(self, clip: Gathered) -> ClipRecord:
        dropped, spreads, detail = Counter(clip.windows_failed), Counter[int](), ""
        for note in map(read_note, clip.entries):
            dropped.update(note.windows_dropped)
            spreads.update(note.unstable_pose_std)
            detail = note.detail
            self._jury.hear(clip.record.video_id or "", note.trial_samples)
        counts = {"windows_dropped": dict(dropped), "unstable_pose_std": dict(spreads)}
        limit = self._start.manifest.version.max_pose_std
        return clip.record.model_copy(update=counts | {"detail": clip.record.detail or detail, "max_pose_std": limit})

    def _write(self, clip: Gathered, new: list[Candidate], restored: list[Candidate], split: Split) -> None:
        """Add the new chunks to the current version, and those of the corpus that it lacks."""
        for rows in _rows([clip]):
            if new or restored:
                self._shards.add(_among(rows, [*new, *restored]), split)
            if new and len(added := _among(rows, new)):
                self._splits.footage.add(added, split)
        self.chunks += len(new) + len(restored)


def _rows(clips: Iterable[Gathered]) -> Iterator[pa.Table]:
    return filter(len, (read_rows(entry) for clip in clips for entry in clip.entries))


def _among(rows: pa.Table, chunks: list[Candidate]) -> pa.Table:
    return rows.filter(pc.field("chunk_id").isin([chunk.chunk_id for chunk in chunks]))


def _holds_work(record: ClipRecord) -> bool:
    return record.open and record.outcome in (DONE, OVER_TARGET)


def _main_reason(record: ClipRecord, writers_reasons: Counter[str]) -> str:
    """Why a clip gave nothing: the writer's reason if it had stable chunks, or else the commonest."""
    reasons = writers_reasons or Counter(record.windows_dropped)
    return min(reasons, key=lambda reason: (-reasons[reason], reason))
