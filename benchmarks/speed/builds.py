"""The rows that build a corpus. Their floor is ffmpeg only decoding the same files on the same cores."""

import functools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from avgaze import open_corpus
from avgaze.pipeline.chunk import PAPER_SHAPE
from benchmarks.speed import calls, paper, peer
from benchmarks.speed.inputs import CLIP_SECONDS, TINY_OPTIONS, Inputs, ffmpeg
from benchmarks.speed.table import Comparison, Row
from benchmarks.speed.timing import CORES, avgaze, cost_of, python, run, seconds_for

_FILES_A_PROCESS = 50


@functools.cache
def decoding(folder: Path) -> Comparison:
    """Time ffmpeg on a folder's videos. Many files share a process, or its start would be most of their cost."""
    paths = sorted(folder.iterdir())
    step = _FILES_A_PROCESS if len(paths) >= 2 * CORES * _FILES_A_PROCESS else 1

    def decode(some: list[Path]) -> list[object]:
        sources = [word for path in some for word in ("-threads", max(1, CORES // len(paths)), "-i", path)]
        return [
            *sources,
            *(word for n in range(len(some)) for word in ("-map", f"{n}:v:0", "-map", f"{n}:a:0?", "-f", "null", "-")),
        ]

    return "decoding", seconds_for(ffmpeg(*decode(paths[at : at + step])) for at in range(0, len(paths), step))


def _title(job: str, corpus: Path) -> str:
    return f"{job} ({open_corpus(corpus).chunks:,} chunks)"


def _build(inputs: Inputs, job: str, videos: Path, *options: object) -> Row:
    cost = cost_of(avgaze("build", videos, "--out", corpus := inputs.scratch / "corpus", *options))
    return Row(_title(f"`build`, {job}", corpus), cost, decoding(videos))


def _count(folder: Path) -> str:
    return f"{len(list(folder.iterdir())):,}"


def real(inputs: Inputs) -> Iterator[Row]:
    videos, (corpus, cost) = inputs.real(), inputs.built("real", again=True)
    job = _title(f"`build`, {_count(videos)} real videos", corpus)
    yield Row(job, cost, decoding(videos), peer.mediapipe(inputs, peer.VIDEO_LOOP, videos))


def from_python(inputs: Inputs) -> Iterator[Row]:
    cost = cost_of(python(calls.build, videos := inputs.real(1), corpus := inputs.scratch / "corpus"))
    yield Row(_title(f"`avgaze.build`, {_count(videos)} real videos", corpus), cost, decoding(videos))


def accurate(inputs: Inputs) -> Iterator[Row]:
    videos, weights = inputs.real(1), ("--weights", inputs.weights) if inputs.weights else ()
    yield _build(inputs, f"`accurate`, {_count(videos)} real videos", videos, "--labelers", "accurate", *weights)


def teachers(inputs: Inputs) -> Iterator[Row]:
    chunks = inputs.scaled(2)
    made = inputs.made(f"paper-{chunks}", lambda folder: run(python(paper.make_clip_and_weights, folder, chunks)))
    options = ("--labelers", "paper", "--detector", "blazeface", "--weights", made, "--device", "cpu")
    unchecked = ("--no-teacher-check", "--no-speaker-check")
    cost = cost_of(
        avgaze("build", made / paper.CLIP, "--out", corpus := inputs.scratch / "corpus", *options, *unchecked)
    )
    floor = seconds_for([python(paper.run_networks, chunks * PAPER_SHAPE.frames)])
    yield Row(_title("`build`, `paper` with made weights", corpus), cost, ("torch's start and the networks", floor))


def quota(inputs: Inputs) -> Iterator[Row]:
    videos = inputs.talking("720p", inputs.scaled(16), loops=13)
    yield _build(inputs, f"10 chunks from each of {_count(videos)} minutes of 720p", videos, "--chunks-per-video", 10)


def long_file(inputs: Inputs, minutes: int) -> Iterator[Row]:
    loops = inputs.scaled(round(minutes * 60 / CLIP_SECONDS))
    yield _build(
        inputs, f"one file of {loops * CLIP_SECONDS / 60:.0f} minutes of 720p", inputs.talking("720p", 1, loops)
    )


def clips(inputs: Inputs, encoding: str, count: int) -> Iterator[Row]:
    videos = inputs.talking(encoding, inputs.scaled(count))
    yield _build(inputs, f"{_count(videos)} clips of {encoding}", videos)


def tiny(inputs: Inputs) -> Iterator[Row]:
    videos = inputs.tiny(inputs.scaled(200))
    yield _build(inputs, f"{_count(videos)} clips of 1.5 s at 240p", videos, *TINY_OPTIONS)


def large(inputs: Inputs) -> Iterator[Row]:
    videos, (corpus, cost) = inputs.videos("large"), inputs.built("large", again=True)
    yield Row(_title(f"`build`, {_count(videos)} clips of 1.5 s at 240p", corpus), cost, decoding(videos))


JOBS = {
    "build": real,
    "python-build": from_python,
    "accurate": accurate,
    "paper": teachers,
    "quota": quota,
    "long": partial(long_file, minutes=2),
    "4k": partial(clips, encoding="4K", count=6),
    "av1": partial(clips, encoding="AV1", count=16),
    "tiny": tiny,
}
LARGE_JOBS = {"large-build": large, "large-long": partial(long_file, minutes=10)}
