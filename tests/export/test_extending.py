"""An export of real builds, and the builds that follow it."""

import shutil

import pytest

import avgaze
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.quality.report import write_report
from avgaze.pipeline.repair.plan import plan_repair
from avgaze.pipeline.repair.run import recover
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


def table(path, *lines):
    path.write_text("file,speaker,split\n" + "".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def lose_shards(corpus):
    for shard in open_corpus(corpus).manifest.shards:
        (corpus / shard.path).unlink()
    recover(plan_repair(corpus))


def test_a_merge_keeps_both_names_of_a_speaker_and_accepts_the_tables_that_it_overruled(clips, build, tmp_path):
    tables = [table(tmp_path / f"{n}.csv", (clips[0], n, split)) for n, split in (("cy", "test"), ("s03", "train"))]
    for path in tables:
        build(path.with_suffix(""), path)
        publish(open_corpus(path.with_suffix("")), str(path.with_suffix(".copy")))
    for suffix in (".copy", ""):
        avgaze.export([path.with_suffix(suffix) for path in tables], out := tmp_path / f"out{suffix}")
        build(out, table(tmp_path / "new.csv", (clips[1], "s03")))
        assert (errors(out), {row["split"] for row in rows(out)}, len(ids(out))) == ([], {"test"}, 10)
    build(out, table(tables[1], (clips[0], "s03", "train"), (clips[2], "s03", "train")), tables[0])
    assert [row["group_id"] for row in rows(out)].count("cy") == 5
    lose_shards(out)
    for _ in range(2):
        build(out, tables[1])
    assert (errors(out), {row["split"] for row in rows(out)}, len(ids(out))) == ([], {"test"}, 10)
    build(out, table(tmp_path / "last.csv", (clips[3], "cy", "train")))
    assert {row["split"] for row in rows(out)} == {"test"}
    forget(out, clips[0].name)
    assert not any(clips[0].name in (out / file.path).read_text() for file in open_corpus(out).manifest.ledger)


def test_a_pinned_input_restores_what_a_merge_moved(clips, build, tmp_path):
    build(tmp_path / "a", clips[0], split="train")
    build(tmp_path / "b", table(tmp_path / "b.csv", (clips[0], "cy", "test")))
    avgaze.export([tmp_path / "a", tmp_path / "b"], out := tmp_path / "out")
    lose_shards(out)
    build(out, clips[0])
    assert (errors(out), [row["split"] for row in rows(out)]) == ([], ["test"] * 5)


def test_a_looser_limit_brings_back_what_the_source_had_set_aside(sources, clips, build, tmp_path):
    shutil.copytree(sources[0], source := tmp_path / "source", symlinks=True)
    spreads, limit = sorted(row["pose_std"] for row in rows(source)), open_corpus(source).manifest.version.max_pose_std
    relabel(source, max_pose_std=(spreads[4] + spreads[5]) / 2, promote=True)
    avgaze.export(source, out := tmp_path / "out")
    assert (errors(out), open_corpus(out).manifest.funnel.windows_dropped) == ([], {"unstable": 5})
    notes = build(out, *clips[:2], max_pose_std=limit)
    assert (errors(out), ids(out)) == ([], ids(sources[0])) and "cannot bring back" not in str(notes)


def test_a_relabelled_export_still_says_where_it_came_from(sources, tmp_path):
    avgaze.export(sources[0], out := tmp_path / "out", LATER)
    relabel(out, max_pose_std=0.09)
    assert f"export of one v0001 (6 chunks), where `{LATER}`" in (out / "versions/v0002/README.md").read_text()
