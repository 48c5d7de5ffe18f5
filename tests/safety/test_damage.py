"""A corpus that has lost a file says so, loses nothing more, and can be made whole."""

import contextlib
import random
import shutil
from pathlib import Path

import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import MANIFEST_COPY
from avgaze.pipeline.corpus.places import remember_places
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.corpus.writer import open_writer
from avgaze.pipeline.quality.verification import verify_corpus
from avgaze.pipeline.relabel.history import prune_versions, use_version
from avgaze.pipeline.repair.run import open_writer_despite_damage, repair_corpus
from avgaze.pipeline.stages import commit
from tests import corpora
from tests.corpora import avgaze, outcomes, rows
from tests.relabel.stand_ins import errors, forget, killed_at_each_step, manifest

NEEDED = ("manifests/", "ledger/", "pins/", "versions/v0001/t", "versions/v0001/va", "versions/v0002/t")


def relabel(corpus, **settings):
    corpora.relabel(corpus, promote=True, **settings)


def copy_of(corpus, target):
    return shutil.copytree(corpus, target, symlinks=True)


def files(corpus):
    """Each real file's bytes, by its path in the corpus."""
    paths = (path for path in corpus.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(corpus).as_posix(): path.read_bytes() for path in paths}


def shard_contents(corpus):
    return {data for name, data in files(corpus).items() if ".parquet" in name}


def what_verify_says(corpus):
    try:
        return "\n".join(errors(corpus))
    except UserError as error:
        return str(error)


def as_released(corpus):
    """Take away what version 0.1.0 did not write, so that only the shards and the ledger are evidence."""
    (corpus / MANIFEST_COPY).unlink()
    shutil.rmtree(corpus / "spares", ignore_errors=True)
    return corpus


@pytest.fixture(scope="module")
def small(rendered, build, tmp_path_factory):
    build(corpus := tmp_path_factory.mktemp("small") / "corpus", rendered, split="test")
    return corpus


