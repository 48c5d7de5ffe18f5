"""A whole relabel, as the list of its stages, on its own or at the start of a build. It has no Prefect in it."""

import logging
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from avgaze.labelers.choice import flag_of
from avgaze.labelers.errors import UserError
from avgaze.labelers.registry import is_import_path
from avgaze.pipeline.copies.signatures import pass_on_signatures
from avgaze.pipeline.corpus.layout import ANSWERS
from avgaze.pipeline.corpus.manifest import Manifest, Version
from avgaze.pipeline.corpus.places import remember_places
from avgaze.pipeline.corpus.shards import clear_stage, open_stage
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus, require_intact, require_no_evident_damage
from avgaze.pipeline.corpus.writer import CorpusWriter, open_writer, require_local
from avgaze.pipeline.execution.executor import OpenExecutor
from avgaze.pipeline.execution.journal import Journal, journal_terms
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.quality.drift import Drift, measure_drift, objections
from avgaze.pipeline.quality.teacher_check import UNDECIDED, TeacherCheck
from avgaze.pipeline.relabel.history import made_current
from avgaze.pipeline.relabel.labelling import label_into
from avgaze.pipeline.relabel.plan import (
    RelabelPlan,
    changes,
    find_abandoned,
    looser_limit_note,
    plan_relabel,
    stale_roles,
)
from avgaze.pipeline.settings import BuildJobSettings, RelabelSettings, VersionSettings

logger = logging.getLogger(__name__)

State = Literal["unchanged", "promoted", "held_back", "rolled_back"]


@dataclass(frozen=True)
class RelabelResult:
    """What a relabel did."""

    state: State
    version: str  # the one with the labels that were asked for
    chunks: int  # in its three splits
    made: bool  # by this run
    drift: Drift | None
    reason: str | None  # why it was held back
    message: str  # all this in words


def relabel_corpus(
    location: Path,
    settings: RelabelSettings,
    monitor: Monitor | None = None,
    open_executor: OpenExecutor = local_executor,
) -> RelabelResult:
    """Label the stored chunks as the settings say, and make that version current if it passes the drift gate.

    Only the roles that have changed are run, and a version that already has those labels is used again.
    """
    require_local(location)
    open_corpus(location)
    with open_writer(location, "relabel") as writer:
        if not writer.snapshot.manifest.ledger:
            raise UserError(f"{location} holds nothing to label yet. `avgaze build` can still change its labelers.")
        return relabel_locked(writer, settings, monitor or Monitor(), open_executor)


def relabel_locked(
    writer: CorpusWriter,
    settings: RelabelSettings,
    monitor: Monitor,
    open_executor: OpenExecutor,
    in_build: bool = False,
) -> RelabelResult:
    """Do the work of `relabel_corpus` for a caller that holds the corpus's lock."""
    manifest = writer.snapshot.manifest
    clear_stage(writer)  # a killed run may have left most of a version
    plan = plan_relabel(writer.snapshot, settings, settings.device if open_executor is local_executor else "cpu")
    if plan.is_idle:
        return _result(writer, "unchanged", manifest.version)
    if not settings.promote and (abandoned := find_abandoned(manifest, plan.draft)):
        return _result(writer, "rolled_back", abandoned)
    if not in_build and (note := looser_limit_note(manifest, plan.draft.max_pose_std)):
        logger.warning(note)
    return _reuse_twin(writer, plan, settings) or _make_version(writer, plan, settings, monitor, open_executor)


def is_up_to_date(location: Path, settings: RelabelSettings) -> bool:
    """Tell whether a relabel would have nothing to do. Takes no lock, and refuses what a relabel would refuse."""
    require_local(location)
    corpus = open_corpus(location)
    require_no_evident_damage(corpus)
    return plan_relabel(corpus, settings, "cpu").is_idle


def _reuse_twin(writer: CorpusWriter, plan: RelabelPlan, settings: RelabelSettings) -> RelabelResult | None:
    """Answer from an earlier version with these labels. None if they must be made again, or for more chunks."""
    corpus, twin = writer.snapshot, plan.twin
    if not twin or twin.name == corpus.manifest.current:
        return None
    if twin.rolled_back and not settings.promote:
        return _result(writer, "rolled_back", twin)
    if twin.name not in corpus.manifest.versions:
        return None if settings.promote else _result(writer, "held_back", twin, reason=twin.held_back)
    drift, reason = _apply_gate(corpus, twin, settings)  # the limits, or the current version, may have changed since
    if reason:
        return _result(writer, "held_back", twin, drift=drift, reason=reason)
    if not plan.is_held_by(twin):
        return None
    for shard in twin.shards:
        require_intact(corpus, shard)
    remember_places(writer.root, twin.name, plan.weights)
    writer.commit(made_current(corpus.manifest, twin.name))
    return _result(writer, "promoted", twin, drift=drift)


