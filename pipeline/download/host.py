"""The host that videos come from, and keeping its secrets out of messages and rows."""

import hashlib
import re
import shlex
import urllib.request
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from avgaze.labelers.errors import UserError
from avgaze.pipeline.settings import DownloadSettings

_YOUTUBE = "https://www.youtube.com/watch?v={id}"


class Host:
    """The site to download from, with its secrets. Only `url`, `proxy`, `options` and `cookies` give those out."""

    def __init__(self, settings: DownloadSettings) -> None:
        self.is_youtube = settings.url_template is None
        self._template = settings.url_template.get_secret_value() if settings.url_template else _YOUTUBE
        self._parts = urlsplit(self._template)
        self.name = self._parts.netloc.rpartition("@")[2]
        self.proxy = settings.proxy.get_secret_value() if settings.proxy else ""
        self.options = shlex.split(settings.yt_dlp_options.get_secret_value()) if settings.yt_dlp_options else []
        self.cookies = settings.cookies.read_text("utf-8-sig", "replace") if settings.cookies else None
        if self.cookies is not None and not re.match(r"#( Netscape)? HTTP Cookie File", self.cookies):
            raise UserError("--cookies: the file must be in Netscape format, and begin '# Netscape HTTP Cookie File'.")
        if settings.route == "section" and self.proxy and not re.match(r"http://|(?!\w+://)", self.proxy):
            raise UserError("Sections are fetched by ffmpeg, which would bypass this proxy. Use --route whole.")
        self._secrets = self._find_secrets()

    @property
    def digest(self) -> str:
        """An ID of the host, which a new password or query token leaves the same, and a mistyped template changes."""
        query = [pair if "{id}" in pair else pair.partition("=")[0] for pair in self._parts.query.split("&")]
        return hashlib.sha256(repr((self._parts.scheme, self.name, self._parts.path, query)).encode()).hexdigest()[:16]

    @property
    def suits_sections(self) -> bool:
        """Whether sections can be fetched without exposing a secret or bypassing a proxy.

        yt-dlp hands ffmpeg its URLs, cookies and headers as arguments, and ffmpeg ignores most proxies.
        """
        proxied = urllib.request.getproxies().keys() - {"no"} and not urllib.request.proxy_bypass(self.name)
        tokens = "@" in self._parts.netloc or any(pair and "{id}" not in pair for pair in self._parts.query.split("&"))
        return not (self.cookies or self.proxy or self.options or proxied or tokens)

    def url(self, video_id: str) -> str:
        """Return the video's full URL, which may hold secrets."""
        return self._template.replace("{id}", video_id)

    def source(self, video_id: str) -> str:
        """Return the URL as a corpus may show it, with no password, query or folders, since any may hold a token."""
        if self.is_youtube:
            return self.url(video_id)
        path = PurePosixPath(self._parts.path)
        folders = "" if str(path.with_suffix("") if path.name else path) == "/{id}" else ".../"
        suffix = path.suffix if re.fullmatch(r"\.\w{2,4}", path.suffix) else ""
        return f"{self._parts.scheme}://{self.name}/{folders}{video_id}{suffix}"

    def redact(self, text: str) -> str:
        """Remove URLs and secrets from the text."""
        text = re.sub(r"\w+://\S+|(?<=url: )\S+", "<url>", text)
        for secret in self._secrets:
            # Short ones only as whole words, or little of the message would be left.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
            text = re.sub(pattern, "***", text)
        return text

    def _find_secrets(self) -> list[str]:
        found = [line.split()[-1] for line in (self.cookies or "").splitlines()[1:] if "\t" in line.strip()]
        for option in self.options:
            value = option.partition("=")[2] if option.startswith("--") else option
            found += [value, *re.split(r"[\s:;,=+]", value), value[2:] if value.startswith("-") else ""]
        if not self.is_youtube:
            found += re.split(r"[/;]", self._parts.path)
            found += [pair.split("=", 1)[-1] for pair in self._parts.query.split("&")]
        found = [secret for secret in found if len(secret) >= 4]
        for address in (self._parts.netloc, self.proxy.split("://")[-1]):
            found += address.rpartition("@")[0].split(":", 1)
        return sorted({form for secret in found if secret for form in (secret, unquote(secret))}, key=len, reverse=True)
