"""Time and memory to read a list of AVSpeech's size, up to its first video: python benchmarks/lists.py"""

import base64
import csv
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from avgaze.pipeline.sources.avspeech import read_list

ROWS, VIDEOS = 2_600_000, 270_000


def write_list(path: Path) -> None:
    chance = random.Random(0)
    video_ids = [base64.urlsafe_b64encode(chance.randbytes(8)).decode()[:11] for _ in range(VIDEOS)]
    with path.open("w") as file:
        for _ in range(ROWS):
            start, x, y = chance.uniform(0, 290), chance.uniform(0, 1.001), chance.random()
            file.write(f"{chance.choice(video_ids)},{start:.6f},{start + chance.uniform(3, 10):.6f},{x:.6f},{y:.6f}\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "list.csv")
        write_list(path)
        began = time.process_time()
        with path.open() as file:
            sum(1 for _ in csv.reader(file))
        split_seconds = time.process_time() - began
        began = time.process_time()
        clips = read_list(path)
        next(clips.videos(seed=0))
        seconds = time.process_time() - began
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{clips.rows:,} good rows, {len(clips.bad_rows):,} bad, {clips.video_count:,} videos")
    print(f"{seconds:.1f} s of CPU, {seconds / split_seconds:.1f} times a bare csv.reader; {peak_mb:.0f} MB at peak")


if __name__ == "__main__":
    main()
