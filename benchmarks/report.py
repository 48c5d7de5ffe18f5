"""The report's cost on generated corpora, beside that of reading their shards once.

    python -m benchmarks.report 1000 5000 --listed 50000

Needs 150 kB of temporary disk a chunk. `--listed` repeats the last corpus's rows under new IDs, and times that page
in Chromium.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from playwright.sync_api import sync_playwright

from avgaze.pipeline.copies.reuploads import find_reuploads
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.splits import split_of
from avgaze.pipeline.quality.report import page, write_report
from avgaze.pipeline.quality.report.stats import CorpusStats, corpus_stats
from avgaze.pipeline.rendering import Pose, Scene
from tests.made_corpora import commit_version, rendered_jpeg, video_rows
from tests.report.conftest import QUIET

CHUNKS_A_VIDEO = 10


def videos(chunks: int) -> Iterator[tuple[str, pa.Table]]:
    random = np.random.default_rng(0)
    grain = random.normal(0, 3, (260, 260, 1))  # brings the JPEGs to the size of real ones
    for seed in range(chunks // CHUNKS_A_VIDEO):
        angles = random.normal(0, [9, 20, 6]) + random.normal(0, 3, (CHUNKS_A_VIDEO, 3))
        portrait = "hopper" if seed % 2 else "astronaut"
        scene = Scene(portrait, size_px=(260, 260), seed=seed, poses=(Pose(0, *angles[0].clip(-30, 30)),))
        jpeg = rendered_jpeg(scene, 0, lambda frame: (frame + grain).clip(0, 255).astype(np.uint8))
        confidence = random.beta(5, 2, CHUNKS_A_VIDEO)
        rows = video_rows(f"{seed:011d}", CHUNKS_A_VIDEO, angles=angles, confidence=confidence, jpegs=[jpeg] * 10)
        yield split_of(str(seed)), rows


def children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(chunks: int, root: Path) -> None:
    corpus = commit_version(root, videos(chunks))
    version = corpus.manifest.version
    start = time.process_time()
    for shard in version.shards:
        for _ in row_groups(corpus, shard):
            pass
    reading = time.process_time() - start
    find_reuploads(corpus, version)
    searching = time.process_time() - start - reading

    start = children_cpu_seconds()
    subprocess.run([Path(sys.executable).with_name("avgaze"), "report", root], check=True, capture_output=True)
    command = children_cpu_seconds() - start
    shards_gb, page_mb = (
        sum(s.size_bytes for s in version.shards) / 1e9,
        (root / "reports/v1.html").stat().st_size / 1e6,
    )
    print(
        f"{chunks:,} chunks, {shards_gb:.2f} GB: page {page_mb:.1f} MB; avgaze report {command:.2f} CPU s "
        f"({command / reading:.1f} × one reading), of which the re-upload search {searching:.2f} s"
    )


def measure_in_browser(chunks: int, root: Path) -> None:
    corpus = open_corpus(root)
    stats = corpus_stats(corpus, corpus.manifest.version)
    rows = [row % len(stats) for row in range(chunks)]
    columns = {field.name: getattr(stats, field.name) for field in fields(stats)}
    columns = {
        name: [one[row] for row in rows] if isinstance(one, list) else one[rows] for name, one in columns.items()
    }
    columns["video_ids"] = video_ids = [f"{row // CHUNKS_A_VIDEO:011d}" for row in range(chunks)]
    columns["chunk_ids"] = [f"{video_id}_{280 * row:08d}_x16y15" for row, video_id in enumerate(video_ids)]
    with patch.multiple(page, corpus_stats=lambda *_: CorpusStats(**columns), find_reuploads=lambda *_: []):
        path = write_report(corpus)
    steps = {
        "open": lambda tab: tab.goto(path.as_uri()),
        "find a chunk": lambda tab: tab.locator("#find input").fill(columns["chunk_ids"][-1]),
        "mark it": lambda tab: tab.locator("#found-chunks .mark").click(),
        "list all chunks": lambda tab: tab.locator("#all-chunks").click(),
    }
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(offline=True)
        (tools := tab.context.new_cdp_session(tab)).send("Performance.enable", {"timeDomain": "threadTicks"})
        print(f"{chunks:,} chunks listed: page {path.stat().st_size / 1e6:.1f} MB")
        before = 0.0
        for name, step in steps.items():
            step(tab)
            spent = {one["name"]: one["value"] for one in tools.send("Performance.getMetrics")["metrics"]}[
                "TaskDuration"
            ]
            print(f"  {name}: {spent - before:.2f} CPU s of the page's thread")
            before = spent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chunks", type=int, nargs="+")
    parser.add_argument("--listed", type=int)
    arguments = parser.parse_args()
    for size in arguments.chunks:
        with tempfile.TemporaryDirectory() as folder:
            measure(size, Path(folder))
            if arguments.listed and size == arguments.chunks[-1]:
                measure_in_browser(arguments.listed, Path(folder))
