"""Telling from their IDs, paths and digests that two clips are of one recording. Cheap to import."""

from collections import defaultdict
from collections.abc import Iterable

from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.sources.recordings import possible_id, recording_in_path
from avgaze.pipeline.sources.table_rows import speaker_key


def named_recording(record: ClipRecord) -> str:
    """Return the ID of the recording that a file's path names, or "".

    Version 0.1.0 kept only the path below the input.
    """
    return record.recording or (recording_in_path(record.source) if record.content else "")


def recording_of(record: ClipRecord) -> str:
    """Return the ID of the clip's recording. Clips with the same one share a quota."""
    return named_recording(record) or record.grew_from or record.video_id or ""


class RecordingNames:
    """An index from each name of a recording, and each speaker, to its videos and their splits."""

    def __init__(self, records: Iterable[ClipRecord] = ()) -> None:
        self._videos: dict[str, dict[Split, str]] = defaultdict(dict)  # the first video of that name in each split
        self._speakers: dict[str, dict[Split, str]] = defaultdict(dict)  # likewise
        self._ties: dict[str, list[str]] = defaultdict(list)  # by speaker: videos of theirs that name nobody
        for record in records:
            self.add(record)

    def add(self, record: ClipRecord) -> None:
        """Index the record's video under all its names, if it has a split."""
        if (video_id := record.video_id or record.copy_of) and record.split:  # a duplicate stands for its original
            for name in [*_sure_names(record), *(f"{one}.*" for one in _possible_ids(record))]:
                self._videos[name].setdefault(record.split, video_id)
            if record.speaker:
                self._speakers[speaker_key(record.speaker)].setdefault(record.split, video_id)
        elif record.is_tie:
            self._ties[speaker_key(record.speaker)].append(record.copy_of)

    def of_speaker(self, speaker: str) -> list[tuple[Split, str]]:
        """Find this speaker's first video in each split, and those that they are tied to."""
        if not (speaker and (self._speakers or self._ties)):
            return []
        key = speaker_key(speaker)
        tied = [found for video_id in self._ties.get(key, ()) for found in self.of_bytes(video_id)]
        return [*self._speakers.get(key, {}).items(), *tied]

    def of_bytes(self, digest: str) -> list[tuple[Split, str]]:
        """Find the video that was built from a file with this digest, with its split. The list has one item or none."""
        return list(self._videos.get(digest, {}).items())[:1]

    def matches(self, record: ClipRecord) -> list[tuple[Split, str]]:
        """Find the videos of the same recording as this clip, each with its split.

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
