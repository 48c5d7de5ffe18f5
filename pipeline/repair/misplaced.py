"""Moving the videos of one recording into one split."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.copies.reuploads import find_reuploads
from pipeline.corpus.leaks import find_leaks
from pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord, read_ledger, replace_ledger
from pipeline.corpus.manifest import Split
from pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from pipeline.corpus.snapshot import Snapshot
from pipeline.corpus.splits import pin_allows
from pipeline.corpus.writer import CorpusWriter


@dataclass(frozen=True)
class Misplaced:
    moves: dict[str, Split]  # by video
    steps: list[str]  # in words
    copies: set[tuple[str, str]]  # the pairs of videos that are known to be the same footage


def find_misplaced(
    corpus: Snapshot, records: Sequence[ClipRecord], known_copies: frozenset[tuple[str, str]] = frozenset()
) -> Misplaced:
    """A recording goes to the split of its first video, unless a pin may rule that out. A pin to test comes first."""
    manifest = corpus.manifest
    moves: dict[str, Split] = {}
    steps = []
    found = find_reuploads(corpus, manifest.version)
    copies = {*known_copies, *((pair.one.video_id, pair.other.video_id) for pair in found if pair.same_sound)}
    for leak in find_leaks(records, copies):
        splits = [video.split for video in leak.videos if video.split]
        pins = [pin for pin in ("test", "train") if pin in manifest.input_splits.values()]
        split = next((split for pin in pins for split in splits if pin_allows(pin, split)), splits[0])
        moves |= {video.video_id or "": split for video in leak.videos if video.split != split}
        steps.append(f"Move all to {split}, since {leak}.")
    return Misplaced(moves, steps, copies)


def move_rows(writer: CorpusWriter, misplaced: Misplaced) -> None:
    """Rewrite the shards in every version. A move can part a video from a copy in its old split, which then follows."""
    while moves := misplaced.moves:
        corpus, manifest = writer.snapshot, writer.snapshot.manifest.model_copy(deep=True)
        records = list(read_ledger(corpus).values())
        for record in records:
            if record.split:
                record.split = moves.get(record.video_id or record.copy_of, record.split)
            record.open |= SPLIT_CONFLICT in record.windows_dropped  # the leak may have been its conflict
        rewrite_shards(writer, manifest, count_rows_of(corpus, moves), moves)
        replace_ledger(writer.root, writer.next_number, manifest, records)
        writer.commit(manifest, [file.path for file in corpus.manifest.files])
        misplaced = find_misplaced(writer.snapshot, records, frozenset(misplaced.copies))
