"""Filling the report's templates. Jinja escapes every value, so that file names and error texts stay text."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.faces import Floats
from avgaze.pipeline.copies.reuploads import Reupload, find_reuploads
from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.ledger import ClipRecord, read_ledger
from avgaze.pipeline.corpus.manifest import POSE_STD_BIN, POSE_STD_LAST_BIN, SPLITS, Version, version_named
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.reports import report_output, reports_folder, save_report
from avgaze.pipeline.corpus.snapshot import Snapshot, without_secrets
from avgaze.pipeline.quality.report import charts
from avgaze.pipeline.quality.report.funnel import clip_stages, window_stages
from avgaze.pipeline.quality.report.gallery import TILE_PX, galleries, read_stills, video_media
from avgaze.pipeline.quality.report.limits import try_limits
from avgaze.pipeline.quality.report.search_index import chunk_index, lost_clips
from avgaze.pipeline.quality.report.stats import TURNED_YAW_DEG, CorpusStats, corpus_stats
from avgaze.pipeline.quality.report.warnings import quality_warnings
from avgaze.pipeline.settings import GateSettings
from avgaze.pipeline.takedown.names import Names

_MOST_PAIRS = 9
_SCRIPTS = "player.js", "marks.js", "search.js", "page.js"  # the last one starts the others


def write_report(
    corpus: Snapshot, version: str | None = None, out: Path | None = None, video: str | None = None
) -> Path:
    """Write the page of a version, by default the current one, and return where it is.

    With `video`, which is any name that `forget` accepts, the page shows all chunks of that video instead.
    """
    chosen = version_named(corpus.manifest, version)
    stats, records = corpus_stats(corpus, chosen), read_ledger(corpus)
    rows = [] if video is None else _rows_of(video, chosen, stats, records)
    suffix = "-" + re.sub(r"[^\w-]", "_", stats.video_ids[rows[0]])[:64] if rows else ""
    path = _destination(corpus, chosen.name + suffix, out)
    report_output(corpus, path).check()
    page = _video_page(corpus, chosen, stats, rows) if rows else _version_page(corpus, chosen, stats, records)
    save_report(corpus, path, page.encode(errors="replace"))
    return path


def _rows_of(name: str, version: Version, stats: CorpusStats, records: Mapping[str, ClipRecord]) -> list[int]:
    """The rows of the video and its recording's other pieces, nearest first to the named chunk or to the start."""
    chunk = stats.chunk_ids.index(name) if name in stats.chunk_ids else None
    known = Names(list(records.values()), set(zip(stats.video_ids, stats.sources, strict=True)))
    names = known.with_aliases(known.meant_by(name) if chunk is None else [stats.video_ids[chunk]])
    if not (rows := [row for row, video_id in enumerate(stats.video_ids) if video_id in names]):
        raise UserError(f"Version {version.name} has no chunk of {without_secrets(name, name)}.")
    centre_seconds = 0 if chunk is None else stats.start_seconds[chunk]
    return sorted(rows, key=lambda row: (row != chunk, abs(stats.start_seconds[row] - centre_seconds)))


def _destination(corpus: Snapshot, stem: str, out: Path | None) -> Path:
    if out is None and (folder := reports_folder(corpus)):
        return folder / f"{stem}.html"
    if out is None or out.is_dir():
        return (out or Path.cwd()) / f"{corpus.root.name or 'corpus'}-{stem}.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"{out} is not a page's name, so it is left alone. Give a folder, or a name that ends in .html."
        )
    return out


