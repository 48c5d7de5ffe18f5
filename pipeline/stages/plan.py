"""The plan stage: what a build still has to do, one recording at a time and in input order."""

import contextlib
import itertools
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.ledger import DUPLICATE, FORGOTTEN, SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, Version
from avgaze.pipeline.corpus.outcomes import NOT_NEEDED
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.download.errors import FAILED, NEEDS_ACCOUNT
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.settings import BuildJobSettings
from avgaze.pipeline.sources.avspeech import BadRow, ClipList
from avgaze.pipeline.sources.clips import AMBIGUOUS, NOT_IN_FOLDER, WRONG_LENGTH, ClipError, Footage, Segment
from avgaze.pipeline.sources.digests import (
    HEAD_BYTES,
    HashedFile,
    hash_file,
    head_digest,
    middle_digest,
    size_in_stamp,
    stamp_of,
)
from avgaze.pipeline.sources.files import InputFile, place_of
from avgaze.pipeline.sources.local import CutFootage, LocalVideos, parse_cut_name
from avgaze.pipeline.sources.recordings import recording_in_path
from avgaze.pipeline.sources.remote import RemoteError, Spool
from avgaze.pipeline.sources.table import Table
from avgaze.pipeline.sources.table_rows import speaker_key
from avgaze.pipeline.stages.inputs import Input
from avgaze.pipeline.stages.picking import spread
from avgaze.pipeline.stages.pins import PINS, UNASKED, Pins, conflict_with_stored
from avgaze.pipeline.stages.resolve_config import quota_for
from avgaze.pipeline.stages.tasks import Claim, Clip, VideoTask

logger = logging.getLogger(__name__)

_OF_THE_FOLDER = (NOT_IN_FOLDER, AMBIGUOUS, WRONG_LENGTH)  # moving or renaming a file mends these

# About 4 windows in 10 give a chunk, and a second request would cost as much as a whole new video.
_WINDOWS_FETCHED_PER_CHUNK = 6

_SAME_HEAD_FILES = 8  # bounds the work where many files start alike


