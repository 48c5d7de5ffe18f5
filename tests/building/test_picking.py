from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.pipeline.corpus.splits import split_of
from avgaze.pipeline.stages.picking import Candidate, Taken, pick, spread


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 500), st.integers(0, 40))
def test_spread_takes_distinct_items_at_even_steps(size, count):
    picks = spread(range(size), count)
    steps = [b - a for a, b in pairwise(picks)]
    assert len(set(picks)) == min(size, count)
    assert not steps or (max(steps) - min(steps) <= 1 and min(steps) >= size // count)


def chunk(window, x=100.0, pose=(3, 1)):
    return Candidate(f"{window}_{x}", window, (x, 100), 200, pose, "video")


def test_balance_fills_the_rarest_poses_first():
    offered = [chunk(n) for n in range(20)] + [chunk(20 + n, pose=(5, 1)) for n in range(3)] + [chunk(30, pose=(0, 1))]
    picks = pick(offered, 6, Counter({(3, 1): 100, (5, 1): 7}))
    assert Counter(one.pose_bin for one in picks) == {(0, 1): 1, (5, 1): 3, (3, 1): 2}


def test_a_repeat_is_the_same_face_at_the_same_time():
    taken = Taken([chunk(4)])
    assert [other in taken for other in (chunk(4, 110), chunk(4, 300), chunk(5))] == [True, False, False]


def test_splits_have_their_shares_and_train_moves_only_the_test_tenth():
    ids = [f"video{number}" for number in range(20_000)]
    shares = {name: count / len(ids) for name, count in Counter(map(split_of, ids)).items()}
    assert shares == pytest.approx({"train": 0.8, "validation": 0.1, "test": 0.1}, abs=0.01)
    assert all(split_of(one, "train") == split_of(one) for one in ids if split_of(one) != "test")
    assert {split_of(one, "train") for one in ids} == {"train", "validation"}
