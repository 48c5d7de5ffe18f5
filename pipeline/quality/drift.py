"""How far the labels of two versions lie apart, and whether the drift gate lets that pass. Reads no images."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from avgaze.labelers.comparison import FrameLabels, centred, correlation, difference, yaw_bands
from avgaze.labelers.faces import Floats
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg, rotation_matrix
from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.versions import is_upgrade
from avgaze.pipeline.settings import GateSettings

_YAW_EDGES_DEG = (0, 15, 30, 45, 60, 90)
_MOVERS = 12
# Less variation than this is noise, and says nothing about an axis.
_LEAST_SPREAD_DEG = 1.0
_LEAST_SPREAD_UNITS = 0.02

_REVERSED = -0.3

# A new release of the same gaze labeler is expected to move gaze by some degrees, and to measure fewer frames.
_UPGRADE_CHANGE_DEG = 10  # about its own error; an axis that changes less need not correlate or keep its spread
_UPGRADE_MAX_GAZE_LOST_SHARE = 0.9


class Angles(BaseModel):
    """The spread of the angles by which some frames' labels moved."""

    frames: int
    median_deg: float
    p95_deg: float


class YawBand(BaseModel):
    """How far the labels moved in one range of head yaw."""

    from_deg: int  # the size of the old version's yaw, left or right
    to_deg: int
    head: Angles | None
    gaze: Angles | None


class Axis(BaseModel):
    """How the new labels follow the old ones on one axis."""

    name: str
    correlation: float
    change_std: float  # the standard deviation of new less old, in degrees or units of translation
    spread_ratio: float  # the new standard deviation over the old
    loose: bool  # good labelers may hardly agree on it, so only a reversal counts against them


class Mover(BaseModel):
    """One of the chunks whose labels moved most."""

    chunk_id: str
    head_deg: float  # in the target frame
    gaze_deg: float


class Drift(BaseModel):
    """How the labels of a new version differ from those of an old one."""

    old: str
    new: str
    is_upgrade: bool  # the labelers and weights are the same, and avgaze's code for them has changed
    old_chunks: int
    new_chunks: int
    gained: int
    lost: int  # in the old version's splits, and set aside by the new one
    absent: int  # in the old version's splits, and not stored in the new one
    gaze_lost_share: float  # the fall in the count of frames with measured gaze, among chunks that both hold
    head: Angles | None  # None: nothing to compare
    gaze: Angles | None
    by_yaw: list[YawBand]
    axes: list[Axis]  # those on which the old labels vary
    moved_most: list[Mover]