class Planner:
    """Turns the inputs into tasks, leaving out what the ledger has closed."""

    def __init__(
        self,
        corpus: Snapshot,
        records: dict[str, ClipRecord],
        settings: BuildJobSettings,
        claims: Mapping[str, Claim],
        spool: Spool,
    ) -> None:
        self._manifest, self._settings = corpus.manifest, settings
        self._records = dict(records)  # as the build found them, so that its pace changes nothing
        self._forgotten, self._pins = set(corpus.manifest.forgotten), Pins(corpus)
        self._local = LocalVideos(settings.videos) if settings.videos else None
        self._host = "" if self._local else Host(settings).digest
        self._files = FilePlanner(self._records, self._forgotten, self._pins, self._is_open, claims, spool)
        self._planned: set[str] = set()
        self._absent = 0

    def tasks(self, inputs: Sequence[Input]) -> Iterator[VideoTask]:
        """Yield a task for each recording of the inputs, in input order."""
        for one in inputs:
            pin, content = self._manifest.input_splits[one.place], one.content
            if isinstance(content, ClipList):
                tasks = self._rows(one, content, pin)
            else:
                tasks = self._table(one, one.table, pin) if one.table else self._files.tasks(content, pin)
            for task in tasks:
                task.quota = quota_for(self._manifest.recipe, one)
                task.share /= len(inputs)
                if one.is_list and not self._local:
                    self._leave_out_surplus(task)
                yield task

    def _is_open(self, key: str) -> bool:
        record, settings = self._records.get(key), self._settings
        if record is None or (record.host and record.host != self._host):
            return True  # what one host lacks, another may have
        if record.outcome in _OF_THE_FOLDER:
            return True
        if record.outcome == NEEDS_ACCOUNT and record.host not in self._manifest.proven_hosts:
            return True  # the host may have refused every video
        is_given_up = record.outcome == FAILED and record.attempts >= settings.max_attempts
        return may_have_work(record, settings, self._manifest.version) and (not is_given_up or FAILED in settings.retry)

    def _table(self, one: Input, table: Table, input_pin: str) -> Iterator[VideoTask]:
        yield VideoTask(verdicts=self._bad_rows(one, table.bad_rows))
        yield from self._files.tasks(table.files, input_pin, one.place)
        places = {place_of(where) + row.part for row, where in table.rows}
        earlier = (r for r in self._records.values() if r.table == one.place and r.outcome != FORGOTTEN)
        gone = [record for record in earlier if record.place not in places and not self._files.is_planned(record.key)]
        if kept := [record for record in gone if record.chunks]:
            logger.warning(
                f"{one.name} no longer has {len(kept):,} rows that gave chunks, such as one for {kept[0].source}. "
                "A build never removes any: `avgaze forget` removes a video, and `avgaze export --where` selects."
            )
        gone = [record for record in gone if not (record.chunks or record.split or record.is_tie)]
        yield VideoTask(verdicts=[record.model_copy(update={"clips": 0}) for record in gone])

    def _rows(self, one: Input, rows: ClipList, input_pin: str) -> Iterator[VideoTask]:
        yield VideoTask(verdicts=self._bad_rows(one, rows.bad_rows))
        self._absent = 0
        if self._local:  # walking through millions of rows that have no file would take a minute
            known = self._local.video_ids | {r.video_id for r in self._records.values() if r.video_id}
            if name := self._local.misnamed(rows.video_ids):
                logger.warning(
                    f"{name} under --videos has a listed ID in its path, but no row can find it. "
                    "Name a whole video ID.mp4, and a cut ID_start_end.mp4 with its times in seconds."
                )
            listed, rows = rows.rows, rows.among(known)
            self._absent = listed - rows.rows
        for segments in rows.videos(self._manifest.recipe.seed):
            task, repeats = VideoTask(split_pin=input_pin, share=1 / rows.video_count), Counter[str]()
            for segment in segments:
                # Three decimals, so that a list is the same list after a spreadsheet has rounded it.
                numbers = segment.start_seconds, segment.end_seconds, *segment.point_xy
                name = "{}:{:.3f}:{:.3f}:{:.3f}:{:.3f}".format(segment.video_id, *(round(n, 6) for n in numbers))
                key = f"{name}#{repeats[name]}" if repeats[name] else name
                repeats[name] += 1
                row = ClipRecord(
                    key=key, source=f"{one.name} line {segment.line}", outcome="", video_id=segment.video_id
                )
                if conflict := conflict_with_stored(row, self._records.get(key), input_pin):
                    task.verdicts += [conflict] * (conflict.key not in self._records)
                elif key not in self._planned and self._is_open(key):
                    self._add_row(task, row, segment, segments, is_repeat=key != name)
            yield task
        # One record for them all: a folder may hold a thousandth of a list of millions.
        key = f"{NOT_IN_FOLDER}:{one.place}"
        if self._absent != (self._records[key].clips if key in self._records else 0):
            detail = "no ID.ext or ID_start_end.ext under --videos"
            absent = ClipRecord(key=key, source=one.name, outcome=NOT_IN_FOLDER, detail=detail, clips=self._absent)
            yield VideoTask(verdicts=[absent])

    def _add_row(
        self, task: VideoTask, record: ClipRecord, segment: Segment, rows: Sequence[Segment], is_repeat: bool
    ) -> None:
        key = record.key
        try:
            footage = self._local.find(segment, rows) if self._local else None
        except ClipError as error:
            before = self._records.get(key)
            if error.outcome == NOT_IN_FOLDER:
                self._absent += not before
            elif segment.video_id not in self._forgotten and not (before and before.chunks):
                task.verdicts.append(record.with_outcome(error.outcome, error.detail, open=True))
            return
        before, pin = self._records.get(key), self._pins.of(segment.video_id)
        if pin and task.split_pin in PINS and pin != task.split_pin:
            if not before:  # left open for the input whose pin came first
                task.verdicts.append(record.with_outcome(SPLIT_CONFLICT, f"it was pinned to {pin} first", open=True))
            return
        self._planned.add(key)
        hashed = _hashed(footage.path, task) if footage else None
        record.file_digest = hashed.digest if hashed else ""
        if {segment.video_id, record.file_digest} & self._forgotten:
            task.verdicts.append(record.with_outcome(FORGOTTEN))
        elif is_repeat:
            task.verdicts.append(record.with_outcome(DUPLICATE, "the list has this row twice"))
        else:
            task.clips.append(Clip(record, footage, segment, hashed))
            task.failed_before |= bool(before and before.host)
            pin = pin or (self._pins.of_file(footage.path) if footage else None)
            if pin and task.split_pin not in PINS:
                task.split_pin = pin

    def _bad_rows(self, one: Input, rows: list[BadRow]) -> list[ClipRecord]:
        now = {}
        for row in rows:
            key = f"bad_row:{one.name}:{row.line}:{short_digest(row.text)}"
            # A table's row may hold a URL with its secrets.
            source, detail = f"{one.name} line {row.line}", row.problem if one.table else f"{row.problem}: {row.text}"
            now[key] = ClipRecord(key=key, source=source, outcome="bad_row", detail=detail, place=one.place)
        before = [r for r in self._records.values() if r.outcome == "bad_row" and r.place == one.place]
        fixed = [record.model_copy(update={"clips": 0}) for record in before if record.key not in now]
        return fixed + [record for key, record in now.items() if key not in self._records]

    def _leave_out_surplus(self, task: VideoTask) -> None:
        """Fetch only as many of a video's rows as its quota needs, spread over the video."""
        # Rows that were fetched before, or that --retry reopens, are taken up as they are.
        before = [self._records.get(clip.record.key) for clip in task.clips]
        fresh = [c for c, r in zip(task.clips, before, strict=True) if not r or r.host or r.outcome == SPLIT_CONFLICT]
        if not task.quota or not fresh:
            return
        wanted_seconds = (
            task.quota
            * _WINDOWS_FETCHED_PER_CHUNK
            * self._manifest.recipe.shape.seconds
            * (1 + self._manifest.recipe.balance)
        )
        lengths = [clip.segment.end_seconds - clip.segment.start_seconds for clip in fresh if clip.segment]
        choices = (spread(range(len(fresh)), count) for count in range(min(3, len(fresh)), len(fresh) + 1))
        chosen = next((choice for choice in choices if sum(lengths[at] for at in choice) >= wanted_seconds), None)
        surplus = {clip.record.key for at, clip in enumerate(fresh) if chosen and at not in chosen}
        task.surplus = [clip.record.with_outcome(NOT_NEEDED) for clip in fresh if clip.record.key in surplus]
        task.clips = [clip for clip in task.clips if clip.record.key not in surplus]


