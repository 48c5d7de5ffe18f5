"""`avgaze.ChunkDataset`, under torch's own loaders and samplers."""

import gc
import pickle
import shutil

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import avgaze
from avgaze.labelers.faces import Face
from avgaze.labelers.geometry import degrees_between
from avgaze.pipeline.chunk import Chunk, ChunkShape, Labels
from avgaze.pipeline.corpus import shards
from avgaze.pipeline.corpus.columns import to_table
from avgaze.pipeline.corpus.manifest import Recipe
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.crops import decode_jpeg, encode_jpeg
from avgaze.trainer.data.index import read_index
from avgaze.trainer.data.loading import Batches
from avgaze.trainer.data.order import SamplerConfig
from tests.made_corpora import commit_version, video_rows
from tests.relabel.stand_ins import forget

SPLITS = {"a": "train", "b": "train", "c": "train", "d": "test"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Five chunks of each video, written by the real writer in row groups of four."""
    root = tmp_path_factory.mktemp("dataset") / "corpus"
    videos = [(SPLITS[name], video_rows(name, 5, seed=n, confidence=n / 4)) for n, name in enumerate(SPLITS)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "ROW_GROUP_CHUNKS", 4)
        commit_version(root, videos)
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "corpus", symlinks=True)


def chunks_of(videos):
    return [f"{video}-{number}" for video in videos for number in range(5)]


def epoch(loader):
    return sorted(name for batch in loader for name in batch["chunk_id"])


def assert_items_are_rows(dataset, table):
    for item, row in zip(dataset, table.to_pylist(), strict=True):
        assert list(item) == list(row)
        row["frames"] = np.array([decode_jpeg(frame["bytes"]).transpose(2, 0, 1) for frame in row["frames"]])
        for name, value in row.items():
            np.testing.assert_array_equal(item[name], np.nan if value is None else value, name)


@pytest.mark.parametrize("threads", [1, 3])
def test_frames_that_are_still_held_are_not_written_over_by_later_batches(original, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    dataset = avgaze.ChunkDataset(original, "train", columns=["frames"])
    expected = [item["frames"].clone() for item in dataset]
    batches = iter(DataLoader(dataset, 5, collate_fn=list))
    corner = next(batches)[2]["frames"][3, :, 100:].numpy()  # all that is left of the first batch
    for start, batch in zip((5, 10), batches, strict=True):
        assert all(torch.equal(item["frames"], expected[at]) for at, item in enumerate(batch, start))
    assert not torch.equal(expected[2], expected[7])
    np.testing.assert_array_equal(corner, expected[2][3, :, 100:])


@pytest.mark.parametrize("compressed", [False, True])
def test_items_are_the_stored_rows_on_the_first_read_and_on_later_ones(original, small, compressed):
    corpus = avgaze.open_corpus(small.root if compressed else original)
    dataset = avgaze.ChunkDataset(corpus, "validation" if compressed else "train")
    for _ in range(2):
        assert_items_are_rows(dataset, corpus.read(split="validation" if compressed else "train"))
    frames, audio = dataset[-1]["frames"], dataset[-1]["audio"]
    assert (frames.shape, frames.dtype, audio.dtype) == ((7, 3, 256, 256), torch.uint8, torch.int16)
    with pytest.raises(IndexError):
        dataset[len(dataset)]


def test_items_follow_the_recipe(tmp_path):
    shape, random = ChunkShape(3, 128), np.random.default_rng(0)
    jpegs = tuple(map(encode_jpeg, random.integers(0, 256, (3, 128, 128, 3), np.uint8)))
    chunk = Chunk("a-0", "a", "a.mp4", 0, (0, 0, 9, 9), 0, jpegs, random.integers(-99, 99, shape.samples, np.int16), 0)
    faces, gaze = [Face(random.random((68, 3), np.float32), 1.0)] * 3, np.tile([0.0, 0, -1], (3, 1))
    labels = Labels(faces, np.tile([0.0, 0, 0, 0, 0, 4], (3, 1)), gaze, np.ones(3, bool), 1, 1)
    commit_version(tmp_path, [("train", to_table([chunk], [labels], shape))])
    with open_writer(tmp_path, "test") as writer:
        writer.commit(writer.manifest.model_copy(update={"recipe": Recipe(chunk_frames=3, crop_px=128)}))
    assert_items_are_rows(dataset := avgaze.ChunkDataset(tmp_path), avgaze.open_corpus(tmp_path).read())
    assert (dataset[0]["frames"].shape, dataset[0]["landmarks"].shape) == ((3, 3, 128, 128), (3, 68, 3))


def test_split_where_and_columns_choose_what_is_served(original):
    dataset = avgaze.ChunkDataset(original, "train", "confidence > 0.2", ["chunk_id", "gaze"])
    assert epoch(DataLoader(pickle.loads(pickle.dumps(dataset)), 4)) == chunks_of("bc")
    assert list(dataset[0]) == ["chunk_id", "gaze"]
    assert list(avgaze.ChunkDataset(original, "validation")) == []


def test_a_shuffled_epoch_reads_each_row_group_once_and_a_later_one_reads_none(original, monkeypatch):
    reads, whole = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a, **k: reads.append(a[1:]) or whole(*a, **k))
    first, second = (avgaze.ChunkDataset(original, "train") for _ in range(2))
    assert epoch(DataLoader(first, 4, shuffle=True)) == chunks_of("abc")
    assert len(reads) == 4 * 4  # groups × large columns
    assert epoch(DataLoader(second, 4, shuffle=True, num_workers=2)) == chunks_of("abc")
    assert epoch(DataLoader(second, 4, shuffle=True)) == chunks_of("abc")
    assert len(reads) == 4 * 4  # what the loading processes found is kept


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "num_workers": 2},
        {"shuffle": True, "num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
)
def test_each_chunk_comes_once_and_a_forgotten_video_never_again(root, options):
    dataset = avgaze.ChunkDataset(root)
    loader = DataLoader(dataset, 3, **options)
    assert epoch(loader) == chunks_of("abcd")
    forget(root, "a")
    assert epoch(loader) == chunks_of("bcd")
    assert_items_are_rows(sorted(dataset, key=lambda item: item["chunk_id"]), avgaze.open_corpus(root).read())


def test_an_index_drawn_before_a_takedown_gives_another_chunk(root):
    loader = DataLoader(Subset(avgaze.ChunkDataset(root, "train"), range(15)), 5)
    assert len(epoch(loader)) == 15
    forget(root, "b")
    assert (len(served := epoch(loader)), set(served)) == (15, set(chunks_of("ac")))
    forget(root, "a", "c")
    with pytest.raises(avgaze.UserError, match="every chunk"):
        epoch(loader)


def test_forked_loaders_read_a_published_copy(root, bucket_url):
    publish(open_corpus(root), url := f"{bucket_url}/copy")
    loader = DataLoader(avgaze.ChunkDataset(url, "test"), 3, shuffle=True, num_workers=1, timeout=300)
    assert epoch(loader) == epoch(loader) == chunks_of("d")


def test_a_forked_loader_does_not_hang_on_threads_in_its_parents_garbage(original):
    dataset = avgaze.ChunkDataset(original, "test")
    loader = DataLoader(dataset, 5, num_workers=1, collate_fn=len, timeout=60, worker_init_fn=lambda _: gc.collect())
    graph = av.filter.Graph()
    graph.threads = 2
    graph.add("anullsrc")  # starts the threads, and makes a cycle
    gc.collect()  # ages it, as a long run would
    del graph
    assert list(loader) == [5]


def test_a_loaded_model_takes_its_batches_and_predicts_as_in_evaluation(learnt):
    model, corpus = avgaze.load_model(learnt), avgaze.open_corpus(learnt.parent / "corpus")
    [batch] = DataLoader(avgaze.ChunkDataset(corpus, "validation"), 16)
    index = read_index(corpus.snapshot, "validation")
    [ours] = Batches(corpus.snapshot, "validation", index, model.architecture, SamplerConfig(16)).epoch()
    assert degrees_between(model(batch["frames"], batch["fbank"]).gaze, model(ours.frames, ours.fbank).gaze).max() < 1
