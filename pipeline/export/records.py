"""The ledger and the pins of an export, which are those of its sources brought together."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from avgaze.pipeline.corpus.files import describe, write_if_changed
from avgaze.pipeline.corpus.ledger import DONE, DUPLICATE, RECOVERED, ClipRecord
from avgaze.pipeline.corpus.manifest import PinFile, Split
from avgaze.pipeline.corpus.outcomes import NOT_SELECTED
from avgaze.pipeline.corpus.reader import as_read_error
from avgaze.pipeline.corpus.splits import recording_of
from avgaze.pipeline.export.placement import Place
from avgaze.pipeline.export.selection import Selection
from avgaze.pipeline.export.sources import Source
from avgaze.pipeline.sources.table_rows import speaker_key
from avgaze.pipeline.takedown.removed_chunks import REMOVED, records_without

_PINS_FIRST_TO_LAST = ("test", "validation", "train", "random", "any")


def merged_ledger(
    sources: Sequence[Source], selection: Selection, places: Mapping[str, Place], copies: Iterable[tuple[str, str]]
) -> list[ClipRecord]:
    """Make one record for each clip of any source, which counts the chunks that the export holds of it.

    Clips that were closed stay closed, so a build into the export does not read them again.
    """
    records = _one_of_each(record for source in sources for record in source.records)
    # What is left of a clip's count without the selected chunks is what it loses. True clips claim theirs first.
    untaken = records_without(sorted(records.values(), key=lambda one: one.outcome == RECOVERED), selection.chunks)
    by_video = defaultdict(list)
    for record in records.values():
        if record.chunks:
            by_video[record.video_id or ""].append(record)
    stored = Counter(chunk.video_id for chunk in selection.chunks)
    for video_id, clips in by_video.items():
        lost = [untaken.get(clip.key, clip).chunks for clip in clips]
        for clip, count in zip(clips, lost, strict=True):
            clip.chunks -= count
        # Two sources may have taken different chunks from one clip.
        clips[0].chunks += stored[video_id] - sum(clip.chunks for clip in clips)
        reasons = [REMOVED] * len(selection.forgotten.get(video_id, ()))
        reasons += [NOT_SELECTED] * len(selection.left_out.get(video_id, ()))
        reasons += [DUPLICATE if selection.duplicates[video_id] else NOT_SELECTED] * sum(lost)
        for clip, count in zip(clips, lost, strict=True):
            _count_dropped(clip, Counter(reasons[:count]))
            del reasons[:count]
            if not clip.chunks and stored[video_id] and clip.key.startswith(f"{RECOVERED}:"):
                del records[clip.key]  # another source has the clips that it stood for
    originals = {copy: original for original, copy in copies}
    records |= _second_names(sources, records)
    lay: dict[str, set[Split]] = defaultdict(set)
    for record in (record for source in sources for record in source.records):
        if record.split:
            lay[record.video_id or record.copy_of].update([record.split, *record.moved_from])
    for record in records.values():
        if record.split and (place := places.get(record.video_id or record.copy_of)):
            record.moved_from = sorted(lay[record.video_id or record.copy_of] - {place.split})
            record.split, record.copy_of = place.split, record.copy_of or originals.get(record.video_id or "", "")
    return list(records.values())


def _one_of_each(records: Iterable[ClipRecord]) -> dict[str, ClipRecord]:
    """Copy, for each key, the record of the source that got furthest with the clip."""
    chosen: dict[str, ClipRecord] = {}
    for record in records:
        key, other = record.key, chosen.get(record.key)
        if other and other.chunks and record.chunks and other.video_id != record.video_id:
            other = chosen.get(key := f"{key}#{record.video_id}")
        if not other or _progress(record) > _progress(other):
            chosen[key] = record.model_copy(update={"key": key})
        named = [one for one in (other, record) if one and one.speaker]
        chosen[key].speaker = max(named, key=lambda one: bool(one.split), default=record).speaker
    return chosen


def _second_names(sources: Sequence[Source], records: Mapping[str, ClipRecord]) -> dict[str, ClipRecord]:
    """Where the sources call a video's speaker by different names, make a `duplicate` record for each name.

    They keep the new footage of every name in the video's split, whichever table builds the clip again.
    """
    recordings = {name for source in sources for r in source.records for name in (r.video_id, recording_of(r))}
    named: dict[str, dict[str, tuple[str, ClipRecord]]] = defaultdict(dict)  # by video and folded name
    held: dict[str, set[str]] = defaultdict(set)  # by video: the names that the export has anyway
    for source in sources:
        for record in (record for record in source.records if record.split):
            video_id, names = record.video_id or record.copy_of, [record.speaker]
            if record.outcome == RECOVERED:  # a published copy has its speakers only as groups
                names = [name for name in source.groups.get(video_id, ()) if name not in recordings]
                if not named[video_id]:
                    held[video_id].update(map(speaker_key, names))
            for name in filter(None, names):
                named[video_id].setdefault(speaker_key(name), (name, record))
    for record in (record for record in records.values() if record.split):
        held[record.video_id or record.copy_of].add(speaker_key(record.speaker))
    added: dict[str, ClipRecord] = {}
    for video_id in (one for one, names in named.items() if len(names) > 1 and not names.keys() <= held[one]):
        for name, record in named[video_id].values():
            keys = (f"{DUPLICATE}:{video_id}:{number}" for number in itertools.count())
            key = next(key for key in keys if key not in records and key not in added)
            kept = record.model_dump(include={"source", "content", "split"})
            kept["recording"] = record.recording if record.content else video_id  # by which a takedown finds it
            detail = "the sources have different names for its speaker"
            added[key] = ClipRecord(key=key, outcome=DUPLICATE, detail=detail, speaker=name, copy_of=video_id, **kept)
    return added


def _progress(record: ClipRecord) -> tuple[int, bool, bool]:
    return record.chunks, bool(record.split), not record.open


def _count_dropped(record: ClipRecord, reasons: Counter[str]) -> None:
    record.windows_dropped = dict(Counter(record.windows_dropped) + reasons)
    if not record.chunks and record.outcome in (DONE, RECOVERED):
        [(record.outcome, _)] = reasons.most_common(1)


def merged_input_splits(sources: Sequence[Source]) -> dict[str, str]:
    """Return the pin of each input of any source. Where they differ, a pin to test comes first."""
    pairs = [pair for source in sources for pair in source.corpus.snapshot.manifest.input_splits.items()]
    return dict(sorted(pairs, key=lambda pair: -_PINS_FIRST_TO_LAST.index(pair[1])))


def copy_pins(root: Path, number: int, sources: Sequence[Source]) -> list[PinFile]:
    """Write the sources' pin files for this commit. Those to test come first, since a video's first pin counts."""
    snapshots = [source.corpus.snapshot for source in sources]
    distinct = {(file.pin, file.place, file.sha256): (one, file) for one in snapshots for file in one.manifest.pins}
    files = list(distinct.values())
    if len(sources) > 1:
        files.sort(key=lambda pair: pair[1].pin != "test")
    copied = []
    for at, (snapshot, file) in enumerate(files):
        with as_read_error(snapshot):
            data = (snapshot.root / file.path).read_bytes()
        write_if_changed(path := root / "pins" / f"{number:06d}-{at:04d}.txt", data)
        copied.append(file.model_copy(update=dict(describe(root, path))))
    return copied