def may_have_work(record: ClipRecord, settings: BuildJobSettings, version: Version) -> bool:
    """Tell whether the clip is open, is to be retried, or was built under a stricter limit than this version's."""
    return record.open or record.outcome in settings.retry or _dropped_stable_windows(record, version.max_pose_std)


def _dropped_stable_windows(record: ClipRecord, max_pose_std: float) -> bool:
    """Whether the clip was built under a stricter limit, which dropped windows that this one may keep."""
    if not record.unstable_pose_std or record.outcome == SPLIT_CONFLICT:
        return False
    lowest_bin, limit_in_bins = min(record.unstable_pose_std), round(max_pose_std / POSE_STD_BIN, 6)
    if record.max_pose_std is None:  # version 0.1.0 did not record it
        return lowest_bin + 1 <= limit_in_bins
    return record.max_pose_std < max_pose_std and lowest_bin < limit_in_bins


def _hashed(path: Path, task: VideoTask) -> HashedFile | None:
    """The file's digest, worked out once for all the rows that it serves."""
    if known := next((clip.hashed for clip in task.clips if clip.hashed and clip.hashed.path == path), None):
        return known
    with contextlib.suppress(OSError):  # opening it as a video will name the cause
        return hash_file(path)
    return None


@dataclass(frozen=True)
class _ReadFile:
    """A file as it was read, once for all the rows that name it."""

    path: Path  # on this machine
    record: ClipRecord  # without a key; it has an outcome only if the file could not be fetched
    hashed: HashedFile | None


