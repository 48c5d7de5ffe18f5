import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between, gaze_from_angles, rotation_from_head_angles
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.filterbank import log_filterbank
from avgaze.trainer import settings as trainer_settings
from avgaze.trainer.checkpoint import load_checkpoint
from avgaze.trainer.data.index import gaze_weights
from avgaze.trainer.training import callbacks
from avgaze.trainer.training.fitting import train
from avgaze.trainer.training.module import Training
from avgaze.trainer.training.run import read_metrics, run_name
from avgaze.trainer.training.splits import read_splits
from tests.trainer.corpora import BY_EAR, changed, labels, rendered, small_corpus, write_corpus

TWO_EPOCHS = changed(BY_EAR, epochs=2, frames=1)  # of six steps each

KILLED_IN_STEP_8 = f"""
import os, signal, sys
from pathlib import Path
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training import fitting
from avgaze.trainer.training import module
from avgaze.trainer.training import callbacks

callbacks.SAVE_EVERY_SECONDS = 0
module.Training.on_after_backward = lambda self: self.global_step == 8 and os.kill(os.getpid(), signal.SIGKILL)
settings = TrainSettings.model_validate_json({TWO_EPOCHS.model_dump_json()!r})
fitting.train(open_corpus(sys.argv[1]), settings, Path(sys.argv[2]), "cpu")
"""


@pytest.fixture(scope="module")
def unbroken(small, tmp_path_factory):
    return train(small, TWO_EPOCHS, tmp_path_factory.mktemp("unbroken"), "cpu")


def assert_same_run(run, other):
    ours, theirs = (load_checkpoint(folder / "last.ckpt").model.state_dict() for folder in (run, other))
    torch.testing.assert_close(ours, theirs)
    assert [row["epoch"] for row in read_metrics(run)] == [1, 2]
    assert read_metrics(run)[1]["validation_loss"] == pytest.approx(read_metrics(other)[1]["validation_loss"])


def stop_in_step(monkeypatch, step, how):
    monkeypatch.setattr(Training, "on_after_backward", lambda self: self.global_step == step and how())


def test_a_run_leaves_checkpoints_logs_and_curves(learnt):
    metrics, best = read_metrics(learnt), load_checkpoint(learnt)
    assert best.epochs == min(metrics, key=lambda row: row["validation_loss"])["epoch"]
    assert load_checkpoint(learnt / "last.ckpt").epochs == len(metrics) == best.origin.settings.epochs
    logged = EventAccumulator(str(learnt / "tensorboard")).Reload().Scalars("validation_gaze_deg")
    assert [event.value for event in logged] == pytest.approx([row["validation_gaze_deg"] for row in metrics])
    with Image.open(learnt / "curves.png") as curves:
        assert np.asarray(curves).std() > 10
    about = torch.load(learnt / "best.ckpt", weights_only=True)["avgaze"]
    named = [about[name] for name in ("format", "corpus", "version", "manifest")]
    assert named == [1, str(learnt.parent / "corpus"), "v1", 1]


def test_the_summary_says_whether_the_best_epoch_beats_the_controls(learnt, small, avgaze, tmp_path):
    best = min(read_metrics(learnt), key=lambda row: row["validation_loss"])
    summary = (learnt / "summary.txt").read_text("utf-8")
    assert f"Gaze: the model is ahead of the controls ({best['validation_gaze_deg']:.1f}° against" in summary
    idle = "--variant", "audio", "--frames", 1, "--epochs", 1, "--learning-rate", 1e-9, "--out", tmp_path
    lens = degrees_between([0, 0, -1], [truth.gaze[3] for _, truth in rendered([6])]).mean()
    for _ in ("trains", "has finished"):
        out = avgaze("train", small.root, *idle)[1]
        assert "Gaze: the model does not beat the controls" in out
        assert f"{lens:.1f}° for looking into the lens" in out


def test_a_forgotten_chunk_is_left_out_even_while_its_shard_still_holds_it(small):
    corpus = replace(small, manifest=small.manifest.model_copy(update={"forgotten": ["0-1", "6-0"]}))
    assert read_splits(corpus, BY_EAR).describe_losses() == "1 training and 1 validation chunks"


def test_a_selection_filters_both_splits_and_a_bad_one_leaves_nothing(small, tmp_path):
    splits = read_splits(small, changed(BY_EAR, where="confidence > 0.5 AND video_id <> 'video0'"))
    assert (len(splits.train), len(splits.validation)) == (17, 4)
    for changes, message in (
        ({"where": "video_id = 'video0'"}, "8 training and 0 validation.*OR split = 'validation'"),
        ({"where": "yaw > 3"}, "Cannot select rows"),
        ({"version": "v9"}, "no version 'v9'. The corpus has v1"),
    ):
        with pytest.raises(UserError, match=message):
            train(small, changed(BY_EAR, **changes), tmp_path / "run", "cpu")
    assert not list(tmp_path.iterdir())


