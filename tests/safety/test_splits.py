"""One recording lies in one split, and a pin follows its footage."""

import shutil
from collections import defaultdict
from pathlib import PurePath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.splits import split_of
from avgaze.pipeline.repair.run import repair_corpus
from avgaze.pipeline.sources.digests import hash_file
from avgaze.pipeline.sources.recordings import recording_in_path
from tests.corpora import ffmpeg, outcomes, rows
from tests.relabel.stand_ins import errors, forget, manifest

LAYOUTS = [
    "{id}_{start:.6f}_{end:.6f}.mp4",
    "{id}_{start:010.6f}-{end:010.6f}.mp4",
    "{id}/{id}_{start:.1f}_{end:.1f}_video.mp4",
    "0000012_{id}_{start:.3f}_{end:.3f}.mkv",
    "dev/mp4/id00017/{id}/{start:05.0f}.mp4",
    "A talk, part {start:.0f} [{id}].mp4",
]
TEST_ID = next(name for name in (f"recording{n:02d}" for n in range(99)) if split_of(name) == "test")


@pytest.fixture
def by_names_alone(monkeypatch):
    monkeypatch.setattr(FootageIndex, "look_alikes", lambda self, rows: [])


def splits(corpus):
    found = defaultdict(set)
    for row in rows(corpus):
        found[row["source"]].add(row["split"])
    return dict(found)


def all_splits(corpus):
    return {row["split"] for row in rows(corpus)}


def remuxed_for(split, source, target, *options):
    """A copy whose bytes alone would send it to this split."""
    for number in range(200):
        ffmpeg("-i", source, *(options or ["-c", "copy"]), "-metadata", f"title={number}", target)
        if split_of(hash_file(target).digest) == split:
            return target
    raise AssertionError


def listing(path, *ids):
    path.write_text("".join(f"{one},0,1.44,0.5,0.45\n" if "," not in one else f"{one}\n" for one in ids))
    return path


@settings(derandomize=True, database=None, deadline=None)
@given(st.from_regex(r"[A-Za-z0-9_-]{11}", fullmatch=True), st.integers(0, 3000), st.sampled_from(LAYOUTS))
def test_a_pieces_path_names_its_recording(video_id, start, layout):
    assert recording_in_path(layout.format(id=video_id, start=start, end=start + 4)) == video_id


