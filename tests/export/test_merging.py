"""`avgaze.export` on made corpora: which rows it takes, where they go, and what it refuses."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pytest

import avgaze
from avgaze.pipeline.corpus.columns import with_groups
from avgaze.pipeline.corpus.ledger import ClipRecord, read_ledger
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import holds_corpus, open_corpus
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.repair.plan import plan_repair
from avgaze.pipeline.takedown.erase import forget_videos
from tests import corpora
from tests.made_corpora import commit_version, video_rows
from tests.relabel.stand_ins import errors, forget, killed_at_each_step, manifest

SEEDS = {name: seed for seed, name in enumerate("abcdex")}


def video(name, split, chunks=3, group=None, footage=None):
    """Chunks whose confidence is 0.1, 0.2 and so on."""
    rows = video_rows(name, chunks, seed=SEEDS[footage or name], confidence=[n / 10 + 0.1 for n in range(chunks)])
    ids = pa.array([f"{name}_{280 * n:08d}_x16y16" for n in range(chunks)])
    return split, with_groups(rows.set_column(0, "chunk_id", ids), {name: group or name})


@pytest.fixture
def made(tmp_path):
    def make(folder, *videos, **options):
        commit_version(tmp_path / folder, videos, **options)
        return tmp_path / folder

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@contextmanager
def changing(root):
    with open_writer(root, "test") as writer:
        yield (changed := writer.manifest.model_copy(deep=True))
        writer.commit(changed)


def places(root):
    """Each video's split, group and number of chunks, once the corpus is known to be whole."""
    assert (errors(root), plan_repair(root).steps) == ([], [])
    rows = avgaze.open_corpus(root).read(["video_id", "split", "group_id"])
    found = rows.group_by(rows.column_names).aggregate([([], "count_all")]).to_pylist()
    return {row["video_id"]: (row["split"], row["group_id"], row["count_all"]) for row in found}


def whole_rows(root, where=None):
    """As text, in which NaN equals NaN."""
    return repr(avgaze.open_corpus(root).read(where=where).sort_by("chunk_id").to_pylist())


def test_a_selection_has_the_rows_that_meet_the_condition_and_counts_the_others(made, out):
    source = made("one", video("a", "train"), video("b", "test", 1), video("c", "validation", 4))
    result = avgaze.export(source, out, where := "confidence > 0.15")
    assert whole_rows(out) == whole_rows(source, where)
    assert places(out) == {"a": ("train", "a", 2), "c": ("validation", "c", 3)}
    assert (result.chunks, result.left_out, result.duplicates, result.moved) == (5, 3, 0, {})
    funnel = manifest(out).funnel
    assert (funnel.clips, funnel.windows_dropped) == ({"done": 2, "not_selected": 1}, {"not_selected": 3})
    assert manifest(out).left_out_chunks() == [f"{name}_00000000_x16y16" for name in "abc"]


def test_a_merge_holds_each_chunk_once_and_takes_back_what_a_selection_left_out(made, out, tmp_path):
    one, other = made("one", video("a", "train"), video("b", "train", 2)), made("other", video("b", "train", 4))
    avgaze.export(one, tmp_path / "few", "confidence < 0.15")
    result = avgaze.export([tmp_path / "few", other, other], out)
    assert places(out) == {"a": ("train", "a", 1), "b": ("train", "b", 4)}
    assert result.duplicates == 5
    assert manifest(out).left_out_chunks() == ["a_00000280_x16y16", "a_00000560_x16y16"]
    export = manifest(out).version.export
    assert [(source.name, source.chunks) for source in export.sources] == [("few", 2), ("other", 3), ("other", 0)]
    inner = export.sources[0].export
    assert (inner.where, inner.sources[0].name, inner.sources[0].version) == ("confidence < 0.15", "one", "v1")
    assert str(tmp_path) not in manifest(out).model_dump_json()


