"""A run whose corpus changes under it. Chunks are forgotten by the real `forget`."""

import multiprocessing
import shutil
import signal
import subprocess
import sys

import pytest
import torch

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus import reader
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.checkpoint import load_checkpoint, read_contents
from avgaze.trainer.data import loading
from avgaze.trainer.data.index import id_digests
from avgaze.trainer.training import callbacks, restarting
from avgaze.trainer.training.fitting import train
from avgaze.trainer.training.module import Training
from avgaze.trainer.training.run import read_metrics
from avgaze.trainer.training.splits import CHUNKS
from tests.made_corpora import commit_version, video_rows
from tests.relabel.stand_ins import forget
from tests.trainer.corpora import BY_EAR, changed

SETTINGS = changed(BY_EAR, frames=1, epochs=3, min_confidence=0.5)  # of three steps each
SPLITS = dict.fromkeys("abc", "train") | dict.fromkeys("vw", "validation") | dict.fromkeys("st", "test")
A, B, C, V, W = ({name: 8} for name in "abcvw")

# A file, since the ranks import it too. Each writes down the videos of every batch that it is given.
ON_RANKS = f"""
import sys
from pathlib import Path
from avgaze.pipeline.corpus.snapshot import open_corpus
from tests.relabel.stand_ins import forget
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training import fitting
from avgaze.trainer.training import module

root, folder = map(Path, sys.argv[1:])

def note(self, batch, *_):
    index = self.splits.train if self.training else self.splits.validation
    with (folder / f"seen-{{self.global_rank}}").open("a") as file:
        file.writelines(f"{{len(self.history)}} {{name}}\\n" for name in index.video_ids[batch.rows.numpy()])

def take_down(self):
    if self.global_rank == 0 and len(self.history) == 1:
        forget(root, "a")

def take_down_unread(self):
    if self.global_rank == 0 and not self.history:
        forget(root, "v")

module.Training.on_train_batch_start = module.Training.on_validation_batch_start = note
module.Training.on_train_epoch_end = take_down
module.Training.on_after_backward = take_down_unread
if __name__ == "__main__":
    settings = TrainSettings.model_validate_json({changed(SETTINGS, ranks=2, epochs=2).model_dump_json()!r})
    fitting.train(open_corpus(root), settings, folder / "run", "cpu")
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("takedown") / "corpus"
    videos = [(split, video_rows(name, 8, seed=seed)) for seed, (name, split) in enumerate(SPLITS.items())]
    commit_version(root, [("train", video_rows("unused", 8, confidence=0.1)), *videos])
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "corpus", symlinks=True)


class Watched:
    """Trains in this process, counts each epoch's chunks by video, and acts once after given steps."""

    def __init__(self, folder, logged):
        self.folder, self.logged, self.actions, self.steps = folder, logged, {}, {}

    @property
    def said(self):
        return [line for line in self.logged if not line.startswith(("Epoch", "Step"))]

    def train(self, location, **changes):
        return train(open_corpus(location), changed(SETTINGS, **changes), self.folder, "cpu")

    def note(self, training, batch, place):
        """A step that is repeated after a restart replaces its first try."""
        index = training.splits.train if training.training else training.splits.validation
        names = index.video_ids[batch.rows.numpy()].tolist()
        self.steps[len(training.history), training.training, training.global_step, place] = names

    def epoch(self, number):
        names = [name for key, names in self.steps.items() if key[0] == number for name in names]
        return {name: names.count(name) for name in names}


@pytest.fixture
def run(tmp_path, monkeypatch, logged):
    watched = Watched(tmp_path / "run", logged)
    for hook in ("on_train_batch_start", "on_validation_batch_start"):
        monkeypatch.setattr(Training, hook, lambda self, batch, place, *_: watched.note(self, batch, place))
    monkeypatch.setattr(Training, "on_after_backward", lambda self: watched.actions.pop(self.global_step, list)())
    monkeypatch.setattr(restarting, "RETRY_SECONDS", 0)
    return watched