def test_a_run_killed_within_an_epoch_ends_as_an_unbroken_one(small, unbroken, tmp_path, monkeypatch):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_STEP_8, small.root.path, tmp_path], timeout=600)
    assert killed.returncode == -signal.SIGKILL
    steps = []
    monkeypatch.setattr(Training, "on_after_backward", lambda self: steps.append(self.global_step))
    assert_same_run(train(small, TWO_EPOCHS, tmp_path, "cpu"), unbroken)
    assert steps == [8, 9, 10, 11]


def test_a_terminated_run_fails_and_resumes_on_its_own_manifest(unbroken, tmp_path, monkeypatch):
    corpus, run = small_corpus(tmp_path / "corpus"), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(UserError, match="stopped"):
        stop_in_step(patch, 7, lambda: signal.raise_signal(signal.SIGTERM))
        train(corpus, TWO_EPOCHS, run, "cpu")
    grown = write_corpus(tmp_path / "corpus", train=rendered(range(8)), validation=rendered([9]))
    assert_same_run(train(grown, TWO_EPOCHS, run, "cpu"), unbroken)
    assert load_checkpoint(run).origin.manifest == 1
    with pytest.raises(UserError, match="other data: manifest 1"):
        train(grown, TWO_EPOCHS, run, "cpu")


