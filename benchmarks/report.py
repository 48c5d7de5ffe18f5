"""The report's cost on generated corpora, beside that of reading their shards once.

    python -m benchmarks.report 2000 10000

Needs 150 kB of temporary disk a chunk.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.copies.reuploads import find_reuploads
from pipeline.corpus.reading import row_groups
from pipeline.corpus.splits import split_of
from pipeline.rendering import Pose, Scene
from tests.made_corpora import commit_version, rendered_jpeg, video_rows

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chunks", type=int, nargs="+")
    for size in parser.parse_args().chunks:
        with tempfile.TemporaryDirectory() as folder:
            measure(size, Path(folder))
