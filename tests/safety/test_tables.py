"""Building from a table: its stretches and points, and one split for each speaker."""

import shutil
from collections import defaultdict

import pytest

from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.splits import split_of
from avgaze.pipeline.relabel.run import relabel_corpus
from avgaze.pipeline.repair.run import repair_corpus
from avgaze.pipeline.sources.digests import hash_file
from avgaze.pipeline.stages.select import SplitChooser
from tests.corpora import ffmpeg, outcomes, rows
from tests.relabel.stand_ins import errors, forget, manifest

IN_TEST, IN_TRAIN = (next(n for n in map("p{}".format, range(99)) if split_of(n) == s) for s in ("test", "train"))


@pytest.fixture
def table(clips):
    for path in list(clips.iterdir()):
        path.rename(clips / f"{path.stem[-1]}.mp4")

    def table(*lines, name="takes.csv"):
        path = clips.parent / name
        path.write_text("file,speaker,split,start,end,x,y\n" + "".join(f"clips/{line}\n" for line in lines))
        return path

    return table


@pytest.fixture
def by_names_alone(monkeypatch):
    monkeypatch.setattr(FootageIndex, "look_alikes", lambda self, rows: [])


def groups(corpus):
    assert not errors(corpus)
    return {(row["source"].removeprefix("clips/"), row["group_id"], row["split"]) for row in rows(corpus)}


def windows(corpus):
    found = defaultdict(list)
    for row in rows(corpus):
        found[row["group_id"]].append(round(row["start_seconds"] / 0.28))
    return found


def test_rows_take_their_stretches_and_a_changed_table_adds_only_what_is_new(build, table, corpus, pool, monkeypatch):
    lines = ["0.mp4,ann,validation,0:00.25,0.85", "1.mp4,bob,test,0.5,,0.5,0.45", "9.mp4"]
    notes = build(corpus, table(*lines))
    assert windows(corpus) == {"ann": [1, 2], "bob": [2, 3, 4]} and "takes.csv line 4" in notes[0]
    assert groups(corpus) == {("0.mp4", "ann", "validation"), ("1.mp4", "bob", "test")}
    with monkeypatch.context() as patch:
        patch.setattr(pool, "before_job", pytest.fail)
        build(corpus, table(*lines[1::-1]))
    assert "bad_row" not in outcomes(corpus).values()
    notes = build(corpus, table("0.mp4,ann,,0.5", lines[1], "2.mp4,ann", "3.mp4,bob,,,,0.02,0.02"))
    assert sorted(windows(corpus)["ann"]) == [0, 1, 1, 2, 2, 3, 3, 4, 4] and "no longer has 1 rows" in notes[0]
    assert ("2.mp4", "ann", "validation") in groups(corpus) and outcomes(corpus)["clips/3.mp4"] == "no_face_at_point"


def test_a_speaker_keeps_one_split_across_tables(build, table, corpus, by_names_alone):
    build(corpus, table(f"0.mp4,{IN_TEST}", f"1.mp4,{IN_TEST},validation"), split="test")
    build(corpus, table(f"2.mp4,{IN_TEST.upper()}", name="more.csv"))
    build(corpus, table(f"3.mp4,{IN_TEST},train", name="last.csv"))
    assert {split for *_, split in groups(corpus)} == {"validation"}
    assert outcomes(corpus)["clips/3.mp4"] == "split_conflict"
    build(corpus, table(f"3.mp4,{IN_TEST}", name="last.csv"))
    assert ("3.mp4", IN_TEST, "validation") in groups(corpus)


def test_speakers_who_share_a_recording_share_a_split(build, table, corpus, pool, by_names_alone):
    lines = [f"0.mp4,{IN_TEST}", f"1.mp4,{IN_TRAIN}", f"2.mp4,{IN_TEST},,,0.6", f"2.mp4,{IN_TRAIN},,0.6"]
    build(corpus, table(*lines), chunks=3)
    build(corpus, table(*lines))
    before = groups(corpus)
    assert len(before) == 4 and len({split for *_, split in before}) == 1
    relabel_corpus(corpus, Settings(force=True), open_executor=build.keywords["executor"])
    assert manifest(corpus).current == "v0002" and groups(corpus) == before and repair_corpus(corpus)[1] == []


def test_a_recording_of_speakers_who_lie_apart_is_left_out(build, table, corpus, by_names_alone):
    build(corpus, table("2.mp4,ann,,,0.6", "2.mp4,bob,,0.6", "0.mp4,ann,train", "1.mp4,bob,test"))
    assert groups(corpus) == {("0.mp4", "ann", "train"), ("1.mp4", "bob", "test")}


def test_a_copy_stays_with_its_speaker(build, table, clips, corpus):
    shutil.copy(clips / "0.mp4", clips / "twin.mp4")
    for name in ("remux", "loose"):
        ffmpeg("-i", clips / "0.mp4", "-c", "copy", "-metadata", f"title={name}", clips / f"{name}.mp4")
    build(corpus, table("0.mp4,ann,test", "twin.mp4,bob,train", "remux.mp4,cy,train", "loose.mp4"))
    assert groups(corpus) == {("0.mp4", "ann", "test"), ("loose.mp4", "ann", "test")}
    assert outcomes(corpus)["clips/twin.mp4"] == outcomes(corpus)["clips/remux.mp4"] == "split_conflict"
    build(corpus, table("1.mp4,bob,train", "twin.mp4,dee", name="more.csv"))
    with pytest.raises(UserError, match="bob in two splits"):
        build(corpus, table("1.mp4,bob", "twin.mp4,bob", name="more.csv"))
    assert {group for _, group, _ in groups(corpus)} == {"ann", "bob"}


