"""The settings of downloading. Cheap to import."""

import shlex
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator
from pydantic_core import PydanticCustomError

YOUTUBE_PACE_SECONDS = 15.0  # a video takes about 4 requests, and a guest is allowed about 1,000 an hour


class DownloadSettings(BaseModel):
    """Where a list's videos are downloaded from, how, and within which limits."""

    model_config = ConfigDict(title="Downloads", hide_input_in_errors=True)

    url_template: SecretStr | None = Field(None, description="Where videos are, with {id} in it. Default: YouTube.")
    route: Literal["auto", "section", "whole"] = Field(
        "auto", description="Fetch the listed sections or whole files. auto: sections where they are safe and work."
    )
    cookies: Path | None = Field(None, repr=False, description="A cookies.txt file. It is never changed.")
    proxy: SecretStr | None = Field(None, description="A proxy's URL.")
    yt_dlp_options: SecretStr | None = Field(None, description="More options for yt-dlp, quoted as in a shell.")
    keep_downloads: Path | None = Field(None, description="Keep downloads in this folder, which --videos can read.")
    pace_seconds: float | None = Field(
        None, ge=0, le=3600, description="Time between videos. Default: 15 for YouTube, 0 with --url-template."
    )
    download_seconds: float = Field(900, gt=0, le=86400, description="Give up one download after this long.")
    max_download_mb: float = Field(
        2000, gt=0, allow_inf_nan=False, description="Skip a video whose download is larger than this."
    )
    throttle_hours: float = Field(24, gt=0, le=1000, description="Stop when the host has throttled for this long.")
    max_attempts: int = Field(3, ge=1, description="Runs in which a failed download is tried.")

    @property
    def seconds_between_videos(self) -> float:
        if self.pace_seconds is not None:
            return self.pace_seconds
        return 0.0 if self.url_template else YOUTUBE_PACE_SECONDS

    @field_validator("url_template")
    @classmethod
    def _is_a_template(cls, template: SecretStr | None) -> SecretStr | None:
        if template is not None:
            try:
                url = urlsplit(template.get_secret_value())
                good = url.scheme in ("http", "https") and url.hostname and url.port != 0
                good = good and "{id}" in url.path + url.query
            except ValueError:  # its text may quote a password
                good = False
            if not good:
                raise PydanticCustomError("url", "give an http(s) URL with {id} in it, as in https://host/{id}.mp4")
        return template

    @field_validator("yt_dlp_options", mode="before")
    @classmethod
    def _join_a_list(cls, options: object) -> object:
        return shlex.join(map(str, options)) if isinstance(options, list | tuple) else options

    @field_validator("yt_dlp_options")
    @classmethod
    def _are_options(cls, options: SecretStr | None) -> SecretStr | None:
        try:
            words = shlex.split(options.get_secret_value()) if options else []
        except ValueError:
            raise PydanticCustomError("options", "a quote is not closed") from None
        if any(word.partition("=")[0] in ("--cookies", "--proxy") for word in words):
            raise PydanticCustomError("options", "give --cookies and --proxy to avgaze itself, which guards them")
        return options
