"""The names by which two clips are known to be of one recording. Cheap to import."""

from collections import defaultdict
from collections.abc import Iterable

from pipeline.corpus.ledger import ClipRecord
from pipeline.corpus.manifest import Split
from pipeline.sources.recordings import possible_id, recording_in_path


def named_recording(record: ClipRecord) -> str:
    """The recording that a file's path names, or "". Version 0.1.0 kept only the path below the input."""
    return record.recording or (recording_in_path(record.source) if record.content else "")


def recording_of(record: ClipRecord) -> str:
    """What the clip shares its quota by."""
    return named_recording(record) or record.grew_from or record.video_id or ""


class RecordingNames:
    """The videos that have a split, by each name of their recording."""

    def __init__(self, records: Iterable[ClipRecord] = ()) -> None:
        self._videos: dict[str, dict[Split, str]] = defaultdict(dict)  # the first video of that name in each split
        for record in records:
            self.add(record)

    def add(self, record: ClipRecord) -> None:
        if (video_id := record.video_id or record.copy_of) and record.split:  # a duplicate stands for its original
            for name in [*_sure_names(record), *(f"{one}.*" for one in _possible_ids(record))]:
                self._videos[name].setdefault(record.split, video_id)

    def of_bytes(self, digest: str) -> list[tuple[Split, str]]:
        """The video that was built from a file with this digest, with its split."""
        return list(self._videos.get(digest, {}).items())[:1]

    def matches(self, record: ClipRecord) -> list[tuple[Split, str]]:
        """Videos of the same recording, each with its split.

        A file `ID.mp4` matches a video that is known by that ID, but not another file that merely has the same name.
        """
        sure = _sure_names(record)
        names = [*sure, *(f"{name}.*" for name in sure), *_possible_ids(record)]
        return [match for name in names for match in self._videos.get(name, {}).items()]


def _sure_names(record: ClipRecord) -> list[str]:
    names = record.video_id, named_recording(record), record.grew_from, record.content, record.file_digest
    return [name for name in names if name]


def _possible_ids(record: ClipRecord) -> list[str]:
    return list(filter(None, [possible_id(record.source)])) if record.content else []
