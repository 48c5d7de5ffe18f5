import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.relabel.history import prunable, prune_versions, use_version
from avgaze.pipeline.repair.run import open_writer_despite_damage
from tests.corpora import build, rows
from tests.relabel.stand_ins import errors, flip_gaze, killed_at_each_step, manifest


def use(corpus, name):
    with open_writer_despite_damage(corpus, "versions") as writer:
        use_version(writer, name)


def prune(corpus, *names):
    with open_writer_despite_damage(corpus, "versions") as writer:
        prune_versions(writer, names)


def test_a_rollback_gives_the_old_rows_and_no_later_run_undoes_it(corpus, built, teachers):
    teachers.revise("gaze", flip_gaze)
    teachers.relabel(corpus, promote=True)
    use(corpus, "v0001")
    assert rows(corpus) == rows(built)
    assert teachers.relabel(corpus).state == "rolled_back"
    for other in ({"max_pose_std": 0.2}, {"force": True}):
        assert teachers.relabel(corpus, **other).state == "rolled_back" and not teachers.crops
    prune(corpus, "v0002")
    assert teachers.relabel(corpus).state == "rolled_back" and not teachers.crops
    assert teachers.relabel(corpus, promote=True).version == "v0003"


def test_chunks_that_only_a_later_version_holds_outlast_a_rollback(corpus, built, teachers, later_clip):
    teachers.relabel(corpus, max_pose_std=0.2)
    build(corpus, later_clip)
    everything = rows(corpus)
    use(corpus, "v0001")
    with pytest.raises(UserError, match=f"only sound copy of {len(everything) - len(rows(built))} chunks"):
        prune(corpus, "v0002")
    assert teachers.relabel(corpus).drift.gained == len(everything) - len(rows(built)) > 0
    prune(corpus, "v0001", "v0002")
    assert rows(corpus) == everything and errors(corpus) == []
    assert [path.name for path in corpus.glob("versions/*")] == ["v0003"]


def test_the_current_version_and_a_last_sound_copy_are_never_pruned(corpus, teachers):
    teachers.relabel(corpus, max_pose_std=0.2)
    with pytest.raises(UserError, match="v0002 cannot be pruned: it is current"):
        prune(corpus, "v0001", "v0002")
    assert prunable(open_corpus(corpus), ["v0001"]) == (["v0001"], {})

    (corpus / manifest(corpus).version.shards[0].path).write_bytes(b"rot")
    with pytest.raises(UserError, match="only sound copy"):
        prune(corpus, "v0001")
    use(corpus, "v0001")
    with pytest.raises(UserError, match="damaged"):
        use(corpus, "v0002")
    prune(corpus, "v0002")
    assert errors(corpus) == []


def test_a_pruned_version_that_was_held_back_is_not_made_again(corpus, teachers):
    teachers.relabel(corpus, max_pose_std=1e-6)
    prune(corpus, "v0002")
    assert teachers.relabel(corpus, max_pose_std=1e-6).state == "held_back"
    assert list(manifest(corpus).versions) == ["v0001"]


def test_a_killed_prune_is_finished_by_running_it_again(corpus, teachers):
    teachers.relabel(corpus, max_pose_std=0.2)
    with killed_at_each_step(corpus) as copies:
        prune(corpus, "v0001")
    assert len(copies) > 2
    for copy in copies:
        assert errors(copy) == []
        prune(copy, "v0001")
        assert [path.name for path in copy.glob("versions/*")] == ["v0002"]
