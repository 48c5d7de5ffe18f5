"""What a build still has to do, one video at a time and in input order."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pipeline.build.inputs import Input, place_of
from pipeline.build.picking import spread
from pipeline.build.settings import BuildJobSettings
from pipeline.build.terms import quota_for
from pipeline.chunk import CHUNK_SECONDS
from pipeline.corpus.files import sha256_of, short_digest
from pipeline.corpus.ledger import ClipRecord
from pipeline.corpus.manifest import Manifest
from pipeline.download.faults import FAILED
from pipeline.download.host import Host
from pipeline.sources.avspeech import ClipList
from pipeline.sources.clips import ClipError, Footage, Segment
from pipeline.sources.files import InputFile
from pipeline.sources.local import CutFootage, LocalVideos, id_in_name, parse_cut_name

FORGOTTEN = "forgotten"
NOT_IN_FOLDER = "not_in_folder"

# About 4 windows in 10 give a chunk, and a second request would cost as much as a whole new video.
_WINDOWS_FETCHED_PER_CHUNK = 6
_DIGEST_CHARACTERS = 16


@dataclass(frozen=True)
class Clip:
    record: ClipRecord  # who it is; its outcome is still to come
    footage: Footage | None = None  # None: to be downloaded
    segment: Segment | None = None


@dataclass
class Errand:
    """The open clips of one video, and outcomes that need no work."""

    clips: list[Clip] = field(default_factory=list)
    verdicts: list[ClipRecord] = field(default_factory=list)
    surplus: list[ClipRecord] = field(default_factory=list)  # rows that the quota will not need
    split_pin: str = "any"
    quota: int | None = None
    failed_before: bool = False
    share: float = 0.0  # of all the inputs, for the progress bar


class Planner:
    def __init__(self, manifest: Manifest, records: dict[str, ClipRecord], settings: BuildJobSettings) -> None:
        self._manifest, self._settings = manifest, settings
        self._records = dict(records)  # as the build found them, so that its pace changes nothing
        self._forgotten = set(manifest.forgotten)
        self._local = LocalVideos(settings.videos) if settings.videos else None
        self._host = "" if self._local else Host(settings).digest
        self._by_place = {record.place: record for record in records.values() if record.stamp}
        self._originals = {r.content: r for r in records.values() if r.content and r.outcome != "duplicate"}
        self._planned: set[str] = set()
        self._places_planned: set[str] = set()
        self._absent = 0

    def errands(self, inputs: Sequence[Input]) -> Iterator[Errand]:
        for one in inputs:
            listed = isinstance(one.content, ClipList)
            errands = self._rows(one, one.content) if isinstance(one.content, ClipList) else self._files(one.content)
            for errand in errands:
                errand.split_pin = self._manifest.input_splits[one.place]
                errand.quota = quota_for(self._manifest.recipe, one)
                errand.share /= len(inputs)
                if listed and not self._local:
                    self._leave_out_surplus(errand)
                yield errand

    def _is_open(self, key: str) -> bool:
        record = self._records.get(key)
        if record is None or record.outcome in self._settings.retry:
            return True
        if record.host and record.host != self._host:
            return True  # what one host lacks, another may have
        return record.open and not (record.outcome == FAILED and record.attempts >= self._settings.max_attempts)

    def _files(self, files: list[InputFile]) -> Iterator[Errand]:
        total_bytes = sum(file.size_bytes + 1 for file in files)
        for _, cuts in itertools.groupby(files, lambda file: (parse_cut_name(file.path) or [file])[0]):
            errand = Errand()
            for file in cuts:
                errand.share += (file.size_bytes + 1) / total_bytes
                self._add_file(errand, file)
            yield errand

    def _add_file(self, errand: Errand, file: InputFile) -> None:
        place = place_of(file.path)
        if place in self._places_planned:
            return
        self._places_planned.add(place)
        before, content = self._by_place.get(place), ""
        if before and before.stamp == file.stamp and before.content:
            content = before.content
        elif file.size_bytes:
            with contextlib.suppress(OSError):  # opening it as a video will name the cause
                content = sha256_of(file.path)[:_DIGEST_CHARACTERS]
        same = before and before.content == content and before.key not in self._planned
        key = before.key if before and same else self._unplanned(f"{content}:{file.source}")
        self._planned.add(key)
        if before and not same and not before.chunks and before.outcome != FORGOTTEN:
            errand.verdicts.append(before.model_copy(update={"clips": 0}))  # the file has been mended or replaced
            self._originals.pop(before.content, None)
        if not self._is_open(key):
            if (record := self._records[key]).stamp != file.stamp or record.place != place:
                errand.verdicts.append(record.model_copy(update={"place": place, "stamp": file.stamp}))
            return
        record = ClipRecord(key=key, source=file.source, outcome="", place=place, stamp=file.stamp, content=content)
        original = self._originals.setdefault(content, record) if content else record
        if {content, file.path.stem, *id_in_name(file.source)} & self._forgotten:
            errand.verdicts.append(_with(record, FORGOTTEN))
        elif original.key != key:
            errand.verdicts.append(_with(record, "duplicate", f"the same bytes as {original.source}"))
        elif cut := parse_cut_name(file.path):
            record.video_id, start, end = cut
            errand.clips.append(Clip(record, CutFootage(file.path, file.source, start, expected_seconds=end - start)))
        else:
            record.video_id = content
            errand.clips.append(Clip(record, Footage(file.path, file.source)))

    def _unplanned(self, key: str) -> str:
        """Two inputs may hold the same name with the same bytes, and each gets an outcome."""
        return next(k for n in itertools.count() if (k := f"{key}#{n}" if n else key) not in self._planned)

    def _rows(self, one: Input, rows: ClipList) -> Iterator[Errand]:
        yield Errand(verdicts=self._bad_rows(one, rows))
        self._absent = 0
        if self._local:  # walking through millions of rows that have no file would take a minute
            known = self._local.video_ids | {r.video_id for r in self._records.values() if r.video_id}
            listed, rows = rows.rows, rows.among(known)
            self._absent = listed - rows.rows
        for segments in rows.videos(self._manifest.recipe.seed):
            errand, repeats = Errand(share=1 / rows.video_count), Counter[str]()
            for segment in segments:
                # Three decimals, so that a list is the same list after a spreadsheet has rounded it.
                numbers = segment.start_seconds, segment.end_seconds, *segment.point_xy
                name = "{}:{:.3f}:{:.3f}:{:.3f}:{:.3f}".format(segment.video_id, *(round(n, 6) for n in numbers))
                key = f"{name}#{repeats[name]}" if repeats[name] else name
                repeats[name] += 1
                if key not in self._planned and self._is_open(key):
                    self._add_row(errand, key, f"{one.name} line {segment.line}", segment, is_repeat=key != name)
            yield errand
        # One record for them all: a folder may hold a thousandth of a list of millions.
        key = f"{NOT_IN_FOLDER}:{one.place}"
        if self._absent != (self._records[key].clips if key in self._records else 0):
            detail = "no ID.ext or ID_start_end.ext under --videos"
            absent = ClipRecord(key=key, source=one.name, outcome=NOT_IN_FOLDER, detail=detail, clips=self._absent)
            yield Errand(verdicts=[absent])

    def _add_row(self, errand: Errand, key: str, source: str, segment: Segment, is_repeat: bool) -> None:
        try:
            footage = self._local.find(segment) if self._local else None
        except ClipError:
            self._absent += key not in self._records
            return
        self._planned.add(key)
        record = ClipRecord(key=key, source=source, outcome="", video_id=segment.video_id)
        before = self._records.get(key)
        if segment.video_id in self._forgotten:
            errand.verdicts.append(_with(record, FORGOTTEN))
        elif is_repeat:
            errand.verdicts.append(_with(record, "duplicate", "the list has this row twice"))
        else:
            errand.clips.append(Clip(record, footage, segment))
            errand.failed_before |= bool(before and before.host)

    def _bad_rows(self, one: Input, rows: ClipList) -> list[ClipRecord]:
        now = {}
        for row in rows.bad_rows:
            key = f"bad_row:{one.name}:{row.line}:{short_digest(row.text)}"
            source, detail = f"{one.name} line {row.line}", f"{row.problem}: {row.text}"
            now[key] = ClipRecord(key=key, source=source, outcome="bad_row", detail=detail, place=one.place)
        before = [r for r in self._records.values() if r.outcome == "bad_row" and r.place == one.place]
        mended = [record.model_copy(update={"clips": 0}) for record in before if record.key not in now]
        return mended + [record for key, record in now.items() if key not in self._records]

    def _leave_out_surplus(self, errand: Errand) -> None:
        """Fetch only as many of a video's rows as its quota needs, spread over the video."""
        # Rows that were fetched before, or that --retry reopens, are taken up as they are.
        fresh = [c for c in errand.clips if c.record.key not in self._records or self._records[c.record.key].host]
        if not errand.quota or not fresh:
            return
        wanted_seconds = errand.quota * _WINDOWS_FETCHED_PER_CHUNK * CHUNK_SECONDS * (1 + self._manifest.recipe.balance)
        lengths = [clip.segment.end_seconds - clip.segment.start_seconds for clip in fresh if clip.segment]
        choices = (spread(range(len(fresh)), count) for count in range(min(3, len(fresh)), len(fresh) + 1))
        chosen = next((choice for choice in choices if sum(lengths[at] for at in choice) >= wanted_seconds), None)
        surplus = {clip.record.key for at, clip in enumerate(fresh) if chosen and at not in chosen}
        errand.surplus = [_with(clip.record, "not_needed") for clip in fresh if clip.record.key in surplus]
        errand.clips = [clip for clip in errand.clips if clip.record.key not in surplus]


def _with(record: ClipRecord, outcome: str, detail: str = "") -> ClipRecord:
    return record.model_copy(update={"outcome": outcome, "detail": detail})
