import random

import pytest

from avgaze.pipeline.execution.ray import files
from avgaze.pipeline.execution.ray.files import PackedJob, unpack
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg


def remote(job):
    """The job as a node sees it."""
    packed = PackedJob(job)
    return unpack(packed.data, packed.read)


def noisy_video(path, seconds):
    frame, audio = "testsrc2=s=96x64,noise=alls=60:allf=t", "anoisesrc=r=44100:seed=1"
    ffmpeg("-f", "lavfi", "-i", frame, "-f", "lavfi", "-i", audio, "-t", seconds, "-g", 25, "-q:v", 2, path)
    return path


def decode(*job):
    windows = read_windows(*job, lambda: None)
    return [(w.audio.tobytes(), [p and (p.seconds, p.thumbnail.tobytes()) for p in w.frames]) for w in windows]


def read_at(path, places):
    with path.open("rb") as file:
        return [(file.seek(offset, whence), file.read(count)) for offset, whence, count in places]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "mpg", "flv"])
def test_a_remote_video_decodes_as_the_file_does(tmp_path, suffix):
    path = noisy_video(tmp_path / f"video.{suffix}", 6)
    info = probe(path)
    assert probe(remote(path)) == info
    job = Footage(path, "video"), info, range(12, 20)
    assert decode(*remote(job)) == decode(*job)


def test_reads_anywhere_give_the_files_bytes(tmp_path):
    rng, size = random.Random(0), 2 * files.BLOCK_BYTES + 77
    (path := tmp_path / "bytes").write_bytes(rng.randbytes(size))
    places = [(rng.randrange(size + 9), 0, rng.choice([1, 9000, size])) for _ in range(30)] + [(-5, 2, 9), (-9, 1, 3)]
    assert read_at(remote(path), places) == read_at(path, places)


def test_a_piece_pulls_only_its_part_of_the_file(tmp_path, monkeypatch):
    path, pulled = noisy_video(tmp_path / "long.mkv", 60), []
    monkeypatch.setattr(files, "BLOCK_BYTES", path.stat().st_size // 100)
    packed = PackedJob((Footage(path, "video"), probe(path), range(100, 120)))
    decode(*unpack(packed.data, lambda file, block: pulled.append(block) or packed.read(file, block)))
    assert 9 <= len(pulled) == len(set(pulled)) < 30


def test_a_node_can_name_no_file_but_those_of_its_job(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    packed = PackedJob([tmp_path / "a", tmp_path / "b", tmp_path / "a"])
    assert str(tmp_path).encode() not in packed.data
    assert [file.open().read() for file in unpack(packed.data, packed.read)] == [b"a", b"b", b"a"]
    with pytest.raises(IndexError):
        packed.read(2, 0)


@pytest.mark.parametrize("content", [None, b"", b"no video at all" * 99])
def test_a_bad_file_has_the_outcome_that_it_has_locally(tmp_path, content):
    path = tmp_path / "bad.mp4"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ClipError) as here:
        probe(path)
    with pytest.raises(ClipError) as there:
        probe(remote(path))
    assert there.value.args == here.value.args
