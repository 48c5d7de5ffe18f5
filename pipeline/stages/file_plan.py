"""What a build has to do about each input file: which video it is, and whether it has been met before."""

import contextlib
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.ledger import DUPLICATE, FORGOTTEN, SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.download.spool import Spool
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.sources.digests import (
    HEAD_BYTES,
    HashedFile,
    hash_file,
    head_digest,
    middle_digest,
    size_in_stamp,
    stamp_of,
)
from avgaze.pipeline.sources.files import InputFile
from avgaze.pipeline.sources.local import CutFootage, parse_cut_name
from avgaze.pipeline.sources.recordings import recording_in_path
from avgaze.pipeline.sources.remote import RemoteError
from avgaze.pipeline.sources.table_rows import speaker_key
from avgaze.pipeline.stages.pins import PINS, UNASKED, Pins, conflict_with_stored
from avgaze.pipeline.stages.tasks import Claim, Clip, VideoTask

_SAME_HEAD_FILES = 8  # bounds the work where many files start alike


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
