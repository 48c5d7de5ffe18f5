"""A corpus that version 0.1.0 wrote opens, extends, and is mended."""

import shutil
from pathlib import Path

import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.repair.run import repair_corpus
from tests.corpora import build, ffmpeg, outcomes, relabel, rows
from tests.relabel.stand_ins import errors, forget, manifest

RELEASED = Path(__file__).with_name("0.1.0")


@pytest.fixture
def corpus(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released") / "corpus"


def stored(corpus):
    return {row["chunk_id"]: (row["split"], row["frames"], row["audio"]) for row in rows(corpus)}


def test_it_opens_and_extends_and_its_rows_keep_their_splits(corpus):
    before, videos = stored(corpus), corpus.with_name("videos")
    assert len(before) == 5
    relabel(corpus, promote=True)  # nothing to do unless a labeler has changed
    ffmpeg("-i", videos / "c_other.mp4", "-vf", "hflip", videos / "d_mirrored.mp4")
    build(corpus, videos, speaker_check=False)  # the clips last 0.6 s
    assert stored(corpus).items() >= before.items() and set(outcomes(corpus).values()) == {"done"}
    new = [(row["source"], row["split"]) for row in rows(corpus) if row["chunk_id"] not in before]
    assert sorted(new) == [("c_other.mp4", "validation"), *[("d_mirrored.mp4", "validation")] * 2]
    assert len(list(corpus.glob("current/*/*.parquet"))) == len(manifest(corpus).version.shards)


def test_verify_names_its_leak_and_repair_mends_it(corpus):
    before = rows(corpus)
    (error,) = errors(corpus)
    assert "(a_talk.mp4) in train" in error and "(b_upload.mkv) in test" in error
    repair_corpus(corpus)
    assert rows(corpus) == [row | {"split": "train"} if row["split"] == "test" else row for row in before]
    assert errors(corpus) == []


def test_it_outlasts_the_loss_of_its_newest_manifest(corpus):
    before = stored(corpus)
    max(corpus.glob("manifests/*.json")).unlink()
    with pytest.raises(UserError, match=r"manifests/000002\.json: missing"):
        build(corpus, corpus.with_name("videos"))
    assert forget(corpus, "b_upload.mkv").chunks == 2
    assert stored(corpus) == {name: row for name, row in before.items() if row[0] != "test"} and errors(corpus) == []
