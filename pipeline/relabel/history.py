"""Switching between versions, and pruning them."""

from collections.abc import Sequence

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import is_disk_full
from avgaze.pipeline.corpus.layout import numbered_files
from avgaze.pipeline.corpus.manifest import Manifest, version_named
from avgaze.pipeline.corpus.reading import chunk_ids
from avgaze.pipeline.corpus.reports import REPORTS
from avgaze.pipeline.corpus.snapshot import Snapshot, damaged_files, require_intact
from avgaze.pipeline.corpus.writer import CorpusWriter, release_reserve


def made_current(manifest: Manifest, name: str) -> Manifest:
    """Return a copy of the manifest in which this version is current, and neither held back nor rolled back."""
    manifest = manifest.model_copy(update={"current": name}, deep=True)
    manifest.version.held_back, manifest.version.rolled_back = None, False
    return manifest


def use_version(writer: CorpusWriter, name: str) -> None:
    """Make this version current, whatever the drift gate said. No later relabel undoes a rollback unasked."""
    before = writer.snapshot.manifest
    for shard in version_named(before, name).shards:
        require_intact(writer.snapshot, shard)
    if name != before.current:
        manifest = made_current(before, name)
        for version in manifest.versions.values():
            passed_over = version.created > manifest.version.created and not version.held_back
            version.rolled_back |= passed_over or version.name == before.current
        writer.commit(manifest)


def prunable(corpus: Snapshot, names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Work out which of these versions can be deleted together, and why each of the others must stay."""
    manifest, staying = corpus.manifest, {}
    asked = {version_named(manifest, name).name for name in set(names) - {one.name for one in manifest.pruned}}
    if manifest.current in asked:
        staying[manifest.current] = "it is current"
    going = [name for name in manifest.versions if name in asked and name not in staying]
    safe = set[str]()

    def keep(name: str) -> None:
        for shard in manifest.versions[name].shards:
            if len(safe) < manifest.funnel.windows_kept and not damaged_files(corpus, [shard]):
                safe.update(chunk_ids(corpus, [shard]))

    if going:
        for name in manifest.versions:
            if name not in going:
                keep(name)
    for name in reversed(going):
        held = len(safe)
        keep(name)
        if len(safe) > held:
            staying[name] = f"it has the only sound copy of {len(safe) - held:,} chunks; `avgaze relabel` takes them in"
    return [name for name in going if name not in staying], staying


def prune_versions(writer: CorpusWriter, names: Sequence[str]) -> int:
    """Delete these versions, or none if one must stay. Returns the bytes freed."""
    going, staying = prunable(writer.snapshot, names)
    if staying:
        raise UserError(" ".join(f"{name} cannot be pruned: {reason}." for name, reason in staying.items()))
    manifest = writer.snapshot.manifest.model_copy(deep=True)
    gone = [manifest.versions.pop(name) for name in going]
    manifest.pruned += [version.model_copy(update={"shards": []}) for version in gone]
    for version in manifest.pruned:  # all of them, since an earlier run may have been killed here
        for report in writer.root.glob(f"{REPORTS}/*{version.name}[.-]*"):
            report.unlink()
    shards = [shard for version in gone for shard in version.shards]
    if gone:
        release_reserve(writer.root)
        number, paths = writer.next_number, [shard.path for shard in shards]
        try:
            writer.commit(manifest, paths)
        except OSError as error:
            if not is_disk_full(error) or writer.next_number != number:
                raise
            for path in numbered_files(writer.root).keys() & paths:  # no room even for the manifest
                (writer.root / path).unlink()
            writer.commit(manifest)
    return sum(shard.size_bytes for shard in shards)
