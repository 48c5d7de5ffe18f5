"""The commit stage: selected rows and outcomes go to shards, the ledger and a manifest."""

import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable

from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.examples import ClipExample, choose_examples, read_examples, write_examples
from avgaze.pipeline.corpus.ledger import DONE, RECOVERED, ClipRecord, tally, write_ledger_file
from avgaze.pipeline.corpus.outcomes import WORKER_ERRORS
from avgaze.pipeline.corpus.shards import ShardWriter
from avgaze.pipeline.corpus.writer import CorpusWriter
from avgaze.pipeline.download.errors import UNAVAILABLE
from avgaze.pipeline.execution.journal import Journal
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.quality.teacher_check import TeacherCheck
from avgaze.pipeline.stages.select import OVER_TARGET, Selected, SelectedExamples, SelectedRows

NOT_FOUND = "not_found"  # "unavailable" from a host that has yet to give any video

COMMIT_CHUNKS = 2000
COMMIT_CLIPS = 20_000
COMMIT_JOURNAL_BYTES = 2_000_000_000  # under a quota, a long file leaves far more in the journal than in a shard
WORKER_ERRORS_IN_A_ROW = 6  # videos
FACELESS_CLIPS = 30

_FACELESS = {"no_face", "no_face_at_point", "face_lost"}


