"""A whole export, as the list of its steps."""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.ledger import replace_ledger
from avgaze.pipeline.corpus.manifest import FORMAT, SPLITS, Export, ExportSource, Manifest, Recipe, Split
from avgaze.pipeline.corpus.places import remember_places
from avgaze.pipeline.corpus.reader import Corpus, open_corpus, refreshed
from avgaze.pipeline.corpus.shards import clear_stage
from avgaze.pipeline.corpus.writer import CorpusWriter
from avgaze.pipeline.export.copying import Copied, copy_rows
from avgaze.pipeline.export.destination import open_destination, require_free
from avgaze.pipeline.export.records import copy_pins, merged_input_splits, merged_ledger
from avgaze.pipeline.export.selection import Selection, select_rows
from avgaze.pipeline.export.sources import Source, apply_takedowns, common_recipe, read_source, require_same_labelers

logger = logging.getLogger(__name__)

Location = Corpus | str | os.PathLike[str]

_VERSION = "v0001"
_NAMED = 10


@dataclass(frozen=True)
class ExportResult:
    """What an export made."""

    corpus: Path
    chunks: int
    splits: dict[Split, int]  # chunks
    left_out: int  # chunks that did not meet the condition
    duplicates: int  # chunks that an earlier source gave
    forgotten: int  # chunks that one source holds and another has forgotten
    moved: dict[str, Split]  # the new split of each video that a source has in another


