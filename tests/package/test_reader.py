"""`avgaze.open_corpus` and `Corpus.read`."""

import shutil

import pyarrow.parquet as pq
import pytest

import avgaze
from avgaze.pipeline.corpus import shards
from tests.made_corpora import commit_version, commit_without, three_splits, video_rows


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """v1 has a, b, c and d. v2 is current, and its `a` has six chunks of rising confidence, in three row groups."""
    root = tmp_path_factory.mktemp("reader") / "corpus"
    commit_version(root, three_splits())
    videos = [("train", video_rows("a", 6, confidence=[0, 0.2, 0.4, 0.6, 0.8, 1])), *three_splits(1)[2:]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "ROW_GROUP_CHUNKS", 2)
        commit_version(root, videos, name="v2", set_aside=[("train", video_rows("rejected"))])
    return root


def chunk_ids(corpus, **choice):
    return " ".join(corpus.read(["chunk_id"], **choice)["chunk_id"].to_pylist())


def test_a_version_is_read_whole_with_its_splits(root):
    corpus = avgaze.open_corpus(root)
    table = corpus.read()
    assert (corpus.version, corpus.chunks, corpus.location) == ("v2", 8, str(root))
    assert table.column_names == corpus.columns
    assert table["split"].to_pylist() == ["train"] * 6 + ["validation", "test"]
    assert table["frames"][7].as_py() == video_rows("d", seed=3)["frames"][0].as_py()
    assert chunk_ids(avgaze.open_corpus(str(root), version="v1"), split="train") == "a-0 a-1 a-2 b-0 b-1 b-2"


@pytest.mark.parametrize("columns", [["split"], ["gaze", "split", "chunk_id"]])
@pytest.mark.parametrize(("where", "rows"), [(None, 8), ("false", 0)])
def test_exactly_the_named_columns_come_back(root, columns, where, rows):
    table = avgaze.open_corpus(root).read(columns, where=where)
    assert (table.column_names, len(table)) == (columns, rows)


@pytest.mark.parametrize(
    ("where", "split", "wanted"),
    [
        ("confidence BETWEEN 0.5 AND 0.9", None, "a-3 a-4 c-0 d-0"),
        ("confidence > 0.9 OR confidence < 0.1 -- the extremes", "train", "a-0 a-5"),
        ("split != 'train' AND VIDEO_ID != 'c'", None, "d-0"),
        ("gaze_measured[4] AND gaze[4][3] < 0", "test", "d-0"),
        ("gaze_measured[99]", None, ""),  # null
    ],
)
def test_where_selects_rows(root, where, split, wanted):
    assert chunk_ids(avgaze.open_corpus(root), where=where, split=split) == wanted


def test_a_condition_reads_only_the_columns_that_it_needs(root, monkeypatch):
    read, whole = set(), pq.ParquetFile.read_row_groups

    def watched(file, groups, names, **options):
        read.add(tuple(names))
        return whole(file, groups, names, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", watched)
    avgaze.open_corpus(root).read(["gaze"], where="source NOT LIKE '%frames%' AND pose_std < 1")
    assert read == {("chunk_id", "video_id", "source", "pose_std"), ("chunk_id", "video_id", "gaze")}


@pytest.mark.parametrize(
    ("where", "reason"),
    [
        ("confidense > 0.5", "confidense"),
        ("confidence >", "syntax error"),
        ("", "true or false"),
        ("confidence", "true or false"),
        ("confidence > avg(confidence) OVER ()", "window"),
        ("true); SELECT (true", ""),
        ("video_id::INT > 0", "convert"),
    ],
)
def test_a_bad_condition_says_why_and_lists_the_columns(root, where, reason):
    with pytest.raises(avgaze.UserError, match=f"(?i)Cannot select rows where .*{reason}.*The columns are chunk_id"):
        avgaze.open_corpus(root).read(["gaze"], where=where)


def test_a_condition_cannot_read_a_file(root, tmp_path):
    (ids := tmp_path / "ids.csv").write_text("id\na\n")
    with pytest.raises(avgaze.UserError, match="disabled"):
        avgaze.open_corpus(root).read(["gaze"], where=f"video_id IN (SELECT id FROM read_csv('{ids}'))")


def test_wrong_names_are_answered_with_the_right_ones(root, tmp_path):
    with pytest.raises(avgaze.UserError, match="not a corpus"):
        avgaze.open_corpus(tmp_path)
    with pytest.raises(avgaze.UserError, match=r"'v3' does not exist.*v1, v2"):
        avgaze.open_corpus(root, "v3")
    with pytest.raises(avgaze.UserError, match=r"no column 'pose'.*head_pose"):
        avgaze.open_corpus(root).read(["pose"])
    with pytest.raises(avgaze.UserError, match=r"no split 'val'.*validation"):
        avgaze.open_corpus(root).read(["gaze"], "val")


def test_an_open_corpus_keeps_its_version_and_drops_a_forgotten_video(root, tmp_path):
    corpus = avgaze.open_corpus(copy := shutil.copytree(root, tmp_path / "corpus", symlinks=True))
    commit_version(copy, three_splits(), name="v3")
    commit_without(copy, video_id="a", version="v1")
    assert chunk_ids(corpus) == "c-0 d-0"
    with pytest.raises(avgaze.UserError, match="pruned"):
        avgaze.open_corpus(copy, "v1")
