"""A corpus whose chunks are not the paper's."""

import json

import av
import cv2
import numpy as np
import pyarrow.csv
import pytest
import torch

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import ChunkShape
from avgaze.pipeline.crops import decode_jpeg, encode_jpeg
from avgaze.pipeline.rendering import Scene, render_clip
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.checkpoint import load_checkpoint, read_contents
from avgaze.trainer.data.frames import decode_frames
from avgaze.trainer.evaluation.ablations import ablations_for
from avgaze.trainer.evaluation.agreement import measure_agreement
from avgaze.trainer.model import AVGaze
from avgaze.trainer.prediction import inference
from avgaze.trainer.training.fitting import train
from tests.trainer.corpora import BY_EAR, TINY, changed, rendered, reshaped, write_corpus
from tests.trainer.layouts import make_gaze360

SHAPE = ChunkShape(11, 160)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    splits = {"train": rendered([0])[:4], "validation": rendered([6])[:2], "test": rendered([7])[:3]}
    corpus = write_corpus(folder / "c", shape=SHAPE, **{name: reshaped(rows, SHAPE) for name, rows in splits.items()})
    return train(corpus, changed(TINY, frames=None), folder / "run", "cpu")


def test_a_run_takes_all_frames_and_records_the_shape_in_a_format_that_old_readers_refuse(run):
    checkpoint = load_checkpoint(run)
    assert checkpoint.model.architecture == Architecture(variant="audio-visual", frames=11, input_px=32, shape=SHAPE)
    assert (checkpoint.origin.shape, read_contents(checkpoint.path)["avgaze"]["format"]) == (SHAPE, 2)


def test_it_is_evaluated_on_its_corpus_and_on_a_benchmark(run, avgaze, tmp_path):
    make_gaze360(tmp_path, people=2)
    gaze, _, gaze360 = json.loads(avgaze("evaluate", run, run.parent / "c", "--gaze360", tmp_path, "--json")[1])
    assert gaze["figures"][0]["samples"] == 3
    assert {figure["labels"]["input"] for figure in gaze360["figures"]} == {"static", "temporal"}


def test_prediction_cuts_chunks_as_the_corpus_did(run, avgaze, tmp_path, monkeypatch):
    def noting(clips, *sizes_px):
        cut.extend((len(clip), len(decode_jpeg(clip[0]))) for clip in clips)
        return decode_frames(clips, *sizes_px)

    cut, video = [], render_clip(Scene("hopper", 1.0, (320, 240), face_px=70), tmp_path / "a.mp4")
    monkeypatch.setattr(inference, "decode_frames", noting)
    avgaze("predict", run, video, "--out", tmp_path / "a.csv", "--arrows", tmp_path / "arrows.mp4")
    assert pyarrow.csv.read_csv(tmp_path / "a.csv")["seconds"].to_pylist() == [0.2, 0.64]
    assert cut == [(11, 160)] * 2
    with av.open(tmp_path / "arrows.mp4") as drawn:
        assert [frame.time for frame in drawn.decode(video=0)] == pytest.approx(np.arange(22) / 25)


def test_chunks_that_do_not_fit_the_model_are_refused(run, small, tmp_path):
    with pytest.raises(UserError, match="--chunk-frames 11"):
        measure_agreement(load_checkpoint(run), small)
    with pytest.raises(UserError, match="--frames 9 is more than the 7"):
        train(small, changed(BY_EAR, frames=9), tmp_path, "cpu")


@pytest.mark.parametrize(("crop_px", "side_px"), [(128, 224), (130, 32), (255, 64), (320, 112), (512, 32)])
def test_the_model_resizes_a_whole_crop_as_training_did(small_backbone, crop_px, side_px):
    jpeg = encode_jpeg(cv2.resize(decode_jpeg(rendered([1])[0][0].jpegs[0]), (crop_px, crop_px)))
    model, seen = AVGaze(Architecture(variant="static", frames=1, input_px=side_px)).eval(), []
    model.backbone = torch.nn.Identity()
    model.backbone.register_forward_hook(lambda _, __, pixels: seen.append(pixels) or torch.zeros(1, 512))
    for size_px in (side_px, crop_px):
        model(torch.from_numpy(decode_frames([[jpeg]], crop_px, size_px)))
    assert (seen[0] - seen[1]).abs().mean() * model.pixel_std.mean() < 1.5  # grey levels


@pytest.mark.parametrize(("frames", "counts"), [(3, [1, 3]), (7, [1, 3, 5, 7]), (25, [1, 3, 5, 7, 25])])
def test_the_ablations_go_up_to_the_whole_chunk(frames, counts):
    assert [each["frames"] for each in ablations_for(frames).values() if each["frames"]] == counts
