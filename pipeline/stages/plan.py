"""The plan stage: what a build still has to do, one recording at a time and in input order."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.ledger import DUPLICATE, FORGOTTEN, SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, Version
from avgaze.pipeline.corpus.outcomes import NOT_NEEDED
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.download.errors import FAILED, NEEDS_ACCOUNT
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.download.spool import Spool
from avgaze.pipeline.sources.avspeech import BadRow, ClipList
from avgaze.pipeline.sources.clips import AMBIGUOUS, NOT_IN_FOLDER, WRONG_LENGTH, ClipError, Segment
from avgaze.pipeline.sources.digests import HashedFile, hash_file
from avgaze.pipeline.sources.files import place_of
from avgaze.pipeline.sources.local import LocalVideos
from avgaze.pipeline.sources.table import Table
from avgaze.pipeline.stages.file_plan import FilePlanner
from avgaze.pipeline.stages.inputs import Input
from avgaze.pipeline.stages.picking import spread
from avgaze.pipeline.stages.pins import PINS, Pins, conflict_with_stored
from avgaze.pipeline.stages.resolve_config import quota_for
from avgaze.pipeline.stages.settings import BuildJobSettings
from avgaze.pipeline.stages.tasks import Claim, Clip, VideoTask

logger = logging.getLogger(__name__)

_OF_THE_FOLDER = (NOT_IN_FOLDER, AMBIGUOUS, WRONG_LENGTH)  # moving or renaming a file mends these

# About 4 windows in 10 give a chunk, and a second request would cost as much as a whole new video.
_WINDOWS_FETCHED_PER_CHUNK = 6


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
