import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from avgaze.pipeline.corpus.columns import schema_for
from avgaze.pipeline.corpus.files import describe
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.quality.verification import verify_corpus
from tests.corpora import build


@pytest.fixture(scope="module")
def audio(rendered, tmp_path_factory):
    build(corpus := tmp_path_factory.mktemp("sound"), rendered / "speaker_000.mp4")
    return corpus


@pytest.fixture
def copy(audio, corpus):
    return open_corpus(shutil.copytree(audio, corpus))


def test_a_flipped_byte_and_a_missing_file_are_found(copy, corpus):
    shard = corpus / copy.manifest.version.shards[0].path
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    (corpus / copy.manifest.ledger[0].path).unlink()
    assert [error.split(": ")[1] for error in verify_corpus(copy).errors] == ["missing", "its checksum is wrong"]


@pytest.mark.parametrize(
    "column, value, error",
    [
        ("gaze", [[0, 0, -2]] * 7, "gaze is not a unit vector"),
        ("pose_std", 0.09, "pose_std is not that of head_pose"),
        ("audio", list(range(4480)), "fbank is not that of audio"),
        ("frames", [{"bytes": b"no", "path": None}] * 7, "a frame is no whole JPEG"),
        ("start_seconds", 0.28, "repeats a chunk"),
    ],
)
def test_a_wrong_row_is_found_under_a_right_checksum(copy, corpus, column, value, error):
    shard = copy.manifest.version.shards[0]
    rows = pq.read_table(corpus / shard.path).to_pylist()
    rows[0][column] = value
    pq.write_table(pa.Table.from_pylist(rows, schema_for(7)), corpus / shard.path)
    written = describe(corpus, corpus / shard.path)
    shard.sha256, shard.size_bytes = written.sha256, written.size_bytes
    assert error in verify_corpus(copy).errors[0]
