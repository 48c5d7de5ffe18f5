"""Files that are renamed, replaced or still growing are stored once, and under their own identity."""

import os
import shutil

import pytest

from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.sources.digests import hash_file
from avgaze.pipeline.stages import extract, process_video
from avgaze.pipeline.stages.extract import ExtractTask
from tests.corpora import ffmpeg, outcomes, rows
from tests.relabel.stand_ins import errors, forget, manifest


def starts(corpus):
    return sorted(row["start_seconds"] for row in rows(corpus))


@pytest.mark.parametrize("keeps_its_stamp", [False, True])
def test_a_file_that_is_overwritten_after_hashing(build, pool, clips, corpus, monkeypatch, keeps_its_stamp):
    path, other = clips / "speaker_000.mp4", (clips / "speaker_001.mp4").read_bytes()
    os.truncate(path, max(path.stat().st_size, len(other)) + 8)
    old_id, stat = hash_file(path).digest, path.stat()

    def overwrite(job):
        if isinstance(job, ExtractTask) and job.footage.path == path:
            path.write_bytes(other.ljust(stat.st_size, b"\0"))
            if keeps_its_stamp:
                os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    with monkeypatch.context() as patch:
        patch.setattr(pool, "before_job", overwrite)
        build(corpus, path, clips / "speaker_002.mp4")
    assert outcomes(corpus)[path.name] == "changed" and not list(corpus.glob(f"work/journal/*/{old_id}*"))
    build(corpus, path)
    assert {row["video_id"] for row in rows(corpus) if row["source"] == path.name} == {hash_file(path).digest}
    assert manifest(corpus).funnel.clips == {"done": 2}


@pytest.mark.parametrize("twin_was_seen", [False, True])
def test_an_open_file_is_finished_under_its_new_name(build, clips, corpus, twin_was_seen):
    path, twin = clips / "speaker_000.mp4", clips / "twin.mp4"
    shutil.copy(path, twin)
    if twin_was_seen:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(process_video, "probe_job", unreadable(path, extract.probe_job))
            build(corpus, path, twin, clips / "speaker_001.mp4")
        assert outcomes(corpus)["twin.mp4"] == "duplicate"
    else:
        build(corpus, clips / "speaker_001.mp4", path, chunks=7)
    path.unlink()
    build(corpus, twin)
    assert outcomes(corpus) == {"twin.mp4": "done", "speaker_001.mp4": "done"}
    assert len(rows(corpus)) == 10 and errors(corpus) == []


def unreadable(path, probe_job):
    def refusing(asked, *more):
        if asked == path:
            raise ClipError("unreadable", "Permission denied")
        return probe_job(asked, *more)

    return refusing


@pytest.mark.parametrize("stalled, kept", [({1}, [0, 2, 3, 4]), ({0, 2, 3}, [1])])
def test_the_finished_pieces_of_a_file_that_stalls_are_kept(build, pool, clips, corpus, monkeypatch, stalled, kept):
    def stall(job):
        if isinstance(job, ExtractTask) and job.windows.start in stalled:
            raise ClipError("hung", "no progress")

    monkeypatch.setattr("avgaze.pipeline.stages.pieces.PIECE_WINDOWS", 1)
    with monkeypatch.context() as patch:
        patch.setattr(pool, "before_job", stall)
        assert "--retry hung" in build(corpus, clips / "speaker_000.mp4")[0]
    assert starts(corpus) == pytest.approx([0.28 * window for window in kept])
    assert manifest(corpus).funnel.windows_dropped == {"hung": 5 - len(kept)}
    build(corpus, clips / "speaker_000.mp4", retry=["hung"])
    assert len(starts(corpus)) == 5 and manifest(corpus).funnel.clips == {"done": 1} and errors(corpus) == []


