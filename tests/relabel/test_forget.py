import shutil

import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.reader import Corpus
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.reports import save_report
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.quality.drift_sheet import write_drift_sheet
from avgaze.pipeline.quality.report import write_report
from avgaze.pipeline.repair.plan import plan_repair
from avgaze.pipeline.takedown.erase import forget_videos
from avgaze.pipeline.takedown.removed_chunks import RemovedChunks, StoredChunk, records_without
from tests.corpora import avgaze, build, outcomes, rows
from tests.made_corpora import commit_version, commit_without, video_rows
from tests.relabel.stand_ins import errors, flip_gaze, forget, killed_at_each_step, manifest
from tests.video_host import VideoHost


@pytest.fixture
def grace(built):
    return [row for row in rows(built) if row["source"] == "grace.mp4"]


@pytest.fixture
def others(built, grace):
    return [row for row in rows(built) if row not in grace]


def files_with(folder, chunks):
    """Those that hold the video's file name, or a frame or the ID of one of its chunks."""
    marks = [b"grace"] + [mark for row in chunks for mark in (row["chunk_id"].encode(), row["frames"][3]["bytes"])]
    contents = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return [path for path, data in contents.items() if any(mark in data for mark in marks)]


def test_no_version_report_or_ledger_keeps_the_video(corpus, teachers, grace, others):
    teachers.revise("gaze", flip_gaze)
    outcome = teachers.relabel(corpus, max_pose_std=sorted(row["pose_std"] for row in grace)[len(grace) // 2])
    write_report(open_corpus(corpus))
    write_drift_sheet(open_corpus(corpus), outcome.drift)
    assert {"_set_aside", "ledger", "reports", "test"} <= {path.parent.name for path in files_with(corpus, grace)}

    deletion = forget(corpus, grace[0]["video_id"])
    assert sum(deletion.rows.values()) == 2 * len(grace)
    assert files_with(corpus, grace) == [] and not list(corpus.glob("reports/*"))
    assert rows(corpus) == others and errors(corpus) == []
    assert manifest(corpus).funnel.clips == {"done": 1, "forgotten": 1}
    assert forget(corpus, grace[0]["video_id"]).is_empty


def test_a_report_that_is_made_meanwhile_does_not_keep_the_video(corpus, grace):
    before = open_corpus(corpus)
    forget_videos(corpus, ["grace.mp4"], lambda *_: write_report(before, out=corpus / "reports/mine/a look.HTM"))
    with pytest.raises(UserError, match="forgotten while"):
        save_report(before, corpus / "reports/late.html", b"grace")
    assert files_with(corpus, grace) == []


@pytest.mark.parametrize("asked", ["AAAAAAAAAAA", "AAAAAAAAAAA_5.0_9.0.mp4"])
def test_failed_downloads_with_the_same_bytes_do_not_take_other_videos_along(tmp_path, asked):
    names = "AAAAAAAAAAA", "BBBBBBBBBBB"
    stubs = [
        ClipRecord(key=f"e404:{name}", source=f"{name}_5.0_9.0.mp4", outcome=outcome, content="e404", stamp="1")
        for name, outcome in zip(names, ("not_video", "duplicate"), strict=True)
    ]
    commit_version(tmp_path, [("train", video_rows(name)) for name in names], failures=stubs)
    forget(tmp_path, asked)
    assert {row["video_id"] for row in rows(tmp_path)} == {"BBBBBBBBBBB"}
    assert manifest(tmp_path).forgotten == ["AAAAAAAAAAA"]
    assert manifest(tmp_path).funnel.clips == {"done": 1, "duplicate": 1, "forgotten": 2}
    assert forget(tmp_path, "AAAAAAAAAAA").is_empty


def test_a_stopped_relabel_loses_its_work_on_the_video(corpus, teachers, grace, others):
    teachers.revise("gaze")
    with killed_at_each_step(corpus) as copies:
        teachers.relabel(corpus)
    stopped = next(copy for copy in copies if list(copy.glob("work/staging/**/*.parquet")))
    video_id = grace[0]["video_id"].encode()
    assert any(video_id in path.read_bytes() for path in stopped.glob("work/**/*.arrow"))
    forget(stopped, "grace.mp4")
    assert not any(video_id in path.read_bytes() for path in stopped.glob("work/**/*.arrow"))
    assert files_with(stopped, grace) == []
    teachers.relabel(stopped)
    assert rows(stopped) == others


def test_a_build_keeps_it_out_under_any_name(corpus, clips, grace, others, tmp_path):
    forget(corpus, grace[0]["chunk_id"])
    build(corpus, clips)
    assert manifest(corpus).funnel.clips == {"done": 1, "forgotten": 1} and files_with(corpus, grace) == []
    build(corpus, shutil.copy(clips / "grace.mp4", tmp_path / "AAAAAAAAAAA_0.0_4.6.mp4"), retry=["duplicate"])
    assert rows(corpus) == others and errors(corpus) == []


def test_a_youtube_id_also_means_the_file_of_that_name(corpus, built, later_clip, tmp_path):
    build(corpus, shutil.copy(later_clip, tmp_path / "AAAAAAAAAAA.mp4"))
    assert len(rows(corpus)) > len(rows(built))
    assert forget(corpus, "https://youtu.be/AAAAAAAAAAA").unknown == []
    assert rows(corpus) == rows(built) and "AAAAAAAAAAA" in manifest(corpus).forgotten


def test_videos_that_were_never_built_stay_out(corpus, built, clips, later_clip, tmp_path):
    url = "https://www.youtube.com/watch?v=-AAAAAAAAAA&t=3"
    assert forget(corpus, url).unknown == [url] and manifest(corpus).forgotten == ["-AAAAAAAAAA"]
    forget(corpus, str(later_clip))
    (cut := tmp_path / "-AAAAAAAAAA_0.0_4.6.mp4").write_bytes((clips / "grace.mp4").read_bytes() + bytes(8))
    build(corpus, later_clip, cut)
    assert outcomes(corpus)["later.mp4"] == outcomes(corpus)[cut.name] == "forgotten"
    assert rows(corpus) == rows(built)


def test_kept_downloads_and_a_builds_unfinished_work_go_too(clips, tmp_path):
    corpus, kept, served = tmp_path / "corpus", tmp_path / "kept", tmp_path / "served"
    served.mkdir()
    shutil.copy(clips / "grace.mp4", served / "-AAAAAAAAAA.mp4")
    (listed := tmp_path / "list.csv").write_text("-AAAAAAAAAA,0.0,3.0,0.5,0.45\n")
    with VideoHost(served) as host:
        settings = {"url_template": host.template(".mp4"), "labelers": "embedded", "keep_downloads": kept}
        build(corpus, listed, chunks=2, **settings)
        (download,) = kept.glob("[!.]*")
        renamed = shutil.copy(download, tmp_path / "renamed.mp4")
        (kept / f"{download.name}.part").touch()
        (neighbour := kept / "-AAAAAAAAAB.mp4").touch()
        assert list(corpus.glob("work/journal/*/*.arrow"))  # the target cut the video short

        forget(corpus, "-AAAAAAAAAA")
        assert not list(corpus.glob("work/journal/*/*.arrow"))
        with pytest.raises(UserError, match="2 forgotten"):
            build(corpus, listed, renamed, **settings)
    assert list(kept.glob("[!.]*")) == [neighbour] and errors(corpus) == []


def test_a_kill_at_any_step_leaves_the_corpus_as_it_was_or_as_it_should_be(corpus, built, teachers, grace, others):
    teachers.relabel(corpus, max_pose_std=0.2)
    write_report(open_corpus(corpus))
    with killed_at_each_step(corpus) as copies:
        forget(corpus, grace[0]["video_id"])
    everything, committed = rows(built), []
    for copy in copies:
        assert errors(copy) == []
        committed.append(bool(manifest(copy).forgotten))
        with open_writer(copy, "build"):  # any writer clears up
            assert rows(copy) == (others if committed[-1] else everything)
        if not committed[-1]:
            forget(copy, grace[0]["video_id"])
        assert files_with(copy, grace) == [] and rows(copy) == others
    assert set(committed) == {False, True}


def test_publishing_again_removes_it_from_the_copy(corpus, teachers, grace, others, tmp_path):
    copy = tmp_path / "copy"
    publish(open_corpus(corpus), str(copy))
    teachers.relabel(corpus, max_pose_std=0.2)
    publish(open_corpus(corpus), str(copy))
    assert len(files_with(copy, grace)) == 2
    forget(corpus, grace[0]["video_id"])
    publish(open_corpus(corpus), str(copy))
    assert files_with(copy, grace) == [] and rows(copy) == others and errors(copy) == []


def test_a_reader_of_an_earlier_manifest_is_told_why_its_shard_is_gone(corpus, grace):
    pinned = open_corpus(corpus)
    forget(corpus, grace[0]["video_id"])
    with pytest.raises(UserError, match="forgotten since"):
        read_columns(pinned, pinned.manifest.version.shards, ["video_id"])


@pytest.mark.parametrize("text", ["", "*", "../x", "a b.mp4", "http://[x", "https://www.youtube.com/playlist?list=x"])
def test_what_names_no_video_is_refused(built, text):
    with pytest.raises(UserError, match="is no video ID"):
        forget(built, text)


def holding(folder, chunk):
    return [path for path in folder.rglob("*") if path.is_file() and chunk["frames"][3]["bytes"] in path.read_bytes()]


def test_a_single_chunk_leaves_every_version_and_copy_and_its_video_stays(corpus, built, teachers, grace, tmp_path):
    bad, copy = grace[2], tmp_path / "copy"
    publish(open_corpus(corpus), str(copy))
    teachers.relabel(corpus, max_pose_std=0.2)
    publish(open_corpus(corpus), str(copy))
    write_report(open_corpus(corpus), video="grace.mp4")
    backup, reader = shutil.copytree(corpus, tmp_path / "backup", symlinks=True), Corpus(open_corpus(corpus))
    assert len(holding(copy, bad)) == 2

    assert forget_videos(corpus, [], chunks=[bad["chunk_id"]]).deletion.chunks == 1
    publish(open_corpus(corpus), str(copy))
    rest = [row for row in rows(built) if row != bad]
    for folder in (corpus, copy):
        assert rows(folder) == rest and errors(folder) == [] and holding(folder, bad) == []
    assert sorted(reader.read(["chunk_id"])[0].to_pylist()) == [row["chunk_id"] for row in rest]
    funnel = manifest(corpus).funnel
    assert (funnel.clips, funnel.windows_kept, funnel.windows_dropped["removed"]) == ({"done": 2}, len(rest), 1)
    assert not list(corpus.glob("reports/*")) and plan_repair(corpus).steps == []
    assert forget_videos(corpus, [], chunks=[bad["chunk_id"]]).deletion.is_empty
    with pytest.raises(UserError, match="bring them back"):
        publish(open_corpus(backup), str(copy))


def test_a_pruned_version_that_holds_a_removed_chunk_is_withdrawn(corpus, teachers, grace, tmp_path):
    publish(open_corpus(corpus), copy := str(tmp_path / "copy"))
    teachers.relabel(corpus, max_pose_std=0.2)
    commit_without(corpus, version="v0001")
    assert publish(forget_videos(corpus, [], chunks=[grace[0]["chunk_id"]]).corpus, copy).withdrawn == ["v0001"]


def test_a_kill_while_chunks_are_removed_leaves_a_sound_corpus(corpus, grace, others):
    chunk_ids = [row["chunk_id"] for row in grace]
    with killed_at_each_step(corpus) as copies:
        forget_videos(corpus, [], chunks=chunk_ids)
    assert {len(manifest(copy).forgotten) for copy in copies} == {0, len(grace)}
    for copy in copies:
        forget_videos(copy, [], chunks=chunk_ids)
        assert rows(copy) == others and holding(copy, grace[0]) == []
        assert manifest(copy).funnel == manifest(corpus).funnel
    assert errors(corpus) == [] and manifest(corpus).funnel.clips == {"done": 1, "removed": 1}


def test_the_command_takes_chunks_from_flags_and_a_file_and_refuses_a_slip(corpus, built, grace, tmp_path):
    first, second = (row["chunk_id"] for row in grace[:2])
    with pytest.raises(UserError, match="its whole video would go"):
        forget_videos(corpus, [second], chunks=[first])
    with pytest.raises(UserError, match="has no chunk"):
        forget_videos(corpus, [], chunks=[first, f"{grace[0]['video_id']}_99999999_x00y00"])
    (listed := tmp_path / "marks.txt").write_text(f"{second}\n")
    assert "Line 1 of" in avgaze("forget", corpus, "--yes", "--from", listed, check=False).stderr
    assert rows(corpus) == rows(built)
    listed.write_text(f"chunk {second}\r\n\r\nvideo eileen.mp4\r\n", "utf-16")
    avgaze("forget", corpus, "--yes", "--chunk", first, "--from", listed)
    assert rows(corpus) == grace[2:]


def test_a_removed_chunk_is_known_in_a_neighbouring_cell_and_in_a_file_that_grew():
    covers = RemovedChunks(["video", "a_00000280_x16y15"]).covers
    assert covers("a_00000280_x17y14", {}) and covers("grown_00000280_x16y15", {"grown": "a"})
    assert not any(covers(one, {}) for one in ("a_00000280_x18y15", "a_00000560_x16y15", "b_00000280_x16y15"))


@pytest.mark.parametrize("name", ["a:{}.000:{}.000:0.500:0.500", "path@{}.000-{}.000"])
def test_a_removed_chunk_is_taken_from_the_row_of_the_list_or_table_that_gave_it(name):
    keys = [name.format(start, start + 5) for start in (0, 10, 20)]
    ledger = [ClipRecord(key=key, place=key, source="rows.csv", outcome="done", video_id="a", chunks=2) for key in keys]
    changed = records_without(ledger, [StoredChunk("a_00011200_x16y15", "a", "a.mp4", 11.2)])
    assert {key: (one.chunks, one.windows_dropped) for key, one in changed.items()} == {keys[1]: (1, {"removed": 1})}
