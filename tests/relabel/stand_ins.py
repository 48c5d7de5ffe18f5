"""Relabelling in the test's own process, with labelers that can be altered, and kills that can be placed."""

import copy
import os
import shutil
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest

from avgaze.flows.settings import Settings
from avgaze.labelers.embedded import BlazeFace, FaceMesh, IrisGaze, MeshFit
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.quality.verification import verify_corpus
from avgaze.pipeline.relabel.run import relabel_corpus
from avgaze.pipeline.takedown.erase import forget_videos
from tests.corpora import logged

_CLASSES = {"detector": BlazeFace, "landmarks": FaceMesh, "head_pose": MeshFit, "gaze": IrisGaze}


class Teachers:
    """The embedded labelers as an executor of one worker. `crops` counts what each role was shown."""

    workers, label_devices = 1, ()

    def __init__(self, embedded, monkeypatch):
        self.crops, self.notes = Counter(), []
        self._monkeypatch, self._alterations, self._lock = monkeypatch, {}, threading.Lock()
        self._labelers = Labelers(
            detector=None,
            landmarks=copy.copy(embedded.landmarks),
            head_pose=copy.copy(embedded.head_pose),
            gaze=copy.copy(embedded.gaze),
        )
        self._labelers.landmarks.locate = self._watched("landmarks", embedded.landmarks.locate)
        self._labelers.head_pose.estimate = self._watched("head_pose", embedded.head_pose.estimate)
        self._labelers.gaze.read = self._watched("gaze", embedded.gaze.read)

    def revise(self, role, alter=lambda answers: answers):
        """Give the role a new fingerprint, and perhaps other answers."""
        self._monkeypatch.setattr(_CLASSES[role], "revision", _CLASSES[role].revision + 1)
        self._alterations[role] = alter

    def relabel(self, corpus, **settings):
        self.crops.clear()
        with logged(self.notes):
            return relabel_corpus(corpus, Settings(**settings), open_executor=lambda _: nullcontext(self))

    def run_labelers(self, function, job):
        with self._lock:
            return function(job, SimpleNamespace(labelers=self._labelers), lambda: None)

    def close(self):
        pass

    def _watched(self, role, method):
        def call(crops, *more):
            self.crops[role] += len(crops)
            return self._alterations.get(role, lambda answers: answers)(method(crops, *more))

        return call


def flip_gaze(answers):
    return answers._replace(gaze=answers.gaze * [-1, 1, 1])


def forget(corpus, *videos):
    done = forget_videos(corpus, videos)
    assert done.undeleted == []
    return done.deletion


def manifest(corpus):
    return open_corpus(corpus).manifest


def errors(corpus):
    return verify_corpus(open_corpus(corpus)).errors


@contextmanager
def killed_at_each_step(corpus):
    """Gives copies of the corpus as a kill would leave it, one from before each rename and each deletion."""
    copies, lock = [], threading.Lock()

    def after_a_copy(step):
        def call(*args, **options):
            with lock:
                copies.append(shutil.copytree(corpus, corpus.with_name(f"killed-{len(copies)}"), symlinks=True))
                return step(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", after_a_copy(os.replace))
        patch.setattr(os, "unlink", after_a_copy(os.unlink))
        yield copies
