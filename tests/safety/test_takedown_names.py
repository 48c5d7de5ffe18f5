"""Every name that a user has for a video removes it, and the last line says what happened."""

import shutil

import pytest

from labelers.errors import UserError
from pipeline.repair.run import repair_corpus
from tests.corpora import avgaze, ffmpeg, outcomes, rows
from tests.made_corpora import commit_version, video_rows
from tests.relabel.stand_ins import faults, forget, manifest

EVERYONE = {f"speaker_{number:03d}" for number in range(4)}


@pytest.fixture(scope="module")
def listed(rendered, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    (folder / "list.csv").write_text("".join(f"{name},0,1.44,0.5,0.45\n" for name in EVERYONE))
    build(folder / "corpus", folder / "list.csv", videos=rendered, labelers="embedded", split="test")
    return folder / "corpus"


@pytest.fixture
def copy(listed, corpus):
    return shutil.copytree(listed, corpus, symlinks=True)


def videos(corpus):
    return {row["video_id"] for row in rows(corpus)}


@pytest.mark.parametrize(
    "name",
    [
        "speaker_001",
        " speaker_001\r",
        "speaker_001.mp4",
        "{rendered}/speaker_001.mp4",
        "file://{rendered}/speaker_001.mp4",
        "/a/folder/that/is/gone/speaker_001.mp4",
        "{renamed}",
        "{chunk_id}",
        "https://www.youtube.com/watch?feature=share&v=speaker_001&t=3s",
        "youtube.com/watch?v=speaker_001",
        "youtu.be/speaker_001?si=x",
        "https://m.youtube.com/shorts/speaker_001/",
        "https://www.youtube-nocookie.com/embed/speaker_001",
        "https://videos.example/speaker_001/master.mp4",
        "https://videos.example/get?video=speaker_001",
    ],
)
def test_a_video_that_came_through_a_list(copy, rendered, tmp_path, name):
    renamed = shutil.copy(rendered / "speaker_001.mp4", tmp_path / "holiday.mp4")
    chunk_id = next(row["chunk_id"] for row in rows(copy) if row["video_id"] == "speaker_001")
    traces = forget(copy, name.format(rendered=rendered, renamed=renamed, chunk_id=chunk_id))
    assert (traces.chunks, traces.unknown) == (5, [])
    assert videos(copy) == EVERYONE - {"speaker_001"} and faults(copy) == []


def test_its_bytes_stay_out_by_any_route(copy, build, clips, tmp_path):
    forget(copy, "speaker_001")
    (clips / "speaker_001.mp4").rename(clips / "another_one.mp4")
    (tmp_path / "more.csv").write_text("another_one,0,1.44,0.5,0.45\n")
    build(copy, tmp_path / "more.csv", clips / "another_one.mp4", videos=clips)
    assert outcomes(copy)["another_one.mp4"] == outcomes(copy)["more.csv line 1"] == "forgotten"


def test_a_file_is_known_by_its_path_after_it_has_gone_or_changed(build, clips, corpus):
    for number in range(3):
        (folder := clips / f"s{number}").mkdir()
        (clips / f"speaker_00{number}.mp4").rename(folder / "cam.mp4")
    build(corpus, clips)
    with pytest.raises(UserError, match="3 videos are named cam"):
        forget(corpus, "cam.mp4")
    (clips / "s0/cam.mp4").unlink()
    (clips / "s1/cam.mp4").write_text("something else")
    forget(corpus, str(clips / "s0/cam.mp4"), str(clips / "s1/cam.mp4"), "/elsewhere/s2/cam.mp4")
    assert {row["source"] for row in rows(corpus)} == {"speaker_003.mp4"}


@pytest.mark.parametrize("name", ["recording_a", "id00017/recording_a/00001.mp4"])
def test_a_recording_goes_with_all_its_pieces(build, clips, corpus, name):
    (clips / "id00017/recording_a").mkdir(parents=True)
    (clips / "speaker_000.mp4").rename(clips / "id00017/recording_a/00001.mp4")
    (clips / "speaker_001.mp4").rename(clips / "recording_a_006.000000-010.000000.mp4")
    later = (clips / "speaker_002.mp4").rename(clips.parent / "0000001_recording_a_16.000_20.000.mp4")
    build(corpus, clips)
    assert forget(corpus, name).chunks == 10
    build(corpus, clips, later)
    assert {row["source"] for row in rows(corpus)} == {"speaker_003.mp4"}


def test_a_copy_that_stays_is_named(build, clips, corpus):
    ffmpeg("-i", clips / "speaker_000.mp4", "-vf", "hflip", clips / "upload.mp4")
    build(corpus, clips / "speaker_000.mp4", clips / "upload.mp4")
    assert [record.source for record in forget(corpus, "speaker_000.mp4").look_alikes] == ["upload.mp4"]


def test_the_last_line_says_what_happened(copy):
    def last_line(*names):
        return avgaze("forget", copy, "--yes", *names).stdout.splitlines()[-1]

    assert last_line("speaker_OO1").startswith("Nothing matched speaker_OO1, so it is only barred from later builds.")
    assert last_line("speaker_001", "mistyped").startswith("Forgotten: 5 chunks were deleted. Nothing matched mistyped")
    assert last_line("speaker_001").startswith("Nothing matched: it is barred already")


@pytest.mark.parametrize("repaired_first", [False, True])
@pytest.mark.parametrize("kind", ["manifests/*.json", "ledger/*", "versions/*/*/*.parquet"])
def test_a_takedown_works_on_a_damaged_corpus(copy, listed, build, rendered, kind, repaired_first):
    theirs = [row["frames"][3]["bytes"] for row in rows(copy) if row["video_id"] == "speaker_001"]
    path = max(copy.glob(kind))
    path.write_bytes(path.read_bytes()[:-20])
    if repaired_first:
        repair_corpus(copy)
    forget(copy, "speaker_001.mp4")
    contents = [path.read_bytes() for path in copy.rglob("*") if path.is_file()]
    assert not any(jpeg in data for jpeg in theirs for data in contents) and faults(copy) == []
    build(copy, listed.with_name("list.csv"), videos=rendered)
    assert rows(copy) == [row for row in rows(listed) if row["video_id"] != "speaker_001"]


def test_a_damaged_shard_of_other_videos_outlasts_a_takedown(corpus):
    commit_version(corpus, [("train", video_rows("AAAAAAAAAAA")), ("test", video_rows("BBBBBBBBBBB", seed=1))])
    shard = corpus / manifest(corpus).version.shards_of("test")[0].path
    shard.write_bytes(rest := shard.read_bytes()[:-20])
    assert forget(corpus, "AAAAAAAAAAA").chunks == 3
    assert [path.read_bytes() for path in corpus.glob("damaged/*")] == [rest]


def test_a_shard_from_a_backup_does_not_bring_a_forgotten_video_back(copy, listed):
    forget(copy, "speaker_001")
    forget(copy, "AAAAAAAAAAA")  # or the shard would still be listed as replaced, and simply be deleted
    old = manifest(listed).shards[0].path
    shutil.copy(listed / old, copy / old)
    assert old in faults(copy)[0]
    repair_corpus(copy)
    assert videos(copy) == EVERYONE - {"speaker_001"} and not list(copy.glob("damaged/*"))


def test_a_name_under_another_folder_or_a_path_of_two_videos_deletes_nothing(build, clips, corpus):
    for number in range(2):
        build(corpus, path := (clips / f"speaker_00{number}.mp4").rename(clips / "cam.mp4"))
    path.unlink()
    for name, cause in ((str(path), "2 videos are named"), ("/bob/cam.mp4", "is no video ID")):
        with pytest.raises(UserError, match=cause):
            forget(corpus, name)
    assert len(rows(corpus)) == 10


def test_a_pieces_chunk_takes_the_whole_video_along(build, clips, corpus):
    piece = (clips / "speaker_000.mp4").rename(clips / "AAAAAAAAAAA_28.0_29.44.mp4")
    build(corpus, piece, (clips / "speaker_001.mp4").rename(clips / "AAAAAAAAAAA.mp4"))
    assert forget(corpus, next(row["chunk_id"] for row in rows(corpus) if row["source"] == piece.name)).chunks == 10


def test_a_mistyped_name_deletes_no_damaged_file(copy):
    (shard := copy / manifest(copy).shards[0].path).write_bytes(shard.read_bytes()[:-20])
    forget(copy, "al")
    assert len(list(copy.glob("damaged/*"))) == 1