def terminate():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("loaders", [0, 1])
def test_a_run_goes_on_without_a_forgotten_video(run, root, loaders):
    run.actions[1] = lambda: forget(root, "a")
    before, alive = set(multiprocessing.active_children()), set()
    run.actions[2] = lambda: alive.update(set(multiprocessing.active_children()) - before)
    run.actions[8] = lambda: alive.intersection_update(multiprocessing.active_children())
    run.train(root, loaders=loaders)
    assert not alive  # the loaders that held the video
    assert run.epoch(1) == run.epoch(2) == B | C | V | W
    assert sum("without 8 training and 0 validation chunks" in line for line in run.said) == 1
    assert read_contents(run.folder / "last.ckpt")["global_step"] == 9
    assert [row["epoch"] for row in read_metrics(run.folder)] == [1, 2, 3]
    assert id_digests("a")[0] in load_checkpoint(run.folder / "last.ckpt").trained_videos


def test_a_long_epoch_drops_the_video_at_its_next_save(run, root, monkeypatch):
    monkeypatch.setattr(callbacks, "SAVE_EVERY_SECONDS", 0)
    run.actions[3] = lambda: forget(root, "a")
    run.train(root)
    assert not [key for key, names in run.steps.items() if key[2] > 3 and "a" in names]
    assert run.epoch(2) == B | C | V | W


def test_after_a_validation_video_goes_the_best_epoch_is_chosen_anew(run, root):
    run.actions[5] = lambda: forget(root, "v")
    run.train(root)
    assert (run.epoch(0), run.epoch(2)) == (A | B | C | V | W, A | B | C | W)
    assert load_checkpoint(run.folder).epochs == 3
    assert load_checkpoint(run.folder / "best-to-epoch-2.ckpt").epochs <= 2


def test_a_shard_that_is_gone_before_it_is_first_read(run, root):
    run.actions[0] = lambda: forget(root, "v")
    run.train(root)
    assert run.epoch(0) == run.epoch(2) == A | B | C | W


@pytest.mark.parametrize("video", ["unused", "t", "never_built"])
def test_a_takedown_of_another_video_takes_nothing_from_the_run(run, root, video, avgaze):
    run.actions[1] = lambda: forget(root, video)
    run.train(root)
    assert run.epoch(0) == run.epoch(1) == run.epoch(2) == A | B | C | V | W
    assert len(run.said) == 1
    assert avgaze("evaluate", run.folder)[0] == 0


def test_a_run_that_loses_most_of_its_chunks_keeps_its_steps(run, root):
    run.actions[1] = lambda: forget(root, "a", "b")
    run.train(root, batch_size=4)
    assert run.epoch(2).keys() == {"c", "v", "w"}
    assert read_contents(run.folder / "last.ckpt")["global_step"] == 18


def test_a_run_with_nothing_left_to_validate_on_stops_and_keeps_its_checkpoints(run, root):
    run.actions[4] = lambda: forget(root, "v", "w")
    with pytest.raises(UserError, match="24 training and 0 validation chunks"):
        run.train(root)
    assert load_checkpoint(run.folder / "last.ckpt").epochs == 2 and load_checkpoint(run.folder)


def test_a_resumed_run_drops_what_was_forgotten_and_takes_nothing_new_or_moved(run, root, monkeypatch):
    run.actions[4] = terminate
    with pytest.raises(UserError, match="stopped"):
        run.train(root)
    splits = SPLITS | {"b": "test", "v": "train", "new": "train"}
    same_version = open_corpus(root).manifest.version
    monkeypatch.setattr("tests.made_corpora.new_version", lambda *_: same_version)
    commit_version(root, [(split, video_rows(name, 8)) for name, split in splits.items()])
    forget(root, "a")
    run.train(root)
    assert run.epoch(1) == run.epoch(2) == C | W


def test_a_resumed_run_keeps_its_version_and_selection_less_a_takedown(run, root, avgaze):
    version = open_corpus(root).manifest.current
    commit_version(root, [(split, video_rows(name, 4)) for name, split in SPLITS.items()], name="newer")
    assert open_corpus(root).manifest.current == "newer"
    where, run.actions[3] = "video_id NOT IN ('c', 'w')", terminate
    with pytest.raises(UserError, match="stopped"):
        run.train(root, version=version, where=where)
    forget(root, "a")
    for changes, message in (({}, "where = video_id"), ({"where": where, "version": "newer"}, "other data")):
        with pytest.raises(UserError, match=message):
            run.train(root, **changes)
    run.train(root, where=where)
    assert (run.epoch(0), run.epoch(2)) == (A | B | V, B | V)
    assert f"test split of {version}" in avgaze("evaluate", run.folder)[1]
    assert "test split of newer" in avgaze("evaluate", run.folder, "--version", "newer")[1]


