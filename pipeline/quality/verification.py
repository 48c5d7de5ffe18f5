"""Checking a whole corpus: its files, its rows, and its splits."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from avgaze.pipeline.copies.reuploads import find_reuploads
from avgaze.pipeline.corpus.layout import CURRENT, is_local
from avgaze.pipeline.corpus.ledger import RECOVERED, ClipRecord, read_ledger, tally
from avgaze.pipeline.corpus.manifest import Funnel, Shard, Version
from avgaze.pipeline.corpus.places import places_file, read_places
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Damage, DamagedCorpus, Snapshot, damaged_files, damaged_history, stray_files
from avgaze.pipeline.corpus.splits import find_leaks
from avgaze.pipeline.corpus.writer import is_current
from avgaze.pipeline.execution.journal import is_damaged, work_files
from avgaze.pipeline.execution.local import usable_cores
from avgaze.pipeline.quality.row_checks import format_errors, row_errors
from avgaze.pipeline.stages.picking import CANDIDATE_COLUMNS, Taken, candidates_of

Item = TypeVar("Item")
Finding = TypeVar("Finding")

_MOST_THREADS = 8  # hashing, reading Parquet and NumPy all let other threads run


@dataclass
class Findings:
    """The errors and warnings that verifying a corpus has found."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def verify_corpus(corpus: Snapshot) -> Findings:
    """Check every file, row and split of the corpus, in all versions. Changes nothing."""
    manifest, found = corpus.manifest, Findings()
    found.errors += map(str, all_damaged_files(corpus))
    if not found.errors:
        found.errors += _row_errors(corpus)
    if not found.errors:
        records = list(read_ledger(corpus).values())
        found.errors += _corpus_errors(corpus, records)
        pairs = find_reuploads(corpus, manifest.version)
        copies = [pair for pair in pairs if pair.same_audio]
        leaks = find_leaks(records, [(pair.one.video_id, pair.other.video_id) for pair in copies])
        found.errors += map(str, leaks if manifest.ledger else copies)  # a published copy has no ledger
        found.errors = found.errors or list(group_errors(corpus, records))  # which would only repeat a leak
        found.warnings += (str(pair) for pair in pairs if not pair.same_audio)
    found.errors += map(str, damaged_history(corpus).values())
    strays = stray_files(corpus)
    found.errors += (f"{path}: no manifest lists it" for path in strays)
    known = {str(corpus.root / path) for path in [*(shard.path for shard in manifest.shards), *strays]}
    for other in sorted(set(map(str, corpus.root.glob("versions/*/*/*.parquet"))) - known):
        found.warnings.append(f"{other} is not in the manifest, yet a reader of its folder will take its rows.")
    if is_local(corpus.root):
        root = Path(corpus.root.path)
        found.errors += _local_errors(root)
        if (root / CURRENT).exists() and not is_current(root, manifest):
            found.warnings.append(f"{root / CURRENT} is not avgaze's link to the current version, or is out of date.")
    return found


def shard_errors(corpus: Snapshot, version: Version, shard: Shard) -> list[str]:
    """List the rules of a chunk, or else those of the version's format, that the shard breaks."""
    return list(row_errors(corpus, version, shard)) or list(format_errors(corpus, version, shard))


def _row_errors(corpus: Snapshot) -> list[str]:
    shards = [(version, shard) for version in corpus.manifest.versions.values() for shard in version.shards]
    errors = check_each(lambda pair: [f"{pair[1].path}: {error}" for error in shard_errors(corpus, *pair)], shards)
    return errors + ["a repair keeps any shard whose checksum is right, so first move these away"] * bool(errors)


def _local_errors(root: Path) -> Iterator[str]:
    yield from (f"{path.relative_to(root)}: damaged" for path in work_files(root) if is_damaged(path))
    try:
        read_places(root)
    except DamagedCorpus:
        yield f"{places_file(root)}: damaged"


def _corpus_errors(corpus: Snapshot, records: list[ClipRecord]) -> Iterator[str]:
    manifest = corpus.manifest
    splits: dict[str, set[str]] = defaultdict(set)
    chunk_ids: set[str] = set()
    for version in manifest.versions.values():
        taken = Taken()
        for shard in version.shards:
            for chunk in candidates_of(read_columns(corpus, [shard], CANDIDATE_COLUMNS)):
                if chunk in taken:
                    yield f"{version.name}: {chunk.chunk_id} repeats a chunk"
                taken.add(chunk)
                splits[chunk.video_id].add(shard.split)
                chunk_ids.add(chunk.chunk_id)
    yield from (f"{video_id} lies in two splits" for video_id, names in splits.items() if len(names) > 1)
    yield from (f"{video_id} was forgotten, yet has rows" for video_id in splits.keys() & set(manifest.forgotten))
    yield from (f"{chunk_id} was removed, yet is stored" for chunk_id in chunk_ids & set(manifest.forgotten))
    # A published copy has no ledger, and may lack versions and set-aside chunks.
    counted = manifest.funnel.windows_kept
    if len(chunk_ids) > counted or (manifest.ledger and len(chunk_ids) < counted):
        yield f"{len(chunk_ids)} chunks are stored, and the ledger counts {counted}"
    if manifest.ledger and tally(Funnel(), records) != manifest.funnel:
        yield "the manifest's totals are not those of the ledger"


def check_each(check: Callable[[Item], list[Finding]], items: Iterable[Item]) -> list[Finding]:
    """Check the items in threads, and return all that is found in the order of the items."""
    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
        return [finding for found in threads.map(check, items) for finding in found]


def all_damaged_files(corpus: Snapshot) -> list[Damage]:
    """Find which of the manifest's files are missing or changed."""
    return check_each(lambda file: damaged_files(corpus, [file]), corpus.manifest.files)


def group_errors(corpus: Snapshot, records: Iterable[ClipRecord]) -> Iterator[str]:
    """Yield a message for each group that lies in two splits, and each video that lies in two groups.

    A video may if a table names speakers in it, which only the ledger can show.
    """
    table = read_columns(corpus, corpus.manifest.shards, ["video_id", "group_id"]).drop_null()
    splits, groups = defaultdict(set), defaultdict(set)
    for row in table.group_by(table.column_names, use_threads=False).aggregate([]).to_pylist():
        splits[row["group_id"]].add(row["split"])
        groups[row["video_id"]].add(row["group_id"])
    yield from (f"group {group_id} lies in two splits" for group_id, names in splits.items() if len(names) > 1)
    records = [record for record in records if record.outcome != RECOVERED]
    plain = {record.video_id for record in records} - {record.video_id for record in records if record.speaker}
    yield from (f"{video} lies in two groups" for video, names in groups.items() if len(names) > 1 and video in plain)