@pytest.mark.parametrize("order", [1, -1])
def test_a_recording_a_speaker_and_a_copy_each_go_to_the_most_held_out_split(made, out, order):
    one = made("one", video("a", "train"), video("b", "train", group="ann"), video("c", "train"), video("e", "train"))
    other = [video("a", "test", 1), video("d", "validation", group="ann"), video("x", "test", footage="c")]
    with corpora.logged([]) as notes:
        result = avgaze.export([one, made("other", *other)][::order], out)
    found = places(out)
    assert result.moved == {"a": "test", "b": "validation", "c": "test"}
    assert {name: found[name][0] for name in result.moved} == result.moved
    assert (found["b"], found["e"]) == (("validation", "ann", 3), ("train", "e", 3))
    assert found["c"] == found["x"]
    assert any("Moved to validation" in note and "b (b.mp4)" in note for note in notes)


def test_test_footage_stays_out_of_train_even_if_the_condition_leaves_out_its_test_rows(made, out):
    avgaze.export([made("one", video("a", "train")), made("other", video("a", "test"))], out, "split = 'train'")
    assert places(out) == {"a": ("test", "a", 3)}


def test_a_copy_is_found_in_chunks_that_the_condition_leaves_out(made, out):
    one, other = made("one", video("a", "train")), made("other", video("x", "test", footage="a"))
    avgaze.export([one, other], out, "video_id = 'a'")
    assert places(out) == {"a": ("test", "a", 3)}


@pytest.mark.parametrize(("pin", "place"), [("any", ("test", "a", 3)), ("train", ("train", "a", 3))])
def test_a_look_alike_joins_unless_a_pin_may_keep_it_apart(made, out, pin, place):
    split, rows = video("x", "test")
    rows = rows.set_column(rows.column_names.index("frames"), "frames", video("a", "train")[1]["frames"])
    with changing(one := made("one", video("a", "train"))) as changed:
        changed.input_splits = {"place": pin}
    avgaze.export([one, made("other", (split, rows))], out)
    assert places(out)["a"] == place


def test_a_takedown_in_one_source_reaches_the_others_under_any_name(made, out):
    digest = "0123456789abcdef"
    one = made("one", video("a", "train"), video("b", "train"), video("c", "train"))
    same_file = ClipRecord(key="k", source="private.mp4", outcome="no_face", video_id="d", file_digest=digest)
    other = made("other", *(video(name, "train") for name in "abd"), failures=[same_file])
    forget_videos(one, ["a", digest], chunks=["b_00000280_x16y16"])
    assert avgaze.export([other, one], out).forgotten == 7
    assert places(out) == {"b": ("train", "b", 2), "c": ("train", "c", 3)}
    assert set(manifest(out).forgotten) == {"a", "d", digest, "b_00000280_x16y16"}
    assert b"private" not in (out / manifest(out).ledger[0].path).read_bytes()
    assert manifest(out).funnel.windows_dropped == {"removed": 1}


def test_a_takedown_during_an_export_stops_it(made, out):
    one, other = made("one", video("a", "train")), made("other", video("b", "train"))
    with pytest.raises(avgaze.UserError, match="during the export"):
        avgaze.export([one, other], out, progress=lambda done, total: done == total and forget(one, "b"))
    assert not out.exists()


def test_a_published_copy_becomes_a_whole_corpus(made, out, tmp_path):
    source = made("one", video("a", "train", group="ann"), video("b", "test"))
    publish(open_corpus(source), url := f"memory://{tmp_path}/copy")
    avgaze.export(url, out, "confidence > 0.15")
    assert places(out) == {"a": ("train", "ann", 2), "b": ("test", "b", 2)}
    forget(out, "b.mp4")
    assert list(places(out)) == ["a"]
    assert publish(open_corpus(out), str(tmp_path / "again")).manifest.version.export.where == "confidence > 0.15"
    avgaze.export([url, source], both := tmp_path / "both")
    assert (list(places(both)), manifest(both).funnel.clips) == (["a", "b"], {"done": 2})


def test_the_released_corpus_gives_format_2_without_its_leak(out):
    source = Path(__file__).parents[1] / "released/0.1.0/corpus"
    assert errors(source)
    result = avgaze.export(source, out)
    assert (manifest(out).version.format, result.chunks) == (2, manifest(source).version.chunks)
    assert len({place[:2] for place in places(out).values()}) == 2
    assert result.moved and "train" not in result.moved.values()


