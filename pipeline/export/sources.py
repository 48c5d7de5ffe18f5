"""Reading an export's sources, checking that they can share a version, and applying each one's takedowns to all."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.choice import ROLES, flag_of
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import is_local
from avgaze.pipeline.corpus.ledger import DONE, RECOVERED, ClipRecord, read_ledger, recovered_key
from avgaze.pipeline.corpus.manifest import Recipe
from avgaze.pipeline.corpus.places import Places, read_places
from avgaze.pipeline.corpus.reader import Corpus, as_read_error
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot, require_no_evident_damage
from avgaze.pipeline.corpus.splits import video_groups
from avgaze.pipeline.sources.digests import is_digest
from avgaze.pipeline.stages.dropped import pose_std_bin
from avgaze.pipeline.stages.pins import Pins
from avgaze.pipeline.takedown.deletion_plan import wiped
from avgaze.pipeline.takedown.names import Names
from avgaze.pipeline.takedown.removed_chunks import StoredChunk, records_without

_OF_A_CHUNK = ("chunk_frames", "crop_px", "stability", "speaker_check")


@dataclass
class Source:
    """One version of a corpus that is exported from."""

    corpus: Corpus
    records: list[ClipRecord]  # its ledger, and a `recovered` record for chunks that it does not count
    groups: dict[str, list[str]]  # by video; several if a table names speakers in it
    pins: Pins
    places: Places


def read_source(corpus: Corpus) -> Source:
    """Read a corpus's ledger, groups and pins. Raises UserError if it has lost a file."""
    snapshot, shards = corpus.snapshot, corpus.snapshot.manifest.version.shards
    with as_read_error(snapshot):
        require_no_evident_damage(snapshot)
        records = list(read_ledger(snapshot).values())
        single, pins = video_groups(snapshot, records, shards), Pins(snapshot)
        rows = read_columns(snapshot, shards, ["video_id", "source", "group_id"])
    groups = {video_id: [group_id] for video_id, group_id in single.items()}
    counted = Counter[str | None]()
    for record in records:
        counted[record.video_id] += record.chunks
    parts = [("source", "first"), ("split", "first"), ("source", "count"), ("group_id", "distinct")]
    for video in rows.group_by("video_id", use_threads=False).aggregate(parts).to_pylist():
        groups.setdefault(video_id := video["video_id"], sorted(video["group_id_distinct"]))
        if (chunks := video["source_count"] - counted[video_id]) > 0:  # a published copy has no ledger
            holder = {"key": recovered_key(video_id), "outcome": RECOVERED, "video_id": video_id, "chunks": chunks}
            holder |= {"source": video["source_first"], "split": video["split_first"]}
            records.append(ClipRecord(**holder, content=video_id if is_digest(video_id) else ""))
    with as_read_error(snapshot):
        _count_set_aside_as_dropped(snapshot, records)
    places = read_places(Path(snapshot.root.path)) if is_local(snapshot.root) else Places()
    return Source(corpus, records, groups, pins, places)


def _count_set_aside_as_dropped(corpus: Snapshot, records: list[ClipRecord]) -> None:
    """Count the chunks that are set aside as a build under this limit would have, so a looser one adds them again."""
    version = corpus.manifest.version
    if not (shards := [shard for shard in version.shards if shard.set_aside]):
        return
    by_bin: dict[int | None, list[StoredChunk]] = defaultdict(list)  # None: a labeler lost the face
    for row in read_columns(corpus, shards, [*StoredChunk._fields, "pose_std"]).to_pylist():
        step = pose_std_bin(row["pose_std"]) if row["pose_std"] is not None and math.isfinite(row["pose_std"]) else None
        by_bin[step].append(StoredChunk(*(row[name] for name in StoredChunk._fields)))
    clips = {record.key: record for record in records if record.outcome != RECOVERED}
    for step, chunks in by_bin.items():
        reason = "face_lost" if step is None else "unstable"
        for key, without in records_without(clips.values(), chunks).items():
            clip, count = clips[key], clips[key].chunks - without.chunks
            clip.chunks, clip.max_pose_std = without.chunks, min(clip.max_pose_std or math.inf, version.max_pose_std)
            clip.windows_dropped = dict(Counter(clip.windows_dropped) + Counter({reason: count}))
            if step is not None:
                clip.unstable_pose_std = dict(Counter(clip.unstable_pose_std) + Counter({step: count}))
            if not clip.chunks and clip.outcome == DONE:
                clip.outcome = reason


