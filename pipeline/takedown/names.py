"""Resolving what a user calls a video to all the IDs and digests that it is known by."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.splits import named_recording
from avgaze.pipeline.sources.digests import hash_file
from avgaze.pipeline.sources.files import place_of, printable
from avgaze.pipeline.sources.local import ids_of_file
from avgaze.pipeline.sources.recordings import YOUTUBE_ID, recording_in_path
from avgaze.pipeline.sources.remote import Remote
from avgaze.pipeline.sources.table import table_spelling
from avgaze.pipeline.takedown.removed_chunks import parse_chunk_id

_ID = re.compile(r"[A-Za-z0-9_-]+")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|([\w-]+\.)*(youtube\.com|youtu\.be)/", re.IGNORECASE)


class Names:
    """An index of each video's names: its ID, its recording's ID and its files' digests. Each leads to the others."""

    def __init__(self, ledger: list[ClipRecord], sources: Iterable[tuple[str, str]] = ()) -> None:
        """Index the ledger and `sources`, which are the `video_id` and `source` of stored rows."""
        self._stubs = _stubs(ledger)
        self._aliases: dict[str, set[str]] = defaultdict(set)
        self._by_source: dict[str, set[str]] = defaultdict(set)  # the value stands for one video
        self._by_file_name: dict[str, set[str]] = defaultdict(set)
        self._by_place: dict[str, set[str]] = defaultdict(set)
        for record in ledger:
            self._link(names := self.of(record))
            if record.content:
                own = names if record.content in self._stubs else {record.content}
                self._add_source(record.source, own)
                self._by_place[record.file_place] |= own
        for video_id, source in sources:
            self._link({video_id})
            self._add_source(source, {video_id})
        for video_id in list(filter(YOUTUBE_ID.fullmatch, self._aliases)):
            self._link(self._meant_by_id(video_id))

    def __contains__(self, name: str) -> bool:
        return name in self._aliases

    def of(self, record: ClipRecord) -> set[str]:
        """Return a record's IDs and digests, except digests that several unrelated videos share."""
        return names_in(record) - self._stubs

    def meant_by(self, video: str) -> set[str]:
        """Resolve an ID, a URL, a path, a `source` or a chunk ID to a video's names.

        Raises UserError if it fits several videos, or cannot be the name of any.
        """
        name = printable(video.strip())
        if name in self:
            return {name}
        if _URL.match(name):
            found = self._one_of(name, self._by_source) or self._one_of(name, self._by_place, Remote(name).place)
            return found or self._meant_by_url(name)
        path = Path(video.strip()).expanduser() if video.strip().startswith("~/") else Path(video.strip())
        if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on a name that is too long)
            return self._meant_by_file(path, name)
        if (chunk := parse_chunk_id(name)) and name not in self._by_file_name:
            return {chunk.video_id}
        found = self._one_of(name, self._by_place, place_of(path)) or self._one_of(name, self._by_source)
        found = found or self._one_of(name, self._by_source, table_spelling(name)) or self._meant_by_file_name(name)
        if found or _ID.fullmatch(name):
            return found | {name} if not found or YOUTUBE_ID.fullmatch(name) else found
        raise _no_video(video)

    def with_aliases(self, names: Iterable[str]) -> set[str]:
        """Return these names together with every other name of the same videos."""
        found, waiting = set[str](), set(names) - self._stubs
        while waiting:
            found.add(name := waiting.pop())
            waiting |= self._aliases.get(name, set()) - found
        return found

    def _meant_by_id(self, video_id: str) -> set[str]:
        """The ID and, for one of YouTube's, the files `ID.ext`, which a build knows by their digests."""
        return {video_id, *(self._by_file_name.get(video_id, ()) if YOUTUBE_ID.fullmatch(video_id) else ())}

    def _meant_by_file(self, path: Path, name: str) -> set[str]:
        """The file's bytes, and whatever was built from its path or, through a list, from its name."""
        digest = hash_file(path).digest
        found = {digest, *filter(None, [recording_in_path(path.absolute())])}
        listed = {one for one in ids_of_file(path) if one in self}
        if digest in self:
            return found | set(filter(YOUTUBE_ID.fullmatch, listed))
        found |= listed | self._one_of(name, self._by_place, place_of(path))
        # An unknown file that has a stored video's `source` is that video, changed since or never hashed.
        return found if any(one in self for one in found) else found | self._one_of(name, self._by_source)

    def _meant_by_file_name(self, name: str) -> set[str]:
        """For a file that is not there: the video whose `source` the path ends in, or that the file's name says.

        Under another folder, a file's name alone proves nothing: `bob/cam.mp4` is not `alice/cam.mp4`.
        """
        path = PurePosixPath(name)
        tails = ("/".join(path.parts[at:]) for at in range(1, len(path.parts) - 1))
        found = next(filter(None, (self._one_of(tail, self._by_source) for tail in tails)), set())
        found = found or self._one_of(name, self._by_file_name)
        listed = {one for one in ids_of_file(Path(name)) if one in self} if path.suffix else set()
        return found or listed or set(filter(None, [recording_in_path(path)]))

    def _meant_by_url(self, url: str) -> set[str]:
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
        except ValueError:
            raise _no_video(url) from None
        if parts.scheme == "file":
            return self.meant_by(unquote(parts.path))
        query, path = parse_qs(parts.query), PurePosixPath(unquote(parts.path))
        likeliest = query.get("v", [path.stem])[0]
        pieces = [*(value for values in query.values() for value in values), *path.parts]
        if likeliest in self or YOUTUBE_ID.fullmatch(likeliest):
            return self._meant_by_id(likeliest)
        if len(known := {piece for piece in pieces if piece in self}) == 1:
            return known
        raise _no_video(url)

    def _one_of(self, name: str, index: dict[str, set[str]], key: str | None = None) -> set[str]:
        """The names that the index has under this one, or under its key, which must all be of one video."""
        found = index.get(key or name, set())
        if len(videos := {min(self.with_aliases([one]), default=one) for one in found}) > 1:
            raise UserError(f"{len(videos)} videos are named {name}. Give their IDs: {', '.join(sorted(videos))}.")
        return set(found)

    def _link(self, names: set[str]) -> None:
        for name in names:
            self._aliases[name] |= names

    def _add_source(self, source: str, names: set[str]) -> None:
        self._by_source[source] |= names
        if "://" not in source:
            for spelling in (PurePosixPath(source).name, PurePosixPath(source).stem):
                self._by_file_name[spelling] |= names


def names_in(record: ClipRecord) -> set[str]:
    """Return all the IDs and digests in a record."""
    names = record.video_id, record.content, record.file_digest, record.grew_from, named_recording(record)
    return {name for name in names if name}


def _stubs(ledger: list[ClipRecord]) -> set[str]:
    """Find the digests that several videos share and that gave no chunk, such as a failed download's error page.

    Followed as an alias, they would lead from one video to every other whose download failed in the same way.
    """
    owners: dict[str, set[str]] = defaultdict(set)
    fruitful = set()
    for record in ledger:
        if digest := record.content or record.file_digest:
            owners[digest] |= names_in(record) - {digest, record.grew_from}
            fruitful |= {digest} if record.chunks else set()
    return {digest for digest, ids in owners.items() if len(ids) > 1} - fruitful


def _no_video(text: str) -> UserError:
    return UserError(f"{text!r} is no video ID, YouTube URL or file, and no file in the corpus has that name.")
