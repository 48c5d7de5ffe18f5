"""The writer's side of a build: in input order, decide which chunks go in, and commit them with their outcomes."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from labelers.errors import UserError
from pipeline.build.gather import Gathered
from pipeline.build.journal import Journal, read_note, read_rows
from pipeline.build.picking import CANDIDATE_COLUMNS, Candidate, PoseBin, Taken, candidates_of, pick, spread
from pipeline.build.plan import Errand
from pipeline.corpus.ledger import DONE, ClipRecord, tally, write_ledger_file
from pipeline.corpus.manifest import Split
from pipeline.corpus.outcomes import WORKER_FAULTS
from pipeline.corpus.reading import read_columns
from pipeline.corpus.shards import ShardWriter
from pipeline.corpus.splits import split_of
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
_ALWAYS_OPEN = {FAILED, THROTTLED, "unreadable"}


class Bookkeeper:
    def __init__(
        self, writer: CorpusWriter, records: dict[str, ClipRecord], journal: Journal, jury: Jury, target: int | None
    ) -> None:
        self._writer, self._records, self._journal, self._jury, self._target = writer, records, journal, jury, target
        self._start = writer.snapshot
        self._splits: dict[str, Split] = {r.video_id: r.split for r in records.values() if r.video_id and r.split}
        self._earlier_videos = set(self._splits)
        self._added: dict[str, list[Candidate]] = defaultdict(list)
        self._pending: dict[str, ClipRecord] = {}
        self._pending_bytes = 0
        self._worker_faults: list[list[ClipRecord]] = []  # by video, since a worker last finished a clip
        self._shards = self._new_shards()
        self._pose_counts: Counter[PoseBin] | None = None
        if self._start.manifest.recipe.balance:
            shards = [shard for shard in self._start.manifest.version.shards if not shard.set_aside]
            stored = candidates_of(read_columns(self._start, shards, CANDIDATE_COLUMNS))
            self._pose_counts = Counter(chunk.pose_bin for chunk in stored)
        self.chunks = self._start.manifest.version.chunks
        self.videos_kept_in_their_split = 0

    @property
    def chunks_wanted(self) -> int | None:
        return None if self._target is None else max(0, self._target - self.chunks)

    @property
    def commit_is_due(self) -> bool:
        bulky = self._pending_bytes >= COMMIT_JOURNAL_BYTES
        return bulky or self._shards.chunks >= COMMIT_CHUNKS or len(self._pending) >= COMMIT_CLIPS

    def settle(self, errand: Errand, results: Sequence[Gathered]) -> None:
        self._pending |= {record.key: record for record in errand.verdicts}
        for record in errand.surplus:
            if all(result.record.host and result.record.outcome in _OF_WHOLE_VIDEO for result in results):
                self._record_failure(results[0].record.model_copy(update={"key": record.key, "source": record.source}))
            else:
                self._pending[record.key] = record
        videos = defaultdict(list)
        for result in results:
            if result.entries:
                videos[result.record.video_id or ""].append(result)
            else:
                self._record_failure(result.record)
        for video_id, clips in videos.items():
            self._settle_video(video_id, clips, errand)
        self._pending_bytes += sum(entry.stat().st_size for result in results for entry in result.entries)
        # A clip that failed before is no evidence, so a rerun gets past clips that always fail.
        faults = [r.record for r in results if r.record.outcome in WORKER_FAULTS and r.record.key not in self._records]
        if videos:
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
        self._pending[record.key] = record.model_copy(update=update)

    @cached_property
    def _earlier_chunks(self) -> pa.Table:
        # Of every version: after a rollback, the current one may lack chunks that the corpus still holds.
        shards = [shard for version in self._start.manifest.versions.values() for shard in version.shards]
        return read_columns(self._start, shards, ["video_id", *CANDIDATE_COLUMNS])

    def _stored(self, video_id: str) -> list[Candidate]:
        earlier = []
        if video_id in self._earlier_videos:
            earlier = candidates_of(self._earlier_chunks.filter(pc.field("video_id") == video_id))
        return [*{chunk.chunk_id: chunk for chunk in earlier}.values(), *self._added[video_id]]

    def _settle_video(self, video_id: str, clips: list[Gathered], errand: Errand) -> None:
        stored = self._stored(video_id)
        in_corpus, seen = Taken(stored), Taken()
        offers: list[list[Candidate]] = []  # each clip's stable chunks, less those that an earlier clip offers
        stable = []
        for clip in clips:
            found = [one for entry in clip.entries for one in candidates_of(read_rows(entry, CANDIDATE_COLUMNS))]
            stable.append(len(found))
            offers.append([one for one in found if one not in seen])
            for one in offers[-1]:
                seen.add(one)
        allowed = self._within_quota(list(itertools.chain(*offers)), stored, errand.quota)
        taken = allowed if self.chunks_wanted is None else spread(allowed, self.chunks_wanted)
        split = self._split(video_id, errand.split_pin) if taken or stored else None
        allowed_set, taken_set = set(allowed), set(taken)
        for clip, offer, count in zip(clips, offers, stable, strict=True):
            before = self._records.get(clip.record.key)
            earlier = before.chunks if before else 0
            new = [one for one in offer if one not in in_corpus]
            mine = [one for one in new if one in taken_set]
            in_quota = sum(one in allowed_set for one in new)
            record = self._counted(clip, video_id)
            dropped = Counter(duplicate=count - len(new) - earlier, over_quota=len(new) - in_quota)
            dropped[OVER_TARGET] = in_quota - len(mine)
            record.chunks, record.split = earlier + len(mine), split
            record.windows_dropped = dict(dropped + Counter(record.windows_dropped))
            record.open = bool(new or earlier) and len(taken) < len(allowed)
            record.outcome = DONE if record.chunks else OVER_TARGET if record.open else _main_reason(record, +dropped)
            self._pending[record.key] = record
            if mine and split:
                self._write(clip, mine, split)
        self._added[video_id] += taken
        self.chunks += len(taken)
        if self._pose_counts is not None:
            self._pose_counts.update(chunk.pose_bin for chunk in taken)

    def _within_quota(self, offered: list[Candidate], stored: list[Candidate], quota: int | None) -> list[Candidate]:
        """The new chunks. Those stored are picked over again, so that a target raised in steps gives the same rows."""
        in_corpus = Taken(stored)
        if quota is not None:
            again = [chunk for chunk in offered if chunk in in_corpus]
            counts = self._pose_counts
            counts = None if counts is None else counts - Counter(chunk.pose_bin for chunk in again)
            offered = pick(offered, max(0, quota - len(stored) + len(again)), counts)
        new = [chunk for chunk in offered if chunk not in in_corpus]
        return new if quota is None else spread(new, max(0, quota - len(stored)))

    def _split(self, video_id: str, pin: str) -> Split:
        split = self._splits.setdefault(video_id, split_of(video_id, pin))
        self.videos_kept_in_their_split += pin != "any" and (split == "test") != (pin == "test")
        return split

    def _counted(self, clip: Gathered, video_id: str) -> ClipRecord:
        dropped, spreads, detail = Counter[str](), Counter[int](), ""
        for note in map(read_note, clip.entries):
            dropped.update(note.windows_dropped)
            spreads.update(note.unstable_pose_std)
            detail = note.detail
            self._jury.hear(video_id, note.trial_samples)
        counts = {"windows_dropped": dict(dropped), "unstable_pose_std": dict(spreads), "detail": detail}
        return clip.record.model_copy(update=counts)

    def _write(self, clip: Gathered, chunks: list[Candidate], split: Split) -> None:
        wanted = pc.field("chunk_id").isin([chunk.chunk_id for chunk in chunks])
        for entry in clip.entries:
            self._shards.add(read_rows(entry).filter(wanted), split)


def _holds_work(record: ClipRecord) -> bool:
    return record.open and record.outcome in (DONE, OVER_TARGET)


def _main_reason(record: ClipRecord, writers_reasons: Counter[str]) -> str:
    """Why a clip gave nothing: the writer's reason if it had stable chunks, or else the commonest."""
    reasons = writers_reasons or Counter(record.windows_dropped)
    return min(reasons, key=lambda reason: (-reasons[reason], reason))