class Committer:
    """Holds what is selected until a commit is due, and stops a build whose outcomes show a broken machine."""

    def __init__(
        self,
        writer: CorpusWriter,
        records: dict[str, ClipRecord],
        journal: Journal,
        teacher_check: TeacherCheck,
        footage: FootageIndex,
        proven_host: Callable[[], str | None],
        monitor: Monitor,
    ) -> None:
        self._writer, self._records, self._journal, self._monitor = writer, dict(records), journal, monitor
        self._teacher_check, self._footage, self._proven_host = teacher_check, footage, proven_host
        self._pending: dict[str, ClipRecord] = {}
        self._journal_bytes = 0
        self._examples: list[ClipExample] = []  # of the pending clips
        self._extracted: set[str] = set()  # the keys of the pending clips that were extracted
        self._worker_errors: list[list[ClipRecord]] = []  # by video, since a worker last finished a clip
        self._shards = self._new_shards()
        self._clips = Counter[str]()
        self.new_clips = Counter[str]()  # the outcomes of the clips that no earlier run had met

    @property
    def clips(self) -> dict[str, int]:
        """The outcomes that this run has committed, commonest first."""
        return dict(self._clips.most_common())

    @property
    def is_due(self) -> bool:
        """Whether enough chunks, clips or journal bytes are waiting for a commit."""
        is_bulky = self._journal_bytes >= COMMIT_JOURNAL_BYTES
        return is_bulky or self._shards.chunks >= COMMIT_CHUNKS or len(self._pending) >= COMMIT_CLIPS

    def add(self, selected: Iterable[Selected]) -> None:
        """Take in the records, rows and examples of one video."""
        errors, has_worked = [], False
        for item in selected:
            if isinstance(item, SelectedRows):
                self._journal_bytes += item.journal_bytes
                has_worked = True
                if item.split:
                    self._shards.add(item.rows, item.split)
            elif isinstance(item, SelectedExamples):
                self._extracted.add(item.key)
                self._examples = choose_examples([*self._examples, *item.examples])
            else:
                self._pending[item.key] = item
                # A clip that failed before is no evidence, so a rerun gets past clips that always fail.
                errors += [item] * (item.outcome in WORKER_ERRORS and item.key not in self._records)
        if has_worked:
            self._worker_errors.clear()
        elif errors:
            self._worker_errors.append(errors)

    def commit(self) -> None:
        """Commit all that is pending, unless the teacher check has failed."""
        self._teacher_check.validate()
        if self._pending:
            self._monitor.run_task(
                f"commit {self._shards.chunks:,} chunks of {len(self._pending):,} clips", self._write
            )

    def close(self) -> None:
        """Delete the shards that were not committed."""
        self._shards.abandon()

    def require_working_workers(self) -> None:
        """Raise UserError if too many videos in a row have failed in the workers, and leave their clips open.

        Otherwise a whole list's requests would be spent on an error of this machine.
        """
        if len(self._worker_errors) < WORKER_ERRORS_IN_A_ROW:
            return
        for record in itertools.chain(*self._worker_errors):
            self._pending[record.key] = self._pending.get(record.key, record).model_copy(update={"open": True})
        raise UserError(
            f"{len(self._worker_errors)} videos in a row failed in the workers, the last as `{record.outcome}`: "
            f"{record.detail.rstrip('.')}. If memory is short, lower --workers; on a slow machine, raise "
            "--stall-seconds. Those clips stay open: run the same command again."
        )

    def require_faces(self) -> None:
        """Raise UserError if new labelers find no face at all, which gives the teacher check nothing to judge."""
        if self._shards.chunks or self._writer.snapshot.manifest.version.chunks or not self._teacher_check.undecided:
            return
        if (faceless := sum(record.outcome in _FACELESS for record in self._pending.values())) >= FACELESS_CLIPS:
            raise UserError(
                f"The labelers found no face in {faceless} clips, and none has given a chunk. Check the weights "
                "with `avgaze weights`; --no-teacher-check goes on all the same."
            )

    def excuse(self, video_ids: Iterable[str]) -> None:
        """Reopen these videos, which failed while the host or the network was down, and count no attempt."""
        video_ids = set(video_ids)
        for record in self._pending.values():
            if record.video_id in video_ids and record.host and record.outcome != UNAVAILABLE:
                record.open, record.attempts = True, max(0, record.attempts - 1)

    def _write(self) -> None:
        writer, pending = self._writer, self._pending
        manifest = writer.snapshot.manifest.model_copy(deep=True)
        if (host := self._proven_host()) and host not in manifest.proven_hosts:
            manifest.proven_hosts.append(host)
        for record in pending.values():
            if record.outcome == UNAVAILABLE and record.host not in manifest.proven_hosts:
                record.outcome, record.open = NOT_FOUND, True
        manifest.version.shards += self._shards.finish()
        manifest.version.teachers_checked = self._teacher_check.passed
        manifest.ledger.append(write_ledger_file(writer.root, writer.next_number, pending.values()))
        replaced = [self._records[key] for key in pending if key in self._records]
        manifest.funnel = tally(manifest.funnel, (record for record in pending.values() if record.clips), replaced)
        self._write_examples()  # first, since only a clip that is not committed is taken up again after a kill
        writer.commit(manifest)
        self._footage.committed(writer.snapshot)
        for key, record in pending.items():
            if record.clips and record.outcome != RECOVERED and not _has_only_moved(record, self._records.get(key)):
                self._clips[record.outcome] += record.clips
                self.new_clips += Counter({record.outcome: record.clips * (key not in self._records)})
        self._records |= pending
        # The work on a video that the target cut short is kept, so a larger target need not fetch it again.
        self._journal.discard(key for key, r in pending.items() if not (r.open and r.outcome in (DONE, OVER_TARGET)))
        self._pending, self._journal_bytes, self._shards = {}, 0, self._new_shards()

    def _write_examples(self) -> None:
        root = self._writer.root
        stored = read_examples(root, ChainMap(self._pending, self._records))
        kept = [one for one in stored if one.key not in self._extracted]
        write_examples(root, choose_examples([*kept, *self._examples]))
        self._examples, self._extracted = [], set()

    def _new_shards(self) -> ShardWriter:
        return ShardWriter(self._writer.root, self._writer.snapshot.manifest.version.folder, self._writer.next_number)


def _has_only_moved(record: ClipRecord, before: ClipRecord | None) -> bool:
    if not before or (before.place, before.stamp) == (record.place, record.stamp):
        return False
    return before.model_copy(update={"place": record.place, "stamp": record.stamp}) == record
