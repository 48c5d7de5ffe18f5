import pickle
import random
import socket

import pytest

from avgaze.flows.cluster import lending
from avgaze.flows.cluster.lending import LINK_LOST, Lender, run_packed
from avgaze.pipeline.sources.clips import ClipError, Footage
from avgaze.pipeline.stages.extract import probe_job
from avgaze.pipeline.video.container import probe
from avgaze.pipeline.video.windows import read_windows
from tests.corpora import ffmpeg


@pytest.fixture
def lender():
    with Lender("127.0.0.1") as lender:
        yield lender


def lent(lender, function, job, heartbeat=lambda: None):
    with lender.pack(function, job) as (packed, _):
        return pickle.loads(run_packed(packed, None, heartbeat))


def noisy_video(path, seconds):
    frame, audio = "testsrc2=s=96x64,noise=alls=60:allf=t", "anoisesrc=r=44100:seed=1"
    ffmpeg("-f", "lavfi", "-i", frame, "-f", "lavfi", "-i", audio, "-t", seconds, "-g", 25, "-q:v", 2, path)
    return path


def decode(job, labelers, heartbeat):
    windows = read_windows(*job, heartbeat)
    return [(w.audio.tobytes(), [p and (p.seconds, p.thumbnail.tobytes()) for p in w.frames]) for w in windows]


def read_at(job, labelers, heartbeat):
    path, places = job
    with path.open("rb") as file:
        return [(file.seek(offset, whence), file.read(count)) for offset, whence, count in places]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "mpg", "flv"])
def test_a_lent_video_decodes_as_the_file_does(lender, tmp_path, suffix):
    path = noisy_video(tmp_path / f"video.{suffix}", 6)
    info = probe(path)
    assert lent(lender, probe_job, path) == info
    job = Footage(path, "video"), info, range(12, 20)
    assert lent(lender, decode, job) == decode(job, None, lambda: None)


def test_reads_anywhere_give_the_files_bytes(lender, tmp_path):
    rng, size = random.Random(0), 2 * lending.BLOCK_BYTES + 77
    (path := tmp_path / "bytes").write_bytes(rng.randbytes(size))
    places = [(rng.randrange(size + 9), 0, rng.choice([1, 9000, size])) for _ in range(30)] + [(-5, 2, 9), (-9, 1, 3)]
    assert lent(lender, read_at, (path, places)) == read_at((path, places), None, None)


def test_a_piece_pulls_only_its_part_of_the_file(lender, tmp_path, monkeypatch):
    path, pulled, fetch = noisy_video(tmp_path / "long.mkv", 60), [], lending.BorrowedFile._fetch
    monkeypatch.setattr(lending, "BLOCK_BYTES", path.stat().st_size // 100)
    monkeypatch.setattr(
        lending.BorrowedFile, "_fetch", lambda file, number: pulled.append(number) or fetch(file, number)
    )
    lent(lender, decode, (Footage(path, "video"), probe(path), range(100, 120)))
    assert 9 <= len(pulled) == len(set(pulled)) < 30


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("blocks_served", [0, 1, 4, 9])
def test_a_broken_link_is_never_taken_for_a_short_video(lender, tmp_path, monkeypatch, blocks_served):
    path = noisy_video(tmp_path / "video.ts", 4)
    monkeypatch.setattr(lending, "BLOCK_BYTES", path.stat().st_size // 12)
    links, connect = iter(range(blocks_served)), socket.create_connection

    def failing(*args):
        if next(links, None) is None:
            raise ConnectionRefusedError
        return connect(*args)

    monkeypatch.setattr(socket, "create_connection", failing)
    with pytest.raises(ClipError) as caught:
        lent(lender, probe_job, path)
    assert caught.value.outcome == LINK_LOST


def test_a_file_is_given_only_for_the_token_of_a_running_job(lender, tmp_path):
    (path := tmp_path / "private").write_bytes(b"private")
    with lender.pack(read_at, (path, [(0, 0, 7)])) as (packed, _):
        assert str(tmp_path).encode() not in packed
        with pytest.raises(ClipError):
            run_packed(packed.replace(next(iter(lender.lent)), bytes(32)), None, lambda: None)
        assert pickle.loads(run_packed(packed, None, lambda: None)) == [(0, b"private")]
    with pytest.raises(ClipError):
        run_packed(packed, None, lambda: None)


@pytest.mark.parametrize("content", [None, b"", b"no video at all" * 99])
def test_a_bad_file_has_the_outcome_that_it_has_locally(lender, tmp_path, content):
    path = tmp_path / "bad.mp4"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ClipError) as here:
        probe(path)
    with pytest.raises(ClipError) as there:
        lent(lender, probe_job, path)
    assert there.value.args == here.value.args
