import numpy as np
import pytest

from avgaze.pipeline.copies.search import MOST_MATCHES, REACH, TABLES, FrameSearch, Neighbours, ThumbnailStore, keys_of
from avgaze.pipeline.copies.signatures import Signatures


def random_keys(random, count):
    vectors = random.integers(-100, 100, (count, 72), np.int8)
    return vectors, keys_of(vectors, random.integers(2**64, size=count, dtype=np.uint64))


def videos_of(thumbnails, prefix):
    digests = np.random.default_rng(len(thumbnails)).integers(2**64, size=len(thumbnails), dtype=np.uint64)
    return Signatures(np.array([f"{prefix}{n}" for n in range(len(thumbnails))]), digests, thumbnails)


@pytest.mark.parametrize("count", [1, 30, 3000])
def test_neighbours_do_not_depend_on_the_order_or_the_batches_of_insertion(count):
    random = np.random.default_rng(0)
    keys, queries = random_keys(random, count)[1], random_keys(random, 50)[1]
    at_once, piecemeal = Neighbours(), Neighbours()
    at_once.add(keys, np.arange(count, dtype=np.int32))
    for rows in np.array_split(random.permutation(count).astype(np.int32), 97):
        piecemeal.add(keys[:, rows], rows)
    assert np.array_equal(at_once.near(queries), piecemeal.near(queries))


def test_a_query_meets_a_fixed_number_of_rows_and_its_near_copy_among_them():
    random = np.random.default_rng(0)
    vectors, keys = random_keys(random, 20_000)
    neighbours = Neighbours()
    neighbours.add(keys, np.arange(len(vectors), dtype=np.int32))
    copies = vectors[:200] + random.integers(-20, 21, (200, 72), np.int8)
    near = neighbours.near(keys_of(copies, np.zeros(200, np.uint64)))
    assert near.shape == (200, 2 * REACH * TABLES)
    assert (near == np.arange(200)[:, None]).any(axis=1).sum() >= 198


def test_thousands_of_one_picture_give_a_short_answer_that_leaves_out_no_split():
    frame = np.random.default_rng(0).integers(1, 256, (1, 24, 24), np.uint8)
    search = FrameSearch()
    search.add(videos_of(frame.repeat(5000, 0), "train"), "train")
    search.add(videos_of(frame, "test"), "test")
    matches = search.matches(frame.repeat(40, 0))
    assert {match.split for match in matches} == {"train", "test"}
    assert len(matches) <= MOST_MATCHES + 1


def test_thumbnails_come_back_from_memory_and_from_the_temporary_file(monkeypatch):
    monkeypatch.setattr("avgaze.pipeline.copies.search._MOST_BYTES_IN_MEMORY", 4000)
    thumbnails = np.random.default_rng(0).integers(256, size=(20, 24, 24), dtype=np.uint8)
    store = ThumbnailStore()
    for end in range(5, 21, 5):
        store.append(thumbnails[end - 5 : end])
        assert np.array_equal(store.take([end - 1, 0, 2]), thumbnails[[end - 1, 0, 2]])