def measure_drift(corpus: Snapshot, old: Version, new: Version) -> Drift:
    """Compare two versions over all frames of the chunks that both hold, and at least one has in its splits."""
    before, after = _read(corpus, old), _read(corpus, new)
    partners = pc.index_in(before["chunk_id"], after["chunk_id"].combine_chunks())
    before, after = before.filter(partners.is_valid()), after.take(partners.drop_null())
    was_kept, is_kept = to_numpy(before, "kept"), to_numpy(after, "kept")
    posed = [np.isfinite(to_numpy(table, "head_pose")).all((1, 2)) for table in (before, after)]
    compared = (was_kept | is_kept) & posed[0] & posed[1]
    a, b = (_frame_labels(table, compared) for table in (before, after))
    head_deg, gaze_deg, measured = difference(a, b)
    names = before.select(["chunk_id", "video_id"]).filter(compared)
    return Drift(
        old=old.name,
        new=new.name,
        is_upgrade=is_upgrade(old, new),
        old_chunks=old.chunks,
        new_chunks=new.chunks,
        gained=new.chunks - int((was_kept & is_kept).sum()),
        lost=int((was_kept & ~is_kept).sum()),
        absent=old.chunks - int(was_kept.sum()),
        gaze_lost_share=max(0, a.gaze_measured.sum() - b.gaze_measured.sum()) / max(1, a.gaze_measured.sum()),
        head=_angles(head_deg),
        gaze=_angles(gaze_deg[measured]),
        by_yaw=[
            YawBand(from_deg=low, to_deg=high, head=_angles(head_deg[held]), gaze=_angles(gaze_deg[held & measured]))
            for (low, high), held in yaw_bands(head_angles_deg(a.head_pose)[..., 1], _YAW_EDGES_DEG).items()
        ],
        axes=_axes(a, b, measured),
        moved_most=_movers(names, *(moved[:, moved.shape[1] // 2] for moved in (head_deg, gaze_deg))),
    )


def _frame_labels(table: pa.Table, rows: NDArray[np.bool_]) -> FrameLabels:
    head_pose, gaze, measured = (to_numpy(table, name)[rows] for name in FrameLabels._fields)
    # With no rows, only `gaze_measured` tells how many frames there would be.
    return FrameLabels(head_pose.reshape(*measured.shape, 6), gaze.reshape(*measured.shape, 3), measured)


def _read(corpus: Snapshot, version: Version) -> pa.Table:
    table = read_columns(corpus, version.shards, ["chunk_id", "video_id", "head_pose", "gaze", "gaze_measured"])
    kept = np.array([not shard.set_aside for shard in version.shards], bool)
    return table.append_column("kept", pa.array(kept.repeat([shard.chunks for shard in version.shards])))


def _angles(degrees: Floats) -> Angles | None:
    if not degrees.size:
        return None
    median, p95 = np.percentile(degrees, [50, 95]).round(2)
    return Angles(frames=degrees.size, median_deg=median, p95_deg=p95)


def _axes(a: FrameLabels, b: FrameLabels, measured: np.ndarray) -> list[Axis]:
    """Correlation and spread on each axis that varies, which show a flipped or a constant one."""
    old, new = _axis_values(a, measured), _axis_values(b, measured)
    axes = []
    for name in old:
        least = _LEAST_SPREAD_UNITS if name.startswith("translation") else _LEAST_SPREAD_DEG
        if len(old[name]) and (x := centred(old[name], clip_percent=1)).std() >= least:
            y = centred(new[name], clip_percent=1)
            loose = name.startswith(("translation", "eye"))
            agreement, change, ratio = round(correlation(x, y), 3), (y - x).std(), y.std() / x.std()
            axes.append(Axis(name=name, correlation=agreement, change_std=change, spread_ratio=ratio, loose=loose))
    return axes


def _axis_values(side: FrameLabels, measured: np.ndarray) -> dict[str, Floats]:
    poses, gazes = side.head_pose.reshape(-1, 6), side.gaze[measured]
    in_head = np.einsum("nji,nj->ni", rotation_matrix(side.head_pose[measured]), gazes)
    groups = {
        ("head pitch", "head yaw", "head roll"): head_angles_deg(poses),
        ("translation x", "translation y", "translation z"): poses[:, 3:].astype(float),
        ("gaze pitch", "gaze yaw"): gaze_angles_deg(gazes),
        ("eye-in-head pitch", "eye-in-head yaw"): gaze_angles_deg(in_head),
    }
    return {name: values[:, at] for names, values in groups.items() for at, name in enumerate(names)}


def _movers(names: pa.Table, head_deg: Floats, gaze_deg: Floats) -> list[Mover]:
    """Each video's worst chunk comes before any video's second worst, or one face would fill the sheet."""
    chunk_ids, video_ids = (column.to_pylist() for column in names.columns)
    moved_deg, seen, ranked = np.maximum(head_deg, gaze_deg).round(1), Counter[str](), []
    for at in np.argsort(-moved_deg, kind="stable")[: np.count_nonzero(moved_deg)].tolist():
        seen[video_ids[at]] += 1
        ranked.append((seen[video_ids[at]], -moved_deg[at], at))
    return [
        Mover(chunk_id=chunk_ids[at], head_deg=round(head_deg[at], 1), gaze_deg=round(gaze_deg[at], 1))
        for *_, at in sorted(ranked)[:_MOVERS]
    ]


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
