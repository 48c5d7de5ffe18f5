"""Every release must open this corpus, whatever has become of the labelers since."""

import shutil
from pathlib import Path

import numpy as np

from avgaze.pipeline.corpus.columns import jpegs_of, labels_of
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.snapshot import manifest_numbers, open_corpus
from avgaze.pipeline.crops import decode_jpeg
from tests.relabel.stand_ins import errors, forget, manifest

FORMAT_1 = Path(__file__).with_name("format_1")


def test_it_opens_verifies_and_reads_whole():
    assert {open_corpus(FORMAT_1, number).manifest.format for number in manifest_numbers(FORMAT_1)} == {1}
    corpus, counts = open_corpus(FORMAT_1), {}
    assert (corpus.manifest.current, corpus.manifest.forgotten) == ("v0002", ["AAAAAAAAAAA"])
    assert [(one.source, one.outcome, one.chunks) for one in read_ledger(corpus).values()] == [
        ("rendered.mp4", "done", 3)
    ]
    assert errors(FORMAT_1) == []
    for version in corpus.manifest.versions.values():
        for shard in version.shards:
            (rows,) = row_groups(corpus, shard)
            counts[version.name, shard.set_aside] = len(rows)
            assert {decode_jpeg(jpeg).shape for frames in jpegs_of(rows) for jpeg in frames} == {(256, 256, 3)}
            assert all(np.all(labels.gaze[:, 2] < -0.9) for labels in labels_of(rows))
    assert counts == {("v0001", False): 3, ("v0002", False): 2, ("v0002", True): 1}


def test_it_can_be_labelled_again_and_emptied(tmp_path, teachers):
    corpus = shutil.copytree(FORMAT_1, tmp_path / "corpus")
    assert teachers.relabel(corpus, force=True, promote=True, max_pose_std=1).chunks == 3
    forget(corpus, "rendered.mp4")
    assert not list(corpus.rglob("*.parquet")) and len(manifest(corpus).versions) == 3 and errors(corpus) == []