def apply_takedowns(sources: Sequence[Source]) -> list[str]:
    """Wipe in every source the records of what any has forgotten. Returns all the names that the export must bar.

    One corpus may know a video by its ID and another by a file's digest, so names are followed through all ledgers.
    """
    barred = list(dict.fromkeys(name for source in sources for name in source.corpus.snapshot.manifest.forgotten))
    if not barred:
        return []
    known = Names([record for source in sources for record in source.records], [(name, "") for name in barred])
    names = known.with_aliases(barred)
    for source in sources:
        source.records = [wiped(record) if known.of(record) & names else record for record in source.records]
    return barred + sorted(names - set(barred))


def common_recipe(corpora: Sequence[Corpus]) -> Recipe:
    """Return the first corpus's recipe. Raises UserError, with the cure, if another's chunks are of another kind.

    A corpus from before the speaker check takes the others' setting, as it would take that of its next build.
    """
    recipes = [corpus.snapshot.manifest.recipe for corpus in corpora]
    checks = [recipe.speaker_check for recipe in recipes if recipe.speaker_check is not None]
    common = recipes[0].model_copy(update={"speaker_check": checks[0] if checks else None})
    for corpus, recipe in zip(corpora, recipes, strict=True):
        if names := [name for name in _OF_A_CHUNK if getattr(recipe, name) not in (None, getattr(common, name))]:
            its, wanted = (" ".join(_flag(name, getattr(one, name)) for name in names) for one in (recipe, common))
            raise UserError(
                f"{corpus.location} was built with {its}, and the corpora before it with {wanted}. Stored chunks "
                "cannot be converted. Export the others, and then build its videos into the export: "
                "avgaze build INPUT... --out NEW"
            )
    return common


def require_same_labelers(corpora: Sequence[Corpus]) -> None:
    """Raise UserError, with the cure, unless every corpus was labelled as the first was."""
    first, *others = corpora
    wanted = first.snapshot.manifest.version.fingerprints
    for corpus in others:
        found = corpus.snapshot.manifest.version.fingerprints
        lines = []
        for role in ROLES:
            one, other = wanted[role], found[role]
            if one.name != other.name:
                lines.append(f"  {flag_of(role)}: {one.name} and {other.name}")
            elif one != other:
                part = "code" if one.weights_sha256 == other.weights_sha256 else "weights"
                lines.append(f"  {flag_of(role)}: the {part} of {one.name}")
        if lines:
            names = " and ".join(f"{one.version} of {one.location}" for one in (first, corpus))
            raise UserError("\n".join([f"{names} were labelled differently:", *lines, _cure(first, corpus)]))


def _cure(first: Corpus, other: Corpus) -> str:
    mine, theirs = first.snapshot.manifest, other.snapshot.manifest
    for one in [mine.version, *reversed(mine.versions.values())]:
        for twin in [theirs.version, *reversed(theirs.versions.values())]:
            if one.fingerprints == twin.fingerprints:
                return (
                    f"{one.name} of the first and {twin.name} of the second agree. To take those, give --version "
                    f"once for each corpus: --version {one.name} --version {twin.name}"
                )
    flags = [word for role, name in mine.version.labelers for word in (flag_of(role), name)]
    lines = ["Relabel them alike, with the same --weights if you use any. One that is up to date stays as it is."]
    for corpus, copy in ((first, "COPY1"), (other, "COPY2")):
        folder = corpus.location if corpus.snapshot.manifest.ledger else copy
        if folder == copy:  # a published copy cannot be relabelled
            lines.append(f"  avgaze export {shlex.quote(corpus.location)} --version {corpus.version} --out {copy}")
        lines.append(f"  avgaze relabel {shlex.join([folder, *flags])}")
    return "\n".join(lines)


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    return f"{flag_of(name)} {value}"
