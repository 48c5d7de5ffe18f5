"""Which passes the paper's teachers make for a chunk, and how chunks reach them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from avgaze.labelers.labelling import find_landmarks, locate_in_mirror
from avgaze.pipeline.chunk import PAPER_SHAPE, Chunk
from avgaze.pipeline.corpus.columns import labels_of, to_table
from avgaze.pipeline.crops import encode_jpeg
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.stages.dropped import DroppedWindows
from avgaze.pipeline.stages.label import GPU_BATCH_CHUNKS, LABELLING_ROLES, Extracted, label_again, label_if_stable
from avgaze.pipeline.stages.label_batches import LabelBatcher
from tests.portraits import embedded
from tests.teachers.portrait import portrait
from tests.teachers.stand_ins import take_passes, with_stand_ins


def chunk_of(crops):
    audio = np.zeros(PAPER_SHAPE.samples, np.int16)
    return Chunk("a-0", "a", "a.mp4", 0, (0, 0, 256, 256), 0, tuple(map(encode_jpeg, crops)), audio, 1)


def sliding(step_px):
    return chunk_of(np.roll(portrait()[0], round(step_px * frame), 1) for frame in range(-3, 4))


def labelled(labelers, *chunks):
    return label_if_stable(labelers, chunks, 0.1, PAPER_SHAPE)


@pytest.fixture
def unpadded():
    return with_stand_ins(dict.fromkeys(LABELLING_ROLES, 1))


def test_a_kept_chunk_takes_one_pass_a_frame_and_a_mirror_image_that_fan_never_sees(unpadded):
    [labels] = labelled(unpadded, sliding(0.5))
    assert labels.gaze_measured.all()
    assert min(labels.confidence, labels.gaze_confidence) > 0.2
    assert take_passes(unpadded) == {"landmarks": 7, "head_pose": 8, "gaze": 8}


def test_an_unstable_window_takes_only_head_pose(unpadded):
    [pose_std] = labelled(unpadded, sliding(6))
    assert pose_std > 0.1
    assert take_passes(unpadded) == {"landmarks": 0, "head_pose": 7, "gaze": 0}


def test_fan_looks_for_a_face_that_the_guide_lost(unpadded):
    def lose(images, regions):
        return [replace(face, points_px=face.points_px + 500, presence=0) for face in locate(images, regions)]

    locate = unpadded.guide.locate
    [[face]] = find_landmarks(replace(unpadded, guide=SimpleNamespace(locate=lose)), [[portrait()[0]]])
    assert face.found
    assert abs(face.points_px[:, :2] - portrait()[1].points_px[:68, :2]).mean() < 1.5


def test_reflected_landmarks_are_those_of_the_mirror_image(unpadded):
    crop, face, _ = portrait()
    reflected, located = (locate_in_mirror(labelers, [crop], [face])[1][0] for labelers in (unpadded, embedded()))
    assert_allclose(reflected.points_px[17:, :2], located.points_px[17:68, :2], atol=4)
    assert_allclose(reflected.points_px[:17, :2], located.points_px[:17, :2], atol=8)


@pytest.mark.parametrize("roles", [LABELLING_ROLES[first:] for first in range(3)])
def test_a_relabel_among_other_chunks_gives_the_builds_numbers(roles):
    labelers, chunks = with_stand_ins(dict.fromkeys(LABELLING_ROLES, 4)), [sliding(6), sliding(0.5)]
    built = to_table(chunks[1:], labelled(labelers, chunks[1]))
    jpegs, boxes = [one.jpegs for one in chunks], [one.crop_box for one in chunks]
    again = label_again(labelers, jpegs, boxes, labels_of(built) * 2, roles)
    assert str(to_table(chunks[1:], again[1:]).to_pylist()) == str(built.to_pylist())  # depth is NaN


def test_while_the_gpu_has_a_job_only_full_ones_go_to_its_other_processes():
    sent, finish, chunk = SimpleQueue(), threading.Event(), sliding(0)

    def run_labelers(_, pieces):
        sent.put([len(piece.chunks) for piece in pieces])
        assert finish.wait(60)
        return [len(piece.chunks) for piece in pieces]

    executor = SimpleNamespace(label_devices=["cuda:0"] * 3, processes_per_device=3, run_labelers=run_labelers)
    batcher, half = LabelBatcher(executor, Monitor()), GPU_BATCH_CHUNKS // 2
    with ThreadPoolExecutor(4) as threads:
        results = []

        def hand_over(*counts):
            results.extend(threads.submit(batcher.label, Extracted([chunk] * n, DroppedWindows(), 0.1)) for n in counts)

        hand_over(2)
        assert sent.get(timeout=60) == [2]
        hand_over(half, half)
        assert sent.get(timeout=60) == [half, half]
        hand_over(5)
        finish.set()
        assert [result.result(60) for result in results] == [2, half, half, 5]
