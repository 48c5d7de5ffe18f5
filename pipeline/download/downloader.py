"""Fetching a video's listed segments, with the retries, pauses and stops that an unattended build needs."""

import contextlib
import logging
import math
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from avgaze.pipeline.download import media
from avgaze.pipeline.download.call import Call, Closed, call_yt_dlp, folder_bytes
from avgaze.pipeline.download.errors import (
    BAD_ID,
    BLOCK_CURE,
    FAILED,
    NOT_ORIGINAL,
    OUTAGE,
    PAST_END,
    THROTTLED,
    TOO_LARGE,
    CircuitBreaker,
    HostError,
    Warnings,
    diagnose,
    is_block,
    is_vague,
    may_be_outage,
)
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.download.kept import keep_download, start_record
from avgaze.pipeline.download.media import Download
from avgaze.pipeline.download.outages import OutageCheck
from avgaze.pipeline.download.rate_limit import RateLimiter
from avgaze.pipeline.settings import DownloadSettings
from avgaze.pipeline.sources.clips import ClipError, Footage, Segment, Span
from avgaze.pipeline.sources.local import cut_name, whole_name

__all__ = ["Closed", "Downloader", "HostError", "is_download_detail"]

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
_TRIES = 2
_THROTTLED_TRIES = 6  # then the next video takes over the wait, in case this one alone is refused
_MARGIN_SECONDS = 0.5  # lets the audio codec settle, and completes reordered frames
_JOIN_SECONDS = 5.0  # a section starts at a keyframe, so a shorter gap would be fetched anyway
_RESCUES_BEFORE_WHOLE = 3
_BLOCKED_VIDEOS = 3  # then a run in which nothing has worked stops
_ASKING_SECONDS = 120

Results = dict[Segment, tuple[Download, str] | ClipError]


