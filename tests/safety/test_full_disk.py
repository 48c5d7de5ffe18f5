"""A takedown, a prune and a repair on a file system that really is full."""

import shlex
import shutil
import subprocess

import pytest

from avgaze.pipeline.repair.run import repair_corpus
from tests.corpora import AVGAZE, rows
from tests.made_corpora import commit_version, video_rows
from tests.relabel.stand_ins import errors, manifest
from tests.released.test_0_1_0 import RELEASED

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]


@pytest.fixture
def on_a_full_disk(tmp_path):
    """Runs a command on a copy of the corpus in a small, full tmpfs that only it sees. Returns the corpus after it."""
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=40m tmpfs {shlex.quote(str(disk))}"
    try:
        subprocess.run([*PRIVATE_MOUNTS, mount], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system lets no process mount a tmpfs of its own")

    def run(corpus, command, *arguments, error=None):
        inside, after = disk / "corpus", tmp_path / "after"
        script = [
            mount,
            shlex.join(["cp", "-a", str(corpus), str(inside)]),
            f"cat /dev/zero > {shlex.quote(str(disk / 'filler'))} || true",
            shlex.join([AVGAZE, command, str(inside), *arguments]) + " || true" * bool(error),
            shlex.join(["cp", "-a", str(inside), str(after)]),
        ]
        done = subprocess.run([*PRIVATE_MOUNTS, "\n".join(script)], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0 and (error or "") in done.stderr and "Traceback" not in done.stderr, done.stderr
        return after

    return run


@pytest.fixture(params=["with its reserve", "without"])
def two_versions(request, corpus):
    videos = [("train", video_rows("a", 40)), ("train", video_rows("b", 3, seed=1)), ("test", video_rows("c", seed=2))]
    commit_version(corpus, videos, format=1)
    commit_version(corpus, videos, name="v2")
    if request.param == "without":
        (corpus / "work/reserve").unlink()
    return corpus


def test_forget(two_versions, on_a_full_disk):
    after = on_a_full_disk(two_versions, "forget", "--yes", "b")
    assert rows(after) == [row for row in rows(two_versions) if row["video_id"] != "b"]
    assert errors(after) == [] and manifest(after).forgotten == ["b"]
    assert not any(b"b.mp4" in path.read_bytes() for path in after.rglob("*") if path.is_file())


def test_an_upgrade_that_has_no_room_changes_nothing(corpus, on_a_full_disk):
    shutil.copytree(RELEASED / "corpus", corpus)
    repair_corpus(corpus)  # gives it the lock and the reserve of a corpus that is in use
    after = on_a_full_disk(corpus, "relabel", error="Free some space")
    assert manifest(after) == manifest(corpus) and manifest(after).format == 1 and errors(after) == []


def test_prune(two_versions, on_a_full_disk):
    after = on_a_full_disk(two_versions, "versions", "--prune", "v1")
    assert [path.name for path in after.glob("versions/*")] == ["v2"]
    assert rows(after) == rows(two_versions) and errors(after) == []


@pytest.mark.parametrize("two_versions", ["with its reserve"], indirect=True)
def test_forget_on_a_corpus_that_is_damaged_too(two_versions, on_a_full_disk):
    max(two_versions.glob("manifests/*.json")).unlink()
    after = on_a_full_disk(two_versions, "forget", "--yes", "b")
    assert {row["video_id"] for row in rows(after)} == {"a", "c"} and errors(after) == []