def test_a_restart_does_not_swallow_a_termination(run, root, monkeypatch):
    monkeypatch.setattr(callbacks, "SAVE_EVERY_SECONDS", 0)
    run.actions[3] = lambda: (forget(root, "a"), terminate())
    with pytest.raises(UserError, match="was stopped"):
        run.train(root)


def test_a_run_of_the_first_release_resumes_until_its_shards_are_replaced(run, root):
    run.actions[4] = terminate
    with pytest.raises(UserError, match="stopped"):
        run.train(root)
    (run.folder / CHUNKS).unlink()
    contents = read_contents(last := run.folder / "last.ckpt")
    del contents["avgaze"]["validation_chunks"], contents["avgaze"]["comparable_from"]
    torch.save(contents, last)
    other = shutil.copytree(run.folder, run.folder.with_name("other"))
    run.actions[4] = lambda: forget(root, "a")
    run.train(root)
    assert run.epoch(2) == B | C | V | W
    with pytest.raises(UserError, match="cannot be resumed"):
        train(open_corpus(root), SETTINGS, other, "cpu")


def test_a_run_waits_for_a_corpus_that_cannot_be_read_for_a_while(run, root, monkeypatch):
    newest = max((root / "manifests").glob("*.json"))
    whole = newest.read_bytes()
    run.actions[1] = lambda: newest.write_text("{")
    monkeypatch.setattr(restarting.time, "sleep", lambda _: newest.write_bytes(whole))
    run.train(root)
    assert "Training waits" in run.said[1]
    assert run.epoch(1) == run.epoch(2) == A | B | C | V | W


def test_a_run_stops_if_the_corpus_stays_unreadable_and_can_be_resumed(run, root, monkeypatch):
    monkeypatch.setattr(restarting, "PATIENCE_SECONDS", 0)
    run.actions[4] = lambda: root.rename(root.with_name("away"))
    with pytest.raises(UserError, match="checkpoints are kept"):
        run.train(root)
    assert (load_checkpoint(run.folder / "last.ckpt").epochs, run.epoch(2)) == (2, {})
    root.with_name("away").rename(root)
    assert load_checkpoint(run.train(root) / "last.ckpt").epochs == 3


def test_a_stores_own_error_is_tried_again_and_then_explained(run, root, monkeypatch):
    def hang_up(*_):
        raise RuntimeError("the store hung up")

    def failing(corpus, shard):
        with monkeypatch.context() as patch:
            patch.setattr(reader, "open_shard", hang_up)
            reader.reading_shard(corpus, shard).__enter__()

    monkeypatch.setattr(loading, "reading_shard", failing)
    with pytest.raises(UserError, match=r"Could not read .*RuntimeError.*\nTraining has stopped"):
        run.train(root)
    assert "Trying again" in run.said[-1]


def test_a_run_on_a_published_copy_sees_a_takedown_once_it_is_published(run, root, bucket_url):
    def take_down():
        forget(root, "a")
        # From another process, as a user would: this one's client must not learn of it by itself.
        command = [sys.executable, "-c", "from avgaze.flows.cli.main import main; main()", "publish", root, url]
        subprocess.run(command, check=True, capture_output=True)

    publish(open_corpus(root), url := f"{bucket_url}/copy")
    run.actions[4] = take_down
    run.train(url)
    assert (run.epoch(0), run.epoch(2)) == (A | B | C | V | W, B | C | V | W)


def test_every_rank_drops_the_videos(root, tmp_path, pytestconfig, monkeypatch):
    (script := tmp_path / "on_ranks.py").write_text(ON_RANKS)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    done = subprocess.run([sys.executable, script, root, tmp_path], capture_output=True, text=True, timeout=900)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    seen = [line.split() for rank in "01" for line in (tmp_path / f"seen-{rank}").read_text().splitlines()]
    assert {name for epoch, name in seen if epoch == "0"} == set("abcw")
    assert sorted(name for epoch, name in seen if epoch == "1") == sorted("bcw" * 8)
