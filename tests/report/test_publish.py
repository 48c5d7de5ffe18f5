import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import boto3
import fsspec
import pyarrow.dataset as ds
import pytest
from moto.server import ThreadedMotoServer
from upath import UPath

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import sha256_of
from avgaze.pipeline.corpus.publish import Store, publish
from avgaze.pipeline.corpus.reading import read_columns
from avgaze.pipeline.corpus.snapshot import open_corpus, without_secrets
from avgaze.pipeline.corpus.writer import open_writer
from tests.made_corpora import commit_version, commit_without, three_splits, video_rows


@pytest.fixture(scope="module")
def s3():
    """An S3 server on loopback, which this process and its children use with made-up credentials."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "ACCESS_KEY_ID": "made-up-id",
            "SECRET_ACCESS_KEY": "made-up-secret",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        yield boto3.Session().client("s3")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    s3.create_bucket(Bucket=(name := uuid.uuid4().hex))
    return f"s3://{name}"


@pytest.fixture(params=["folder", "s3"])
def url(request, tmp_path):
    return str(tmp_path / "copy [1]") if request.param == "folder" else request.getfixturevalue("bucket") + "/a/gaze"


@pytest.fixture
def root(tmp_path):
    commit_version(tmp_path / "corpus", three_splits(), set_aside=[("train", video_rows("rejected"))])
    return tmp_path / "corpus"


def avgaze(*arguments):
    command = [Path(sys.executable).with_name("avgaze"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def contents(url):
    place = UPath(url)
    place.fs.invalidate_cache()
    return {path.removeprefix(place.path + "/"): place.fs.cat_file(path) for path in place.fs.find(place.path)}


def published_videos(url):
    """By version, after checking that the copy holds what its manifest lists and no other shard."""
    copy = open_corpus(url)
    shards = {shard.path: shard.sha256 for version in copy.manifest.versions.values() for shard in version.shards}
    assert {path: sha256_of(copy.root / path) for path in contents(url) if ".parquet" in path} == shards
    return {
        name: "".join(sorted(set(read_columns(copy, version.shards, ["video_id"])[0].to_pylist())))
        for name, version in copy.manifest.versions.items()
    }


def test_a_copy_reads_as_a_corpus_and_publishing_again_changes_nothing(root, url):
    assert publish(open_corpus(root), url).shards_copied == 3
    assert published_videos(url) == {"v1": "abcd"}
    assert not open_corpus(url).manifest.ledger
    before = contents(url)
    assert b"| train | 6 |" in before["versions/v1/README.md"]
    assert publish(open_corpus(root), url).shards_copied == 0
    assert contents(url) == before


@pytest.mark.parametrize("writes", [0, 2, 5])
def test_a_stopped_publish_shows_readers_nothing_and_resumes(root, url, monkeypatch, writes):
    write, allowed = Store.write, iter(range(writes))

    def failing(store, path, data):
        if next(allowed, None) is None:
            raise ConnectionError("the line went dead")
        write(store, path, data)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="the line went dead"):
        patch.setattr(Store, "write", failing)
        publish(open_corpus(root), url)
    with pytest.raises(UserError, match="not a corpus"):
        open_corpus(url)
    arrived = sum(path.endswith(".parquet") for path in contents(url))
    assert publish(open_corpus(root), url).shards_copied == 3 - arrived
    assert published_videos(url) == {"v1": "abcd"}


def test_a_cut_shard_is_sent_again(root, url):
    shard = publish(open_corpus(root), url).manifest.version.shards[0]
    (UPath(url) / shard.path).write_bytes(b"PAR1")
    assert publish(open_corpus(root), url).shards_copied == 1
    assert published_videos(url) == {"v1": "abcd"}


def test_a_forgotten_video_leaves_every_version_even_if_the_first_try_is_stopped(root, url, monkeypatch):
    publish(open_corpus(root), url)
    publish(commit_version(root, three_splits(), name="v2"), url)
    assert published_videos(url) == {"v1": "abcd", "v2": "abcd"}
    corpus = commit_without(root, video_id="b")
    with monkeypatch.context() as patch, pytest.raises(UserError):
        patch.setattr(Store, "remove", lambda *_: 1 / 0)
        publish(corpus, url)
    assert publish(corpus, url).shards_removed == 6
    assert published_videos(url) == {"v1": "acd", "v2": "acd"}
    assert not any(b"b.mp4" in data for data in contents(url).values())


def test_a_pruned_version_stays_until_it_holds_a_forgotten_video(root, url):
    publish(open_corpus(root), url)
    commit_version(root, [*three_splits(), ("train", video_rows("e"))], name="v2")
    commit_without(root, version="v1")
    publish(commit_without(root, video_id="e"), url)
    assert published_videos(url) == {"v1": "abcd", "v2": "abcd"}
    assert publish(commit_without(root, video_id="a"), url).withdrawn == ["v1"]
    assert published_videos(url) == {"v2": "bcd"}
    assert not any(path.startswith("versions/v1") for path in contents(url))


def test_a_shard_that_is_lost_for_good_does_not_hold_up_a_takedown(root, url):
    lost = publish(open_corpus(root), url).manifest.version.shards[-1]
    (UPath(url) / lost.path).unlink()
    commit_version(root, three_splits(), name="v2")
    commit_without(root, version="v1")
    assert publish(commit_without(root, video_id="a"), url).withdrawn == ["v1"]
    assert published_videos(url) == {"v2": "bcd"}


def test_readers_of_a_folder_do_not_see_a_shard_that_is_on_its_way(root, tmp_path, monkeypatch):
    shard = publish(open_corpus(root), url := str(tmp_path / "copy")).manifest.version.shards[0]
    (path := Path(url, shard.path)).unlink()
    with monkeypatch.context() as patch, pytest.raises(UserError):
        patch.setattr(fsspec.get_filesystem_class("file"), "mv", lambda _, a, b: 1 / ("parquet" not in b))
        publish(open_corpus(root), url)
    assert list(path.parent.iterdir()) and ds.dataset(path.parent).files == []
    publish(open_corpus(root), url)
    assert list(path.parent.iterdir()) == [path]


def test_forgetting_the_last_video_empties_the_copy(tmp_path, url):
    publish(commit_version(tmp_path / "one", [("train", video_rows("a"))]), url)
    publish(commit_without(tmp_path / "one", video_id="a"), url)
    assert published_videos(url) == {"v1": ""}


def test_an_old_backup_cannot_bring_a_forgotten_video_back(root, tmp_path):
    backup, url = shutil.copytree(root, tmp_path / "backup"), str(tmp_path / "copy")
    publish(commit_without(root, video_id="a"), url)
    with pytest.raises(UserError, match="bring them back"):
        publish(open_corpus(backup), url)
    assert published_videos(url) == {"v1": "bcd"}


@pytest.mark.parametrize("occupant", ["a file", "files", "another copy"])
def test_a_place_that_is_in_use_is_left_alone(root, url, tmp_path, occupant):
    if occupant == "another copy":
        publish(commit_version(tmp_path / "other", three_splits()), url)
    else:
        path = UPath(url) / "versions/v1/train/mine.parquet" if occupant == "files" else UPath(url)
        path.fs.makedirs(path.parent.path, exist_ok=True)
        path.write_bytes(b"mine")
    before = contents(url)
    with pytest.raises(UserError, match="Choose an empty place"):
        publish(open_corpus(root), url)
    assert contents(url) == before


def test_a_corpus_and_its_copy_are_kept_apart(root, tmp_path):
    for inside in (root, root / "copy", f"file://{root}/../corpus/copy"):
        with pytest.raises(UserError, match="inside the corpus"):
            publish(open_corpus(root), str(inside))
    publish(open_corpus(root), str(tmp_path / "copy"))
    with pytest.raises(UserError, match="not a corpus"), open_writer(tmp_path / "copy", "build", create=True):
        pass


def test_a_damaged_shard_is_not_published(root, tmp_path):
    corpus = open_corpus(root)
    path = root / corpus.manifest.version.shards[1].path
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(UserError, match="damaged"):
        publish(corpus, str(tmp_path / "copy"))
    assert not (tmp_path / "copy/manifests").exists()


def test_a_missing_bucket_is_not_made(root, s3):
    with pytest.raises(UserError, match="bucket does not exist"):
        publish(open_corpus(root), "s3://misspelt/gaze")
    assert "misspelt" not in {bucket["Name"] for bucket in s3.list_buckets()["Buckets"]}


@pytest.mark.parametrize(
    "url", ["nosuch://ann:hunter2@place/x", "nosuch://ann:p@ss/hunter2@place/x", "nosuch://place/x?sig=hunter2"]
)
def test_a_secret_in_the_url_is_not_shown(root, url):
    assert without_secrets(url, url) == "nosuch://place/x"
    with pytest.raises(UserError) as caught:
        publish(open_corpus(root), url)
    assert "hunter2" not in str(caught.value)


def test_the_commands_read_a_copy_on_s3(root, bucket, tmp_path):
    published = avgaze("publish", root, bucket)
    assert "Published v1 (12 chunks)" in published.stdout, published.stderr
    assert "made-up" not in published.stdout + published.stderr
    shutil.rmtree(root)
    assert avgaze("report", bucket, "--out", tmp_path / "page.html").returncode == 0
    assert "a.mp4" in (tmp_path / "page.html").read_text("utf-8")
    assert json.loads(avgaze("status", bucket, "--json").stdout)["chunks"] == 12
    verified = avgaze("verify", bucket)
    assert verified.returncode == 0, verified.stdout + verified.stderr

    shard = UPath(bucket) / open_corpus(bucket).manifest.version.shards[0].path
    shard.write_bytes(shard.read_bytes().replace(b"JFIF", b"JFIX", 1))
    assert avgaze("verify", bucket).returncode == 1


def test_train_reads_a_copy_on_s3(tmp_path, bucket):
    pytest.importorskip("lightning")
    publish(commit_version(tmp_path / "corpus", three_splits(4)), bucket)
    small = ["--no-pretrained", "--input-px=32", "--frames=1", "--epochs=1", "--batch-size=4", "--loaders=1"]
    trained = avgaze("train", bucket, "--out", tmp_path / "run", "--device=cpu", *small)
    assert trained.returncode == 0, trained.stderr
    assert list((tmp_path / "run").rglob("*.ckpt"))
