"""A corpus keeps a few examples of each kind of dropped window: always the same, and none of a forgotten video."""

import base64

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from avgaze.pipeline.corpus import examples
from avgaze.pipeline.corpus.examples import ClipExample, choose_examples, read_examples
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.quality.report import write_report
from avgaze.pipeline.stages import commit
from avgaze.pipeline.stages.dropped import DroppedWindows
from avgaze.pipeline.stages.label import Labelled
from tests.made_corpora import video_rows
from tests.relabel.stand_ins import errors, forget, killed_at_each_step

EXAMPLE = st.builds(
    ClipExample,
    key=st.just(""),
    video_id=st.sampled_from("abcdefg"),
    reason=st.sampled_from(["silent", "no_face"]),
    start_seconds=st.integers(0, 3),
    jpeg=st.just(b""),
)


@pytest.fixture(autouse=True)
def one_window_dropped(pool, monkeypatch):
    """Every piece gives one made chunk, and drops one window, whose picture is the video's name."""
    run = pool.run

    def extract(function, job):
        if not hasattr(job, "video_id"):
            return run(function, job)
        (dropped := DroppedWindows()).by_reason["other_voice"] += 1
        dropped.add_example("other_voice", 0.56, job.footage.source.encode())
        return Labelled(video_rows(job.video_id, 1, source=job.footage.source), dropped, [])

    monkeypatch.setattr(pool, "run", extract)
    monkeypatch.setattr(examples, "EXAMPLES_PER_REASON", 2)


def stored(corpus):
    found = read_examples(corpus, read_ledger(open_corpus(corpus)))
    assert len(found) == len(list(corpus.glob("examples/*")))
    return sorted(one.jpeg.decode() for one in found)


def shows(page, source):
    return f"image/jpeg;base64,{base64.b64encode(source.encode()).decode()}" in page.read_text()


@settings(derandomize=True, max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(EXAMPLE), st.lists(EXAMPLE))
def test_choosing_in_steps_is_choosing_at_once(first, second):
    chosen = choose_examples([*first, *second])
    assert choose_examples([*choose_examples(second), *first]) == chosen
    assert len({(one.reason, one.video_id) for one in chosen}) == len(chosen) <= 4


def test_the_examples_do_not_depend_on_commits_or_kills(build, rendered, corpus, tmp_path, monkeypatch):
    build(tmp_path / "whole", rendered)
    assert len(expected := stored(tmp_path / "whole")) == 2
    monkeypatch.setattr(commit, "COMMIT_CLIPS", 2)
    build(corpus, rendered, chunks=1)
    with killed_at_each_step(corpus) as copies:
        build(corpus, rendered)
    for copy in [corpus, *copies[::2]]:
        build(copy, rendered)
        assert stored(copy) == expected


def test_examples_are_in_the_report_and_not_in_a_copy_or_after_a_takedown(build, rendered, corpus, tmp_path):
    build(corpus, rendered)
    gone, staying = stored(corpus)
    assert shows(write_report(open_corpus(corpus)), gone)
    publish(open_corpus(corpus), str(copy := tmp_path / "copy"))
    assert not (copy / "examples").exists() and not shows(write_report(open_corpus(copy), out=tmp_path), gone)
    forget(corpus, gone)
    assert stored(corpus) == [staying]
    assert not any(gone.encode() in path.read_bytes() for path in corpus.rglob("*") if path.is_file())
    page = write_report(open_corpus(corpus))
    assert shows(page, staying) and not shows(page, gone)
    next(corpus.glob("examples/*")).write_bytes(b"\xff damaged")
    assert not shows(write_report(open_corpus(corpus)), staying) and errors(corpus) == []
