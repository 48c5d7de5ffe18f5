"""Estimating what a build would cost, with no video fetched and no file written."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.snapshot import holds_corpus, open_corpus
from avgaze.pipeline.execution.local import usable_cores
from avgaze.pipeline.settings import BuildJobSettings
from avgaze.pipeline.sources.avspeech import ClipList
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.sources.files import InputFile
from avgaze.pipeline.sources.local import LocalVideos
from avgaze.pipeline.stages.inputs import read_inputs
from avgaze.pipeline.stages.resolve_config import quota_for, resolve_recipe
from avgaze.pipeline.stages.speakers import Speakers
from avgaze.pipeline.video.container import probe

# From the figures in docs/performance.md.
_CHUNK_BYTES = 135_000
_WINDOWS_KEPT = 0.4
_CORE_SECONDS_PER_WINDOW = 0.05
# A guess, which the corpus's own outcomes replace once it has tried enough videos.
_VIDEOS_AVAILABLE = 0.7
_ENOUGH_VIDEOS = 50
_UNPACED_SECONDS_PER_VIDEO = 1.0


def estimate(paths: Sequence[str | Path], out: Path, settings: BuildJobSettings) -> str:
    """Estimate a build's chunks, requests, hours and disk space, and return that as text for `--dry-run`."""
    inputs = read_inputs(paths)
    corpus = open_corpus(out) if holds_corpus(out) else None
    recipe = resolve_recipe(corpus.manifest if corpus else None, settings, inputs)
    shape = recipe.shape
    length, area = shape.frames / PAPER_SHAPE.frames, (shape.crop_px / PAPER_SHAPE.crop_px) ** 2
    records = list(read_ledger(corpus).values()) if corpus else []
    held = corpus.manifest.version.chunks if corpus else 0
    wanted = max(0, settings.chunks - held) if settings.chunks else math.inf
    finished = {record.video_id for record in records if record.video_id and not record.content and not record.open}
    Speakers(inputs, records)  # which refuses what the build would
    stamps = {record.stamp + record.part for record in records if not record.open}
    lines, chunks, requests, windows = [], 0.0, 0, 0.0
    for one in inputs:
        quota = quota_for(recipe, one) or math.inf
        if isinstance(rows := one.content, ClipList):
            lines.append(
                f"{one.name}: {rows.rows:,} rows of {rows.video_count:,} videos; {len(rows.bad_rows):,} bad rows."
            )
            available = _VIDEOS_AVAILABLE
            if settings.videos:
                rows, available = rows.among(LocalVideos(settings.videos).video_ids), 1
                lines.append(f"{rows.video_count:,} of those videos are under --videos.")
            videos = rows.video_count - rows.among(finished).video_count
            tried = {record.video_id for record in records if record.video_id and not record.content}
            if len(tried) >= _ENOUGH_VIDEOS:
                each = sum(record.chunks for record in records if not record.content) / len(tried)
                lines.append(f"The corpus's {len(tried):,} videos gave {each:.1f} chunks each, failures included.")
            else:
                offered = rows.total_seconds / max(rows.video_count, 1) / shape.seconds * _WINDOWS_KEPT
                each = available * min(quota, offered)
                lines.append(f"Assuming that {available:.0%} can be had, each gives {each:.1f} chunks.")
            needed = videos if each * videos <= wanted - chunks else math.ceil((wanted - chunks) / each)
            requests += 0 if settings.videos else needed
            gained = min(needed * each, wanted - chunks)
            windows += 2 * gained / _WINDOWS_KEPT  # twice the quota is fetched, to be sure of filling it
        else:
            new = [file for file in rows if file.stamp + (file.row.part if file.row else "") not in stamps]
            seconds = {path: _seconds(path) for path in {file.path for file in new if not file.remote}}
            lengths = [_stretch_seconds(file, seconds[file.path]) / shape.seconds for file in new if not file.remote]
            if remote := {file.place: file.size_bytes for file in new if file.remote}:
                lines.append(
                    f"{one.name}: {len(remote):,} new remote files, {sum(remote.values()) / 1e9:.2f} GB to fetch. "
                    "Their lengths are not known, so the estimate leaves them out."
                )
            lines.append(
                f"{one.name}: {len(lengths):,} new {'rows' if one.table else 'files'}, "
                f"{sum(lengths) * shape.seconds / 3600:.2f} hours long."
            )
            offered = sum(min(quota, length * _WINDOWS_KEPT) for length in lengths)
            gained = min(offered, wanted - chunks)
            windows += sum(lengths) * gained / max(offered, 1e-9)
        chunks += gained
    working = windows * length * _CORE_SECONDS_PER_WINDOW / (settings.workers or usable_cores())
    hours = max(working, requests * max(settings.seconds_between_videos, _UNPACED_SECONDS_PER_VIDEO)) / 3600
    free = shutil.disk_usage(
        next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    ).free
    lines.append(
        f"Estimate: {chunks:,.0f} new chunks, {requests:,} video requests, {hours:.1f} hours, "
        f"and {chunks * _CHUNK_BYTES * length * area / 1e9:.2f} GB of disk ({free / 1e9:.0f} GB are free). "
        "Working time is that of the embedded labelers. Nothing was fetched or written."
    )
    if chunks < wanted < math.inf:
        lines.append(f"The inputs will probably run out before {settings.chunks:,} chunks.")
    return "\n".join(lines)


def _stretch_seconds(file: InputFile, seconds: float) -> float:
    return max(0, min(seconds, file.row.end_seconds) - file.row.start_seconds) if file.row else seconds


def _seconds(path: Path) -> float:
    try:
        return probe(path).duration_seconds
    except ClipError:
        return 0
