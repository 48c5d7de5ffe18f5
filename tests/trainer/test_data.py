import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import gaze_angles_deg, head_angles_deg, rotation_from_head_angles
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.crops import decode_jpeg, encode_jpeg
from avgaze.pipeline.filterbank import log_filterbank
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.data import order
from avgaze.trainer.data.frames import decode_frames
from avgaze.trainer.data.index import pose_weights, read_index
from avgaze.trainer.data.loading import Batches
from avgaze.trainer.data.order import SamplerConfig, plan_epoch
from tests.trainer.corpora import labels, rendered, write_corpus

SMALL = Architecture(variant="audio-visual", frames=1, input_px=32)


def places_of(group_sizes, groups_per_shard=3):
    return np.array(
        [(*divmod(at, groups_per_shard), row) for at, size in enumerate(group_sizes) for row in range(size)]
    )


def batches_of(corpus, sampler, architecture=SMALL):
    return Batches(corpus, "train", read_index(corpus, "train"), architecture, sampler)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    group_sizes=st.lists(st.integers(1, 40), min_size=16, max_size=60),
    batch_size=st.integers(4, 300),
    ranks=st.integers(1, 8),
    lanes=st.integers(1, 9),
    seed=st.none() | st.integers(0, 9),
)
def test_each_row_comes_once_and_ranks_keep_step(group_sizes, batch_size, ranks, lanes, seed):
    places, sampler = places_of(group_sizes), SamplerConfig(batch_size, ranks, lanes, seed)
    plans = [plan_epoch(places, sampler, 3, rank) for rank in range(ranks)]
    steps = [step for plan in plans for step in plan]
    assert sorted(np.concatenate([step.rows for step in steps])) == list(range(len(places)))
    assert {len(plan) for plan in plans} == {sampler.steps_per_epoch(len(places))}
    assert all(2 <= len(step.rows) <= batch_size for step in steps)


def test_the_order_mixes_shards_and_hangs_on_seed_and_epoch():
    places, sampler = places_of([32] * 400), SamplerConfig(32, seed=0)
    first = plan_epoch(places, sampler, 0, 0)[0].rows
    assert len(set(places[first, 0])) > 12
    assert (first == plan_epoch(places, sampler, 0, 0)[0].rows).all()
    for other in (plan_epoch(places, sampler, 1, 0), plan_epoch(places, replace(sampler, seed=1), 0, 0)):
        assert len(set(first) & set(other[0].rows)) < 5


@pytest.mark.parametrize("groups", [100, 2000])
def test_a_lane_holds_as_few_row_groups_in_any_corpus_and_reads_each_about_once(groups):
    steps = plan_epoch(places_of([30] * groups), SamplerConfig(32, lanes=3, seed=0), 0, 0)
    assert max(len(step.window) for step in steps) <= order.WINDOW_ROWS // 30 + 2
    assert sum(map(len, {step.window for step in steps})) < 1.1 * groups


def test_row_groups_are_let_go(small, monkeypatch):
    monkeypatch.setattr(order, "WINDOW_ROWS", 8)
    batches = batches_of(small, SamplerConfig(4, seed=0))
    held = [len(batches._loader.dataset.held[0]) for _ in batches.epoch()]
    assert max(held) <= 4 < len(np.unique(batches.index.places[:, :2], axis=0))


def test_rows_that_a_filter_left_out_are_neither_held_nor_given(small):
    index = read_index(small, "train")
    kept = np.flatnonzero(trusted := index.confidence > 0.75)
    batches = Batches(small, "train", index.where(trusted), SMALL, SamplerConfig(16, seed=0))
    [batch], rows = batches.epoch(), rendered(range(6))
    assert sum(map(len, batches._loader.dataset.held[0].values())) == len(batch.rows) == 10
    for row, fbank in zip(kept[batch.rows.numpy()], batch.fbank.numpy(), strict=True):
        assert (fbank == log_filterbank(rows[row][0].audio)).all()