@pytest.fixture(params=[".ts", ".mpg", ".flv", ".mkv"])
def recording(request, rendered, tmp_path):
    """A file whose header states no length, and its bytes."""
    path = tmp_path / "in" / f"camera{request.param}"
    path.parent.mkdir()
    options = {
        ".mkv": ["-live", 1, "-cluster_time_limit", 200],
        ".flv": ["-flvflags", "no_duration_filesize", "-ar", 22050],
    }
    ffmpeg("-stream_loop", 1, "-i", rendered / "speaker_000.mp4", "-q:v", 2, *options.get(request.param, []), path)
    return path, path.read_bytes()


@pytest.mark.parametrize("name_meanwhile", ["{}", "{}.part"])
def test_a_file_that_has_grown_is_stored_once(build, recording, corpus, tmp_path, name_meanwhile):
    path, whole = recording
    build(tmp_path / "clean", path.parent)
    partial = path.rename(path.with_name(name_meanwhile.format(path.name)))
    for tenths in (6, 8):
        partial.write_bytes(whole[: len(whole) * tenths // 10])
        build(corpus, path.parent)
        assert 0 < len(rows(corpus)) < len(rows(tmp_path / "clean"))
    partial.rename(path).write_bytes(whole)
    build(corpus, path.parent)
    assert starts(corpus) == starts(tmp_path / "clean") and errors(corpus) == []
    assert len({row["split"] for row in rows(corpus)}) == 1
    assert forget(corpus, str(path)).chunks == len(rows(tmp_path / "clean"))


@pytest.mark.parametrize("recording", [".ts"], indirect=True)
def test_a_forgotten_file_stays_out_when_it_has_grown(build, recording, rendered, corpus):
    path, whole = recording
    path.write_bytes(whole[: len(whole) * 6 // 10])
    build(corpus, path, rendered / "speaker_001.mp4")
    forget(corpus, path.name)
    path.write_bytes(whole)
    build(corpus, path)
    assert {row["source"] for row in rows(corpus)} == {"speaker_001.mp4"}


def test_a_recording_whose_header_was_rewritten_is_stored_once_but_another_take_is_new(
    build, rendered, corpus, tmp_path
):
    path = tmp_path / "camera.mkv"
    ffmpeg("-i", rendered / "speaker_000.mp4", "-t", 0.9, "-c", "copy", path)
    build(corpus, path)
    ffmpeg("-i", rendered / "speaker_000.mp4", "-c", "copy", path)
    build(corpus, path)
    assert starts(corpus) == pytest.approx([0, 0.28, 0.56, 0.84, 1.12])
    ffmpeg("-i", rendered / "speaker_000.mp4", "-i", rendered / "speaker_001.mp4", "-map", "0:v", "-map", "1:a", path)
    build(corpus, path)
    assert len(rows(corpus)) == 10


@pytest.mark.parametrize("recording", [".mkv"], indirect=True)
def test_a_forgotten_recording_stays_out_when_its_recorder_has_rewritten_its_header(build, recording, rendered, corpus):
    path, whole = recording
    path.write_bytes(whole[: len(whole) * 7 // 10])
    build(corpus, path, rendered / "speaker_001.mp4")
    forget(corpus, path.name)
    path.write_bytes(whole.replace(b"Lavf", b"Done", 1))
    build(corpus, path)
    assert {row["source"] for row in rows(corpus)} == {"speaker_001.mp4"}


@pytest.mark.parametrize("recording", [".ts"], indirect=True)
def test_a_piece_that_grows_to_fit_its_name_is_stored_once(build, recording, corpus, tmp_path):
    path, whole = recording[0].rename(tmp_path / "AAAAAAAAAAA_28.0_30.88.ts"), recording[1]
    build(tmp_path / "clean", path)
    for length in (len(whole) // 2, len(whole)):
        path.write_bytes(whole[:length])
        build(corpus, path)
    assert len({row["video_id"] for row in rows(corpus)}) == 2
    assert sorted(round(start % 28, 2) for start in starts(corpus)) == [
        round(s - 28, 2) for s in starts(tmp_path / "clean")
    ]
