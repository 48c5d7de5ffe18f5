import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from avgaze.flows.settings import Settings
from avgaze.labelers.errors import UserError
from avgaze.pipeline.copies.signatures import read_cached, shard_signatures, write_cached
from avgaze.pipeline.corpus.layout import SIGNATURES
from avgaze.pipeline.corpus.manifest import FORMAT, manifest_path
from avgaze.pipeline.corpus.places import remember_places
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.relabel.plan import plan_relabel
from avgaze.pipeline.sources.clips import ClipError
from tests.corpora import build, rows
from tests.relabel.stand_ins import errors, flip_gaze, killed_at_each_step, manifest


def median_pose_std(corpus):
    return float(np.median([row["pose_std"] for row in rows(corpus)]))


def test_with_nothing_changed_nothing_is_written(corpus, teachers):
    before = manifest(corpus)
    assert teachers.relabel(corpus).state == "unchanged"
    assert manifest(corpus) == before and not teachers.crops


def test_the_same_labelers_give_the_builds_very_rows(corpus, built, teachers):
    outcome = teachers.relabel(corpus, force=True)
    assert (outcome.state, manifest(corpus).current) == ("promoted", "v0002")
    assert teachers.crops.keys() == {"landmarks", "head_pose", "gaze"}
    assert len(rows(built)) > 20 and rows(corpus) == rows(built)
    assert errors(corpus) == [] and not list(corpus.glob("work/*/*/*.arrow"))


@pytest.mark.parametrize("was_cached", [True, False])
def test_a_new_version_inherits_the_cached_thumbnails(corpus, teachers, was_cached):
    before = open_corpus(corpus)
    shutil.rmtree(corpus / SIGNATURES, ignore_errors=True)
    for shard in before.manifest.shards if was_cached else ():
        write_cached(before, shard, shard_signatures(before, shard))
    teachers.relabel(corpus, max_pose_std=median_pose_std(corpus), promote=True)
    after = open_corpus(corpus)
    assert {shard.set_aside for shard in after.manifest.version.shards} == {False, True}
    for shard in after.manifest.version.shards:
        cached = read_cached(after, shard)
        np.testing.assert_equal(cached and vars(cached), vars(shard_signatures(after, shard)) if was_cached else None)


@pytest.mark.parametrize(
    ("role", "in_full"), [("detector", set()), ("gaze", {"gaze"}), ("head_pose", {"head_pose", "gaze"})]
)
def test_only_a_changed_role_and_those_after_it_run(corpus, built, teachers, role, in_full):
    teachers.revise(role)
    assert teachers.relabel(corpus).state == "promoted"
    key_frames = 3 * len(rows(built))
    assert {name for name, crops in teachers.crops.items() if crops >= key_frames} == in_full
    assert in_full or not teachers.crops  # otherwise each confidence looks at one mirrored frame
    assert rows(corpus) == rows(built)


def test_a_build_goes_on_after_a_relabel(corpus, teachers, later_clip):
    teachers.revise("detector")
    teachers.relabel(corpus, max_pose_std=0.2)
    build(corpus, later_clip)
    first, second = manifest(corpus).versions.values()
    assert second.chunks > first.chunks and second.max_pose_std == 0.2
    assert errors(corpus) == []


def test_set_aside_chunks_come_back_as_they_were(corpus, built, teachers):
    limit = median_pose_std(built)
    teachers.relabel(corpus, max_pose_std=limit, promote=True)
    assert rows(corpus) == [row for row in rows(built) if row["pose_std"] <= limit]
    assert teachers.relabel(corpus).state == "unchanged"  # the limit is inherited
    teachers.relabel(corpus, max_pose_std=0.0999)
    assert rows(corpus) == [row for row in rows(built) if row["pose_std"] <= 0.0999]
    assert not teachers.crops and errors(corpus) == []


def test_labels_that_exist_are_not_made_twice(corpus, teachers):
    teachers.relabel(corpus, max_pose_std=median_pose_std(corpus), promote=True)
    outcome = teachers.relabel(corpus, max_pose_std=0.1)
    assert (outcome.state, outcome.made, manifest(corpus).current) == ("promoted", False, "v0001")
    assert not any("looser" in note for note in teachers.notes)


def test_a_limit_looser_than_the_builds_is_said_to_bring_nothing_back(corpus, built, teachers):
    teachers.relabel(corpus, max_pose_std=0.5)
    assert "cannot bring back windows that were never stored" in teachers.notes[0]
    assert rows(corpus) == rows(built)