def export(
    corpora: Location | Sequence[Location],
    out: str | os.PathLike[str],
    where: str | None = None,
    version: str | Sequence[str] | None = None,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> ExportResult:
    """Make a new corpus in the folder `out` from the chunks of one or more corpora.

    Each of `corpora` is a folder, an fsspec URL or an open `Corpus`. `where` is a DuckDB SQL condition, as for
    `Corpus.read`. `version` names the version to take from all of them, or lists one for each. `progress` gets the
    chunks copied and the chunks to copy. The sources are only read.

    Raises UserError if their recipes or labelers differ, if no chunk is selected, or if `out` is in use.
    """
    require_free(Path(out))
    opened = _open_all(corpora, version)
    recipe = common_recipe(opened)
    require_same_labelers(opened)
    sources = [read_source(corpus) for corpus in opened]
    forgotten = apply_takedowns(sources)
    selection = select_rows(sources, where, forgotten)
    if not (total := len(selection.chunks)):
        raise UserError(f"No chunk meets {where!r}." if selection.left_out else "There is no chunk to export.")
    manifest, done = _draft_manifest(sources, recipe, where, selection, forgotten), 0

    def advance(chunks: int) -> None:
        nonlocal done
        progress(done := done + chunks, total)

    with open_destination(Path(out)) as root, CorpusWriter(root, None) as writer:
        _require_room(root, selection)
        copied = copy_rows(root, manifest, sources, selection.parts, advance)
        clear_stage(writer)
        replace_ledger(root, manifest.number, manifest, merged_ledger(sources, selection, copied.places, copied.copies))
        manifest.pins = copy_pins(root, manifest.number, sources)
        for source in reversed(sources):  # so that the first one's folder of weights counts
            for kept in [None, *source.places.kept_downloads]:
                remember_places(root, _VERSION, source.places.weights.get(source.corpus.version), kept)
        _require_no_new_takedown(opened)
        writer.commit(manifest)
    return _conclude(root, manifest, sources, selection, copied)


def _open_all(corpora: Location | Sequence[Location], version: str | Sequence[str] | None) -> list[Corpus]:
    locations = [corpora] if isinstance(corpora, Corpus | str | os.PathLike) else list(corpora)
    versions: list[str | None] = [version] if isinstance(version, str) else [*version] if version else [None]
    if not locations:
        raise UserError("Name at least one corpus to export from.")
    if len(versions) not in (1, len(locations)):
        raise UserError(f"Give --version once for all the corpora, or once for each of the {len(locations)}.")
    opened = []
    for one, name in zip(locations, versions * (len(locations) // len(versions)), strict=True):
        if isinstance(one, Corpus) and name not in (None, one.version):
            raise UserError(f"{one.location} was opened at version {one.version}, and you ask for {name}.")
        opened.append(Corpus(refreshed(one.snapshot)) if isinstance(one, Corpus) else open_corpus(one, name))
    return opened


def _draft_manifest(
    sources: Sequence[Source], recipe: Recipe, where: str | None, selection: Selection, forgotten: list[str]
) -> Manifest:
    """The export's manifest, still without its files."""
    manifests, now = [source.corpus.snapshot.manifest for source in sources], datetime.now(UTC)
    origins = [
        ExportSource(
            name=source.corpus.location.rstrip("/").rpartition("/")[2],
            version=one.current,
            created=one.version.created,
            manifest=one.number,
            chunks=chunks,
            export=one.version.export,
        )
        for source, one, chunks in zip(sources, manifests, selection.given, strict=True)
    ]
    version = manifests[0].version.model_copy(
        update={"name": _VERSION, "format": FORMAT, "created": now, "parent": None, "shards": []}
    )
    version.held_back, version.rolled_back, version.export = None, False, Export(where=where, sources=origins)
    version.max_pose_std = max(one.version.max_pose_std for one in manifests)
    version.teachers_checked = all(one.version.teachers_checked for one in manifests)
    manifest = Manifest(number=1, written=now, recipe=recipe, current=_VERSION, versions={_VERSION: version})
    manifest.forgotten, manifest.input_splits = forgotten, merged_input_splits(sources)
    manifest.proven_hosts = sorted({host for one in manifests for host in one.proven_hosts})
    left_out = {name for one in manifests for name in one.left_out_chunks()}.union(*selection.left_out.values())
    manifest.leave_out(left_out - {chunk.chunk_id for chunk in selection.chunks})
    return manifest


def _require_room(root: Path, selection: Selection) -> None:
    needed = sum(part.shard.size_bytes * len(part.rows) / part.shard.chunks for part in selection.parts)
    if (free := shutil.disk_usage(root).free) < needed:
        raise UserError(f"The export takes {needed / 1e9:.2f} GB, and {free / 1e9:.2f} GB are free. Free some space.")


def _require_no_new_takedown(corpora: Sequence[Corpus]) -> None:
    for corpus in corpora:
        if set(refreshed(corpus.snapshot).manifest.forgotten) != set(corpus.snapshot.manifest.forgotten):
            raise UserError(f"Something was forgotten in {corpus.location} during the export. Run this again.")


def _conclude(
    root: Path, manifest: Manifest, sources: Sequence[Source], selection: Selection, copied: Copied
) -> ExportResult:
    """Log what the user should know about the export, and describe it."""
    videos, moved, by_split = {chunk.video_id for chunk in selection.chunks}, {}, defaultdict(list)
    for record in (record for source in sources for record in source.records):
        if record.video_id in videos and record.split not in (None, split := copied.places[record.video_id].split):
            if record.video_id not in moved:
                by_split[split].append(f"{record.video_id} ({record.source})")
            moved[record.video_id] = split
    for split, names in by_split.items():
        logger.warning(
            f"Moved to {split}, where a source has the same recording, speaker or footage: "
            f"{', '.join(names[:_NAMED])}{f' and {len(names) - _NAMED:,} more' * (len(names) > _NAMED)}. "
            "A model that was trained on a source may have seen them."
        )
    if copied.look_alikes:
        logger.warning(
            f"{copied.look_alikes:,} pairs of videos in different splits look alike, but do not share their sound, "
            "and stay where they were. `avgaze verify` names them."
        )
    for corpus in (source.corpus for source in sources):
        if manifest.recipe.speaker_check and corpus.snapshot.manifest.recipe.speaker_check is None:
            logger.warning(f"{corpus.location} was built before the speaker check, and its chunks have not passed it.")
    version = manifest.version
    return ExportResult(
        corpus=root,
        chunks=version.chunks,
        splits={split: sum(shard.chunks for shard in version.shards_of(split)) for split in SPLITS},
        left_out=sum(map(len, selection.left_out.values())),
        duplicates=selection.duplicates.total(),
        forgotten=sum(map(len, selection.forgotten.values())),
        moved=moved,
    )