class Downloader:
    """Downloads the listed segments of videos from one host. It is thread-safe.

    It owns the folder `scratch`, and clears what a killed run left there.
    """

    def __init__(self, settings: DownloadSettings, scratch: Path, host_proven: bool) -> None:
        self._settings = settings
        self._host = Host(settings)
        self._closed = threading.Event()
        self._rate_limiter = RateLimiter(settings.seconds_between_videos, self._closed)
        self._failures = CircuitBreaker(self._host, host_proven)
        self._outages = OutageCheck(self._is_offered, host_proven)
        self._warnings = Warnings(self._host)
        self._lock = threading.Lock()
        self._has_worked = self._told_of_block = False  # in this run
        self._rescues = 0  # videos that only the whole route could fetch, less those whose sections came
        self._stop: HostError | None = None
        self._told_of_taken_name = False
        self._scratch = scratch.absolute()
        self._scratch.mkdir(parents=True, exist_ok=True)
        for stale in self._scratch.glob("download-*"):
            shutil.rmtree(stale, ignore_errors=True)
        if settings.keep_downloads:
            start_record(settings.keep_downloads, used_before=False)

    @property
    def host_proven(self) -> bool:
        """Whether the host's "unavailable" can be trusted, which takes a download from it that has worked."""
        return self._failures.host_proven and self._outages.trusts_early_answers

    @property
    def host_digest(self) -> str:
        return self._host.digest

    @property
    def suspect_video_ids(self) -> frozenset[str]:
        """The videos that have failed since a download last worked, for which the host may be to blame."""
        return self._failures.video_ids

    def explain_failures(self) -> HostError | None:
        """Return an error with the cause of those failures and a hint, for a list too short to be stopped by them."""
        return self._failures.explain()

    def remember(self, video_id: str) -> None:
        """Note a video that an earlier run downloaded, so that it can show whether the host is down."""
        self._outages.remember(video_id)

    def close(self) -> None:
        """Make every fetch, running or sleeping, kill its child and raise Closed."""
        self._closed.set()

    @contextlib.contextmanager
    def fetch(self, segments: Sequence[Segment], failed_before: bool = False) -> Iterator[list[Footage | ClipError]]:
        """Download segments of one video, and yield a file or a ClipError for each.

        A file may hold several segments, and more than was listed.

        Pass `failed_before` for a video that failed, or that a HostError named, in an earlier run. Its failure
        then does not count towards a stop, so videos that always fail cannot block the rest of the list.
        Raises HostError, UserError for bad settings, OSError for a full disk, and Closed.
        """
        video_id = segments[0].video_id
        with tempfile.TemporaryDirectory(prefix="download-", dir=self._scratch, ignore_cleanup_errors=True) as folder:
            try:
                results = self._fetch(segments, Path(folder), failed_before)
            except HostError as stop:
                self._stop = self._stop or stop
                self.close()
                raise HostError(str(self._stop), self._stop.video_ids | stop.video_ids) from None
            except Closed:
                if self._stop:  # whichever thread raises first must give the cause
                    raise HostError(str(self._stop), self._stop.video_ids | self.suspect_video_ids) from None
                raise
            downloads = {result[0] for result in results.values() if not isinstance(result, ClipError)}
            paths = {download: self._keep(video_id, download) for download in downloads}
            source = self._host.source(video_id)
            yield [
                result
                if isinstance(result := results[segment], ClipError)
                else Footage(paths[result[0]], source, result[0].offset_seconds, result[1])
                for segment in segments
            ]

    def _fetch(self, segments: Sequence[Segment], folder: Path, failed_before: bool) -> Results:
        video_id, route = segments[0].video_id, self._settings.route
        if self._host.is_youtube and len(video_id) != 11:
            return dict.fromkeys(segments, ClipError(BAD_ID, f"{video_id!r} does not have 11 characters"))
        results: Results = {}
        pending = list(dict.fromkeys(segments))
        auto = route == "auto" and self._host.suits_sections and self._rescues < _RESCUES_BEFORE_WHOLE
        tries = throttles = 0
        while pending:
            asked_at = self._rate_limiter.wait_turn()
            by_sections = route == "section" or (auto and not tries)
            results |= self._attempt(pending, by_sections, Path(tempfile.mkdtemp(dir=folder)))
            errors = {segment: error for segment in pending if isinstance(error := results[segment], ClipError)}
            outcomes = {error.outcome for error in errors.values()}
            if len(errors) < len(pending) or PAST_END in outcomes:
                self._outages.worked(video_id, asked_at)  # first, as it may find that the host cannot be trusted
                self._has_worked = True
                self._failures.worked()
                self._rate_limiter.served(asked_at)
            if auto and not errors:
                self._count_rescue(not by_sections)
            pending = [segment for segment, error in errors.items() if error.outcome in (FAILED, THROTTLED)]
            if THROTTLED in outcomes:
                throttles += 1
                if is_block(errors[pending[0]]) and self._gives_up_at_block(video_id, errors[pending[0]], throttles):
                    break
                self._pause(video_id, errors[pending[0]], asked_at)
            elif pending:
                tries = _TRIES if is_vague(errors[pending[0]]) else tries + 1
            if tries == _TRIES or throttles == _THROTTLED_TRIES:
                break
            if pending and self._closed.wait(RETRY_SECONDS):
                raise Closed
        failures = [result for result in results.values() if isinstance(result, ClipError)]
        if len(failures) == len(results) and all(error.outcome != PAST_END for error in failures):
            error = failures[0]
            if may_be_outage(error) and not self._outages.confirms(video_id, asked_at):
                results = dict.fromkeys(results, error := ClipError(THROTTLED, error.detail + OUTAGE))
            self._failures.failed(video_id, error, failed_before)
        return results

    def _is_offered(self, video_id: str) -> bool:
        """Ask the host for a video, at its pace, and download nothing."""
        asked_at = self._rate_limiter.wait_turn()
        with tempfile.TemporaryDirectory(prefix="download-", dir=self._scratch) as folder:
            (empty := Path(folder, "empty")).mkdir()
            seconds = min(_ASKING_SECONDS, self._settings.download_seconds)
            call = call_yt_dlp(
                self._host, video_id, [], empty, seconds=seconds, max_bytes=1 << 50, closed=self._closed, only_ask=True
            )
            if is_offered := diagnose(call, self._host) is None:
                self._rate_limiter.served(asked_at)
        return is_offered

    def _gives_up_at_block(self, video_id: str, error: ClipError, refusals: int) -> bool:
        """Name a check for bots once, and tell whether to leave the video. Raises HostError if all videos meet it."""
        with self._lock:
            if not self._told_of_block:
                self._told_of_block = True
                logger.warning(f"{self._host.name} takes this machine for a bot ({error.detail}). {BLOCK_CURE}")
        if self._has_worked or refusals < _TRIES:  # a block that the pace brought on may pass
            return False
        self._failures.failed(video_id, error, failed_before=True)
        if self._failures.blocked_videos >= _BLOCKED_VIDEOS:
            if self._outages.host_answers():
                self._has_worked = True
            elif stop := self._failures.explain():
                raise stop
        return True

    def _attempt(self, segments: Sequence[Segment], by_sections: bool, folder: Path) -> Results:
        sections = _sections(segments) if by_sections else []
        seconds, max_bytes = self._settings.download_seconds, math.ceil(self._settings.max_download_mb * 1e6)
        if by_sections and self._settings.route == "auto":  # YouTube may serve sections at a crawl
            seconds = min(seconds, 60 + sum(end - start + _JOIN_SECONDS for start, end in sections))
        video_id = segments[0].video_id
        call = call_yt_dlp(
            self._host, video_id, sections, folder, seconds=seconds, max_bytes=max_bytes, closed=self._closed
        )
        self._warnings.show(call, video_id)
        call_error = diagnose(call, self._host)
        if not call_error and folder_bytes(folder) > max_bytes:
            call_error = ClipError(TOO_LARGE, "larger than --max-download-mb")
        detail = f"{'section' if by_sections else 'whole'}, format {self._host.redact(call.format)}"
        results: Results = {}
        opened: dict[str, Download] = {}
        for segment in segments:
            if self._closed.is_set():
                raise Closed
            starts = [start for start, _ in sections if start <= segment.start_seconds]
            try:
                download = _checked(call, str(int(starts[-1])) if starts else "whole", segment, call_error, opened)
                results[segment] = download, detail
            except ClipError as error:
                results[segment] = error
        if all(isinstance(result, ClipError) for result in results.values()):
            shutil.rmtree(folder)
        return results

    def _pause(self, video_id: str, error: ClipError, asked_at: float) -> None:
        seconds = self._rate_limiter.throttled(asked_at)
        if self._rate_limiter.throttled_seconds > self._settings.throttle_hours * 3600:
            self._failures.failed(video_id, error, failed_before=True)
            if stop := self._failures.explain():
                raise stop
        if seconds:
            logger.warning(f"{self._host.name} is throttling ({error.detail}). Downloads pause for {seconds:g} s.")

    def _count_rescue(self, rescued: bool) -> None:
        with self._lock:
            if self._rescues < _RESCUES_BEFORE_WHOLE:
                self._rescues = max(self._rescues + (1 if rescued else -1), -_RESCUES_BEFORE_WHOLE)
                if self._rescues == _RESCUES_BEFORE_WHOLE:
                    logger.warning(f"Sections from {self._host.name} keep failing, so whole files are fetched instead.")

    def _keep(self, video_id: str, download: Download) -> Path:
        """Move the file to where downloads are kept, if they are. Returns the one to read."""
        if not (folder := self._settings.keep_downloads):
            return download.path
        start, suffix = download.offset_seconds, download.path.suffix
        end = start + download.info.duration_seconds
        name = whole_name(video_id, suffix) if download.is_whole else cut_name(video_id, start, end, suffix)
        kept = keep_download(folder, video_id, name, download.path)
        with self._lock:
            if kept not in (download.path, folder.absolute() / name) and not self._told_of_taken_name:
                self._told_of_taken_name = True
                logger.warning(
                    f"{folder / name} is not a download of avgaze's, so it is left alone. "
                    f"Downloads whose names are taken are kept in {kept.parent}."
                )
        return kept


