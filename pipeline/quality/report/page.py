"""Filling page.html. Jinja escapes every value, so that file names and error texts stay text."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies.reuploads import Reupload, find_reuploads
from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, POSE_STD_LAST_BIN, SPLITS, Version
from avgaze.pipeline.corpus.publish import version_named
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.reports import report_output, reports_folder, save_report
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.quality.report import charts
from avgaze.pipeline.quality.report.funnel import clip_stages, window_stages
from avgaze.pipeline.quality.report.gallery import galleries, read_tiles
from avgaze.pipeline.quality.report.stats import TURNED_YAW_DEG, CorpusStats, corpus_stats
from avgaze.pipeline.quality.report.warnings import quality_warnings

_MOST_VIDEOS = 500
_MOST_PAIRS = 9


def write_report(corpus: Snapshot, version: str | None = None, out: Path | None = None) -> Path:
    """Write the page of a version, by default the current one, and return where it is."""
    chosen = version_named(corpus.manifest, version)
    path = _destination(corpus, chosen, out)
    report_output(corpus, path).check()
    save_report(corpus, path, _render(corpus, chosen).encode(errors="replace"))
    return path


def _destination(corpus: Snapshot, version: Version, out: Path | None) -> Path:
    if out is None and (folder := reports_folder(corpus)):
        return folder / f"{version.name}.html"
    if out is None or out.is_dir():
        return (out or Path.cwd()) / f"{corpus.root.name or 'corpus'}-{version.name}.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"{out} is not a page's name, so it is left alone. Give a folder, or a name that ends in .html."
        )
    return out


def _render(corpus: Snapshot, version: Version) -> str:
    stats, records = corpus_stats(corpus, version), read_ledger(corpus)
    reuploads = find_reuploads(corpus, version)
    script, style = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
    head_map, gaze_map = charts.direction_maps(stats.head_deg[:, :2], stats.gaze_deg[stats.gaze_measured])
    return _template().render(
        name=corpus.root.name,
        manifest=corpus.manifest,
        version=version,
        crop_px=corpus.manifest.recipe.crop_px,
        chunk_ms=round(1000 * corpus.manifest.recipe.shape.seconds),
        target_frame=corpus.manifest.recipe.shape.middle_frame,
        stats=stats,
        quality_warnings=list(quality_warnings(version, stats, reuploads)),
        galleries=galleries(corpus, stats),
        head_map=head_map,
        gaze_map=gaze_map,
        stability=charts.stability_histogram(stats.pose_std, _lost_by_pose_std(corpus, version), version.max_pose_std),
        clips=clip_stages(corpus, records),
        windows=window_stages(corpus, version, records),
        face_sizes=charts.histogram(stats.face_px, least_bin=1),
        confidences=charts.histogram(stats.confidence, end=1),
        video_sizes=charts.histogram([video.chunks for video in stats.videos], least_bin=1),
        reuploads=reuploads,
        stills=_stills(corpus, stats, reuploads[:_MOST_PAIRS]),
        script=script,
        script_sha256=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count="{:,}".format,
        percent=lambda share: "<1%" if 0 < share < 0.01 else f"{share:.0%}",
        score=lambda value: "–" if np.isnan(value) else f"{value:z.2f}".replace("-", "−"),
        signed=lambda degrees: f"{degrees:z.0f}".replace("-", "−"),
    )
    environment.globals.update(
        turned_yaw_deg=TURNED_YAW_DEG,
        splits=SPLITS,
        most_videos=_MOST_VIDEOS,
        most_pairs=_MOST_PAIRS,
    )
    return environment.get_template("page.html")


def _lost_by_pose_std(corpus: Snapshot, version: Version) -> Counter[int]:
    """The windows that builds found unstable, and the chunks that this version set aside."""
    aside = read_columns(corpus, [shard for shard in version.shards if shard.set_aside], ["pose_std"])
    bins = to_numpy(aside, "pose_std") / POSE_STD_BIN
    bins = np.minimum(bins[np.isfinite(bins)], POSE_STD_LAST_BIN).astype(int)
    return Counter(corpus.manifest.funnel.unstable_pose_std) + Counter(bins.tolist())


def _stills(corpus: Snapshot, stats: CorpusStats, pairs: Sequence[Reupload]) -> dict[str, str]:
    """The frames that matched, by chunk ID."""
    rows = {stats.chunk_ids.index(side.chunk_id) for pair in pairs for side in (pair.one, pair.other)}
    return {
        stats.chunk_ids[row]: tile.jpegs[len(tile.jpegs) // 2] for row, tile in read_tiles(corpus, stats, rows).items()
    }
