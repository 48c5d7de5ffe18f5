"""The drift gate: whether a version lies close enough to the current one to replace it unattended."""

from collections.abc import Iterator

from avgaze.pipeline.quality.drift import Axis, Drift
from avgaze.pipeline.relabel.settings import GateSettings

_REVERSED = -0.3

# A new release of the same gaze labeler is expected to move gaze by some degrees, and to measure fewer frames.
_UPGRADE_CHANGE_DEG = 10  # about its own error; an axis that changes less need not correlate or keep its spread
_UPGRADE_MAX_GAZE_LOST_SHARE = 0.9


def objections(drift: Drift, limits: GateSettings) -> list[str]:
    """Give a sentence for each limit that the drift exceeds, with the option that sets it."""
    axes, max_gaze_lost_share = drift.axes, limits.max_lost_share
    if drift.is_upgrade:
        axes = [a for a in axes if not a.name.startswith(("gaze", "eye")) or a.change_std > _UPGRADE_CHANGE_DEG]
        max_gaze_lost_share = max(max_gaze_lost_share, _UPGRADE_MAX_GAZE_LOST_SHARE)
    found = [text for axis in axes for text in _axis_objections(axis, limits)]
    for what, angles in (("head", drift.head), ("gaze", drift.gaze)):
        for figure, words in (("median", "at the median"), ("p95", "at the 95th percentile")):
            option = f"max_{what}_{figure}_deg"
            if angles and (moved := getattr(angles, f"{figure}_deg")) > getattr(limits, option):
                found.append(f"The {what} moved {moved:.1f}° {words} {_limit(limits, option)}.")
    lost_share = drift.lost / max(1, drift.old_chunks - drift.absent)
    if lost_share > limits.max_lost_share:
        found.append(f"{lost_share:.0%} of the chunks were set aside {_limit(limits, 'max_lost_share')}.")
    if drift.gaze_lost_share > max_gaze_lost_share:
        found.append(
            f"Gaze is measured in {drift.gaze_lost_share:.0%} fewer frames {_limit(limits, 'max_lost_share')}."
        )
    return found


def _axis_objections(axis: Axis, limits: GateSettings) -> Iterator[str]:
    name, spread = axis.name.capitalize(), _limit(limits, "max_spread_ratio")
    floor = min(limits.min_correlation, _REVERSED) if axis.loose else limits.min_correlation
    if axis.spread_ratio < 1 / limits.max_spread_ratio:
        yield f"{name} has collapsed: it varies {axis.spread_ratio:.2f} times as much as before {spread}."
    elif axis.spread_ratio > limits.max_spread_ratio:
        yield f"{name} varies {axis.spread_ratio:.1f} times as much as before {spread}."
    elif axis.correlation < floor:
        error = "is reversed" if axis.correlation < _REVERSED else "does not follow the old labels"
        yield f"{name} {error}: correlation {axis.correlation:.2f} {_limit(limits, 'min_correlation')}."


def _limit(limits: GateSettings, option: str) -> str:
    return f"(--{option.replace('_', '-')} {getattr(limits, option):g})"