def is_download_detail(detail: str) -> bool:
    """Tell whether a record's detail is that of a download which worked."""
    return detail.startswith(("section, format ", "whole, format "))


def _sections(segments: Sequence[Segment]) -> list[Span]:
    spans: list[Span] = []
    for segment in sorted(segments, key=lambda segment: segment.start_seconds):
        start = max(0, math.floor(segment.start_seconds - _MARGIN_SECONDS))  # whole seconds name the files
        end = segment.end_seconds + _MARGIN_SECONDS
        if spans and start < spans[-1][1] + _JOIN_SECONDS:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
    return spans


def _checked(
    call: Call, stem: str, segment: Segment, call_error: ClipError | None, opened: dict[str, Download]
) -> Download:
    """The call's file of this name, once it has proved to hold the segment. Raises ClipError."""
    if call_error and call_error.outcome in (TOO_LARGE, NOT_ORIGINAL):
        raise call_error
    if stem != "whole":
        media.check_starts_in_video(segment, call.video_seconds)
    try:
        if stem not in opened:
            file = call.file(stem)
            if not file or (call_error and stem == "whole"):
                raise ClipError(FAILED, "yt-dlp made no file")
            opened[stem] = media.open_whole(file) if stem == "whole" else media.open_section(file)
        download = opened[stem]
        video_seconds = download.info.duration_seconds if download.is_whole else call.video_seconds
        media.check_starts_in_video(segment, video_seconds)
        media.check_holds(download, segment, video_seconds, troubled=call_error is not None)
    except ClipError as error:
        raise call_error or error from None
    return download
