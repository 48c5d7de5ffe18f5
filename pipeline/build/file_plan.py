"""What a build has to do about each input file: which video it is, and whether it has been met before."""

import contextlib
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from pipeline.build.errands import Clip, Errand
from pipeline.build.pins import PINS, Pins, conflict_with_stored
from pipeline.corpus.ledger import FORGOTTEN, SPLIT_CONFLICT, ClipRecord
from pipeline.sources.clips import Footage
from pipeline.sources.digests import (
    HEAD_BYTES,
    HashedFile,
    hash_file,
    head_digest,
    middle_digest,
    size_in_stamp,
    stamp_of,
)
from pipeline.sources.files import InputFile, place_of
from pipeline.sources.local import CutFootage, parse_cut_name
from pipeline.sources.recordings import recording_in_path

DUPLICATE = "duplicate"

_SAME_HEAD_FILES = 8  # bounds the work where many files start alike


class FilePlanner:
    def __init__(
        self, records: dict[str, ClipRecord], forgotten: set[str], pins: Pins, is_open: Callable[[str], bool]
    ) -> None:
        self._records, self._forgotten, self._pins, self._is_open = records, forgotten, pins, is_open
        self._by_place = {record.place: record for record in records.values() if record.stamp}
        self._originals = {r.content: r for r in records.values() if r.content and r.stamp and not _is_repeat(r)}
        self._by_head: dict[str, deque[ClipRecord]] = defaultdict(lambda: deque(maxlen=_SAME_HEAD_FILES))
        for record in records.values():
            if record.head and (record.chunks or record.content in forgotten):
                self._by_head[record.head].append(record)
        self._planned: set[str] = set()
        self._places_planned: set[str] = set()

    def errands(self, files: list[InputFile], input_pin: str) -> Iterator[Errand]:
        """One errand a recording, in the order of each one's first file."""
        total_bytes = sum(file.size_bytes + 1 for file in files)
        recordings: dict[object, list[InputFile]] = defaultdict(list)
        for file in files:
            recordings[recording_in_path(file.path) or file].append(file)
        for pieces in recordings.values():
            errand = Errand(split_pin=input_pin, share=sum(file.size_bytes + 1 for file in pieces) / total_bytes)
            for file in pieces:
                self._add_file(errand, file)
            yield errand

    def _add_file(self, errand: Errand, file: InputFile) -> None:
        place = place_of(file.path)
        if place in self._places_planned:
            return
        self._places_planned.add(place)
        before = self._by_place.get(place)
        if before and before.stamp == file.stamp and before.content and self._is_settled(before):
            self._planned.add(before.key)
            return
        record, hashed = self._identify(file, place, before)
        same = before and before.content == record.content and before.key not in self._planned
        record.key = before.key if before and same else self._unplanned(f"{record.content}:{file.source}")
        if (
            before
            and not same
            and not before.chunks
            and before.outcome != FORGOTTEN
            and before.key not in self._planned
        ):
            errand.verdicts.append(before.model_copy(update={"clips": 0}))  # the file has been mended or replaced
            self._originals.pop(before.content, None)
        if conflict := conflict_with_stored(record, self._records.get(record.key), errand.split_pin):
            errand.verdicts += [conflict] * (conflict.key not in self._records)
            return
        if (unfinished := self._unfinished_original(record)) and unfinished.key != record.key:
            # The file was renamed, or its twin removed, while work on it was left. It takes that work over.
            if record.key in self._records:
                errand.verdicts.append(self._records[record.key].model_copy(update={"clips": 0}))
            record.key = unfinished.key
        self._planned.add(record.key)
        stored = self._records.get(record.key)
        if stored and not self._is_open(record.key) and not self._has_lost_original(stored):
            if stored.stamp != record.stamp or stored.place != place:
                errand.verdicts.append(stored.model_copy(update={"place": place, "stamp": record.stamp}))
        else:
            self._add_open_file(errand, file, record, hashed)

    def _add_open_file(self, errand: Errand, file: InputFile, record: ClipRecord, hashed: HashedFile | None) -> None:
        pin, stored = self._pins.of_file(file.path), self._records.get(record.key)
        if {record.content, record.grew_from, record.recording, file.path.stem} & self._forgotten:
            errand.verdicts.append(record.with_outcome(FORGOTTEN))
        elif pin and errand.split_pin in PINS and pin != errand.split_pin:
            if not stored:  # left open for the input whose pin came first
                errand.verdicts.append(record.with_outcome(SPLIT_CONFLICT, f"it was pinned to {pin} first", open=True))
            self._planned.discard(record.key)
        elif record.content and (original := self._originals.setdefault(record.content, record)).key != record.key:
            errand.verdicts.append(record.with_outcome(DUPLICATE, f"the same bytes as {original.source}"))
        else:
            errand.split_pin = pin or errand.split_pin
            record.video_id, footage = record.content, Footage(file.path, file.source)
            if cut := parse_cut_name(file.path):
                record.video_id, start, end = cut
                footage = CutFootage(file.path, file.source, start, expected_seconds=end - start)
            errand.clips.append(Clip(record, footage, hashed=hashed))
            if record.head:
                self._by_head[record.head].append(record)

    def _identify(self, file: InputFile, place: str, before: ClipRecord | None) -> tuple[ClipRecord, HashedFile | None]:
        """The file's record, still without a key. Finds the earlier file, if any, of which it is the continuation."""
        record = ClipRecord(key="", source=file.source, outcome="", place=place, stamp=file.stamp)
        record.recording = recording_in_path(file.path)
        if file.size_bytes:
            with contextlib.suppress(OSError):  # opening it as a video will name the cause
                record.head = head_digest(file.path)
                earlier = [*self._by_head.get(record.head, ()), *filter(None, [before])]
                sizes = [size_in_stamp(one.stamp) for one in earlier]
                hashed = hash_file(file.path, {size for size in sizes if size >= HEAD_BYTES})
                record.content, record.stamp = hashed.digest, stamp_of(hashed.stat)
                record.middle = middle_digest(file.path, hashed.stat.st_size)
                for one, size in zip(earlier, sizes, strict=True):
                    is_its_own_video = one.video_id == one.content or one.content in self._forgotten
                    is_prefix = hashed.prefix_digests.get(size) == one.content
                    is_rewritten = one.place == place and one.middle and one.content != record.content
                    if is_its_own_video and (
                        is_prefix or (is_rewritten and middle_digest(file.path, size) == one.middle)
                    ):
                        record.grew_from = record.grew_from or one.grew_from or one.content
                return record, hashed
        return record, None

    def _is_settled(self, record: ClipRecord) -> bool:
        """Whether an unchanged file with this record needs nothing, not even hashing."""
        is_closed = record.key not in self._planned and not self._is_open(record.key)
        return is_closed and not self._unfinished_original(record) and not self._has_lost_original(record)

    def _unfinished_original(self, record: ClipRecord) -> ClipRecord | None:
        """The open record of the same bytes, if no earlier file of this build has taken it up."""
        original = self._originals.get(record.content)
        return original if original and original.key not in self._planned and self._is_open(original.key) else None

    def _has_lost_original(self, record: ClipRecord) -> bool:
        return _is_repeat(record) and record.content not in self._originals

    def _unplanned(self, key: str) -> str:
        """Two inputs may hold the same name with the same bytes, and each gets an outcome."""
        return next(k for n in itertools.count() if (k := f"{key}#{n}" if n else key) not in self._planned)


def _is_repeat(record: ClipRecord) -> bool:
    """Whether the file was passed over for having another's bytes."""
    return record.video_id is None and record.outcome in (DUPLICATE, SPLIT_CONFLICT)