def test_a_run_of_the_first_release_resumes(small, unbroken, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="stopped"):
        stop_in_step(patch, 7, lambda: signal.raise_signal(signal.SIGTERM))
        train(small, TWO_EPOCHS, tmp_path, "cpu")
    record, last = json.loads((tmp_path / "run.json").read_text()), torch.load(tmp_path / "last.ckpt")
    for about in (record, last["avgaze"]):
        del about["shape"]
        for name in ("weight_by_gaze_confidence", "version", "where", "devices", "logger"):
            del about["settings"][name]
    del last["avgaze"]["architecture"]["shape"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    torch.save(last, tmp_path / "last.ckpt")
    assert all(name.startswith("model.") for name in last["state_dict"])
    assert_same_run(train(small, TWO_EPOCHS, tmp_path, "cpu"), unbroken)


def test_weighted_training_ignores_gaze_of_no_confidence(tmp_path, logged):
    def trained(name, doubtful_gaze, weighted):
        rows = rendered(range(2))
        for at, (chunk, one) in enumerate(rows):
            # They come in opposite pairs, so that the mean gaze, which the model starts from, is the same.
            doubtful = {"gaze": np.tile(doubtful_gaze, (7, 1)) * (-1) ** at, "gaze_confidence": 0.0}
            rows[at] = chunk, replace(one, **doubtful if at < 4 else {"gaze_confidence": 0.5 if at < 12 else np.nan})
        corpus = write_corpus(tmp_path / name, train=rows, validation=rendered([6]))
        settings = changed(TWO_EPOCHS, epochs=1, weight_by_gaze_confidence=weighted)
        return read_metrics(train(corpus, settings, tmp_path / f"{name}-run", "cpu"))[0]["validation_loss"]

    loss = trained("a", [0, 0, 1], weighted=True)
    assert loss == pytest.approx(trained("b", [1, 0, 0], weighted=True), rel=1e-4)
    assert loss != pytest.approx(trained("c", [0, 0, 1], weighted=False), rel=1e-3)
    assert sum("4 of 16 training chunks have no gaze_confidence" in line for line in logged) == 2


def test_gaze_weights_have_mean_1_and_null_weighs_1():
    assert gaze_weights(np.array([0, 0.2, 0.4, np.nan])).tolist() == pytest.approx([0, 1, 2, 1])
    assert gaze_weights(np.full(2, np.nan)).tolist() == [1, 1]


def test_a_run_that_is_moved_and_resumed_keeps_its_best_epoch(small, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="stopped"):
        stop_in_step(patch, 7, lambda: signal.raise_signal(signal.SIGTERM))
        train(small, TWO_EPOCHS, tmp_path / "run", "cpu")
    monkeypatch.setattr(Training, "on_validation_start", lambda self: self.model.mean_gaze.neg_())  # a worse epoch
    moved = train(small, TWO_EPOCHS, (tmp_path / "run").rename(tmp_path / "moved"), "cpu")
    assert (load_checkpoint(moved).epochs, load_checkpoint(moved / "last.ckpt").epochs) == (1, 2)


@pytest.mark.parametrize("on_terminal", [False, True])
def test_progress_within_an_epoch_is_a_bar_or_else_logged(small, tmp_path, monkeypatch, logged, capsys, on_terminal):
    monkeypatch.setattr(callbacks, "LOG_EVERY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    train(small, changed(TWO_EPOCHS, epochs=1), tmp_path, "cpu")
    steps = [] if on_terminal else [f"Step {step}/6 of epoch 1" for step in range(1, 7)] + ["Step 1/1 of validation"]
    assert [line.partition(":")[0] for line in logged[1:]] == [*steps, "Epoch 1/1"]
    out, err = capsys.readouterr()
    assert (out, "0/6" in err) == ("", on_terminal)


def test_another_seed_gives_another_run_beside_the_corpus(small, unbroken):
    run = train(small, changed(TWO_EPOCHS, train_seed=1), device="cpu")
    assert run.parent == Path(small.root.path).with_name("corpus-runs")
    assert read_metrics(run)[1]["validation_loss"] != pytest.approx(read_metrics(unbroken)[1]["validation_loss"])


def test_the_default_name_follows_the_data_and_the_settings(tmp_path):
    name = run_name(corpus := small_corpus(tmp_path), BY_EAR)
    assert run_name(corpus, changed(BY_EAR, loaders=3, version="v1", logger=["csv"])) == name
    assert run_name(corpus, changed(BY_EAR, frames=None)) == name
    assert run_name(corpus, changed(BY_EAR, where="true")) != name
    assert run_name(small_corpus(tmp_path), BY_EAR) == name
    assert run_name(corpus, changed(BY_EAR, epochs=2)) != name
    assert run_name(write_corpus(tmp_path, train=rendered([0]), validation=rendered([6])), BY_EAR) != name


def test_a_folder_is_never_taken_over(small, unbroken, tmp_path):
    written = (unbroken / "last.ckpt").stat().st_mtime_ns
    assert train(small, TWO_EPOCHS, unbroken, "cpu") == unbroken
    with pytest.raises(UserError, match="a run with epochs = 2"):
        train(small, changed(TWO_EPOCHS, epochs=3), unbroken, "cpu")
    assert (unbroken / "last.ckpt").stat().st_mtime_ns == written
    with pytest.raises(UserError, match="inside the corpus"):
        train(small, TWO_EPOCHS, Path(small.root.path, "run"), "cpu")
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another process"):
        train(small, TWO_EPOCHS, tmp_path, "cpu")
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(UserError, match="not a training run"):
        train(small, TWO_EPOCHS, tmp_path, "cpu")


@pytest.mark.parametrize(("mine", "out"), [(".lock", ""), ("run.json.part", ""), ("run.json", ""), ("run", "run")])
def test_a_users_file_with_the_name_of_a_runs_stays(small, tmp_path, mine, out):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(UserError, match=r"--out|not a folder"):
        train(small, TWO_EPOCHS, tmp_path / out, "cpu")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {mine: "mine"}


def test_a_moved_run_and_corpus_are_still_known(small, unbroken, tmp_path, logged):
    corpus = open_corpus(shutil.copytree(small.root.path, tmp_path / "corpus"))
    train(corpus, TWO_EPOCHS, shutil.copytree(unbroken, tmp_path / "run"), "cpu")
    assert logged == [f"{tmp_path / 'run'} has finished already."]


def test_a_corpus_with_no_validation_split_says_so_and_leaves_nothing(tmp_path):
    with pytest.raises(UserError, match=r"train split has 8 chunks and its validation split 0.*add more videos"):
        train(write_corpus(tmp_path / "corpus", train=rendered([0])), BY_EAR, device="cpu")
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_confidence_filters_the_training_rows_alone(small):
    splits = read_splits(small, changed(BY_EAR, min_confidence=0.5))
    assert (len(splits.train), len(splits.validation)) == (21, 8)
    with pytest.raises(UserError, match="leaves 0 of 45"):
        read_splits(small, changed(BY_EAR, min_confidence=0.99))


@pytest.mark.parametrize(
    ("changes", "yaw_deg"),
    [({}, -30), ({"supervision": "head-pose"}, 5.5), ({"supervision": "head-pose", "weight_by_pose": True}, 14.6)],
)
def test_what_the_gaze_is_fitted_to(tmp_path, changes, yaw_deg):
    """All chunks sound alike, so the best answer is the mean label. One head in ten is turned by 60°."""
    chunk, gaze = rendered([0])[0][0], gaze_from_angles([0, -30])
    rows = [(chunk, labels(np.r_[rotation_from_head_angles([0, yaw, 0]), 0, 0, 5], gaze)) for yaw in [0] * 9 + [60]]
    corpus = write_corpus(tmp_path / "corpus", shard_rows=400, group_rows=40, train=rows * 40, validation=rows)
    run = train(corpus, changed(BY_EAR, frames=1, batch_size=10, **changes), device="cpu")
    model = load_checkpoint(run).model
    answer = model.decode(model.fuse(None, model.encode_audio(torch.from_numpy(log_filterbank(chunk.audio))[None])))
    assert degrees_between(answer.gaze[0], gaze_from_angles([0, yaw_deg])) < 4


def test_missing_libraries_are_named_with_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    with pytest.raises(UserError, match=r"needs lightning.*pip install '\.\[train\]'"):
        trainer_settings.require_trainer()
