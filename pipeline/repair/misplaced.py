"""Rows that are sound but must not be where they are: those of a forgotten video, and copies in a second split."""

from collections.abc import Sequence
from dataclasses import dataclass

from avgaze.pipeline.copies.reuploads import find_reuploads
from avgaze.pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord, read_ledger, replace_ledger
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.writer import CorpusWriter
from avgaze.pipeline.quality.leaks import find_leaks


@dataclass(frozen=True)
class Misplaced:
    moves: dict[str, Split | None]  # by video; None deletes its rows
    steps: list[str]  # in words
    copies: set[tuple[str, str]]  # the pairs of videos that are known to be the same footage


def find_misplaced(
    corpus: Snapshot, records: Sequence[ClipRecord], known_copies: frozenset[tuple[str, str]] = frozenset()
) -> Misplaced:
    """A recording goes to the split of its first video, or to test if it is there and may have been pinned there."""
    manifest = corpus.manifest
    stored = set(read_columns(corpus, manifest.shards, ["video_id"])[0].to_pylist())
    moves: dict[str, Split | None] = dict.fromkeys(sorted(stored & set(manifest.forgotten)))
    steps = [f"Delete the rows of {video_id}, which was forgotten." for video_id in moves]
    found = find_reuploads(corpus, manifest.version)
    copies = {*known_copies, *((pair.one.video_id, pair.other.video_id) for pair in found if pair.same_audio)}
    for leak in find_leaks(records, copies):
        is_pinned = "test" in manifest.input_splits.values() and any(video.split == "test" for video in leak.videos)
        split = "test" if is_pinned else leak.videos[0].split
        moves = {video.video_id or "": split for video in leak.videos if video.split != split} | moves
        steps.append(f"Move all to {split}, since {leak}.")
    return Misplaced(moves, steps, copies)


def move_rows(writer: CorpusWriter, misplaced: Misplaced) -> None:
    """Rewrite the shards in every version. A move can part a video from a copy in its old split, which then follows."""
    while moves := misplaced.moves:
        corpus, manifest = writer.snapshot, writer.snapshot.manifest.model_copy(deep=True)
        records = list(read_ledger(corpus).values())
        for record in records:
            if record.split and record.video_id in moves:
                record.split = moves[record.video_id]
            record.open |= record.outcome == SPLIT_CONFLICT  # the leak may have been its conflict
        rewrite_shards(writer, manifest, count_rows_of(corpus, moves), moves)
        replace_ledger(writer.root, writer.next_number, manifest, records)
        writer.commit(manifest, [file.path for file in corpus.manifest.files])
        misplaced = find_misplaced(writer.snapshot, records, frozenset(misplaced.copies))
