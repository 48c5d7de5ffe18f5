"""A corpus of format 1 reads as one of format 2 does, and a build upgrades it without putting a row at risk."""

import errno
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import avgaze
from avgaze.labelers.choice import PRESETS, Fingerprint
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import fingerprints
from avgaze.pipeline.corpus.columns import schema_for
from avgaze.pipeline.corpus.files import describe
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.shards import ShardWriter
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.versions import is_same_labeler
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.execution.journal import journal_terms
from avgaze.pipeline.quality.report import write_report
from avgaze.pipeline.quality.verification import verify_corpus
from avgaze.pipeline.relabel.history import use_version
from avgaze.pipeline.repair.run import repair_corpus
from avgaze.pipeline.stages import label
from tests.corpora import relabel, rows
from tests.made_corpora import commit_version, video_rows
from tests.relabel.stand_ins import errors, forget, killed_at_each_step, manifest
from tests.released.test_0_1_0 import RELEASED

NEW_COLUMNS = [name for name in schema_for(7).names if name not in schema_for(7, 1).names]
OTHER = RELEASED / "videos/c_other.mp4"  # a target left one of its two chunks out


@pytest.fixture
def old(corpus):
    """The released corpus, with its leak mended. It is still of format 1."""
    repair_corpus(shutil.copytree(RELEASED / "corpus", corpus))
    return corpus


@pytest.fixture
def extend(build):
    return lambda corpus, **settings: build(corpus, OTHER, speaker_check=False, **settings)


def set_fingerprints(corpus, **changes):
    """Make the corpus claim today's labelers, with these changes to the fingerprint of gaze."""
    with open_writer(corpus, "test") as writer:
        prints = writer.manifest.version.fingerprints = fingerprints(PRESETS["embedded"], None, "cpu")
        prints["gaze"] = prints["gaze"].model_copy(update=changes)
        writer.commit(writer.manifest)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def schemas(corpus, version):
    return {tuple(pq.read_schema(path).names) for path in corpus.glob(f"versions/{version}/*/*.parquet")}


def test_reading_format_1_gives_the_new_columns_and_writes_nothing(old, tmp_path):
    before, corpus = files(old), avgaze.open_corpus(old)
    found = corpus.read().to_pylist()
    for row in found:
        angles = [*avgaze.head_angles_deg(row["head_pose"][3]), *avgaze.gaze_angles_deg(row["gaze"][3])]
        assert [row[name] for name in NEW_COLUMNS[1:-1]] == pytest.approx(angles, abs=1e-4)
    ids = {row["source"]: row["video_id"] for row in found}
    groups = ids | {"b_upload.mkv": ids["a_talk.mp4"]}
    assert {(row["source"], row["group_id"], row["gaze_confidence"]) for row in found} == {
        (*pair, None) for pair in groups.items()
    }
    where = f"group_id = '{ids['a_talk.mp4']}' AND gaze_confidence IS NULL AND abs(head_yaw_deg) < 90"
    assert len(corpus.read(["gaze_confidence"], where=where)) == 4
    assert len(corpus.read(NEW_COLUMNS, where="false")) == 0
    assert '"gaze_confidence":[null,' in write_report(corpus.snapshot, out=tmp_path).read_text()
    publish(corpus.snapshot, url := f"memory://{tmp_path.name}")
    copy = avgaze.open_corpus(url)
    assert copy.read(NEW_COLUMNS[1:]) == corpus.read(NEW_COLUMNS[1:]) and not copy.read()["group_id"].null_count
    assert copy.snapshot.manifest.format == 1 and verify_corpus(copy.snapshot).errors == []
    assert files(old) == before


def test_a_repair_and_a_takedown_leave_format_1_as_it_is(old):
    reader = avgaze.open_corpus(old)
    forget(old, "a_talk.mp4")
    assert manifest(old).format == 1 and schemas(old, "v0001") == {tuple(schema_for(7, 1).names)} and errors(old) == []
    assert "group_id" not in (old / "current/README.md").read_text()
    assert len(reader.read(["group_id"])) == 3


def test_unchanged_labels_are_migrated_as_they_read(old, extend):
    set_fingerprints(old)
    before = avgaze.open_corpus(old).read().to_pylist()
    extend(old, chunks=5)
    assert rows(old) == sorted(before, key=lambda row: row["chunk_id"])
    extend(old)
    assert sorted(row["gaze_confidence"] is None for row in rows(old)) == [False] + [True] * 5
    assert schemas(old, "v0002") == {tuple(schema_for(7).names)} and manifest(old).format == 2 and errors(old) == []


def test_a_build_relabels_first_and_the_old_version_stays_whole(old, extend, tmp_path):
    set_fingerprints(old, revision=0)
    before, shards = rows(old), files(old / "versions/v0001/train")
    publish(open_corpus(old), str(copy := tmp_path / "copy"))
    assert sum("first relabelled" in note for note in extend(old)) == 1
    assert len(rows(old)) == 6 and all(0 <= row["gaze_confidence"] <= 1 for row in rows(old)) and errors(old) == []
    assert len({row["group_id"] for row in rows(old)}) == 2 and files(old / "versions/v0001/train") == shards
    assert not any("relabelled" in note for note in extend(old)) and list(manifest(old).versions) == ["v0001", "v0002"]
    publish(open_corpus(old), str(copy))
    assert manifest(copy).format == 2 and rows(copy) == rows(old) and errors(copy) == []

    with open_writer(old, "test") as writer:
        use_version(writer, "v0001")
    with pytest.raises(UserError, match=r"(?s)v0002, which was rolled back.*avgaze relabel \S+ --promote"):
        extend(old)
    assert rows(old) == before and manifest(old).format == 2
    forget(old, "b_upload.mkv")
    assert [schemas(old, name) for name in ("v0001", "v0002")] == [
        {tuple(one.names)} for one in (schema_for(7, 1), schema_for(7))
    ]
    assert errors(old) == []


