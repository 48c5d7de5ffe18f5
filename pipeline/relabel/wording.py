"""A relabel's outcome and its drift in words, for a terminal or a Markdown page."""

from avgaze.pipeline.corpus.manifest import Manifest, Version
from avgaze.pipeline.quality.drift import Angles, Drift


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


def summarise(drift: Drift) -> str:
    """Describe in a few lines how the chunks and labels changed between two versions."""
    absent = f", {drift.absent:,} not stored in {drift.new}" if drift.absent else ""
    lines = [
        f"{drift.old} to {drift.new}: {drift.old_chunks:,} to {drift.new_chunks:,} chunks "
        f"({drift.gained:,} gained, {drift.lost:,} set aside{absent})."
    ]
    for what, angles in (("Head pose", drift.head), ("Gaze", drift.gaze)):
        if angles:
            lines.append(f"{what} moved {angles.median_deg:.1f}° (median), {angles.p95_deg:.1f}° (95th percentile).")
    return "\n".join(lines)


def tables(drift: Drift) -> list[list[tuple[str, ...]]]:
    """Lay out the drift as two tables, by yaw and by axis, each with its heading as the first row.

    A table without figures is left out.
    """
    by_yaw: list[tuple[str, ...]] = [("Head yaw", "Frames", "Head median", "Head 95th", "Gaze median", "Gaze 95th")]
    for band in drift.by_yaw:
        frames = f"{band.head.frames if band.head else 0:,}"
        by_yaw.append((f"{band.from_deg}–{band.to_deg}°", frames, *_cells(band.head), *_cells(band.gaze)))
    by_axis: list[tuple[str, ...]] = [("Axis", "Correlation", "Spread, new over old")]
    by_axis += [(axis.name, f"{axis.correlation:.2f}", f"{axis.spread_ratio:.2f}") for axis in drift.axes]
    return [table for table in (by_yaw, by_axis) if len(table) > 1]


def _cells(angles: Angles | None) -> tuple[str, str]:
    return (f"{angles.median_deg:.1f}°", f"{angles.p95_deg:.1f}°") if angles else ("", "")
