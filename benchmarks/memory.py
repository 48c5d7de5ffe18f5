"""Memory and use of cores against a video's length: python -m benchmarks.memory"""

import tempfile
from pathlib import Path

import psutil

from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.rendering import Scene, render_clip
from benchmarks.scale import measure
from tests.corpora import ffmpeg


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clip = render_clip(Scene(seconds=6, size_px=(1280, 720), face_px=220), folder / "clip.mp4")
        for minutes in (1, 10):
            video, corpus = folder / f"{minutes}.mp4", folder / f"corpus{minutes}"
            ffmpeg("-stream_loop", 10 * minutes - 1, "-i", clip, "-c:v", "copy", video)
            psutil.cpu_percent()
            seconds, peak_mb = measure("build", video, "--out", corpus, "--workers", 2)
            busy, chunks = psutil.cpu_percent(), open_corpus(corpus).manifest.version.chunks
            print(f"{minutes:2} min: {chunks} chunks, {seconds:.0f} s, {peak_mb:.0f} MB, cores {busy:.0f}% busy")


if __name__ == "__main__":
    main()
