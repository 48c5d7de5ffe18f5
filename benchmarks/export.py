"""An export's memory and CPU time, on two made corpora that overlap: python -m benchmarks.export 5000 50000

Each number is the chunks of one merge. Needs 0.3 MB of temporary disk a chunk.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa

from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.splits import split_of
from avgaze.pipeline.crops import encode_jpeg
from tests.corpora import AVGAZE
from tests.made_corpora import commit_version, video_rows

CHUNKS_A_VIDEO = 10


def videos(numbers: range) -> Iterator[tuple[str, pa.Table]]:
    """Each video shows a blurred random picture of its own, whose JPEG is about as large as a face's."""
    template = video_rows("", CHUNKS_A_VIDEO)
    for number in numbers:
        name = f"{number:011d}"
        picture = np.random.default_rng(number).integers(0, 256, (16, 16, 3), np.uint8)
        frame = {"bytes": encode_jpeg(cv2.resize(picture, (256, 256), interpolation=cv2.INTER_CUBIC)), "path": None}
        columns = {name: template[name] for name in template.column_names}
        columns |= {column: [name] * CHUNKS_A_VIDEO for column in ("video_id", "source", "group_id")}
        columns["chunk_id"] = [f"{name}_{280 * at:08d}_x16y16" for at in range(CHUNKS_A_VIDEO)]
        columns["frames"] = [[frame] * 7] * CHUNKS_A_VIDEO
        yield split_of(name), pa.table(columns, schema=template.schema)


def measure(chunks: int, folder: Path) -> None:
    count = chunks // CHUNKS_A_VIDEO
    commit_version(folder / "one", videos(range(count * 11 // 20)))
    commit_version(folder / "other", videos(range(count // 2, count)))
    command = [AVGAZE, "export", "one", "other", "--where", "confidence > 0", "--out", "both"]
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    version = open_corpus(folder / "both").manifest.version
    print(
        f"{version.chunks:,} chunks, {sum(shard.size_bytes for shard in version.shards) / 1e9:.1f} GB: "
        f"{usage.ru_utime + usage.ru_stime:.0f} CPU seconds, at most {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chunks", type=int, nargs="+")
    for size in parser.parse_args().chunks:
        with tempfile.TemporaryDirectory() as name:
            measure(size, Path(name))
