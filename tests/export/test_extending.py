"""An export of real builds, and the builds that follow it."""

import shutil

import pytest

import avgaze
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.quality.report import write_report
from avgaze.pipeline.repair.plan import plan_repair
from avgaze.pipeline.repair.recovery import recover
from tests.corpora import outcomes, relabel, rows
from tests.relabel.stand_ins import errors, forget

LATER = "start_seconds > 0.5"


@pytest.fixture(scope="module")
def clips(rendered):
    return sorted(rendered.iterdir())


@pytest.fixture(scope="module")
def sources(tmp_path_factory, build, clips):
    """Two corpora. The second has the first one's clip under another name, pinned to test."""
    folder = tmp_path_factory.mktemp("sources")
    build(folder / "one", clips[0], clips[1], split="train")
    build(folder / "other", shutil.copyfile(clips[1], folder / "renamed.mp4"), split="test")
    return folder / "one", folder / "other"


def ids(corpus):
    return {row["chunk_id"] for row in rows(corpus)}


def test_a_merge_is_extended_without_what_it_left_out_and_keeps_its_pins(sources, clips, build, tmp_path):
    result = avgaze.export(sources, out := tmp_path / "out", LATER)
    assert (result.chunks, result.splits["test"], result.duplicates) == (6, 3, 3)
    assert outcomes(out)["renamed.mp4"] == "duplicate"
    selected = ids(out)
    build(out, *clips[:3])
    assert (errors(out), len(ids(out) - selected)) == ([], 5)
    assert write_report(open_corpus(out), None, None).exists()
    forget(out, "renamed.mp4")
    assert (errors(out), len(ids(out))) == ([], 8)
    pins = [(pin.pin, pin.sha256) for source in sources[::-1] for pin in open_corpus(source).manifest.pins]
    assert [(pin.pin, pin.sha256) for pin in open_corpus(out).manifest.pins] == pins


def test_an_export_of_a_published_copy_meets_its_clips_again(sources, clips, build, tmp_path):
    publish(open_corpus(sources[0]), str(tmp_path / "copy"))
    avgaze.export(tmp_path / "copy", out := tmp_path / "out")
    build(out, *clips[:2])
    assert (errors(out), ids(out), outcomes(out)) == ([], ids(sources[0]), outcomes(sources[0]))


@pytest.mark.parametrize("published", [False, True])
def test_speakers_keep_their_names_and_share_a_split(clips, build, tmp_path, published):
    tables = {
        "talk": f"file,start,end,speaker,split\n{clips[0]},0,0.6,Ann,train\n{clips[0]},0.8,1.44,Bob,train\n",
        "solo": f"file,speaker,split\n{clips[1]},ann,test\n",
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text(text)
        build(tmp_path / name, tmp_path / f"{name}.csv")
        publish(open_corpus(tmp_path / name), str(tmp_path / f"{name}-copy"))
    avgaze.export([tmp_path / (name + "-copy" * published) for name in tables], out := tmp_path / "out")
    assert errors(out) == []
    assert {(row["source"].rpartition("/")[2], row["group_id"], row["split"]) for row in rows(out)} == {
        (clips[0].name, "Ann", "test"),
        (clips[0].name, "Bob", "test"),
        (clips[1].name, "Ann", "test"),
    }


def test_what_was_left_out_stays_out_when_a_repair_reopens_its_clip(sources, clips, build, tmp_path):
    avgaze.export(sources[0], out := tmp_path / "out", LATER)
    selected, before = ids(out), open_corpus(out).manifest
    for shard in before.shards:
        (out / shard.path).unlink()
    recover(plan_repair(out))
    build(out, *clips[:2])
    assert (errors(out), ids(out), open_corpus(out).manifest.funnel) == ([], selected, before.funnel)


def test_a_relabelled_export_still_says_where_it_came_from(sources, tmp_path):
    avgaze.export(sources[0], out := tmp_path / "out", LATER)
    relabel(out, max_pose_std=0.09)
    assert f"export of one v0001 (6 chunks), where `{LATER}`" in (out / "versions/v0002/README.md").read_text()