def _make_version(
    writer: CorpusWriter, plan: RelabelPlan, settings: RelabelSettings, monitor: Monitor, open_executor: OpenExecutor
) -> RelabelResult:
    corpus, manifest, version = writer.snapshot, writer.snapshot.manifest, plan.draft
    changed = "; ".join(changes(manifest.version, version)) or "nothing"
    work = f"Running {', '.join(plan.roles).replace('_', ' ')}" if plan.roles else "No labeler needs to run"
    logger.info(f"Changed since {manifest.current}: {changed}. {work}; {plan.chunks:,} chunks are stored.")
    _require_room(writer.root, plan)
    others = manifest.versions.values()
    version.teachers_checked = any(other.teachers_checked and not stale_roles(other, version) for other in others)
    journal = Journal(writer.root / ANSWERS, journal_terms(version, version.libraries))
    teacher_check = TeacherCheck(version, plan.weights, settings.teacher_check and bool(plan.roles))
    with open_stage(writer) as stage:
        shards = stage.shard_writer(version)
        label_into(shards, corpus, plan, settings, journal, teacher_check, monitor, open_executor)
        teacher_check.validate()
        version.teachers_checked, version.shards = teacher_check.passed, shards.finish()
        if teacher_check.undecided:
            logger.warning(UNDECIDED)
        drift, version.held_back = _apply_gate(corpus, version, settings)

        def commit() -> None:
            version.shards = stage.move_in(version, version.shards)
            remember_places(writer.root, version.name, plan.weights)
            extended = manifest.model_copy(update={"versions": manifest.versions | {version.name: version}})
            writer.commit(extended if version.held_back else made_current(extended, version.name))

        monitor.run_task(f"commit {version.name}", commit)
    journal.clear()
    pass_on_signatures(writer.snapshot, [source.shard for source in plan.sources], version.shards)
    return _result(writer, "held_back" if version.held_back else "promoted", version, True, drift, version.held_back)


def _apply_gate(corpus: Snapshot, version: Version, settings: RelabelSettings) -> tuple[Drift, str | None]:
    """Measure the version's drift from the current one, and say why it is held back, if it is."""
    drift = measure_drift(corpus, corpus.manifest.version, version)
    reason = " ".join(objections(drift, settings)) or None
    if reason and settings.promote:
        logger.warning(f"--promote overrides the drift gate: {reason}")
    return drift, None if settings.promote else reason


def _require_room(root: Path, plan: RelabelPlan) -> None:
    needed = sum(one.shard.size_bytes * len(one.chunk_ids) / one.shard.chunks for one in plan.sources)
    if (free := shutil.disk_usage(root).free) < needed:
        raise UserError(
            f"A new version takes {needed / 1e9:.2f} GB, and {free / 1e9:.2f} GB are free. "
            "Nothing was changed. Free some space: `avgaze versions --prune` deletes old versions."
        )


def _result(
    writer: CorpusWriter,
    state: State,
    version: Version,
    made: bool = False,
    drift: Drift | None = None,
    reason: str | None = None,
) -> RelabelResult:
    message = verdict(state, version, made, reason, writer.snapshot.manifest)
    return RelabelResult(state, version.name, version.chunks, made, drift, reason, message)


def upgrade_corpus(
    writer: CorpusWriter, settings: BuildJobSettings, monitor: Monitor, open_executor: OpenExecutor
) -> None:
    """Make a version with this avgaze's format and code, and the settings' limit, current.

    The old version stays whole. The settings must ask for its own labelers. Raises UserError with the cure.
    """
    old = writer.snapshot.manifest.version
    is_looser = (settings.max_pose_std or 0) > old.max_pose_std
    cause = "has a stricter --max-pose-std" if is_looser else "was made by another release of avgaze"
    logger.info(
        f"Version {old.name} {cause}, so its {old.chunks:,} chunks are first relabelled into a new version. "
        f"{old.name} stays as it is."
    )
    # A settings file may hold the gate's limits, which count, and `force` or `promote`, which are for `relabel` alone.
    names = RelabelSettings.model_fields.keys() - VersionSettings.model_fields.keys()
    asked = RelabelSettings.model_construct(**{name: value for name, value in settings if name in names})
    result = relabel_locked(writer, asked, monitor, open_executor, in_build=True)
    monitor.chunks_done, monitor.share_done = 0, 0.0
    if result.state == "promoted":
        return
    corpus = shlex.quote(str(writer.root))
    flags = [word for role, name in old.labelers if is_import_path(name) for word in (flag_of(role), name)]
    flags += ["--weights", str(settings.weights)] if settings.weights else []
    flags += ["--max-pose-std", str(settings.max_pose_std)] if is_looser else []
    cause = f"The drift gate holds {result.version} back. {result.reason}"
    if result.state == "rolled_back":
        cause = f"Those are the labels of {result.version}, which was rolled back."
    lines = [f"Nothing was added: new chunks cannot join {old.name} until it has been relabelled. {cause}"]
    if result.version in writer.snapshot.manifest.versions:
        lines.append(f"To compare them: avgaze diff {corpus} {old.name} {result.version}")
    lines.append(f"To accept them: avgaze relabel {corpus} {shlex.join([*flags, '--promote'])}")
    raise UserError("\n".join([*lines, "Then run this build again. To keep the old labels, build in another folder."]))


def verdict(state: str, version: Version, made: bool, reason: str | None, manifest: Manifest) -> str:
    """Say what became of the version that was asked for, and what the user can do next."""
    name, current = version.name, manifest.current
    if state == "unchanged":
        return f"Nothing has changed since {current}, so no version was made. --force labels it all again."
    if state == "promoted":
        origin = "" if made else " already had these labels, and"
        return f"{name}{origin} is now current, with {version.chunks:,} chunks."
    if state == "rolled_back":
        return f"These labels are those of {name}, which was rolled back, so {current} stays. --promote overrides that."
    again = "" if made else f"{name} was labelled like this before, so nothing was labelled again. "
    return (
        f"{again}The drift gate holds {name} back, and {current} stays current. {reason}\n"
        "If the new labels are right, run this again with --promote."
    )
