import shutil

import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies import appearance, signatures
from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.corpus.snapshot import open_corpus
from tests.copies.footage import SCENES, compressed, footage
from tests.made_corpora import commit_version, commit_without, video_rows

STORED = [
    ("train", footage("first", SCENES[0])),
    ("train", footage("another", SCENES[1])),
    ("test", footage("dubbed", SCENES[0], 0.05, voice=SCENES[5])),
]
COPY = footage("copy", SCENES[0], 0.13, compressed)


@pytest.fixture
def corpus(tmp_path):
    return commit_version(tmp_path / "corpus", STORED)


@pytest.fixture
def decoded(monkeypatch):
    """The JPEGs that have been made into thumbnails."""
    seen = []
    monkeypatch.setattr(signatures, "thumbnail_of", lambda jpeg: seen.append(jpeg) or appearance.thumbnail_of(jpeg))
    return seen


def cache_files(tmp_path):
    return sorted(tmp_path.glob("corpus/work/signatures/*"))


def answers(index):
    return [
        (one, index.shares_audio(one.video_id, [COPY])) for one in index.look_alikes([COPY[:2], COPY[2:2], COPY[2:]])
    ]


def test_a_copy_finds_its_look_alikes_best_first_and_shares_sound_with_its_original(corpus):
    found = answers(FootageIndex(corpus))
    assert {(one.video_id, one.split, same) for one, same in found} == {
        ("first", "train", True),
        ("dubbed", "test", False),
    }
    assert found[0][0].similarity >= found[1][0].similarity


def test_the_videos_of_the_query_are_left_out(corpus):
    assert [one.video_id for one in FootageIndex(corpus).look_alikes([COPY, STORED[2][1]])] == ["first"]


def test_no_rows_and_an_unknown_video_match_nothing(corpus):
    index = FootageIndex(corpus)
    assert index.look_alikes([]) == index.look_alikes([COPY[:0]]) == []
    assert not index.shares_audio("first", [COPY[:0]])
    assert not index.shares_audio("unknown", [COPY])


def test_answers_are_the_same_before_a_commit_after_it_and_on_resuming(corpus, tmp_path):
    index = FootageIndex(commit_version(tmp_path / "other", []))
    for split, rows in reversed(STORED):
        index.add(rows[3:], split)
        index.add(rows[:3], split)
    expected = answers(FootageIndex(corpus))
    assert answers(index) == expected
    index.committed(later := commit_version(tmp_path / "other", STORED, name="v2"))
    assert answers(index) == answers(FootageIndex(later)) == expected


def test_a_commit_that_removes_a_video_takes_it_out_of_the_answers(corpus, tmp_path):
    index = FootageIndex(corpus)
    answers(index)
    index.committed(commit_without(tmp_path / "corpus", video_id="first"))
    assert [one.video_id for one in index.look_alikes([COPY])] == ["dubbed"]


def test_other_versions_and_set_aside_chunks_count_and_none_is_decoded_twice(corpus, tmp_path, decoded):
    later = commit_version(tmp_path / "corpus", STORED[1:2], set_aside=STORED[2:], name="v2")
    assert answers(FootageIndex(later)) == answers(FootageIndex(corpus))
    shutil.rmtree(tmp_path / "corpus/work/signatures")
    decoded.clear()
    FootageIndex(commit_version(tmp_path / "corpus", STORED[::-1], name="v3")).look_alikes([])
    assert len(decoded) == 18


def test_nothing_is_read_or_written_before_the_first_use(corpus, tmp_path, decoded):
    FootageIndex(corpus).committed(corpus)
    assert not decoded and not cache_files(tmp_path)


def test_a_later_build_decodes_no_stored_picture(tmp_path, decoded):
    index = FootageIndex(commit_version(tmp_path / "corpus", []))
    for split, rows in STORED:
        index.add(rows, split)
    index.committed(corpus := commit_version(tmp_path / "corpus", STORED, name="v2"))
    FootageIndex(corpus).look_alikes([])
    assert len(decoded) == 18
    assert {path.name.split(".")[0] for path in cache_files(tmp_path)} == {
        shard.sha256 for shard in corpus.manifest.version.shards
    }


@pytest.mark.parametrize("error", ["missing", "empty", "truncated", "flipped", "swapped", "revision"])
def test_a_bad_cache_file_is_made_again(corpus, tmp_path, error, decoded, monkeypatch):
    expected = answers(FootageIndex(corpus))
    path, other = cache_files(tmp_path)
    data = path.read_bytes()
    if error == "missing":
        path.unlink()
    elif error == "revision":
        monkeypatch.setattr(appearance, "REVISION", appearance.REVISION + 1)
    else:
        flipped = data[:-900] + bytes([data[-900] ^ 1]) + data[-899:]
        path.write_bytes(
            {"empty": b"", "truncated": data[:999], "flipped": flipped, "swapped": other.read_bytes()}[error]
        )
    for decodes in (True, False):
        decoded.clear()
        index = FootageIndex(corpus)
        index.look_alikes([])
        assert bool(decoded) == decodes
        assert answers(index) == expected


def test_a_cache_that_cannot_be_written_does_not_stop_the_search(corpus, tmp_path):
    shutil.rmtree(tmp_path / "corpus/work/signatures", ignore_errors=True)
    (tmp_path / "corpus/work/signatures").touch()
    assert len(answers(FootageIndex(corpus))) == 2


def test_a_damaged_picture_names_its_shard(tmp_path):
    commit_version(tmp_path, [("train", video_rows("bad", 1, jpegs=[b"no picture"]))])
    with pytest.raises(UserError, match=r"train.* holds a damaged picture"):
        FootageIndex(open_corpus(tmp_path)).look_alikes([COPY])
