"""The rows that label pictures, train the model and predict with it."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from avgaze.pipeline.chunk import PAPER_SHAPE
from benchmarks.speed import calls, floors, peer
from benchmarks.speed.builds import decoding
from benchmarks.speed.inputs import CLIP_SECONDS, Inputs
from benchmarks.speed.table import Row
from benchmarks.speed.timing import CORES, Command, avgaze, cost_of, python, run, seconds_for
from tests.made_corpora import commit_version, video_rows

_BATCH_CHUNKS = 8
_STEPS = 4


def label(inputs: Inputs) -> Iterator[Row]:
    folder = inputs.pictures()
    paths = sorted(folder.iterdir())
    cost = cost_of(avgaze("label", folder, "--out", inputs.scratch / "labels.parquet"))
    floor = seconds_for(python(floors.find_faces, paths[core::CORES]) for core in range(CORES))
    yield Row(
        f"`label`, {len(paths):,} frames of the real videos",
        cost,
        ("decoding, the detector and Face Mesh", floor),
        peer.mediapipe(inputs, peer.PICTURE_LOOP, folder),
    )


def _training_corpus(inputs: Inputs) -> Path:
    """A made corpus, since real videos may give no validation split. What the frames show costs nothing."""
    train = [("train", video_rows(f"train{n}", _BATCH_CHUNKS, seed=n)) for n in range(inputs.scaled(_STEPS))]
    videos = [*train, ("validation", video_rows("validation", _BATCH_CHUNKS))]
    return inputs.made(f"training-{len(train)}", lambda folder: commit_version(folder, videos))


def _train_command(inputs: Inputs, out: Path, from_python: bool = False) -> Command:
    corpus = _training_corpus(inputs)
    if from_python:
        return python(
            calls.train, corpus, {"pretrained": False, "epochs": 1, "batch_size": _BATCH_CHUNKS, "device": "cpu"}, out
        )
    return avgaze(
        "train",
        corpus,
        "--no-pretrained",
        "--epochs",
        1,
        "--batch-size",
        _BATCH_CHUNKS,
        "--device",
        "cpu",
        "--out",
        out,
    )


def train(inputs: Inputs, from_python: bool = False) -> Iterator[Row]:
    chunks = inputs.scaled(_STEPS) * _BATCH_CHUNKS
    cost = cost_of(_train_command(inputs, out := inputs.scratch / "run", from_python))
    inputs.made("run", out.replace)
    yield Row(
        f"`{'avgaze.' * from_python}train`, one epoch of {chunks} chunks",
        cost,
        ("torch's start and the model's passes", _model_seconds(_BATCH_CHUNKS, chunks, _BATCH_CHUNKS)),
    )


@cache
def _model_seconds(batch_chunks: int, trained_chunks: int, predicted_chunks: int) -> float:
    return seconds_for([python(floors.run_model, batch_chunks, trained_chunks, predicted_chunks)])


def predict(inputs: Inputs) -> Iterator[Row]:
    trained = inputs.made("run", lambda folder: run(_train_command(inputs, folder)))
    folder = inputs.talking("720p", 1, loops := inputs.scaled(3))
    [video], seconds = folder.iterdir(), loops * CLIP_SECONDS
    cost = cost_of(avgaze("predict", trained, video, "--device", "cpu", "--out", inputs.scratch / "gaze.csv"))
    floor = decoding(folder)[1] + _model_seconds(1, 0, len(PAPER_SHAPE.windows_within(0, seconds)))
    yield Row(f"`predict`, {seconds:.0f} s of 720p", cost, ("torch's start, decoding and the model", floor))


JOBS = {"label": label, "train": train, "python-train": partial(train, from_python=True), "predict": predict}
