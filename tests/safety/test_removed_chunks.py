"""A chunk that `forget --chunk` removed stays out, whatever a later build or repair does."""

import shutil

import pytest

from avgaze.pipeline.corpus.layout import MANIFEST_COPY
from avgaze.pipeline.corpus.manifest import manifest_path
from avgaze.pipeline.corpus.reader import refreshed
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.repair.plan import plan_repair
from avgaze.pipeline.repair.run import recover
from avgaze.pipeline.takedown.erase import forget_videos
from tests.corpora import rows
from tests.relabel.stand_ins import errors, manifest


@pytest.fixture(scope="module")
def whole(build, rendered, tmp_path_factory):
    build(root := tmp_path_factory.mktemp("whole") / "corpus", sorted(rendered.glob("*.mp4"))[0], split="test")
    return root


@pytest.mark.parametrize("loss", ["shard", "manifest", "manifest, with the old shard back"])
def test_no_repair_or_build_brings_it_back(build, rendered, whole, tmp_path, loss):
    root, (bad, *rest) = shutil.copytree(whole, tmp_path / "corpus", symlinks=True), rows(whole)
    after = forget_videos(root, [], chunks=[bad["chunk_id"]]).corpus.manifest
    for path in [after.shards[0].path] if loss == "shard" else [manifest_path(after.number), MANIFEST_COPY]:
        (root / path).unlink()
    if loss.endswith("back"):
        shutil.copy(whole / (old := manifest(whole).shards[0].path), root / old)
    recover(plan_repair(root))
    assert bad not in rows(root) and errors(root) == []
    build(root, sorted(rendered.glob("*.mp4"))[0], retry=["reopened"])
    assert rows(root) == rest and errors(root) == []
    assert manifest(root).funnel == after.funnel and after.funnel.windows_dropped["removed"] == 1


def test_a_trainer_that_holds_the_rows_sees_that_it_is_gone(whole, tmp_path):
    pytest.importorskip("torch")
    from avgaze.trainer.data.index import read_index
    from avgaze.trainer.training.splits import FirstChunks, Splits

    before = open_corpus(root := shutil.copytree(whole, tmp_path / "corpus", symlinks=True))
    index = read_index(before, "test")
    splits = Splits(before, index, index, FirstChunks(index.chunk_digests, index.chunk_digests))
    assert not splits.is_stale()
    forget_videos(root, [], chunks=[rows(whole)[0]["chunk_id"]])
    assert splits.is_stale() and len(read_index(refreshed(before), "test")) == len(index) - 1
