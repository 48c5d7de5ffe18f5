"""Moving the videos of one recording into one split."""

from collections.abc import Sequence
from dataclasses import dataclass

from avgaze.pipeline.copies.reuploads import find_reuploads
from avgaze.pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord, read_ledger, replace_ledger
from avgaze.pipeline.corpus.manifest import SPLITS, Split
from avgaze.pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.splits import find_leaks, pin_allows, video_groups
from avgaze.pipeline.corpus.writer import CorpusWriter


@dataclass(frozen=True)
class Misplaced:
    """The videos that must move to another split, so that no recording lies in two."""

    moves: dict[str, Split]  # by video
    originals: dict[str, str]  # by video: the first video of its recording, if that was in another group
    groups: dict[str, str]  # the new `group_id` of the same videos
    steps: list[str]  # in words
    copies: set[tuple[str, str]]  # the pairs of videos that are known to be the same footage


def find_misplaced(
    corpus: Snapshot, records: Sequence[ClipRecord], known_copies: frozenset[tuple[str, str]] = frozenset()
) -> Misplaced:
    """Find the recordings that lie in several splits, and choose one split for each.

    A recording goes to the split of its first video, unless a pin may rule that out. A pin to test comes first.
    Its videos become one group, unless a table names their speakers, and a group is never divided.
    """
    manifest = corpus.manifest
    moves: dict[str, Split] = {}
    originals: dict[str, str] = {}
    steps, groups = [], video_groups(corpus, records)
    last_of_group = {group_id: video_id for video_id, group_id in groups.items()}
    grouped = [(video_id, last_of_group[group_id]) for video_id, group_id in groups.items()]
    named = {record.video_id for record in records if record.speaker}
    tied = {record.copy_of for record in records if record.is_tie}
    found = find_reuploads(corpus, manifest.version)
    copies = {*known_copies, *((pair.one.video_id, pair.other.video_id) for pair in found if pair.same_audio)}
    for leak in find_leaks(records, [*copies, *grouped]):
        splits = [video.split for video in leak.videos if video.split]
        pins = [pin for pin in ("test", "validation", "train") if pin in manifest.input_splits.values()]
        split = next((split for pin in pins for split in splits if pin_allows(pin, split)), splits[0])
        if any(video.video_id in tied for video in leak.videos):  # a table has asked for one of the splits
            split = max(splits, key=SPLITS.index)
        moves |= {video.video_id or "": split for video in leak.videos if video.split != split}
        first, *others = (video.video_id or "" for video in leak.videos)
        if all(video.video_id in groups and video.video_id not in named for video in leak.videos):
            originals |= {other: first for other in others if groups[other] != groups[first]}
        steps.append(f"Move all to {split}, since {leak}.")
    return Misplaced(moves, originals, {one: groups[first] for one, first in originals.items()}, steps, copies)


def move_rows(writer: CorpusWriter, misplaced: Misplaced) -> None:
    """Move the misplaced videos' rows to their new splits in every version, and commit.

    A move can separate a video from a copy in its old split, which is then moved too.
    """
    while moves := misplaced.moves:
        corpus, manifest = writer.snapshot, writer.snapshot.manifest.model_copy(deep=True)
        records = list(read_ledger(corpus).values())
        for record in records:
            if record.split:
                if (split := moves.get(record.video_id or record.copy_of, record.split)) != record.split:
                    record.split, record.moved_from = split, sorted({*record.moved_from, record.split} - {split})
                record.copy_of = misplaced.originals.get(record.video_id or "", record.copy_of)
            record.open |= SPLIT_CONFLICT in record.windows_dropped or record.is_tie  # the leak may have been its cause
        rewrite_shards(writer, manifest, count_rows_of(corpus, {*moves, *misplaced.groups}), moves, misplaced.groups)
        replace_ledger(writer.root, writer.next_number, manifest, records)
        writer.commit(manifest, [file.path for file in corpus.manifest.files])
        misplaced = find_misplaced(writer.snapshot, records, frozenset(misplaced.copies))
