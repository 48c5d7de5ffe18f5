"""A sheet of the chunks whose labels moved most, each under its old labels and its new ones."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from avgaze.labelers.faces import Image
from avgaze.pipeline.corpus.columns import jpegs_of, labels_of
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.reading import open_shard, read_table
from avgaze.pipeline.corpus.reports import diff_sheet_path, save_report
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.crops import middle_picture
from avgaze.pipeline.drawing import draw_labels
from avgaze.pipeline.quality.drift import Drift

_PAIRS_ACROSS = 3
_GAP_PX = 12
_CAPTION_PX = 40


def write_drift_sheet(corpus: Snapshot, drift: Drift) -> Path | None:
    """Save the sheet among the corpus's reports, or in the current folder for a published copy. None if none moved."""
    if not (movers := drift.moved_most):
        return None
    wanted = {mover.chunk_id for mover in movers}
    old, new = (_drawn(corpus, corpus.manifest.versions[name], wanted) for name in (drift.old, drift.new))
    side_px = corpus.manifest.recipe.crop_px
    cell = np.array([2 * side_px + _GAP_PX, side_px + _CAPTION_PX + _GAP_PX])
    grid = min(len(movers), _PAIRS_ACROSS), -(-len(movers) // _PAIRS_ACROSS)
    sheet = PIL.Image.new("RGB", tuple((cell * grid + _GAP_PX).tolist()), "white")
    pen, font = PIL.ImageDraw.Draw(sheet), PIL.ImageFont.load_default(14)
    for at, mover in enumerate(movers):
        x, y = (cell * (at % _PAIRS_ACROSS, at // _PAIRS_ACROSS) + _GAP_PX).tolist()
        sheet.paste(PIL.Image.fromarray(np.hstack([old[mover.chunk_id], new[mover.chunk_id]])), (x, y))
        moved = f"{drift.old} left, {drift.new} right: head {mover.head_deg}°, gaze {mover.gaze_deg}°"
        pen.text((x, y + side_px + 3), f"{mover.chunk_id}\n{moved}", "black", font)
    path = diff_sheet_path(corpus, drift.old, drift.new)
    sheet.save(file := io.BytesIO(), "PNG")
    save_report(corpus, path, file.getvalue())
    return path


def _drawn(corpus: Snapshot, version: Version, chunk_ids: set[str]) -> dict[str, Image]:
    frames = {}
    for shard in version.shards:
        with open_shard(corpus, shard) as file:
            for group in range(file.num_row_groups):
                names = read_table(file, ["chunk_id"], [group])["chunk_id"].to_pylist()
                if places := [at for at, name in enumerate(names) if name in chunk_ids]:
                    rows = read_table(file, None, [group]).take(places)
                    for at, jpegs, labels in zip(places, jpegs_of(rows), labels_of(rows), strict=True):
                        shown = (one[len(one) // 2] for one in (labels.head_pose, labels.gaze, labels.gaze_measured))
                        frames[names[at]] = draw_labels(middle_picture(jpegs), *shown)
    return frames
