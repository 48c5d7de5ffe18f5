"""Builds from files and folders."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.execution.local import LocalExecutor
from avgaze.pipeline.quality.verification import verify_corpus
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stages import commit, extract
from tests.corpora import build, ffmpeg, logged, outcomes, rows
from tests.relabel.stand_ins import forget


def test_rows_do_not_depend_on_workers_or_commits(rendered, reference, corpus, monkeypatch):
    monkeypatch.setattr(commit, "COMMIT_CHUNKS", 3)
    build(corpus, rendered, workers=3)
    assert len(reference) == 19 and rows(corpus) == reference
    snapshot = open_corpus(corpus)
    assert snapshot.manifest.funnel.windows_dropped == {"unstable": 1}
    assert not verify_corpus(snapshot).errors
    assert not list(corpus.glob("work/journal/*/*.arrow"))


def test_a_long_file_is_split_into_pieces_that_leave_no_window_out(rendered, reference, corpus, monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.stages.pieces.PIECE_WINDOWS", 2)
    build(corpus, rendered / "speaker_000.mp4", workers=2)
    whole = [row for row in reference if row["source"] == "speaker_000.mp4"]
    assert [(r["start_seconds"], r["audio"]) for r in rows(corpus)] == [(r["start_seconds"], r["audio"]) for r in whole]


def test_a_rerun_adds_what_is_new_and_touches_nothing_else(clips, reference, corpus):
    late = (clips / "speaker_001.mp4").rename(clips.parent / "late.mp4")
    build(corpus, clips)
    first = open_corpus(corpus).manifest
    build(corpus, clips)
    assert open_corpus(corpus).manifest == first
    late.rename(clips / "speaker_001.mp4")
    build(corpus, clips)
    assert rows(corpus) == reference
    assert open_corpus(corpus).manifest.version.shards[: len(first.version.shards)] == first.version.shards
    assert open_corpus(corpus, first.number).manifest == first
    build(corpus, clips.rename(clips.parent / "moved"))
    assert open_corpus(corpus).manifest.funnel.clips == {"done": 4}


def test_every_input_gets_one_outcome_that_names_its_cause(clips, corpus):
    good = clips / "speaker_000.mp4"
    shutil.copy(good, clips / "z copy.mp4")
    (clips / "empty.mp4").touch()
    (clips / "also_empty.mp4").touch()
    (clips / "notes.txt").write_text("not a video")
    (clips / ".hidden").touch()
    (clips / "gone.mp4").symlink_to("nowhere")
    os.mkfifo(clips / "pipe.mp4")
    (clips / "half.mp4").write_bytes(good.read_bytes()[:9000])
    ffmpeg("-i", good, "-c:v", "copy", "-af", "volume=0", clips / "silent.mp4")
    ffmpeg("-i", good, "-vf", "drawbox=t=fill", clips / "dark.mp4")
    ffmpeg("-i", good, "-t", 0.2, clips / "blink.mp4")
    (clips / "speaker_001.mp4").rename(clips / os.fsdecode(b"[red]caf\xe9 {x} 100%.mp4"))
    build(corpus, clips, good)
    assert outcomes(corpus) == {
        **dict.fromkeys(
            ["speaker_000.mp4", "speaker_002.mp4", "speaker_003.mp4", "[red]caf\ufffd {x} 100%.mp4"], "done"
        ),
        **{"z copy.mp4": "duplicate", "empty.mp4": "empty", "also_empty.mp4": "empty", "notes.txt": "not_video"},
        **{"gone.mp4": "unreadable", "half.mp4": "truncated", "silent.mp4": "silent", "dark.mp4": "no_face"},
        "blink.mp4": "too_short",
    }
    shutil.copy(clips / "dark.mp4", clips / "half.mp4")
    build(corpus, clips)
    assert outcomes(corpus)["half.mp4"] == "duplicate"
    assert sum(open_corpus(corpus).manifest.funnel.clips.values()) == 13


def test_a_cut_files_name_gives_its_video_and_time_only_if_its_length_fits(clips, corpus):
    fits = (clips / "speaker_000.mp4").rename(clips / "-abcdefghij_28.000000_29.440000.mp4")
    misfit = (clips / "speaker_001.mp4").rename(clips / "klmnopqrstu_10.0_20.0.mp4")
    build(corpus, fits, misfit)
    starts = {row["video_id"]: row["start_seconds"] for row in reversed(rows(corpus))}
    assert starts.pop("-abcdefghij") == 28 and "klmnopqrstu" not in starts and list(starts.values()) == [0]


def test_a_target_is_met_exactly_and_raising_it_gives_the_rows_of_one_build(rendered, reference, corpus):
    for target in (3, 4, 12):
        build(corpus, rendered, chunks=target)
        assert len(rows(corpus)) == target
    assert build(corpus, rendered, chunks=1000) == ["The inputs ran out at 19 of 1,000 chunks."]
    assert rows(corpus) == reference
    funnel = open_corpus(corpus).manifest.funnel
    assert (funnel.clips, funnel.windows_kept, funnel.windows_dropped) == ({"done": 4}, 19, {"unstable": 1})


def test_a_quota_spreads_its_picks_and_balance_spends_it_on_the_rare_pose(rendered, tmp_path):
    def starts(**settings):
        build(corpus := tmp_path / str(len(settings)), rendered, chunks_per_video=1, **settings)
        return {row["source"]: row["start_seconds"] for row in rows(corpus)}

    assert starts()["speaker_000.mp4"] == 0.56
    assert starts(balance=True)["speaker_003.mp4"] >= 0.84


def test_a_split_is_remembered_for_its_input_and_a_video_never_moves(clips, corpus):
    (late := clips.parent / "late").mkdir()
    (clips / "speaker_003.mp4").rename(late / "speaker_003.mp4")
    build(corpus, clips, split="test", chunks=7)
    build(corpus, clips)
    build(corpus, late, split="train")
    assert Counter(row["split"] == "test" for row in rows(corpus)) == {True: 15, False: 4}
    with pytest.raises(UserError, match="clips went to test, and you gave train"):
        build(corpus, clips, split="train")


def test_conflicting_settings_are_refused_and_those_left_out_are_inherited(rendered, corpus):
    build(corpus, rendered / "speaker_000.mp4", max_pose_std=0.2, chunks_per_video=2)
    with pytest.raises(UserError) as caught:
        build(corpus, rendered, max_pose_std=0.1, chunks_per_video=3, gaze="unigaze")
    for text in ("--max-pose-std: the corpus has 0.2, and you gave 0.1", "--chunks-per-video", "has iris"):
        assert text in str(caught.value)
    build(corpus, rendered)
    assert len(rows(corpus)) == 8


def test_a_folder_that_is_no_corpus_is_left_alone(clips):
    before = sorted(clips.iterdir())
    for out in (clips, clips / "speaker_000.mp4"):
        with pytest.raises(UserError, match="not a corpus"):
            build(out, clips)
    assert sorted(clips.iterdir()) == before


def test_a_corpus_inside_its_input_is_no_input(clips):
    for _ in range(2):
        build(clips / "corpus", clips, chunks_per_video=1)
    assert len(outcomes(clips / "corpus")) == 4


def test_a_second_writer_is_refused_by_name(rendered, corpus):
    with open_writer(corpus, "build", create=True), pytest.raises(UserError, match=rf"process {os.getpid()}"):
        build(corpus, rendered)


def test_an_empty_corpus_is_an_error(tmp_path, corpus):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(UserError, match=r"No clip gave a chunk \(1 empty\)"):
        build(corpus, tmp_path / "empty.mp4")


def test_a_forgotten_video_stays_out_under_any_name(clips, corpus):
    build(corpus, clips / "speaker_000.mp4", clips / "speaker_001.mp4")
    forget(corpus, "speaker_000.mp4", "abcdefghijk", "lmnopqrstuv")
    for number, name in ((0, "renamed.mp4"), (2, "abcdefghijk.mp4"), (3, "A talk [lmnopqrstuv].mp4")):
        (clips / f"speaker_00{number}.mp4").rename(clips / name)
    build(corpus, clips)
    assert {row["source"] for row in rows(corpus)} == {"speaker_001.mp4"}
    assert set(outcomes(corpus).values()) == {"done", "forgotten"}


def break_workers(monkeypatch):
    run = LocalExecutor.run

    def failing(self, function, job):
        if function is extract.extract_and_label:
            raise ClipError("error", "MemoryError")
        return run(self, function, job)

    monkeypatch.setattr(LocalExecutor, "run", failing)


def test_a_run_of_worker_faults_stops_the_build_and_buries_nothing(rendered, reference, corpus, monkeypatch):
    monkeypatch.setattr(commit, "WORKER_ERRORS_IN_A_ROW", 2)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"2 videos in a row.*MemoryError"):
        break_workers(patch)
        build(corpus, rendered)
    assert len(outcomes(corpus)) == 2
    build(corpus, rendered)
    assert rows(corpus) == reference


def test_a_few_worker_faults_name_the_flag_that_reopens_them(rendered, reference, corpus, monkeypatch):
    build(corpus, rendered / "speaker_000.mp4")
    with monkeypatch.context() as patch:
        break_workers(patch)
        with logged([]) as notes, pytest.raises(UserError, match=r"No new clip gave a chunk \(3 error\)"):
            build(corpus, rendered)
        assert "--retry error" in notes[0]
    assert build(corpus, rendered, retry=["error"]) == [] and rows(corpus) == reference


def test_a_bulky_journal_is_committed_before_a_shard_is_full(rendered, corpus, monkeypatch):
    monkeypatch.setattr(commit, "COMMIT_JOURNAL_BYTES", 1000)
    build(corpus, rendered, chunks_per_video=1)
    assert len(open_corpus(corpus).manifest.ledger) == 4


def test_a_corpus_or_an_empty_url_is_no_input(rendered, corpus):
    build(corpus, rendered / "speaker_000.mp4")
    for path, cause in ((corpus, "is a corpus"), (Path("memory://videos/in"), "does not exist")):
        with pytest.raises(UserError, match=cause):
            build(corpus, path)