def _version_page(corpus: Snapshot, version: Version, stats: CorpusStats, records: Mapping[str, ClipRecord]) -> str:
    manifest, reuploads = corpus.manifest, find_reuploads(corpus, version)
    head_map, gaze_map = charts.direction_maps(stats.head_deg[:, :2], stats.gaze_deg[stats.gaze_measured])
    aside = to_numpy(read_columns(corpus, [one for one in version.shards if one.set_aside], ["pose_std"]), "pose_std")
    stability = charts.stability_histogram(stats.pose_std, _lost_by_pose_std(corpus, aside), version.max_pose_std)
    chosen, media = galleries(corpus, stats)
    data = {
        "galleries": chosen,
        "media": media,
        "focus": [],
        "lost": lost_clips(records.values()),
        "max_pose_std": version.max_pose_std,
        "max_lost_share": GateSettings().max_lost_share,
        "limits": try_limits(
            manifest, version.max_pose_std, stats.pose_std, aside, records.values(), len(stability.counts)
        ),
        # A relabel and a build start from the current version, so the slider's counts hold for no other.
        "is_editable": bool(reports_folder(corpus)) and version.name == manifest.current,
    }
    return _render(
        "page.html",
        corpus,
        version,
        stats,
        data,
        manifest=manifest,
        chunk_ms=round(1000 * manifest.recipe.shape.seconds),
        quality_warnings=list(quality_warnings(version, stats, reuploads)),
        head_map=head_map,
        gaze_map=gaze_map,
        stability=stability,
        clips=clip_stages(corpus),
        windows=window_stages(corpus, version, records),
        face_sizes=charts.histogram(stats.face_px, least_bin=1),
        confidences=charts.histogram(stats.confidence, end=1),
        video_sizes=charts.histogram([video.chunks for video in stats.videos], least_bin=1),
        reuploads=reuploads,
        stills=_stills(corpus, stats, reuploads[:_MOST_PAIRS]),
    )


def _video_page(corpus: Snapshot, version: Version, stats: CorpusStats, rows: list[int]) -> str:
    media, video_ids = video_media(corpus, stats, rows), {stats.video_ids[row] for row in rows}
    data = {"media": media, "focus": [at for at, video in enumerate(stats.videos) if video.video_id in video_ids]}
    counts = {"chunks": len(rows), "playable": sum("audio_pcm" in one for one in media.values())}
    return _render("video.html", corpus, version, stats, data, source=stats.sources[rows[0]], **counts)


def _render(
    template: str, corpus: Snapshot, version: Version, stats: CorpusStats, data: Mapping[str, object], **values: object
) -> str:
    """Fill a page. `data` is for its script, and `values` are for its template."""
    read = files(__package__).joinpath
    script = "\n".join(['"use strict";', *(read(name).read_text("utf-8") for name in _SCRIPTS)])
    location, is_copy = without_secrets(str(corpus.root), str(corpus.root)), not reports_folder(corpus)
    birth = min(one.created for one in [*corpus.manifest.versions.values(), *corpus.manifest.pruned])
    common = {
        "chunks": chunk_index(stats),
        "location": location,
        "corpus": "CORPUS" if is_copy else location,
        "version": version.name,
        "marks_key": f"avgaze marks {short_digest(location + birth.isoformat())}",
    }
    return _template(template).render(
        **values,
        name=corpus.root.name,
        version=version,
        stats=stats,
        is_copy=is_copy,
        data={**common, **data},
        script=script,
        script_sha256=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=read("page.css").read_text("utf-8"),
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        count="{:,}".format,
        percent=lambda share: "<1%" if 0 < share < 0.01 else f"{share:.0%}",
        signed=lambda degrees: f"{degrees:z.0f}".replace("-", "−"),
    )
    environment.globals.update(
        turned_yaw_deg=TURNED_YAW_DEG,
        splits=SPLITS,
        tile_px=TILE_PX,
        most_pairs=_MOST_PAIRS,
    )
    return environment.get_template(name)


def _lost_by_pose_std(corpus: Snapshot, aside: Floats) -> Counter[int]:
    """The windows that builds found unstable, and the chunks that the version set aside, given by their pose_std."""
    bins = aside / POSE_STD_BIN
    bins = np.minimum(bins[np.isfinite(bins)], POSE_STD_LAST_BIN).astype(int)
    return Counter(corpus.manifest.funnel.unstable_pose_std) + Counter(bins.tolist())


def _stills(corpus: Snapshot, stats: CorpusStats, pairs: Sequence[Reupload]) -> dict[str, str]:
    """The frames that matched, by chunk ID."""
    rows = {stats.chunk_ids.index(side.chunk_id) for pair in pairs for side in (pair.one, pair.other)}
    return {stats.chunk_ids[row]: one["jpegs"][0] for row, one in read_stills(corpus, stats, rows, TILE_PX).items()}
