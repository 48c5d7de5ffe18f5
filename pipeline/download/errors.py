"""Classifying failed downloads, and telling when the host is to blame rather than the videos."""

import errno
import logging
import os
import re
import shutil
import threading
from collections import Counter

from avgaze.labelers.errors import UserError
from avgaze.pipeline.download.call import Call
from avgaze.pipeline.download.host import Host
from avgaze.pipeline.sources.clips import ClipError

logger = logging.getLogger(__name__)

UNAVAILABLE = "unavailable"
NEEDS_ACCOUNT = "needs_account"
THROTTLED = "throttled"
FAILED = "download_failed"
PAST_END = "past_video_end"
TOO_LARGE = "download_too_large"
BAD_ID = "not_a_youtube_id"
NOT_ORIGINAL = "not_original"

OUTAGE = ", as for videos that worked before"
BLOCK_CURE = (
    "That is mostly a lasting block of this address, as on cloud machines, which waiting seldom lifts. "
    "Use --cookies, --proxy or another network."
)

# In this order: a throttled request can also say "Video unavailable" or "Sign in".
_TEXTS = {
    NOT_ORIGINAL: "no original (sound|picture)",
    THROTTLED: "try again later|rate-limited by youtube|not a bot|captcha challenge|http error 429"
    "|429 too many requests|ip is likely being blocked",
    NEEDS_ACCOUNT: "confirm your age|available in your country|blocked it in your country|members-only"
    "|channel's members|please sign in|download webpage: http error 401",
    # Only the video's own address counts: a 404 on one of its streams or on an API says nothing about it.
    UNAVAILABLE: "private video|this video is private|has been removed|has been terminated"
    "|has closed their youtube account|account (associated with this video )?has been closed|on copyright grounds"
    "|no longer available due to a (copyright|trademark|privacy)|download webpage: http error (404|410)",
}
_BLOCKED = re.compile("not a bot|captcha challenge|ip is likely being blocked", re.IGNORECASE)
_OF_ANY_VIDEO = re.compile("http error|please sign in", re.IGNORECASE)
# yt-dlp says these of every direct link.
_HARMLESS = re.compile("generic information extractor|URL could be a direct video link")
_MOST_WARNINGS = 20
_NO_NETWORK = re.compile(
    "connection refused|failed to resolve|name or service not known|name resolution|network is unreachable"
    "|no route to host|unable to connect to proxy|proxyerror|certificate.verify",
    re.IGNORECASE,
)
_SAME_ERROR_LIMIT = 6
_ANY_ERROR_LIMIT = 25


