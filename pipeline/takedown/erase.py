"""Deleting a video's traces.

One commit takes it out of every version and the ledger. Whatever no manifest lists is deleted just before that
commit, and the files that the commit replaces just after it, or else by the next writer of any kind. So a kill leaves
the corpus as it was or as it should be, and never a forgotten video with a picture that nothing will come back for.
"""

import shutil
from pathlib import Path

from pipeline.corpus.ledger import read_ledger, tally, write_ledger_file
from pipeline.corpus.manifest import Funnel, Shard, Version
from pipeline.corpus.reading import row_groups
from pipeline.corpus.reports import stored_reports
from pipeline.corpus.writer import WORK, CorpusWriter
from pipeline.relabel.holdings import require_intact
from pipeline.relabel.staging import Stage, open_stage
from pipeline.takedown.traces import Traces, wiped


def erase(writer: CorpusWriter, traces: Traces) -> list[OSError]:
    """Returns the faults of kept downloads that could not be deleted, which must not hold up the rest."""
    manifest = writer.snapshot.manifest.model_copy(deep=True)
    manifest.forgotten += sorted(traces.new_names)
    with open_stage(writer) as stage:
        staged = {name: _rewrite(writer, stage, version, traces) for name, version in manifest.versions.items()}
        if traces.records:
            keys = {record.key for record in traces.records}
            kept = (wiped(record) if key in keys else record for key, record in read_ledger(writer.snapshot).items())
            records = {record.key: record for record in kept}.values()
            manifest.ledger = [write_ledger_file(writer.root, writer.next_number, records)]
            manifest.funnel = tally(Funnel(), records)
        _delete_reports(writer, traces)
        for path in traces.work:
            path.unlink(missing_ok=True)
        shutil.rmtree(writer.root / WORK / "downloads", ignore_errors=True)  # of a build that was killed
        faults = [fault for path in traces.downloads if (fault := _delete(path))]
        for name, version in manifest.versions.items():
            untouched = [shard for shard in version.shards if shard.path not in traces.rows]
            version.shards = untouched + stage.move_in(version, staged[name])
        if manifest != writer.manifest:
            writer.commit(manifest)
    _delete_reports(writer, traces)
    writer.clear_unlisted()
    return faults


def _delete_reports(writer: CorpusWriter, traces: Traces) -> None:
    """Listed anew: `report` and `diff` take no lock, and may have run while the user was being asked."""
    if traces.records or traces.rows:
        for path in stored_reports(writer.root):
            path.unlink(missing_ok=True)


def _rewrite(writer: CorpusWriter, stage: Stage, version: Version, traces: Traces) -> list[Shard]:
    shards = stage.shard_writer(version)
    for shard in version.shards:
        if shard.path in traces.rows:
            require_intact(writer.snapshot, shard)
            for rows in row_groups(writer.snapshot, shard):
                staying = [video_id not in traces.names for video_id in rows["video_id"].to_pylist()]
                shards.add(rows.filter(staying), shard.split, shard.set_aside)
    return shards.finish()


def _delete(path: Path) -> OSError | None:
    try:
        path.unlink(missing_ok=True)
    except OSError as fault:
        return fault
    return None