@pytest.fixture
def unnamed_copy(build, table, clips, corpus):
    ffmpeg("-i", clips / "0.mp4", "-crf", "26", "-c:a", "copy", clips / "copy.mp4")
    build(corpus, table("copy.mp4,,train", name="first.csv"))


def test_a_speaker_whose_copy_is_stored_unnamed_stays_out_of_other_splits(build, table, corpus, unnamed_copy):
    path = table("0.mp4,cy,test", "1.mp4,cy")
    assert "State train for them" in build(corpus, path)[0]
    assert {source for source, *_ in groups(corpus)} == {"copy.mp4"}
    forget(corpus, "clips/copy.mp4")
    build(corpus, path)
    assert groups(corpus) == {("0.mp4", "cy", "test"), ("1.mp4", "cy", "test")}


def test_a_speaker_who_turns_out_to_lie_in_two_splits_is_named_and_repaired(build, table, corpus, unnamed_copy):
    with pytest.raises(UserError, match="also lies in test"):
        build(corpus, path := table("1.mp4,cy,test", "0.mp4,cy"))
    assert "speaker cy lies in 2 splits" in errors(corpus)[0]
    repair_corpus(corpus)
    build(corpus, path)
    assert {(source, split) for source, _, split in groups(corpus)} == {(f"{n}.mp4", "test") for n in (0, 1, "copy")}


def test_a_file_follows_the_speaker_of_its_later_twin(build, table, clips, corpus, by_names_alone):
    shutil.copy(clips / "0.mp4", clips / "twin.mp4")
    other = "test" if split_of(hash_file(clips / "0.mp4").digest) != "test" else "train"
    build(corpus, table("0.mp4", f"1.mp4,ann,{other}", "twin.mp4,ann"))
    assert {split for *_, split in groups(corpus)} == {other}


def test_a_table_names_stored_files_unless_that_would_leak(build, table, clips, corpus, by_names_alone):
    build(corpus, clips / "0.mp4", split="test")
    build(corpus, clips / "1.mp4", split="train")
    (clips / "0.mp4").rename(clips / "moved.mp4")
    before = manifest(corpus)
    for lines, message in ((["moved.mp4,ann", "1.mp4,ann"], "ann in two splits"), (["1.mp4,,test"], "asks for test")):
        with pytest.raises(UserError, match=message):
            build(corpus, table(*lines))
    assert manifest(corpus) == before
    for speaker in (IN_TRAIN, "corrected"):
        notes = build(corpus, table(f"2.mp4,{speaker}", f"moved.mp4,{speaker}"))
        assert "changes the group_id" in notes[0] and f"becomes {speaker}" in notes[0]
        assert {("0.mp4", speaker, "test"), ("2.mp4", speaker, "test")} < groups(corpus)


def test_a_table_comes_before_a_folder_of_its_files(build, table, clips, corpus, by_names_alone):
    build(corpus, clips, table("3.mp4,ann,validation,,0.6"), chunks_per_video=1)
    assert [one for one in groups(corpus) if one[0] == "3.mp4"] == [("3.mp4", "ann", "validation")]


def test_a_speaker_outlasts_a_lost_ledger(build, table, corpus, by_names_alone):
    build(corpus, table(f"0.mp4,{IN_TEST},train"))
    for folder in ("ledger", "spares"):
        shutil.rmtree(corpus / folder)
    repair_corpus(corpus)
    build(corpus, table(f"1.mp4,{IN_TEST}", name="more.csv"))
    assert groups(corpus) == {("0.mp4", IN_TEST, "train"), ("1.mp4", IN_TEST, "train")}


def test_verify_finds_a_speaker_in_two_splits_and_repair_mends_it(build, table, corpus, by_names_alone, monkeypatch):
    build(corpus, table("0.mp4,ann,train"))
    with monkeypatch.context() as patch:
        patch.setattr(SplitChooser, "required", lambda *_: {"test": ""})
        build(corpus, table("1.mp4,ann,,,0.6", "1.mp4,bob,,0.6", name="more.csv"))
    assert "speaker ann lies in 2 splits" in errors(corpus)[0]
    repair_corpus(corpus)
    assert groups(corpus) == {("0.mp4", "ann", "train"), ("1.mp4", "ann", "train"), ("1.mp4", "bob", "train")}


@pytest.mark.parametrize("name", ["clips/0.mp4", ".\\clips\\0.mp4"])
def test_forget_knows_a_file_by_its_name_in_the_table(build, table, corpus, name):
    path = table("0.mp4,secret,,,0.6", "0.mp4,secret,,0.6", "1.mp4,bob")
    build(corpus, path)
    forget(corpus, name)
    build(corpus, path)
    ledger = "".join((corpus / file.path).read_text() for file in open_corpus(corpus).manifest.ledger)
    assert {source for source, *_ in groups(corpus)} == {"1.mp4"} and "secret" not in ledger and "0.mp4" not in ledger