class FilePlanner:
    """Turns input files into tasks. It knows a file by its bytes, so a renamed, copied or grown one is not new."""

    def __init__(
        self,
        records: dict[str, ClipRecord],
        forgotten: set[str],
        pins: Pins,
        is_open: Callable[[str], bool],
        claims: Mapping[str, Claim],
        spool: Spool,
    ) -> None:
        self._records, self._forgotten, self._pins, self._has_work = records, forgotten, pins, is_open
        self._claims, self._spool = claims, spool
        self._by_place = {record.place: record for record in records.values() if record.stamp}
        self._originals = {_footage(r): r for r in records.values() if r.content and r.stamp and not _is_repeat(r)}
        self._by_head: dict[str, deque[ClipRecord]] = defaultdict(lambda: deque(maxlen=_SAME_HEAD_FILES))
        for record in records.values():
            if record.head and (record.chunks or record.content in forgotten):
                self._note_head(record)
        self._planned: set[str] = set()
        self._places_planned: set[str] = set()
        # The keys of rows that were left out, and whose tables now say otherwise, or whose obstacle is forgotten.
        freed = {speaker_key(r.speaker) for r in records.values() if r.is_tie and r.copy_of in forgotten}
        conflicts = (record for record in records.values() if record.outcome == SPLIT_CONFLICT)
        self._restated = {record.key for record in conflicts if speaker_key(record.speaker) in freed}
        self._read: dict[str, _ReadFile] = {}  # by place, for the task in hand

    def tasks(self, files: list[InputFile], input_pin: str, table: str = "") -> Iterator[VideoTask]:
        """Yield one task a recording, in the order of each one's first file. `table` is the place of their table."""
        total_bytes = sum(file.size_bytes + 1 for file in files)
        recordings: dict[str, list[InputFile]] = defaultdict(list)
        for file in files:
            recordings[file.recording].append(file)
        for recording, pieces in recordings.items():
            claim, share = self._claims.get(recording, Claim()), sum(f.size_bytes + 1 for f in pieces) / total_bytes
            task = VideoTask(split_pin=UNASKED if claim.is_stated else input_pin, claim=claim, share=share)
            said = sorted({f"{file.row.speaker}:{file.row.split}" for file in pieces if file.row})
            stated = short_digest(str([said, sorted(claim.splits) * claim.is_stated])) if table else ""
            for file in pieces:
                self._add_file(task, file, {"table": table, "stated": stated} if table else {})
            needed = {clip.footage.path for clip in task.clips if clip.footage}
            self._spool.release({read.path for read in self._read.values()} - needed)
            self._read.clear()
            yield task

    def is_planned(self, key: str) -> bool:
        """Tell whether a file of this build has been found to be the clip with this key."""
        return key in self._planned

    def _add_file(self, task: VideoTask, file: InputFile, of_table: dict[str, str]) -> None:
        place = file.clip_place
        if place in self._places_planned:
            return
        self._places_planned.add(place)
        before = self._by_place.get(place)
        if before and before.outcome == SPLIT_CONFLICT and before.stated != of_table.get("stated", before.stated):
            self._restated.add(before.key)
        if before and before.stamp == file.stamp and before.content and self._is_settled(before):
            self._planned.add(before.key)
            return
        read = self._read[file.place] = self._read.get(file.place) or self._identify(file, before)
        speaker = file.row.speaker if file.row else ""
        record = read.record.model_copy(update={"place": place, "source": file.source, "speaker": speaker} | of_table)
        same = before and before.content == record.content and before.key not in self._planned
        record.key = before.key if before and same else self._unplanned(f"{record.content}:{file.source}{record.part}")
        if (
            before
            and not same
            and not before.chunks
            and before.outcome != FORGOTTEN
            and before.key not in self._planned
        ):
            task.verdicts.append(before.model_copy(update={"clips": 0}))  # the file has been fixed or replaced
            self._originals.pop(_footage(before), None)
        if conflict := conflict_with_stored(record, self._records.get(record.key), task.split_pin):
            task.verdicts += [conflict] * (conflict.key not in self._records)
            return
        if (unfinished := self._unfinished_original(record)) and unfinished.key != record.key:
            # The file was renamed, or its twin removed, while work on it was left. It takes that work over.
            if record.key in self._records:
                task.verdicts.append(self._records[record.key].model_copy(update={"clips": 0}))
            record.key = unfinished.key
        self._planned.add(record.key)
        stored = self._records.get(record.key)
        if stored and not self._is_open(record.key) and not self._has_lost_original(stored):
            if stored.stamp != record.stamp or stored.place != place:
                task.verdicts.append(stored.model_copy(update={"place": place, "stamp": record.stamp} | of_table))
        else:
            record.speaker = speaker or (stored.speaker if stored and stored.split else "")
            self._add_open_file(task, file, record, read)

    def _add_open_file(self, task: VideoTask, file: InputFile, record: ClipRecord, read: _ReadFile) -> None:
        pin = self._pins.of_input(file) or (self._pins.of_file(read.path) if file.remote and read.hashed else None)
        stored = self._records.get(record.key)
        if {record.content, record.grew_from, record.recording, file.path.stem} & self._forgotten:
            task.verdicts.append(record.with_outcome(FORGOTTEN).model_copy(update={"speaker": ""}))
        elif record.outcome:
            task.verdicts.append(record)
        elif pin and task.split_pin in PINS and pin != task.split_pin:
            if not stored:  # left open for the input whose pin came first
                task.verdicts.append(record.with_outcome(SPLIT_CONFLICT, f"it was pinned to {pin} first", open=True))
            self._planned.discard(record.key)
        elif record.content and (original := self._originals.setdefault(_footage(record), record)).key != record.key:
            task.verdicts.append(record.with_outcome(DUPLICATE, f"the same bytes as {original.source}"))
        else:
            task.split_pin = pin or task.split_pin
            record.video_id, footage = record.content, Footage(read.path, file.source)
            if cut := parse_cut_name(file.path):
                record.video_id, start, end = cut
                footage = CutFootage(read.path, file.source, start, expected_seconds=end - start)
            task.clips.append(Clip(record, footage, hashed=read.hashed, row=file.row))
            if record.head:
                self._note_head(record)

    def _note_head(self, record: ClipRecord) -> None:
        if all(one.content != record.content for one in self._by_head[record.head]):
            self._by_head[record.head].append(record)

    def _identify(self, file: InputFile, before: ClipRecord | None) -> _ReadFile:
        """Fetch the file if it is remote, make its record, and find the earlier file that it grew from, if any."""
        record = ClipRecord(key="", source=file.source, outcome="", stamp=file.stamp)
        record.recording = recording_in_path(file.path)
        try:
            path = self._spool.fetch(file.remote, file.source) if file.remote else file.path
        except RemoteError as error:
            detail = str(error).replace(str(file.remote), file.source)
            return _ReadFile(file.path, record.with_outcome("unreadable", detail, open=True), None)
        if path.stat().st_size if file.remote else file.size_bytes:
            with contextlib.suppress(OSError):  # opening it as a video will name the cause
                record.head = head_digest(path)
                earlier = [*self._by_head.get(record.head, ()), *filter(None, [before])]
                sizes = [size_in_stamp(one.stamp) for one in earlier]
                hashed = hash_file(path, {size for size in sizes if size >= HEAD_BYTES})
                record.content, record.stamp = hashed.digest, file.stamp if file.remote else stamp_of(hashed.stat)
                record.middle = middle_digest(path, hashed.stat.st_size)
                for one, size in zip(earlier, sizes, strict=True):
                    is_its_own_video = one.video_id == one.content or one.content in self._forgotten
                    is_prefix = hashed.prefix_digests.get(size) == one.content
                    is_rewritten = one.file_place == file.place and one.middle and one.content != record.content
                    if is_its_own_video and (is_prefix or (is_rewritten and middle_digest(path, size) == one.middle)):
                        record.grew_from = record.grew_from or one.grew_from or one.content
                return _ReadFile(path, record, hashed)
        return _ReadFile(path, record, None)

    def _is_open(self, key: str) -> bool:
        return key in self._restated or self._has_work(key)

    def _is_settled(self, record: ClipRecord) -> bool:
        """Whether an unchanged file with this record needs nothing, not even hashing."""
        is_closed = record.key not in self._planned and not self._is_open(record.key)
        return is_closed and not self._unfinished_original(record) and not self._has_lost_original(record)

    def _unfinished_original(self, record: ClipRecord) -> ClipRecord | None:
        """The open record of the same bytes, if no earlier file of this build has taken it up."""
        original = self._originals.get(_footage(record))
        return original if original and original.key not in self._planned and self._is_open(original.key) else None

    def _has_lost_original(self, record: ClipRecord) -> bool:
        return _is_repeat(record) and _footage(record) not in self._originals

    def _unplanned(self, key: str) -> str:
        """Make the key unique in this build: two inputs may hold the same name and bytes, and each gets an outcome."""
        return next(k for n in itertools.count() if (k := f"{key}#{n}" if n else key) not in self._planned)


def _footage(record: ClipRecord) -> str:
    """What two clips share if they are the same part of the same bytes."""
    return record.content + record.part


def _is_repeat(record: ClipRecord) -> bool:
    """Whether the file was passed over for having another's bytes."""
    return record.video_id is None and record.outcome in (DUPLICATE, SPLIT_CONFLICT)