@pytest.mark.parametrize(
    ("role", "blind"),
    [("head_pose", lambda poses: poses * np.nan), ("landmarks", lambda faces: [replace(f, presence=0) for f in faces])],
)
def test_chunks_in_which_a_labeler_sees_no_face_are_set_aside_and_not_lost(corpus, built, teachers, role, blind):
    teachers.revise(role, blind)
    assert "100% of the chunks were set aside" in teachers.relabel(corpus).reason
    teachers.relabel(corpus, promote=True)
    assert rows(corpus) == [] and errors(corpus) == []
    teachers.revise(role)
    teachers.relabel(corpus)
    assert rows(corpus) == rows(built)


def test_the_gate_stops_a_flipped_teacher_once_and_promote_overrides_it(corpus, built, teachers):
    teachers.revise("gaze", flip_gaze)
    outcome = teachers.relabel(corpus)
    assert outcome.state == "held_back" and "Gaze yaw is reversed" in outcome.reason
    assert manifest(corpus).versions["v0002"].held_back == outcome.reason
    assert rows(corpus) == rows(built) and errors(corpus) == []

    again = teachers.relabel(corpus)
    assert (again.state, again.made, again.reason) == ("held_back", False, outcome.reason)
    assert not teachers.crops and len(manifest(corpus).versions) == 2

    teachers.relabel(corpus, promote=True)
    assert not teachers.crops and manifest(corpus).current == "v0002" and manifest(corpus).version.held_back is None
    assert rows(corpus)[0]["gaze"][3][0] == -rows(built)[0]["gaze"][3][0]


def test_a_kill_at_any_step_shows_one_whole_version_and_loses_no_work(corpus, built, teachers):
    teachers.revise("gaze")
    with killed_at_each_step(corpus) as copies:
        teachers.relabel(corpus)
    expected, all_work, work_left = rows(built), teachers.crops["gaze"], []
    for copy in copies:
        shown = {path.name for path in copy.glob("versions/v0002/*/*")}
        assert not shown or shown == {path.name for path in corpus.glob("versions/v0002/*/*")}
        assert rows(copy) == expected
        teachers.relabel(copy)
        work_left.append(teachers.crops["gaze"])
        assert manifest(copy).current == "v0002" and rows(copy) == expected and errors(copy) == []
    assert work_left == sorted(work_left, reverse=True)
    assert work_left[0] == all_work and work_left[-1] == 0 and len(set(work_left)) > 2


def test_a_worker_that_dies_makes_no_version(corpus, teachers):
    def die(_):
        raise ClipError("crashed", "its worker ended with code -9")

    teachers.revise("gaze", die)
    with pytest.raises(UserError, match="code -9"):
        teachers.relabel(corpus)
    assert list(manifest(corpus).versions) == ["v0001"] and not (corpus / "versions/v0002").exists()


def test_damage_is_not_copied_under_a_new_checksum(corpus, teachers):
    path = corpus / manifest(corpus).version.shards[0].path
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        teachers.relabel(corpus, max_pose_std=0.09)


def test_a_full_disk_is_refused_before_any_labelling(corpus, teachers, monkeypatch):
    usage = shutil.disk_usage(corpus)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="--prune"):
        teachers.relabel(corpus, force=True)
    assert not teachers.crops


def test_a_bare_run_keeps_to_the_folder_of_weights(corpus, tmp_path):
    (folder := tmp_path / "weights").mkdir()
    remember_places(corpus, "v0001", folder)
    stored = open_corpus(corpus)
    assert plan_relabel(stored, Settings(), "cpu").weights == folder
    folder.rmdir()
    assert plan_relabel(stored, Settings(), "cpu").weights is None  # the cache holds the same weights
    prints = stored.manifest.version.fingerprints
    prints["gaze"] = prints["gaze"].model_copy(update={"weights_sha256": {"tuned.pth": "0" * 64}})
    with pytest.raises(UserError, match="which is gone"):
        plan_relabel(stored, Settings(), "cpu")


def test_a_second_writer_is_told_who_holds_the_corpus(corpus, teachers):
    with open_writer(corpus, "build"), pytest.raises(UserError, match=r"avgaze build \(process \d+"):
        teachers.relabel(corpus)


def test_a_newer_format_is_refused(corpus, teachers):
    path = corpus / manifest_path(manifest(corpus).number)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    with pytest.raises(UserError, match="Upgrade avgaze"):
        teachers.relabel(corpus)