def test_pictures_sound_and_labels_of_a_row_stay_together(small):
    rows = rendered(range(6))
    for batch in batches_of(small, SamplerConfig(8, lanes=2, seed=4)).epoch():
        for row, frames, fbank, head_pose, gaze in zip(*(part.numpy() for part in batch), strict=True):
            chunk, truth = rows[row]
            assert (frames == decode_frames([chunk.jpegs[3:4]], 256, 32)[0]).all()
            assert (fbank == log_filterbank(chunk.audio)).all()
            assert np.r_[head_pose, gaze] == pytest.approx(np.r_[truth.head_pose[3], truth.gaze[3]], abs=1e-6)


@pytest.mark.parametrize("frames", [1, 3, 5, 7])
def test_frames_and_labels_are_centred_on_the_fourth(tmp_path, frames):
    chunk, truth = rendered([0])[0]
    jpegs = tuple(encode_jpeg(np.full((256, 256, 3), 30 * number, np.uint8)) for number in range(7))
    numbered = replace(truth, head_pose=np.arange(7)[:, None] * np.full(6, 0.01))
    corpus = write_corpus(tmp_path, train=[(replace(chunk, jpegs=jpegs), numbered)])
    [batch] = batches_of(corpus, SamplerConfig(4), SMALL.model_copy(update={"frames": frames})).epoch()
    assert (batch.frames[0, :, 0, 0, 0] / 30).round().tolist() == list(range(3 - frames // 2, 4 + frames // 2))
    assert batch.head_pose[0].tolist() == pytest.approx([0.03] * 6)


def test_mirroring_flips_the_labels_with_the_picture(tmp_path):
    frame = np.zeros((256, 256, 3), np.uint8)
    frame[:, :128] = 255
    chunk = replace(rendered([0])[0][0], jpegs=(encode_jpeg(frame),) * 7)
    truth = labels(np.r_[rotation_from_head_angles([10, 30, 5]), 0.2, 0.1, 5], [-0.48, -0.6, -0.64])
    batches = batches_of(write_corpus(tmp_path, train=[(chunk, truth)] * 16), SamplerConfig(16, seed=0, mirror=True))
    for epoch in range(2):  # the second would show labels that the first had flipped in place
        [batch] = batches.epoch(epoch)
        signs = np.where(batch.frames[:, 0, 0, 0, 0] > 128, 1, -1)
        assert set(signs) == {1, -1}
        for sign, head_pose, gaze in zip(signs, batch.head_pose.numpy(), batch.gaze.numpy(), strict=True):
            assert head_angles_deg(head_pose) == pytest.approx([10, 30 * sign, 5 * sign], abs=1e-3)
            assert head_pose[3:] == pytest.approx([0.2 * sign, 0.1, 5])
            assert gaze_angles_deg(gaze) == pytest.approx([36.87, 36.87 * sign], abs=0.01)


@pytest.mark.parametrize("side_px", [32, 48, 64, 112, 224, 256])
def test_quick_decoding_gives_the_same_rgb_picture(side_px):
    jpeg = rendered([1])[0][0].jpegs[0]
    plain = cv2.resize(decode_jpeg(jpeg), (side_px, side_px), interpolation=cv2.INTER_AREA)
    assert abs(decode_frames([[jpeg]], 256, side_px)[0, 0].transpose(1, 2, 0) - plain.astype(float)).mean() < 2


def test_rare_poses_weigh_more_up_to_a_limit():
    yaws = [0] * 400 + [30] * 50 + [-30] * 50 + [75]
    weights = pose_weights(rotation_from_head_angles([[0, yaw, 0] for yaw in yaws]))
    assert weights.mean() == pytest.approx(1)
    assert weights[[400, 450, 500]] / weights[0] == pytest.approx([2, 2, 10])


def test_a_shard_that_vanishes_or_holds_a_bad_picture_is_named(small, tmp_path):
    corpus = open_corpus(shutil.copytree(small.root.path, tmp_path / "copy"))
    batches = batches_of(corpus, SamplerConfig(8))
    (corpus.root / corpus.manifest.version.shards[1].path).unlink()
    with pytest.raises(UserError, match=r"1-20\.parquet of manifest 1 is missing"):
        list(batches.epoch())
    chunk, truth = rendered([0])[0]
    damaged = write_corpus(tmp_path / "bad", train=[(replace(chunk, jpegs=(b"no",) * 7), truth)])
    with pytest.raises(UserError, match="damaged frame"):
        list(batches_of(damaged, SamplerConfig(8)).epoch())
