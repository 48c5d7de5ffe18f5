"""Which pieces of a clip are run, against a made-up clip whose good windows are known."""

import numpy as np
import pytest

from avgaze.pipeline.extract.voice_tally import VoiceTally
from avgaze.pipeline.sources.clips import Segment
from avgaze.pipeline.stages.pieces import PieceResult, fill_quota, follow_listed, take_whole_pieces


class MadeClip:
    def __init__(self, good, failure=None):
        self.good, self.failure, self.taken, self.windows_read = np.asarray(good), failure, {}, 0

    def run(self, pieces):
        results = []
        for piece in pieces:
            self.windows_read += len(piece.windows)
            stable = 0 if self.failure else int(self.good[piece.windows].sum())
            self.taken[piece.windows] = chunks = min(stable, piece.wanted or stable)
            results.append(PieceResult(chunks, stable - chunks, piece.listed, self.failure))
        return results

    @property
    def chunks(self):
        return sum(self.taken.values())


@pytest.mark.parametrize("seed", range(200))
def test_a_quota_is_met_whenever_the_clip_allows_and_no_window_is_in_two_pieces(seed):
    random = np.random.default_rng(seed)
    count, quota = random.integers(1, 1500), random.choice([1, 3, 10, 53, 200])
    start, length = random.integers(0, count), random.choice([10, 100, 3000])
    good = (random.random(count) < random.choice([0.05, 0.5, 1])) & (abs(np.arange(count) - start) < length)
    fill_quota((clip := MadeClip(good)).run, range(count), np.arange(0, count * 0.28, random.uniform(1, 12)), quota)
    assert clip.chunks >= min(quota, good.sum()) and clip.windows_read <= 2 * count
    read = [window for windows in clip.taken for window in windows]
    assert len(read) == len(set(read)) and max(map(len, clip.taken)) <= 200


def test_ten_chunks_of_an_hour_come_from_three_stretches_that_start_at_keyframes():
    fill_quota((clip := MadeClip(np.ones(12_857))).run, range(12_857), np.arange(0, 3600, 5), 10)
    assert sorted(clip.taken.values()) == [3, 3, 4] and clip.windows_read <= 54
    assert [round(windows.start * 0.28 / 600) for windows in clip.taken] == [1, 3, 5]
    assert all(0.04 <= windows.start * 0.28 % 5 <= 0.33 for windows in clip.taken)


def test_a_small_target_reads_three_pieces_and_none_reads_all():
    take_whole_pieces((some := MadeClip(np.ones(12_000))).run, range(12_000), 100)
    take_whole_pieces((whole := MadeClip(np.ones(12_000))).run, range(12_000), None)
    assert (some.windows_read, whole.windows_read) == (600, 12_000) and some.taken.keys() < whole.taken.keys()


def test_a_long_listed_segment_is_read_in_short_pieces_and_only_until_its_quota_is_met():
    listed = Segment("video", 0, 600, (0.5, 0.5), 1)
    assert follow_listed((clip := MadeClip(np.arange(2142) % 10 == 0)).run, range(2142), listed, 10)
    assert clip.chunks == 10 and len(clip.taken) == 2 and clip.windows_read <= 108


def test_a_clip_whose_pieces_fail_is_given_up():
    fill_quota((clip := MadeClip(np.ones(5000), "hung")).run, range(5000), [], 10)
    assert len(clip.taken) == 3


def test_chunks_that_fit_by_luck_do_not_meet_the_quota_of_a_dubbed_video():
    asked = []

    def run(pieces):
        asked.extend(pieces)
        return [PieceResult(4, voices=VoiceTally(own=4, foreign=11), unsure_chunks=4) for _ in pieces]

    fill_quota(run, range(300), [], 10)
    assert len(asked) == 20