@pytest.mark.parametrize(
    "path",
    [
        "camera_2024_01_15.mp4",
        "Participant_1_2.mp4",
        "interview_a_2024_0101.mp4",
        "interview_a_20240101_120000.mp4",
        "cam_0.0_5.0.mp4",
        "interview_a/00001.mp4",
    ],
)
def test_an_ordinary_name_names_no_recording(path):
    assert recording_in_path(PurePath(path)) == ""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pieces_share_their_recordings_split_and_quota(build, clips, corpus, by_names_alone, layout):
    for number, clip in enumerate(sorted(clips.iterdir())):
        path = clips / "ab"[number // 3] / layout.format(id=TEST_ID, start=10 * number, end=10 * number + 4)
        path.parent.mkdir(parents=True, exist_ok=True)
        clip.rename(path)
    build(corpus, clips / "a", chunks_per_video=6)
    assert len(splits(corpus)) == 3  # the quota is spread over them
    build(corpus, clips / "b")
    assert all_splits(corpus) == {"test"} and len(rows(corpus)) == 6 and errors(corpus) == []


@pytest.mark.parametrize("list_first", [False, True])
@pytest.mark.parametrize("same_bytes", [False, True])
def test_a_file_by_a_list_and_by_its_folder(build, rendered, corpus, tmp_path, by_names_alone, list_first, same_bytes):
    for name in "ab":
        (tmp_path / name).mkdir()
    video = remuxed_for("train", rendered / "speaker_000.mp4", tmp_path / f"a/{TEST_ID}.mp4")
    if same_bytes:
        shutil.copy(video, tmp_path / "b/renamed.mp4")
    else:
        remuxed_for("train", video, tmp_path / f"b/{TEST_ID}.mkv")
    for one in [listing(tmp_path / "list.csv", TEST_ID), tmp_path / "b"][:: 1 if list_first else -1]:
        build(corpus, one, videos=tmp_path / "a", labelers="embedded")
    assert len(rows(corpus)) == 10 and all_splits(corpus) == {"test" if list_first else "train"}


@pytest.mark.parametrize("in_one_build", [False, True])
def test_copies_keep_their_chunks_and_join_the_first(build, rendered, corpus, tmp_path, in_one_build):
    (folder := tmp_path / "in").mkdir()
    first = remuxed_for("test", rendered / "speaker_000.mp4", folder / "a.mp4")
    if not in_one_build:
        build(corpus, folder)
    remuxed_for("train", first, folder / "remuxed.mkv")
    for number, change in enumerate(["hflip", "scale=240:180", "crop=280:210", "hue=s=0.6,eq=gamma=1.2"]):
        remuxed_for("train", first, folder / f"upload{number}.mp4", "-vf", change)
    build(corpus, folder)
    assert all_splits(corpus) == {"test"} and manifest(corpus).funnel.clips == {"done": 6} and errors(corpus) == []


@pytest.mark.parametrize("first, second", [("train", "test"), ("test", "train"), (None, "test")])
@pytest.mark.parametrize("copy", ["mirrored", "renamed", "moved"])
def test_a_copy_whose_pin_conflicts_is_dropped(build, rendered, corpus, tmp_path, first, second, copy):
    for name in "ab":
        (tmp_path / name).mkdir()
    original = remuxed_for("train", rendered / "speaker_000.mp4", tmp_path / "a/talk.mp4")
    if copy == "mirrored":
        ffmpeg("-i", original, "-vf", "hflip", tmp_path / "b/upload.mp4")
    else:
        shutil.copy(original, tmp_path / "b" / ("upload.mp4" if copy == "renamed" else "talk.mp4"))
    shutil.copy(rendered / "speaker_001.mp4", tmp_path / "b/other.mp4")
    build(corpus, tmp_path / "a", split=first)
    assert "1 clips were left out as split_conflict" in build(corpus, tmp_path / "b", split=second)[0]
    assert splits(corpus).keys() == {"talk.mp4", "other.mp4"} and splits(corpus)["talk.mp4"] == {first or "train"}
    assert (splits(corpus)["other.mp4"] == {"test"}) == (second == "test")
    assert manifest(corpus).funnel.clips == {"done": 2, "split_conflict": 1} and errors(corpus) == []
    number = manifest(corpus).number
    build(corpus, tmp_path / "b")
    build(corpus, tmp_path / "b")
    assert manifest(corpus).number == number


def test_another_take_in_the_same_shot_follows_its_own_pin(build, rendered, corpus, tmp_path):
    take = tmp_path / "take.mp4"
    ffmpeg("-i", rendered / "speaker_000.mp4", "-i", rendered / "speaker_001.mp4", "-map", "0:v", "-map", "1:a", take)
    build(corpus, rendered / "speaker_000.mp4", split="train")
    build(corpus, take, split="test")
    assert splits(corpus)["take.mp4"] == {"test"} and errors(corpus) == []


def test_a_pin_outlasts_a_move_and_a_rename_and_binds_nothing_else(build, clips, corpus, tmp_path, by_names_alone):
    (parent := tmp_path / "all").mkdir()
    remuxed_for("train", (clips / "speaker_003.mp4").rename(tmp_path / "free.mp4"), parent / "free.mp4")
    build(corpus, clips, split="test", chunks=2)
    moved = clips.rename(parent / "moved")
    (moved / "speaker_002.mp4").rename(moved / "renamed.mp4")
    build(corpus, parent)
    assert splits(corpus).pop("free.mp4") == {"train"}
    assert sum(row["split"] == "test" for row in rows(corpus)) == 15


def test_a_moved_folder_pins_the_files_that_are_added_to_it(build, clips, corpus, tmp_path, by_names_alone):
    late = (clips / "speaker_003.mp4").rename(tmp_path / "late.mp4")
    build(corpus, clips, split="test", chunks=2)
    build(corpus, moved := clips.rename(tmp_path / "moved"), chunks=3)
    remuxed_for("train", late, moved / "late.mp4")
    build(corpus, moved)
    assert all_splits(corpus) == {"test"} and len(rows(corpus)) == 20


def test_a_lists_pin_outlasts_a_new_name_and_new_rows(build, rendered, corpus, tmp_path):
    names = [f"speaker_00{number}" for number in range(4)]
    options = {"videos": rendered, "labelers": "embedded"}
    build(corpus, listing(tmp_path / "held_out.csv", *names), split="test", chunks=2, **options)
    build(corpus, listing(tmp_path / "part.csv", *(f"{name},0.2,1.44,0.5,0.45" for name in names)), **options)
    assert all_splits(corpus) == {"test"} and len(splits(corpus)) == 4


def test_a_path_that_now_holds_other_footage_does_not_pin_it_unasked(build, rendered, corpus, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    first = shutil.copy(rendered / "speaker_000.mp4", inbox)
    build(corpus, inbox, split="test")
    shutil.copy(rendered / "speaker_001.mp4", first)
    with pytest.raises(UserError, match="now holds other footage"):
        build(corpus, inbox)
    build(corpus, inbox, split="train")
    assert len(all_splits(corpus)) == 2


def test_a_moved_input_whose_pins_were_lost_must_be_told_its_split(build, clips, corpus, tmp_path):
    build(corpus, clips, split="test", chunks=2)
    next(corpus.glob("pins/*")).unlink()
    shutil.rmtree(corpus / "spares")
    repair_corpus(corpus)
    with pytest.raises(UserError, match="may be a moved input"):
        build(corpus, clips.rename(tmp_path / "moved"))


@pytest.mark.parametrize(
    "name, split, expected",
    [
        ("avspeech_test.csv", None, "test"),
        ("AVSpeechTest (1).txt", None, "test"),
        ("testset-2.csv", None, "test"),
        ("avspeech_train.csv", None, "train"),
        ("training.tsv", None, "train"),
        ("avspeech_test.csv", "random", "random"),
        ("latest_contest_trainers.csv", None, "any"),
    ],
)
def test_a_lists_name_pins_it(build, rendered, corpus, tmp_path, name, split, expected):
    notes = build(corpus, listing(tmp_path / name, "speaker_000"), videos=rendered, labelers="embedded", split=split)
    assert list(manifest(corpus).input_splits.values()) == [expected]
    assert all_splits(corpus) == {split_of("speaker_000", expected)}
    assert any("by its name" in note for note in notes) == (expected in ("train", "test"))
    build(corpus, tmp_path / name, videos=rendered)
    assert list(manifest(corpus).input_splits.values()) == [expected]


def test_a_list_that_is_named_both_ways_is_refused(build, rendered, corpus, tmp_path):
    with pytest.raises(UserError, match="both train and test"):
        build(corpus, listing(tmp_path / "train_test.csv", "speaker_000"), videos=rendered, labelers="embedded")
    assert not corpus.exists()


def test_a_video_in_both_lists_goes_by_the_first(build, rendered, corpus, tmp_path):
    train = listing(tmp_path / "avspeech_train.csv", "speaker_000,0,0.6,0.5,0.45")
    test = listing(tmp_path / "avspeech_test.csv", "speaker_000,0.8,1.44,0.5,0.45", "speaker_001")
    build(corpus, train, test, videos=rendered, labelers="embedded")
    assert outcomes(corpus)["avspeech_test.csv line 1"] == "split_conflict"
    assert "test" not in splits(corpus)["speaker_000.mp4"] and splits(corpus)["speaker_001.mp4"] == {"test"}


def test_verify_names_a_leak_and_repair_mends_it(build, rendered, corpus, tmp_path):
    first = remuxed_for("validation", rendered / "speaker_000.mp4", tmp_path / "first.mp4")
    copies = [remuxed_for(split, first, tmp_path / f"{at}.mkv") for at, split in enumerate(["train", "train", "test"])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FootageIndex, "look_alikes", lambda self, rows: [])
        build(corpus, first, *copies)
    before = rows(corpus)
    (error,) = errors(corpus)
    assert "one recording lies in 3 splits" in error and "first.mp4" in error
    repair_corpus(corpus)
    joined = {"split": "validation", "group_id": hash_file(first).digest}
    assert rows(corpus) == [row | joined for row in before] and errors(corpus) == []
    assert {record.split for record in read_ledger(open_corpus(corpus)).values()} == {"validation"}


@pytest.mark.parametrize("path", ["u5MPyrRJPmc_108_111.mp4", "u5MPyrRJPmc/00001.mp4"])
def test_an_id_that_is_plainly_youtubes_needs_less_around_it(path):
    assert recording_in_path(path) == "u5MPyrRJPmc"


@pytest.mark.parametrize("name", ["BBBBBBBB000", "lecture"])
def test_a_lists_pin_reaches_its_files_before_they_are_built(build, clips, corpus, tmp_path, by_names_alone, name):
    (videos := tmp_path / "videos").mkdir()
    for number, one in enumerate([name, name[:-1] + "1"]):
        remuxed_for("train", clips / f"speaker_00{number}.mp4", videos / f"{one}.mp4")
    names = [path.stem for path in videos.iterdir()]
    build(corpus, listing(tmp_path / "avspeech_test.csv", *names), videos=videos, labelers="embedded", chunks=1)
    build(corpus, videos)
    assert all_splits(corpus) == {"test"} and len(splits(corpus)) == 2


def test_a_pin_reaches_a_file_that_was_still_being_copied(build, clips, corpus, tmp_path, by_names_alone):
    last = remuxed_for("train", clips / "speaker_003.mp4", clips / "z.mkv")
    last.write_bytes((whole := last.read_bytes())[: len(whole) // 2])
    build(corpus, clips, split="test", chunks=1)
    last.write_bytes(whole)
    build(corpus, last.rename(tmp_path / "z.mkv"))
    assert splits(corpus)["z.mkv"] == {"test"}


def test_a_later_piece_that_is_a_copy_of_footage_in_another_split_is_dropped(build, clips, corpus, tmp_path):
    first = (clips / "speaker_000.mp4").rename(clips / f"{TEST_ID}_0.0_1.44.mp4")
    upload = remuxed_for("train", clips / "speaker_001.mp4", tmp_path / "upload.mkv")
    second = (clips / "speaker_001.mp4").rename(clips / f"{TEST_ID}_28.0_29.44.mp4")
    build(corpus, first, upload, second)
    assert outcomes(corpus)[second.name] == "split_conflict" and errors(corpus) == []


def test_a_piece_that_is_a_duplicate_ties_its_recording_to_its_original(build, clips, corpus, by_names_alone):
    favourite = remuxed_for("train", clips / "speaker_000.mp4", clips / "favourite.mp4")
    first = shutil.copy(favourite, clips / f"{TEST_ID}_0.0_1.44.mp4")
    second = (clips / "speaker_001.mp4").rename(clips / f"{TEST_ID}_28.0_29.44.mp4")
    build(corpus, favourite, first)
    build(corpus, second)
    assert splits(corpus) == {"favourite.mp4": {"train"}, second.name: {"train"}} and errors(corpus) == []
    assert {row["group_id"] for row in rows(corpus)} == {hash_file(favourite).digest}


def test_pieces_and_copies_share_a_group_that_outlasts_a_takedown_of_the_first(build, clips, corpus, tmp_path):
    first = (clips / "speaker_000.mp4").rename(clips / f"{TEST_ID}_0.0_1.44.mp4")
    second = (clips / "speaker_001.mp4").rename(clips / f"{TEST_ID}_28.0_29.44.mp4")
    upload = remuxed_for("train", first, tmp_path / "upload.mkv")
    later = remuxed_for("validation", first, tmp_path / "later.mkv")
    build(corpus, first, second, upload, other := clips / "speaker_003.mp4")
    expected = dict.fromkeys([first.name, second.name, upload.name], TEST_ID) | {other.name: hash_file(other).digest}
    assert {row["source"]: row["group_id"] for row in rows(corpus)} == expected
    forget(corpus, TEST_ID)
    build(corpus, later)
    assert {row["source"] for row in rows(corpus) if row["group_id"] == TEST_ID} == {upload.name, later.name}
    assert errors(corpus) == []
