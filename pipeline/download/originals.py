"""A yt-dlp plugin that removes dubbed tracks and upscaled pictures before a format is chosen.

A format selector could not do that: it cannot test a track's rank, and a user's own would replace it.
yt-dlp loads this file by itself, so it imports nothing of avgaze's.
"""

import re
from typing import Any
from urllib.parse import unquote

from yt_dlp.postprocessor.common import PostProcessor
from yt_dlp.utils import ExtractorError

Format = dict[str, Any]

_ORIGINAL = 10  # yt-dlp's `language_preference` for the original track
_UNRANKED = -1
# YouTube names tracks only where a video has several. The name then stands before the quality.
_NAMED = re.compile(r"[A-Z][^,]*, (ultralow|low|medium|high|\d+p)")


class AvgazeOriginalsPP(PostProcessor):
    """Keeps only the formats whose picture and sound are the uploader's own."""

    def run(self, info: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        formats = info.get("formats") or []
        sounds = [one for one in formats if one.get("acodec") != "none"]
        if any(map(_is_marked_original, sounds)):
            dubs = [one for one in sounds if not _is_marked_original(one)]
        else:
            has_tracks = any(map(_is_named, sounds)) or len({one.get("language") for one in sounds} - {None}) > 1
            dubs = sounds if has_tracks else []
        if sounds and len(dubs) == len(sounds):
            languages = ", ".join(sorted({one.get("language") or "unnamed" for one in dubs}))
            # After a PostProcessingError, yt-dlp would still download.
            raise ExtractorError(f"no original sound: no track ({languages}) is marked as that", expected=True)
        kept = [one for one in formats if one not in dubs and not _is_upscaled(one)]
        if any(map(_is_upscaled, formats)) and all(one.get("vcodec") == "none" for one in kept):
            raise ExtractorError("no original picture: only upscaled ones are offered", expected=True)
        return [], info | {"formats": kept} if formats else info


def _is_marked_original(one: Format) -> bool:
    return one.get("language_preference") == _ORIGINAL or "original" in (one.get("format_note") or "").lower()


def _is_named(one: Format) -> bool:
    note = one.get("format_note") or ""
    is_dubbed = "dubbed" in note.lower() or "acont=dubbed" in unquote(one.get("url") or "")
    is_ranked = bool(one.get("language")) and one.get("language_preference") not in (None, _UNRANKED)
    return is_dubbed or is_ranked or bool(_NAMED.match(note))


def _is_upscaled(one: Format) -> bool:
    return "sr" in one["format_id"].split("-")[1:] or "upscaled" in (one.get("format_note") or "").lower()
