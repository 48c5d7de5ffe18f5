"""Which clips of the ledger a build takes up again."""

from avgaze.pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN
from avgaze.pipeline.download.errors import FAILED
from avgaze.pipeline.stages.settings import BuildJobSettings


def is_open(record: ClipRecord | None, settings: BuildJobSettings, host: str, max_pose_std: float) -> bool:
    """Whether the clip with this record, or with none, has work left under this host and stability limit."""
    if record is None or record.outcome in settings.retry or dropped_stable_windows(record, max_pose_std):
        return True
    if record.host and record.host != host:
        return True  # what one host lacks, another may have
    return record.open and not (record.outcome == FAILED and record.attempts >= settings.max_attempts)


def dropped_stable_windows(record: ClipRecord, max_pose_std: float) -> bool:
    """Whether the clip was built under a stricter limit, which dropped windows that this one may keep."""
    if not record.unstable_pose_std or record.outcome == SPLIT_CONFLICT:
        return False
    lowest_bin, limit_in_bins = min(record.unstable_pose_std), round(max_pose_std / POSE_STD_BIN, 6)
    if record.max_pose_std is None:  # version 0.1.0 did not record it
        return lowest_bin + 1 <= limit_in_bins
    return record.max_pose_std < max_pose_std and lowest_bin < limit_in_bins
