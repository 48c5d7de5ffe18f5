"""Planning a repair from the files that a damaged corpus has left. Changes nothing."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pyarrow as pa
from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import describe
from avgaze.pipeline.corpus.layout import is_numbered_path, numbered_files
from avgaze.pipeline.corpus.ledger import (
    FORGOTTEN,
    RECOVERED,
    REOPENED,
    ClipRecord,
    latest_records,
    recovered_key,
    tally,
)
from avgaze.pipeline.corpus.manifest import SET_ASIDE, SPLITS, Funnel, Manifest, Shard, manifest_path
from avgaze.pipeline.corpus.places import places_file, read_places
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import (
    MISSING,
    DamagedCorpus,
    Snapshot,
    damaged_history,
    evident_damage,
    highest_proven_commit,
    is_uncommitted,
    manifest_numbers,
    read_manifest,
    read_manifest_copy,
)
from avgaze.pipeline.corpus.splits import named_recording, recording_of
from avgaze.pipeline.corpus.writer import manifest_bytes, read_spare
from avgaze.pipeline.execution.journal import is_damaged, work_files
from avgaze.pipeline.quality.verification import all_damaged_files, shard_errors
from avgaze.pipeline.repair.damaged_folder import mentions
from avgaze.pipeline.sources.digests import is_digest
from avgaze.pipeline.takedown.names import Names


@dataclass
class RepairPlan:
    """What a repair will restore, set aside and delete, with the manifest and ledger that result."""

    root: Path
    base: Manifest  # the newest manifest that can be read
    manifest: Manifest  # what it becomes, except for its ledger
    next_number: int
    records: dict[str, ClipRecord] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)  # in words
    set_aside: list[str] = field(default_factory=list)  # paths
    restored: dict[str, bytes] = field(default_factory=dict)  # by path, from their copies
    deleted: list[str] = field(default_factory=list)  # paths
    damaged_work: list[Path] = field(default_factory=list)

    @property
    def corpus(self) -> Snapshot:
        """The corpus as it will be. Its shards can be read now; its ledger is `records`."""
        return Snapshot(UPath(self.root), self.manifest)

    def put_aside(self, path: str, problem: object) -> None:
        """Plan to move the file into `damaged/`, or to give it up if it is not there."""
        is_there = ".." not in path and not path.startswith("/") and (self.root / path).exists()
        self.steps.append(f"{'Set aside' if is_there else 'Give up'} {path}: {problem}.")
        self.set_aside += [path] * is_there

    def put_away_unlisted(self, path: str, problem: str) -> None:
        """Plan to set aside a file that no manifest lists, or to delete it if it names a forgotten video."""
        if mentions(self.root / path, self.manifest.forgotten):
            self.steps.append(f"Delete {path}: {problem}, and it names a forgotten video.")
            self.deleted.append(path)
        else:
            self.put_aside(path, problem)

    def restore(self, path: str, data: bytes) -> None:
        """Plan to write these bytes back at this path."""
        self.steps.append(f"Restore {path} from its copy.")
        self.restored[path] = data


def plan_repair(root: Path) -> RepairPlan:
    """Check every file of the corpus and plan its repair. The caller holds the lock.

    A plan without steps means that nothing is damaged.
    """
    plan = _start_from_a_manifest(root)
    base = Snapshot(UPath(root), plan.base)
    damaged = {damage.path: damage.problem for damage in all_damaged_files(base)}
    for file in (file for file in plan.base.files if file.path in damaged):
        if is_numbered_path(file.path) and (data := read_spare(root, file)) is not None:
            plan.restore(file.path, data)
            del damaged[file.path]
        else:
            plan.put_aside(file.path, damaged[file.path])
    known = {file.path for file in plan.base.files} | set(plan.base.replaced)
    # What a killed writer left is its own to delete, unless it may be the only copy of some rows.
    trusts_unfinished = any(damage.path not in plan.restored for damage in evident_damage(base))
    unlisted = {
        path: number
        for path, number in numbered_files(root).items()
        if path not in known and (trusts_unfinished or not is_uncommitted(root, number))
    }
    _recover_ledger(plan, damaged, [path for path in unlisted if path.startswith("ledger/")], unlisted)
    _recover_shards(plan, damaged, [path for path in unlisted if path.startswith("versions/")])
    _recover_pins(plan, damaged, [path for path in unlisted if path.startswith("pins/")])
    _match_ledger_to_shards(plan, has_lost_current=any(shard.path in damaged for shard in plan.base.version.shards))
    try:
        read_places(root)
    except DamagedCorpus:
        name = places_file(root)
        plan.put_aside(name, "damaged; its copy, or the next build's --weights and --keep-downloads, will stand in")
    plan.damaged_work = list(filter(is_damaged, work_files(root)))
    plan.steps += [f"Delete {path.relative_to(root)}: damaged; its work is done again." for path in plan.damaged_work]
    return plan


def _start_from_a_manifest(root: Path) -> RepairPlan:
    numbers, copy = manifest_numbers(root), read_manifest_copy(root)
    base = next(filter(None, (read_manifest(root, number) for number in reversed(numbers))), None)
    if copy and (not base or copy.number >= base.number):
        base = copy
    if not base:
        raise UserError(
            f"{root} has no manifest that can be read, so nothing says how its rows were labelled. Restore its "
            "`manifests` folder from a backup, or build in a new folder. Any Parquet reader still opens its shards."
        )
    newest = max(base.number, highest_proven_commit(root), *numbers)
    plan = RepairPlan(root, base, base.model_copy(deep=True), max([newest, *numbered_files(root).values()]) + 1)
    if read_manifest(root, base.number) != base:
        plan.restore(manifest_path(base.number), manifest_bytes(base))
    for number, damage in damaged_history(plan.corpus).items():
        plan.put_aside(damage.path, f"{damage.problem}; a training run that started on it cannot be resumed")
        plan.manifest.lost_manifests.append(number)
    for number in range(base.number + 1, newest + 1):
        plan.put_aside(manifest_path(number), "damaged" if number in numbers else MISSING)
    plan.manifest.lost_manifests += range(base.number + 1, plan.next_number)
    return plan


def _recover_ledger(plan: RepairPlan, damaged: dict[str, str], unlisted: list[str], numbers: dict[str, int]) -> None:
    contents = []
    for file in plan.base.ledger:
        path = plan.root / file.path
        # The whole lines of a file that was cut short still hold. After other damage, any line may be wrong.
        if file.path in plan.restored:
            contents.append(plan.restored[file.path])
        elif file.path not in damaged or (path.exists() and path.stat().st_size < file.size_bytes):
            contents.append(path.read_bytes())
    later = [path for path in unlisted if numbers[path] > plan.base.number]
    later_contents = [(plan.root / name).read_bytes() for name in later]
    plan.records = latest_records([*contents, *later_contents])
    # A takedown whose manifest was lost has left its mark in the ledger.
    taken_down = [record for record in latest_records(later_contents).values() if record.outcome == FORGOTTEN]
    names = Names(list(plan.records.values()))
    marks = {name for record in taken_down for name in names.of(record)}
    marks |= {chunk_id for record in plan.records.values() for chunk_id in record.removed_chunks}
    if forgotten := sorted(marks - set(plan.base.forgotten)):
        plan.manifest.forgotten += forgotten
        plan.steps.append(f"Keep out what a lost takedown removed: {', '.join(forgotten)}.")
    for name in unlisted:
        plan.put_away_unlisted(name, "its records are taken over" if name in later else "no manifest lists it")


def _recover_shards(plan: RepairPlan, damaged: dict[str, str], unlisted: list[str]) -> None:
    manifest = plan.manifest
    for version in manifest.versions.values():
        version.shards = [shard for shard in version.shards if shard.path not in damaged]
    held: dict[str, set[str]] = {}
    for path in unlisted:
        if (name := PurePosixPath(path).parts[1]) not in manifest.versions:
            plan.put_away_unlisted(path, "no manifest says how it was labelled")
            continue
        version = manifest.versions[name]
        if version.name not in held:
            held[version.name] = set(read_columns(plan.corpus, version.shards, ["chunk_id"])[0].to_pylist())
        if isinstance(shard := _fit_shard(plan, path, held[version.name]), Shard):
            version.shards.append(shard)
            plan.steps.append(f"Take in {path}: {shard.chunks:,} chunks that no manifest lists.")
        else:
            plan.put_away_unlisted(path, f"no manifest lists it, and {shard}")
    for name, version in list(manifest.versions.items()):
        if name != manifest.current and not version.shards and plan.base.versions[name].shards:
            manifest.pruned.append(manifest.versions.pop(name))
            plan.steps.append(f"Give up version {name}: it has no shard left.")


def _fit_shard(plan: RepairPlan, path: str, held: set[str]) -> Shard | str:
    """The unlisted file as a shard of its version, whose chunks are `held`, or why it cannot be one."""
    _, name, folder, _ = PurePosixPath(path).parts
    shard = Shard(**dict(describe(plan.root, plan.root / path)), split="train", chunks=0, set_aside=folder == SET_ASIDE)
    try:
        rows = read_columns(plan.corpus, [shard], ["chunk_id", "video_id"])
        shard.chunks = len(rows)
        if errors := shard_errors(plan.corpus, plan.manifest.versions[name], shard):
            return errors[0]
    except (UserError, pa.ArrowException, OSError, KeyError):
        return "it cannot be read"
    chunk_ids, video_ids = (set(column.to_pylist()) for column in rows.columns[:2])
    splits = {folder} if folder in SPLITS else {r.split for r in plan.records.values() if r.video_id in video_ids}
    if video_ids <= set(plan.manifest.forgotten):
        return "all its videos are forgotten"
    if chunk_ids & held:
        return "other shards hold its chunks"
    if len(splits := splits - {None}) != 1:
        return "its split is not known"
    held |= chunk_ids
    return Shard.model_validate(dict(shard) | {"split": splits.pop()})


def _recover_pins(plan: RepairPlan, damaged: dict[str, str], unlisted: list[str]) -> None:
    """Drop all pins of an input that has lost some, so that a build asks rather than guesses."""
    places = {file.place for file in plan.base.pins if file.path in damaged}
    plan.manifest.pins = [file for file in plan.base.pins if file.place not in places]
    for path in unlisted:
        plan.put_aside(path, "no manifest lists it")


def _match_ledger_to_shards(plan: RepairPlan, has_lost_current: bool) -> None:
    """Reopen the recordings that have lost chunks, and count the chunks that have lost their record."""
    manifest, records, forgotten = plan.manifest, plan.records, set(plan.manifest.forgotten)
    stored: dict[str, set[str]] = defaultdict(set)
    example: dict[str, dict[str, str]] = {}
    for row in read_columns(plan.corpus, manifest.shards, ["chunk_id", "video_id", "source"]).to_pylist():
        if row["chunk_id"] in forgotten:
            plan.steps.append(f"Delete the chunk {row['chunk_id']}, which was removed.")
            continue
        stored[row["video_id"]].add(row["chunk_id"])
        example.setdefault(row["video_id"], row)
    for video_id in sorted(forgotten & stored.keys()):
        plan.steps.append(f"Delete the {len(stored.pop(video_id)):,} chunks of {video_id}, which was forgotten.")
        del example[video_id]
    in_current = Counter(read_columns(plan.corpus, manifest.version.shards, ["video_id"])[0].to_pylist())
    counted = _chunks_by_video(records)
    short = {
        video_id
        for video_id, count in counted.items()
        if len(stored[video_id]) < count or (has_lost_current and in_current[video_id] < count)
    }
    # The pieces of a recording share a quota, so they are selected from together.
    recordings = {recording_of(record) for record in records.values() if record.video_id in short}
    reopened = [r for r in records.values() if r.split and r.outcome != RECOVERED and r.video_id]
    reopened = [record for record in reopened if recording_of(record) in recordings]
    for record in reopened:
        emptied = {"chunks": 0, "windows_dropped": {}, "unstable_pose_std": {}}
        records[record.key] = record.with_outcome(REOPENED, open=True).model_copy(update=emptied)
    if reopened:
        plan.steps.append(f"Reopen {len(reopened):,} clips, so that the next build takes their chunks again.")

    holders = {r.video_id: records.pop(r.key) for r in list(records.values()) if r.outcome == RECOVERED}
    counted, recording_names = _chunks_by_video(records), {r.video_id: named_recording(r) for r in reopened}
    changed = 0
    for video_id, row in example.items():
        if (chunks := len(stored[video_id]) - counted[video_id]) > 0:
            found = {"source": row["source"], "split": row["split"], "recording": recording_names.get(video_id, "")}
            found["content"] = video_id if is_digest(video_id) else ""
            new = {"key": recovered_key(video_id), "outcome": RECOVERED, "video_id": video_id} | found
            holder = holders.get(video_id) or ClipRecord.model_validate(new)
            changed += chunks * (holder.chunks != chunks and video_id not in recording_names)
            records[holder.key] = holder.model_copy(update={"chunks": chunks})
    if changed:
        plan.steps.append(f"Keep {changed:,} chunks whose record was lost. The next build meets their clips anew.")
    if not plan.steps and tally(Funnel(), records.values()) != manifest.funnel:
        plan.steps.append("Count the manifest's totals anew.")


def _chunks_by_video(records: dict[str, ClipRecord]) -> Counter[str]:
    counts = Counter[str]()
    for record in records.values():
        counts[record.video_id or ""] += record.chunks
    return +counts