class HostError(UserError):
    """A failure of the host or the network, which stops a build.

    The videos that it names were not to blame: leave them open, with no attempt counted.
    """

    def __init__(self, message: str, video_ids: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.video_ids = video_ids


def diagnose(call: Call, host: Host) -> ClipError | None:
    """Return the error that the call reports, if any. Raises if this machine or the settings are the cause."""
    said = call.output.replace("’", "'")
    if re.search("No space left on device|Disk quota exceeded", said) or (
        call.exit_code and shutil.disk_usage(call.folder).free < 1 << 20
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(call.folder))
    if call.exit_code == 2 and (usage := re.search(r": error: (.*)", said)):
        raise UserError(f"yt-dlp refuses its options: {host.redact(usage[1])}. Check --yt-dlp-options.")
    if call.overran == "size" or "larger than max-filesize" in said:
        return ClipError(TOO_LARGE, "larger than --max-download-mb")
    if call.overran == "time":
        return ClipError(FAILED, "not finished in time")
    errors = re.findall(r"\[(?:error|fatal)\] (.*)", said)[:1] + re.findall(r"^ERROR:\s+(.*)", said, re.MULTILINE)
    if not call.exit_code and not errors:
        return None
    detail = "; ".join(_shorten(host.redact(error)) for error in errors[:2])
    # Warnings can turn an unexplained failure into throttling, and nothing else.
    warnings = re.findall(r"(?:^WARNING:|\[warning\]) (.*)", said, re.MULTILINE)
    for outcome, lines in [*((outcome, errors) for outcome in _TEXTS), (THROTTLED, warnings)]:
        if re.search(_TEXTS[outcome], "\n".join(lines), re.IGNORECASE):
            return ClipError(outcome, detail)
    if "cookies are no longer valid" in said:
        detail += "; the cookies are no longer valid"
    return ClipError(FAILED, detail or f"yt-dlp ended with code {call.exit_code}")


def is_vague(error: ClipError) -> bool:
    """Tell whether the error is a bare "Video unavailable".

    That mostly means that the video is gone, but not always. So it is worth another run, but not another request now.
    """
    return bool(re.search("video (is )?(unavailable|not available)", error.detail, re.IGNORECASE))


def is_block(error: ClipError) -> bool:
    """Tell whether the host takes this machine for a bot, which mostly lasts."""
    return error.outcome == THROTTLED and bool(_BLOCKED.search(error.detail))


def may_be_outage(error: ClipError) -> bool:
    """Tell whether the error would close a video, in words that a broken host would give for every video."""
    return error.outcome in (UNAVAILABLE, NEEDS_ACCOUNT) and bool(_OF_ANY_VIDEO.search(error.detail))


class Warnings:
    """Logs each kind of yt-dlp's warnings once, since a download that worked may still have got a poor format."""

    def __init__(self, host: Host) -> None:
        self._host, self._lock, self._shown = host, threading.Lock(), set[str]()

    def show(self, call: Call, video_id: str) -> None:
        """Log those of the call's warnings that are new."""
        for warning in call.warnings:
            text = _shorten(self._host.redact(warning))
            kind = _kind(video_id, ClipError("", text)).strip(": ")
            with self._lock:
                if _HARMLESS.search(warning) or kind in self._shown or len(self._shown) >= _MOST_WARNINGS:
                    continue
                self._shown.add(kind)
            logger.warning("yt-dlp warns: %s", text)


def _shorten(error: str) -> str:
    return re.sub(r"^\[[\w:]+\] (\S+: )?| \(caused by .*|[;.] (please report|Use --|See ).*", "", error).strip()[:300]


class CircuitBreaker:
    """Counts the videos that have failed since a download last worked, and stops the build at too many."""

    def __init__(self, host: Host, host_proven: bool) -> None:
        self.host_proven = host_proven
        self._host = host
        self._lock = threading.Lock()
        self._errors: dict[str, ClipError] = {}
        self._counts: Counter[str] = Counter()

    @property
    def video_ids(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._errors)

    @property
    def blocked_videos(self) -> int:
        """How many of those videos met a check for bots."""
        with self._lock:
            return sum(map(is_block, self._errors.values()))

    def worked(self) -> None:
        """Record that a download worked, which clears the count."""
        with self._lock:
            self.host_proven = True
            self._errors.clear()
            self._counts.clear()

    def failed(self, video_id: str, error: ClipError, failed_before: bool) -> None:
        """Record a video's failure. Raises HostError when too many have failed in a row for it to be chance."""
        with self._lock:
            answered = error.outcome in (UNAVAILABLE, NEEDS_ACCOUNT)
            if error.outcome not in (FAILED, THROTTLED) and (self.host_proven or not answered):
                return
            self._errors[video_id] = error
            # A rerun meets all earlier failures in a row, so they are no evidence against the host.
            is_waited_for = error.outcome == THROTTLED and not error.detail.endswith(OUTAGE)
            if is_waited_for or (failed_before and not _NO_NETWORK.search(error.detail)):
                return
            missing = self.host_proven and "webpage: HTTP Error 403" in error.detail  # as object stores say 404
            kind = "" if answered or missing or is_vague(error) else _kind(video_id, error)
            self._counts[kind] += 1
            too_long = (kind and self._counts[kind] >= _SAME_ERROR_LIMIT) or self._counts.total() >= _ANY_ERROR_LIMIT
        if too_long and (stop := self.explain()):
            raise stop

    def explain(self) -> HostError | None:
        """Return an error with the commonest cause of the failures and a hint, or None if there are none."""
        with self._lock:
            errors = dict(self._errors)
        if not errors:
            return None
        kinds = Counter(_kind(video_id, error) for video_id, error in errors.items())
        error = max(errors.items(), key=lambda item: kinds[_kind(*item)])[1]
        videos = f"{len(errors)} videos in a row" if len(errors) > 1 else "1 video"
        return HostError(
            f"{videos} from {self._host.name} failed: {error.detail.rstrip('.')}. {self._hint(error)} "
            "Those clips stay open: run the same command again.",
            frozenset(errors),
        )

    def _hint(self, error: ClipError) -> str:
        if is_block(error):
            return BLOCK_CURE
        if error.detail.endswith(OUTAGE):
            return "The host is down, or no longer accepts the password or the cookies."
        if error.outcome == THROTTLED:
            return "The host is throttling: wait, raise --pace-seconds, or use --cookies or --proxy."
        if "certificate" in error.detail.lower():
            return "If the host has a private certificate authority, name its file in SSL_CERT_FILE."
        if _NO_NETWORK.search(error.detail):
            return "Check the network, --proxy and --url-template."
        if error.outcome == NEEDS_ACCOUNT or "cookies" in error.detail:
            return "Give fresh --cookies, or the right password in --url-template."
        if "in time" in error.detail:
            return "Check the network, raise --download-seconds, or try another --route."
        if self._host.is_youtube:
            return "Update yt-dlp with `pip install -U 'yt-dlp[default,deno]'`, or try --route whole."
        return "Check --url-template." + ("" if error.outcome == UNAVAILABLE else " If it is right, try --route whole.")


def _kind(video_id: str, error: ClipError) -> str:
    """The error's text without what differs from video to video."""
    return re.sub(r"0x\w+|(?<!Error )\b[\d.]+", "", error.detail.replace(video_id, "")) or error.outcome