def test_an_upgrade_that_is_killed_at_any_step_is_finished_by_the_next_build(old, extend):
    set_fingerprints(old, revision=0)
    before = rows(old)
    with killed_at_each_step(old) as copies:
        extend(old, chunks=5)
    assert {manifest(copy).format for copy in copies} == {1, 2}
    for copy in copies:
        assert rows(copy) in (before, rows(old))
        extend(copy, chunks=5)
        assert rows(copy) == rows(old) and list(manifest(copy).versions) == ["v0001", "v0002"] and errors(copy) == []


def test_a_disk_that_fills_during_an_upgrade_loses_nothing(old, extend, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = manifest(old)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(ShardWriter, "finish", full)
        extend(old)
    assert manifest(old) == before and errors(old) == [] and not (old / "work/staging").exists()
    extend(old)
    assert len(rows(old)) == 6 and errors(old) == []


def test_an_upgrade_that_is_held_back_names_a_cure_that_works(old, extend, monkeypatch):
    set_fingerprints(old, revision=0)
    before = rows(old)
    find_gaze, upward = label.find_gaze, {"gaze": np.tile([0, -0.8, -0.6], (7, 1)), "measured": np.ones(7, bool)}
    monkeypatch.setattr(label, "find_gaze", lambda *given: [one._replace(**upward) for one in find_gaze(*given)])
    for _ in range(2):
        with pytest.raises(UserError, match=r"(?s)holds v0002 back\. .*gaze moved.*avgaze relabel \S+ --promote"):
            extend(old, promote=True)
    assert rows(old) == before
    relabel(old, promote=True)
    extend(old)
    assert (manifest(old).current, len(rows(old)), errors(old)) == ("v0002", 6, [])


def test_a_corpus_without_rows_is_upgraded_too(old, build, rendered):
    forget(old, "a_talk.mp4", "b_upload.mkv", "c_other.mp4")
    set_fingerprints(old, revision=0)
    build(old, rendered / "speaker_000.mp4", speaker_check=False)
    assert manifest(old).current == "v0002" and rows(old) and errors(old) == []


@pytest.mark.parametrize(
    ("changes", "settings", "error"),
    [({"weights_sha256": {"other": "0"}}, {}, "weights or code for gaze"), ({}, {"seed": 3}, "conflict")],
)
def test_a_build_that_is_refused_upgrades_nothing(old, extend, changes, settings, error):
    set_fingerprints(old, revision=0, **changes)
    with pytest.raises(UserError, match=error):
        extend(old, **settings)
    assert manifest(old).format == 1


def test_the_first_build_after_an_upgrade_fixes_the_speaker_check(old, extend, build):
    extend(old, chunks=5)
    with pytest.raises(UserError, match="--speaker-check: the corpus has False"):
        build(old, OTHER, speaker_check=True)


def test_only_a_users_own_revision_makes_their_labeler_another():
    mine = Fingerprint(name="mine:Gaze", revision=1, weights_sha256={}, licence="MIT")
    assert is_same_labeler(mine, mine.model_copy(update={"settings": {"confidence_revision": 2}}))
    assert not is_same_labeler(mine, mine.model_copy(update={"revision": 2}))


def test_rewording_a_licence_keeps_the_journal():
    version = manifest(RELEASED / "corpus").version
    terms, gaze = journal_terms(version), version.fingerprints["gaze"]
    version.fingerprints["gaze"] = gaze.model_copy(update={"licence": "Apache License 2.0"})
    assert journal_terms(version) == terms
    version.fingerprints["gaze"] = gaze.model_copy(update={"revision": 2})
    assert journal_terms(version) != terms


@pytest.mark.parametrize(
    ("column", "value", "error"),
    [
        ("head_yaw_deg", 5, "head_yaw_deg is not that of head_pose"),
        ("gaze_pitch_deg", None, "gaze_pitch_deg is not that of gaze"),
        ("gaze_confidence", np.nan, "gaze_confidence is outside 0..1"),
        ("group_id", None, "group_id is empty"),
        ("group_id", "b", "group b lies in two splits"),
        (None, None, "its columns are not those of format 2"),
    ],
)
def test_verify_checks_the_new_columns(corpus, column, value, error):
    made = commit_version(corpus, [("train", video_rows("a")), ("test", video_rows("b", seed=1))])
    shard = made.manifest.version.shards[0]
    path = corpus / shard.path
    changed = [row | {column: value} for row in pq.read_table(path).to_pylist()]
    pq.write_table(pa.Table.from_pylist(changed, schema_for(7) if column else schema_for(7, 1)), path)
    shard.sha256, shard.size_bytes = describe(corpus, path).sha256, path.stat().st_size
    assert error in verify_corpus(made).errors[0]


def test_a_lost_shard_of_another_format_is_not_taken_in(corpus, tmp_path):
    commit_version(corpus, [("train", video_rows("a"))])
    stray = commit_version(tmp_path / "other", [("test", video_rows("b", seed=1))], format=1).manifest.shards[0]
    (corpus / stray.path).parent.mkdir()
    shutil.copy(tmp_path / "other" / stray.path, corpus / stray.path)
    assert "not those of format 2" in repair_corpus(corpus)[1][0] and errors(corpus) == []