def test_other_labelers_are_refused_and_an_agreeing_version_can_be_chosen(made, out):
    one, other = made("one", video("a", "train")), made("other", video("b", "train"))
    made("other", video("b", "train"), name="v2")
    with changing(other) as changed:
        prints = changed.version.fingerprints
        prints["gaze"] = prints["gaze"].model_copy(update={"name": "better"})
    with pytest.raises(avgaze.UserError, match=r"(?s)--gaze: gaze and better.*--version v1 --version v1"):
        avgaze.export([one, other], out)
    with changing(third := made("third", video("c", "train"))) as changed:
        changed.version.fingerprints["gaze"] = prints["gaze"].model_copy(update={"name": "gaze", "revision": 2})
    with pytest.raises(avgaze.UserError, match=r"(?s)the code of gaze.*avgaze relabel \S+third --detector"):
        avgaze.export([one, third], out)
    assert avgaze.export([one, avgaze.open_corpus(other, "v1")], out).chunks == 6


@pytest.mark.parametrize(
    ("name", "value", "flag"),
    [
        ("chunk_frames", 9, "--chunk-frames 9"),
        ("crop_px", 128, "--crop-px 128"),
        ("stability", "rotation", "--stability rotation"),
        ("speaker_check", False, "--no-speaker-check"),
    ],
)
def test_another_recipe_is_refused(made, out, name, value, flag):
    one, other = made("one", video("a", "train")), made("other", video("b", "train"))
    with changing(one) as first, changing(other) as second:
        first.recipe.speaker_check = True
        setattr(second.recipe, name, value)
    with pytest.raises(avgaze.UserError, match=f"built with {flag}.*avgaze build"):
        avgaze.export([one, other], out)


def test_bad_requests_and_damage_leave_nothing_and_other_folders_are_left_alone(made, out, tmp_path):
    source = made("one", video("a", "train"))
    (tmp_path / "mine/work").mkdir(parents=True)
    for target, options, message in [
        (out, {"where": "confidence > 2"}, "No chunk meets"),
        (out, {"where": "sureness > 2"}, "The columns are"),
        (out, {"version": "v9"}, "does not exist"),
        (out, {"version": ["v1", "v1"]}, "once for each"),
        (tmp_path / "mine", {}, "left alone"),
        (source, {}, "a corpus already"),
        (source / "inner", {}, "inside the corpus"),
        ("memory://bucket/new", {}, "on this machine"),
    ]:
        with pytest.raises(avgaze.UserError, match=message):
            avgaze.export(source, target, **options)
    shard = source / manifest(source).shards[0].path
    data = bytearray(shard.read_bytes())
    data[5000] ^= 1
    shard.write_bytes(data)
    with pytest.raises(avgaze.UserError, match="checksum is wrong"):
        avgaze.export(source, out)
    assert not out.exists() and (tmp_path / "mine/work").exists()


def test_a_kill_leaves_a_whole_corpus_or_none_and_the_same_command_finishes(made, out):
    source = made("one", video("a", "train", 1), video("b", "test", 1))
    out.mkdir()
    with killed_at_each_step(out) as copies:
        avgaze.export(source, out)
    unfinished = [copy for copy in copies if not holds_corpus(copy)]
    assert 3 < len(unfinished) < len(copies)
    (theirs := shutil.copytree(unfinished[-1], out.with_name("theirs")) / "notes.txt").touch()
    with pytest.raises(avgaze.UserError, match="left alone"):
        avgaze.export(source, theirs.parent)
    for copy in unfinished:
        assert not (copy / "avgaze-corpus").exists()
        avgaze.export(source, copy)
    for copy in copies:
        assert (places(copy), read_ledger(open_corpus(copy))) == (places(source), read_ledger(open_corpus(source)))


def test_a_second_export_to_the_same_folder_is_refused(made, out):
    def meanwhile(*_):
        with pytest.raises(avgaze.UserError, match="another export"):
            avgaze.export(source, out)

    avgaze.export(source := made("one", video("a", "train")), out, progress=meanwhile)
    assert places(out) == places(source)


def test_the_command(made, out):
    one, other = made("one", video("a", "train")), made("other", video("a", "test"))
    done = corpora.avgaze("export", one, other, "--where", "confidence > 0.15", "--version", "v1", "--out", out)
    assert "2 test.\nLeft out: 1 not selected, 2 duplicates." in done.stdout
    assert "Moved to test" in done.stdout + done.stderr
