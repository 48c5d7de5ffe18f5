"""What a build shows its monitor, how it is cancelled, and labelling in a process of its own."""

import threading
from contextlib import closing, contextmanager

import pytest

from avgaze.flows.settings import Settings
from avgaze.pipeline.execution.local import LocalExecutor
from avgaze.pipeline.execution.monitor import Cancelled, Monitor
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stages.build import build_corpus
from avgaze.pipeline.stages.label import label
from tests.corpora import build, outcomes, rows


class Recorder:
    def __init__(self, before=lambda name: None):
        self.ended, self._before = {}, before

    def __call__(self, name, work):
        self._before(name)
        self.ended[name] = "failed"
        result = work()
        self.ended[name] = "completed"
        return result

    def states(self, stage):
        return sorted(state for name, state in self.ended.items() if name.startswith(stage))


@contextmanager
def with_a_labelling_process(setup):
    with closing(LocalExecutor(setup, ["cpu"])) as executor:
        yield executor


def test_each_unit_of_work_is_a_task_and_the_result_is_this_runs(clips, corpus):
    build(corpus, clips / "speaker_000.mp4")
    (clips / "notes.txt").write_text("not a video")
    monitor = Monitor(tasks := Recorder())
    result = build_corpus([clips], corpus, Settings(workers=1), monitor)
    assert (result.chunks, result.chunks_added, result.clips) == (19, 14, {"done": 3, "not_video": 1})
    assert tasks.states("probe") == ["completed"] * 3 + ["failed"]
    assert tasks.states("extract") == ["completed"] * 3 and tasks.states("commit") == ["completed"]
    assert (monitor.chunks_done, monitor.share_done) == (14, pytest.approx(1))
    assert build_corpus([clips.rename(clips.with_name("moved"))], corpus, Settings(workers=1)).clips == {}


def test_a_cancel_stops_the_work_and_loses_nothing(rendered, reference, corpus):
    def cancel_at_the_third(name):
        if name.startswith("extract") and len(tasks.states("extract")) == 2:
            monitor.cancelled.set()
            threading.Event().wait(1)

    monitor = Monitor(tasks := Recorder(cancel_at_the_third))
    with pytest.raises(Cancelled):
        build(corpus, rendered, monitor=monitor)
    finished = tasks.states("extract").count("completed")
    build(corpus, rendered, monitor=Monitor(again := Recorder()))
    assert finished < 4 and len(again.states("extract")) == 4 - finished and rows(corpus) == reference


def test_extraction_does_not_wait_for_labels_which_come_in_batches_that_span_videos(rendered, reference, corpus):
    def hold_labels_until_all_is_extracted(name):
        for _ in range(1200 * name.startswith("label")):
            if tasks.states("extract") != ["completed"] * 4:
                threading.Event().wait(0.1)

    tasks = Recorder(hold_labels_until_all_is_extracted)
    build(corpus, rendered, executor=with_a_labelling_process, monitor=Monitor(tasks))
    assert [name.split()[0] for name in tasks.ended if "probe" not in name][:5] == ["extract"] * 4 + ["label"]
    assert len(tasks.states("label")) < 4 and rows(corpus) == reference


def test_a_clip_that_breaks_the_labelers_does_not_take_its_batch_along(rendered, corpus, monkeypatch):
    run = LocalExecutor.run_labelers

    def failing(self, function, pieces):
        threading.Event().wait(1)  # so that batches form
        if function is label and any(piece.chunks[0].source == "speaker_002.mp4" for piece in pieces):
            raise ClipError("error", "ValueError")
        return run(self, function, pieces)

    monkeypatch.setattr(LocalExecutor, "run_labelers", failing)
    build(corpus, rendered, executor=with_a_labelling_process)
    assert sorted(outcomes(corpus).items())[2] == ("speaker_002.mp4", "error") and len(rows(corpus)) == 14


def test_a_failed_clip_is_logged_with_its_name(clips, corpus, caplog):
    (clips / "page.mp4").write_text("not a video")
    with caplog.at_level("DEBUG", "avgaze"):
        build_corpus([clips / "page.mp4", clips / "speaker_000.mp4"], corpus, Settings(workers=1))
    assert any("page.mp4" in line and "not_video" in line for line in caplog.messages)
