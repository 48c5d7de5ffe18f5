"""The rows that work on a built corpus, of either size. Those that change it are given a copy."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from avgaze import open_corpus
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.corpus.manifest import Split
from benchmarks.speed import calls, floors
from benchmarks.speed.inputs import Inputs, Size
from benchmarks.speed.table import Comparison, Row
from benchmarks.speed.timing import CORES, avgaze, cost_of, python, seconds_for

_LABELS = ["chunk_id", "head_pose", "gaze"]


def _shards(corpus: Path, split: Split | None = None) -> list[Path]:
    shards = open_corpus(corpus).snapshot.manifest.version.shards
    return [corpus / shard.path for shard in shards if not shard.set_aside and split in (None, shard.split)]


def _chunks(shards: list[Path]) -> int:
    return sum(pq.read_metadata(shard).num_rows for shard in shards)


def _title(job: str, corpus: Path) -> str:
    return f"{job}, {_chunks(_shards(corpus)):,} chunks"


def _copy(inputs: Inputs, size: Size) -> Path:
    return shutil.copytree(inputs.corpus(size), inputs.scratch / "corpus", symlinks=True)


def _starting() -> Comparison:
    return "importing pydantic and typer", seconds_for(
        [[sys.executable, "-c", "from pydantic import BaseModel; import typer"]]
    )


def _hashing(shards: list[Path], copy_to: Path | None = None) -> Comparison:
    seconds = seconds_for(python(floors.hash_files, shards[core::CORES], copy_to) for core in range(CORES))
    return "hashing and copying the shards" if copy_to else "hashing the shards", seconds


def _decoding(shards: list[Path]) -> Comparison:
    return "decoding the JPEGs", seconds_for(
        [python(floors.decode_frames, shards, _chunks(shards) * PAPER_SHAPE.frames)]
    )


def _reading_labels(shards: list[Path]) -> Comparison:
    program = "import sys, pyarrow.parquet as pq; pq.read_table(sys.argv[1:], columns=['head_pose', 'gaze'])"
    return "pyarrow's start and reading the labels", seconds_for([[sys.executable, "-c", program, *shards]])


def show_help(inputs: Inputs, size: Size) -> Iterator[Row]:
    yield Row("`--help`", cost_of(avgaze("--help")), _starting())


def status(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    yield Row(_title("`status`", corpus), cost_of(avgaze("status", corpus)), _starting())


def rerun(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    yield Row(_title("`build` with nothing to do", corpus), cost_of(inputs.build_command(size)), _starting())
    yield Row(_title("`relabel` with nothing to do", corpus), cost_of(avgaze("relabel", corpus)), _starting())


def check(inputs: Inputs, size: Size, command: str) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    yield Row(_title(f"`{command}`", corpus), cost_of(avgaze(command, corpus)), _hashing(_shards(corpus)))


def report(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    yield Row(_title("`report`", corpus), cost_of(avgaze("report", corpus)), _reading_labels(_shards(corpus)))


def copy_out(inputs: Inputs, size: Size, words: tuple[str, ...]) -> Iterator[Row]:
    corpus, out = inputs.corpus(size), inputs.scratch / "out"
    cost = cost_of(avgaze(words[0], corpus, *words[1:], out))
    shutil.rmtree(out)
    yield Row(_title(f"`{words[0]}`", corpus), cost, _hashing(_shards(corpus), inputs.scratch))


def forget(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = _copy(inputs, size)
    shard = max(_shards(corpus), key=lambda path: path.stat().st_size)
    title, video_id = _title("`forget` of one video", corpus), pq.read_table(shard, columns=["video_id"])[0][0].as_py()
    _, floor = _hashing([shard], inputs.scratch)
    yield Row(
        title, cost_of(avgaze("forget", corpus, "--yes", "--", video_id)), ("hashing and copying its shard", floor)
    )


def relabel(inputs: Inputs, size: Size, from_python: bool = False) -> Iterator[Row]:
    corpus = _copy(inputs, size)
    title, shards = _title("`avgaze.relabel`, forced" if from_python else "`relabel --force`", corpus), _shards(corpus)
    cost = cost_of(python(calls.relabel, corpus) if from_python else avgaze("relabel", corpus, "--force"))
    share = _chunks(shards) * PAPER_SHAPE.frames // CORES
    floor = "JPEG decoding and Face Mesh", seconds_for([python(floors.decode_frames, shards, share, True)] * CORES)
    yield Row(title, cost, floor, ("building it", inputs.built(size)[1].seconds))
    if not from_python:
        yield Row(_title("`diff`", corpus), cost_of(avgaze("diff", corpus)), _reading_labels(shards + _shards(corpus)))


def new_limit(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = _copy(inputs, size)
    title, shards = _title("`relabel` with a new limit", corpus), _shards(corpus)
    cost = cost_of(avgaze("relabel", corpus, "--max-pose-std", 0.09, "--promote"))
    for shard in _shards(corpus):  # to make room for the floor's copy
        shard.unlink()
    yield Row(title, cost, _hashing(shards, inputs.scratch))


def read(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    whole = {"all columns": None} if size == "real" else {}  # the large corpus would take 7 GB of memory
    for what, columns in ({"the labels": _LABELS} | whole).items():
        floor = "pyarrow", seconds_for([python(floors.read_parquet, _shards(corpus), columns)])
        yield Row(
            _title(f"`Corpus.read` of {what}, without start-up", corpus),
            cost_of(python(calls.read, corpus, columns)),
            floor,
        )


def dataset(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    shards = _shards(corpus, "train")
    rounds = 3 if size == "real" else 1
    for stacked in (False, True) if size == "real" else (True,):
        job = f"a shuffled epoch of `ChunkDataset`{', stacked,' * stacked} on one core, without start-up"
        cost = cost_of(python(calls.chunk_dataset_epoch, corpus, rounds, stacked))
        peer = "`datasets`", seconds_for([python(calls.hugging_face_epoch, shards, inputs.scratch, rounds, stacked)])
        yield Row(f"{job}, {_chunks(shards):,} chunks", cost, _decoding(shards), peer)


def loader(inputs: Inputs, size: Size) -> Iterator[Row]:
    corpus = inputs.corpus(size)
    shards = _shards(corpus, "train")
    job = f"an epoch of the trainer's loader on one core, without start-up, {_chunks(shards):,} chunks"
    yield Row(job, cost_of(python(calls.trainer_epoch, corpus)), _decoding(shards))


LARGE_JOBS = {
    "status": status,
    "rerun": rerun,
    "verify": partial(check, command="verify"),
    "repair": partial(check, command="repair"),
    "report": report,
    "publish": partial(copy_out, words=("publish",)),
    "export": partial(copy_out, words=("export", "--out")),
    "forget": forget,
    "read": read,
    "relabel": relabel,
    "limit": new_limit,
    "loader": loader,
    "dataset": dataset,
}
JOBS = {"help": show_help, **LARGE_JOBS, "python-relabel": partial(relabel, from_python=True)}