@pytest.fixture(scope="module")
def lived_in(rendered, build, tmp_path_factory):
    """A corpus with pins, a takedown, several commits, two versions and a journal. With the build that extends it."""
    folder = tmp_path_factory.mktemp("lived_in")
    corpus, others = folder / "corpus", shutil.copytree(rendered, folder / "others")
    (pinned := folder / "pinned").mkdir()
    (others / "speaker_001.mp4").rename(pinned / "speaker_001.mp4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commit, "COMMIT_CHUNKS", 1)
        build(corpus, pinned, split="test", chunks_per_video=3, balance=True)
        build(corpus, others, chunks=6)
        forget(corpus, "speaker_000.mp4")
        relabel(corpus, max_pose_std=0.2)
        build(corpus, others, chunks=8)
    assert list(corpus.glob("work/journal/*/*.arrow"))

    def finish(copy):
        build(copy, pinned, others)
        return rows(copy)

    return corpus, finish, finish(copy_of(corpus, folder / "clean"))


@pytest.mark.parametrize("accident", ["removed", "truncated", "truncated, with no spare"])
def test_any_one_file_can_be_lost(lived_in, tmp_path, accident):
    original, finish, clean = lived_in
    chance, names = random.Random(accident), sorted(name for name, data in files(original).items() if data)
    assert {name.split("/")[0] for name in names} >= {"manifests", "ledger", "pins", "versions", "work", "views"}
    for number, name in enumerate(names):
        if "spare" in accident and not name.startswith(("ledger/", "pins/")):
            continue
        corpus = copy_of(original, tmp_path / str(number))
        if "spare" in accident:
            shutil.rmtree(corpus / "spares")
        path, data = corpus / name, (corpus / name).read_bytes()
        path.unlink() if accident == "removed" else path.write_bytes(data[: chance.randrange(len(data) - 8)])
        left, is_needed = shard_contents(corpus), name.startswith(NEEDED) and not name.endswith("README.md")

        if is_needed or (name.endswith(".arrow") and accident == "truncated"):
            assert name in what_verify_says(corpus)
        with contextlib.suppress(UserError), open_writer(corpus, "build"):
            assert not is_needed or name.startswith("manifests/"), name  # an earlier manifest holds up no writer
        with contextlib.suppress(UserError):
            publish(open_corpus(corpus), str(tmp_path / f"copy-{number}"))
        assert left <= shard_contents(corpus), name

        repair_corpus(corpus)
        assert left <= shard_contents(corpus) and errors(corpus) == [], name
        assert manifest(corpus).forgotten == manifest(original).forgotten, name
        assert repair_corpus(corpus)[1] == [], name
        assert finish(corpus) == clean, name
        assert verify_corpus(open_corpus(corpus)).errors == [], name
        assert manifest(corpus).funnel.clips.keys() <= {"done", "forgotten"}, name
        shutil.rmtree(corpus)


def test_the_commands_name_the_file_and_the_cure(small, rendered, corpus, tmp_path):
    copy_of(small, corpus)
    (corpus / (shard := manifest(corpus).shards[0].path)).write_bytes(b"rot")
    for command in (["status"], ["verify"], ["relabel"], ["publish", tmp_path / "copy"]):
        done = avgaze(command[0], corpus, *command[1:], check=False)
        assert done.returncode and shard in done.stderr and "avgaze repair" in done.stderr
    assert shard in avgaze("build", rendered, "--out", corpus, check=False).stderr

    before = files(corpus)
    declined = avgaze("repair", corpus, input="n\n", check=False)
    assert declined.returncode and f"Set aside {shard}" in declined.stdout and "Reopen 4 clips" in declined.stdout
    assert files(corpus).keys() == before.keys()
    assert "4 reopened clips" in avgaze("repair", corpus, "--yes").stdout
    assert [path.read_bytes() for path in corpus.glob("damaged/*")] == [b"rot"]
    assert "Nothing to repair" in avgaze("repair", corpus).stdout


@pytest.mark.parametrize("kind", ["manifests/*.json", "ledger/*", "versions/*/*/*.parquet"])
def test_a_changed_byte_is_damage_too(small, build, rendered, corpus, kind):
    path = max(copy_of(small, corpus).glob(kind))
    old, new = {".json": (b'"seed": 0', b'"seed": 1'), ".jsonl": (b'"chunks":5', b'"chunks":4')}.get(
        path.suffix, (b"JFIF", b"JFIX")
    )
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert path.name in what_verify_says(corpus)
    repair_corpus(corpus)
    build(corpus, rendered)
    assert rows(corpus) == rows(small) and errors(corpus) == [] and manifest(corpus).recipe.seed == 0


def test_a_lost_ledger_line_stores_nothing_twice(small, build, rendered, corpus):
    (ledger,) = as_released(copy_of(small, corpus)).glob("ledger/*")
    ledger.write_bytes(b"".join(ledger.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(UserError, match=ledger.name):
        build(corpus, rendered)
    repair_corpus(corpus)
    assert manifest(corpus).funnel.clips == {"done": 3, "recovered": 1}
    build(corpus, rendered)
    assert rows(corpus) == rows(small) and manifest(corpus).funnel == manifest(small).funnel


def test_all_manifests_can_be_lost_while_the_copy_remains(small, corpus):
    shutil.rmtree(copy_of(small, corpus) / "manifests")
    repair_corpus(corpus)
    assert rows(corpus) == rows(small) and errors(corpus) == []
    shutil.rmtree(as_released(corpus) / "manifests")
    with pytest.raises(UserError, match="no manifest that can be read"):
        repair_corpus(corpus)
    assert shard_contents(corpus) == shard_contents(small)


@pytest.mark.parametrize("last_command", ["build", "forget", "relabel", "prune"])
def test_the_shards_and_ledger_alone_prove_a_lost_commit(small, build, rendered, corpus, last_command):
    copy_of(small, corpus)
    if last_command == "forget":
        forget(corpus, "speaker_002.mp4")
    elif last_command != "build":
        relabel(corpus, max_pose_std=0.2)
    if last_command == "prune":
        with open_writer(corpus, "versions") as writer:
            prune_versions(writer, ["v0001"])
    expected, left = rows(corpus), shard_contents(corpus)
    max(as_released(corpus).glob("manifests/*.json")).unlink()

    with pytest.raises(UserError, match="avgaze repair"):
        build(corpus, rendered)
    repair_corpus(corpus)
    assert rows(corpus) == expected and shard_contents(corpus) == left and errors(corpus) == []
    build(corpus, rendered)
    assert rows(corpus) == expected


def test_a_killed_build_is_no_damage_and_a_killed_repair_is_run_again(small, build, rendered, corpus):
    with killed_at_each_step(corpus) as copies:
        build(corpus, rendered / "speaker_000.mp4", split="test")
    unlisted = [copy for copy in copies if list(copy.glob("versions/*/*/*.parquet")) and not manifest(copy).shards]
    assert unlisted
    for copy in unlisted:
        assert errors(copy) == []
        with open_writer(copy, "build"):
            assert not list(copy.glob("versions/*/*/*"))

    broken = copy_of(small, corpus.parent / "second" / "corpus")
    next(broken.glob("ledger/*")).write_bytes(b"rot")
    max(broken.glob("manifests/*.json")).write_bytes(b"rot")
    with killed_at_each_step(broken) as copies:
        repair_corpus(broken)
    for copy in copies:
        repair_corpus(copy)
        assert rows(copy) == rows(small) and errors(copy) == []


def test_a_writer_deletes_no_file_that_it_cannot_prove_is_its_own(small, corpus):
    folder = (copy_of(small, corpus) / manifest(small).shards[0].path).parent
    for name in ("000001-0007.parquet", "mine.parquet"):
        (folder / name).write_text("mine")
    (folder / ".000009-0001.parquet.unfinished").write_text("half")
    with open_writer(corpus, "build"):
        assert sorted(path.name for path in folder.iterdir()) == [
            "000001-0007.parquet",
            "000002-0000.parquet",
            "mine.parquet",
        ]
    found = verify_corpus(open_corpus(corpus))
    assert "000001-0007.parquet" in found.errors[0] and "mine.parquet" in found.warnings[-1]
    repair_corpus(corpus)
    assert (folder / "mine.parquet").exists() and [path.read_text() for path in corpus.glob("damaged/*")] == ["mine"]


def test_a_manifest_cannot_make_a_writer_delete_a_file_outside(small, corpus, tmp_path):
    (mine := tmp_path / "000001-0000.parquet").write_text("mine")
    with open_writer(copy_of(small, corpus), "test") as writer:
        writer.commit(writer.manifest, [f"../{mine.name}", str(mine)])
    assert mine.exists()


def test_a_damaged_journal_is_named_and_its_work_done_again(small, build, rendered, corpus):
    build(corpus, rendered, split="test", chunks=2)
    entry = next(corpus.glob(f"work/journal/*/{rows(corpus)[0]['video_id']}.*"))
    entry.write_bytes(entry.read_bytes().replace(b"JFIF", b"JFIX"))
    assert entry.name in what_verify_says(corpus)
    assert entry.name in build(corpus, rendered)[0]
    assert rows(corpus) == rows(small)


def test_a_published_copy_keeps_what_the_corpus_lost_and_can_give_it_back(small, corpus, tmp_path):
    url, shard = str(tmp_path / "copy"), manifest(small).shards[0].path
    publish(open_corpus(copy_of(small, corpus)), url)
    (corpus / shard).unlink()
    with pytest.raises(UserError, match="avgaze repair"):
        publish(open_corpus(corpus), url)
    repair_corpus(corpus)
    with pytest.raises(UserError, match="20 chunks that this corpus lacks"):
        publish(open_corpus(corpus), url)
    assert rows(url) == rows(small)
    given_up = copy_of(corpus, tmp_path / "given_up")

    shutil.copy(Path(url, shard), corpus / shard)
    repair_corpus(corpus)
    assert rows(corpus) == rows(small) and errors(corpus) == []
    assert publish(open_corpus(corpus), url).shards_removed == 0
    assert publish(open_corpus(given_up), url, drop_lost=True).shards_removed == 1


@pytest.mark.parametrize("kind", ["manifests/*.json", "ledger/*", "versions/v0001/*/*.parquet"])
def test_a_prune_works_on_a_damaged_corpus(small, corpus, kind):
    relabel(copy_of(small, corpus), max_pose_std=0.2)
    max(corpus.glob(kind)).write_bytes(b"rot")
    with open_writer_despite_damage(corpus, "versions") as writer:
        prune_versions(writer, ["v0001"])
    assert [path.name for path in corpus.glob("versions/*")] == ["v0002"] and rows(corpus) == rows(small)


def test_pruning_the_damaged_only_copy_of_some_chunks_reopens_their_clips(small, build, rendered, corpus):
    build(corpus, rendered, split="test", chunks=5)
    relabel(corpus, max_pose_std=0.2)
    build(corpus, rendered)
    (corpus / manifest(corpus).version.shards[-1].path).unlink()
    with open_writer_despite_damage(corpus, "versions") as writer:
        use_version(writer, "v0001")
        prune_versions(writer, ["v0002"])
    build(corpus, rendered)
    assert rows(corpus) == rows(small) and set(outcomes(corpus).values()) == {"done"}


def test_clips_built_under_a_stricter_limit_are_taken_up_again(small, build, rendered, corpus):
    build(corpus, rendered, split="test", chunks=5)
    relabel(corpus, max_pose_std=sorted(row["pose_std"] for row in rows(small))[10])
    build(corpus, rendered)
    with open_writer(corpus, "versions") as writer:
        use_version(writer, "v0001")
    relabel(corpus)
    assert len(rows(corpus)) < len(rows(small))
    build(corpus, rendered)
    assert rows(corpus) == rows(small) and errors(corpus) == []
    number = manifest(corpus).number
    build(corpus, rendered)
    assert manifest(corpus).number == number


def test_a_shard_that_is_put_back_gives_all_but_a_video_forgotten_since(small, corpus):
    (copy_of(small, corpus) / (shard := manifest(small).shards[0].path)).unlink()
    forget(corpus, "speaker_001.mp4")
    shutil.copy(small / shard, corpus / shard)
    assert any("which was forgotten" in step for step in repair_corpus(corpus)[1])
    assert rows(corpus) == [row for row in rows(small) if row["source"] != "speaker_001.mp4"] and errors(corpus) == []
    assert not any(b"speaker_001" in data for data in files(corpus).values())


def test_kept_downloads_are_still_reached_when_the_list_of_places_is_lost(small, corpus, tmp_path):
    remember_places(copy_of(small, corpus), "v0001", None, tmp_path / "kept")
    (corpus / "places.json").unlink()
    assert forget(corpus, "speaker_001.mp4").missing_folders == [tmp_path / "kept"]
