"""Planning a relabel: which version is asked for, and the least work that makes it."""

from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.choice import ROLES
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, Manifest, Shard, Version
from avgaze.pipeline.corpus.places import read_places
from avgaze.pipeline.corpus.reading import chunk_ids
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.versions import new_version, next_name
from avgaze.pipeline.settings import RelabelSettings
from avgaze.pipeline.stages.label import LABELLING_ROLES


@dataclass(frozen=True)
class Source:
    """A shard, the chunks to take from it, and the roles to run on them."""

    shard: Shard
    chunk_ids: set[str]
    roles: tuple[str, ...]


@dataclass(frozen=True)
class RelabelPlan:
    """The version that was asked for, and where its chunks come from."""

    draft: Version  # still without shards
    weights: Path | None
    sources: list[Source]
    twin: Version | None  # an earlier version with the same labels
    current: str

    @property
    def chunks(self) -> int:
        return sum(len(source.chunk_ids) for source in self.sources)

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles that must run on any chunk."""
        return max((source.roles for source in self.sources), key=len, default=())

    @property
    def is_idle(self) -> bool:
        """Whether the current version is already what was asked for."""
        return bool(self.twin and self.twin.name == self.current and self.is_held_by(self.twin))

    def is_held_by(self, version: Version) -> bool:
        """Tell whether the version has every stored chunk."""
        return sum(shard.chunks for shard in version.shards) == self.chunks


def plan_relabel(corpus: Snapshot, settings: RelabelSettings, device: str) -> RelabelPlan:
    """Work out the least work that gives what the settings ask for. `device` is the one that must exist here."""
    manifest = corpus.manifest
    draft, weights = _draft_version(Path(corpus.root.path), manifest, settings, device)
    twin = None if settings.force else _find_twin(manifest, draft)
    return RelabelPlan(draft, weights, _find_sources(corpus, draft, settings.force), twin, manifest.current)


def _draft_version(
    root: Path, manifest: Manifest, settings: RelabelSettings, device: str
) -> tuple[Version, Path | None]:
    """The version that the settings describe, and the folder of its weights."""
    current = manifest.version
    choice = settings.choice(current.labelers)
    weights = settings.weights or read_places(root).weights.get(current.name)
    gone = weights if weights and not settings.weights and not weights.is_dir() else None
    weights = None if gone else weights
    prints = fingerprints(choice, weights, device)
    for role, before in current.fingerprints.items():
        if gone and before.name == prints[role].name and before.weights_sha256 != prints[role].weights_sha256:
            raise UserError(
                f"Version {current.name} took its weights from {gone}, which is gone, and the cache has other "
                f"weights for {before.name}. Name the folder to use with --weights."
            )
    draft = new_version(next_name(manifest), choice, prints, settings.max_pose_std or current.max_pose_std)
    draft.parent, draft.export = current.name, current.export
    return draft, weights


def changes(before: Version, after: Version) -> list[str]:
    """List in words what differs in how two versions are labelled. The list is empty if nothing does."""
    found = []
    for role in ROLES:
        old, new = before.fingerprints[role], after.fingerprints[role]
        if old.name != new.name:
            found.append(f"{role.replace('_', ' ')} from {old.name} to {new.name}")
        elif old != new:
            found.append(f"the {'code' if old.weights_sha256 == new.weights_sha256 else 'weights'} of {new.name}")
    if before.max_pose_std != after.max_pose_std:
        found.append(f"--max-pose-std from {before.max_pose_std:g} to {after.max_pose_std:g}")
    if before.format != after.format:
        found.append(f"the format from {before.format} to {after.format}")
    return found


def stale_roles(before: Version, after: Version) -> tuple[str, ...]:
    """Return the roles that must run again: the first whose fingerprint differs, and those that use its output."""
    stale = (at for at, role in enumerate(LABELLING_ROLES) if before.fingerprints[role] != after.fingerprints[role])
    return LABELLING_ROLES[next(stale, len(LABELLING_ROLES)) :]


def _find_twin(manifest: Manifest, draft: Version) -> Version | None:
    """A version that was labelled as the draft would be: the current one, or the newest, or one that was refused."""
    refused = [version for version in manifest.pruned if version.held_back or version.rolled_back]
    known = [manifest.version, *reversed(manifest.versions.values()), *reversed(refused)]
    return next((version for version in known if not changes(version, draft)), None)


def find_abandoned(manifest: Manifest, draft: Version) -> Version | None:
    """Find the last version with the draft's labelers, under any limit, if every such version was rolled back."""
    known = [*manifest.pruned, *manifest.versions.values()]
    alike = [version for version in known if not version.held_back and not stale_roles(version, draft)]
    return alike[-1] if alike and all(version.rolled_back for version in alike) else None


def _find_sources(corpus: Snapshot, draft: Version, force: bool) -> list[Source]:
    """Every stored chunk once, from the version that leaves least to do. After a rollback no one version has all."""
    manifest = corpus.manifest
    versions = sorted(
        manifest.versions.values(),
        key=lambda version: (len(stale_roles(version, draft)), version.name != manifest.current),
    )
    sources, seen = [], set[str]()
    for version in versions:
        for shard in version.shards:
            if fresh := chunk_ids(corpus, [shard]) - seen:
                sources.append(Source(shard, fresh, LABELLING_ROLES if force else stale_roles(version, draft)))
                seen |= fresh
    return sources


def looser_limit_note(manifest: Manifest, limit: float) -> str | None:
    """Return a warning that a looser limit cannot bring back windows that a build dropped, if that applies."""
    first = min([*manifest.versions.values(), *manifest.pruned], key=lambda version: version.created)
    dropped = manifest.funnel.unstable_pose_std
    near = sum(count for step, count in dropped.items() if step < round(limit / POSE_STD_BIN, 6))
    if limit <= manifest.version.max_pose_std or not (near or limit > first.max_pose_std):
        return None
    return (
        f"--max-pose-std {limit:g} is looser than the build's limit. It cannot bring back windows that were never "
        f"stored{f', of which about {near:,} would pass' if near else ''}. Run the build again to add those."
    )
