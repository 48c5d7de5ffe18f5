"""From what a user calls a video to all the IDs and digests that it goes by."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from labelers.errors import UserError
from pipeline.corpus.files import sha256_of
from pipeline.corpus.ledger import ClipRecord
from pipeline.sources.local import id_in_name

_ID = re.compile(r"[A-Za-z0-9_-]+")
_YOUTUBE_ID = re.compile(r"[A-Za-z0-9_-]{11}")
_CHUNK_ID = re.compile(r"(.+)_\d{8,}_x\d\dy\d\d")
_DIGEST_LETTERS = 16


class Names:
    """A video goes by its ID and by the digest of each of its files, and any of these leads to the others."""

    def __init__(self, ledger: list[ClipRecord]) -> None:
        self._stubs = _stubs(ledger)
        self._groups = [self.of(record) for record in ledger if record.content]
        self._index: dict[str, set[str]] = defaultdict(set)
        for record in ledger:
            for name in self.of(record):
                self._index[name].add(name)
            if record.content:
                for spelling in (record.source, Path(record.source).name, Path(record.source).stem):
                    self._index[spelling] |= self.of(record) if record.content in self._stubs else {record.content}

    def __contains__(self, name: str) -> bool:
        return name in self._index

    def of(self, record: ClipRecord) -> set[str]:
        return names_in(record) - self._stubs

    def meant_by(self, video: str) -> set[str]:
        """A video is given by its ID, its URL, a chunk's ID, its file, or its file's name in the corpus."""
        name = video.strip()
        if is_url := "://" in name:
            name = _name_in_url(name)
        elif name not in self._index.get(name, ()) and Path(name).is_file():
            return {digest_of(Path(name)), *id_in_name(name)}
        found = self._index.get(name, set())
        if len(files := sorted(found - {name})) > 1:
            raise UserError(f"{len(files)} videos are named {name}. Give their IDs: {', '.join(files)}.")
        if _YOUTUBE_ID.fullmatch(name):
            return found | {name}  # and `ID.mp4`, which a build knows by its digest
        if found:
            return found
        if _ID.fullmatch(name) and not is_url:
            return {chunk[1] if (chunk := _CHUNK_ID.fullmatch(name)) else name}
        raise UserError(f"{video!r} is no video ID, YouTube URL or file, and no file in the corpus has that name.")

    def with_aliases(self, names: Iterable[str]) -> set[str]:
        names = set(names) - self._stubs
        while more := {name for group in self._groups if group & names for name in group} - names:
            names |= more
        return names


def names_in(record: ClipRecord) -> set[str]:
    return {name for name in (record.video_id, record.content, *id_in_name(record.source)) if name}


def digest_of(path: Path) -> str:
    return sha256_of(path)[:_DIGEST_LETTERS]


def _stubs(ledger: list[ClipRecord]) -> set[str]:
    """Bytes that several videos share and that gave no chunk, such as the error page that failed downloads leave.

    Followed as an alias, they would lead from one video to every other whose download failed in the same way.
    """
    owners: dict[str, set[str]] = defaultdict(set)
    for record in ledger:
        if record.content:
            owners[record.content] |= names_in(record) - {record.content}
    return {digest for digest, ids in owners.items() if len(ids) > 1} - {one.content for one in ledger if one.chunks}


def _name_in_url(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    return parse_qs(parts.query).get("v", [Path(parts.path).stem])[0]
