"""Files, folders and tables at URLs, from servers on loopback."""

import functools
import logging
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from avgaze.flows.parameters import for_a_deployment, for_the_record
from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import DOWNLOADS
from avgaze.pipeline.sources.remote import Remote, RemoteError
from tests.corpora import outcomes, rows
from tests.relabel.stand_ins import errors, forget
from tests.trainer.conftest import bucket_url  # noqa: F401

s3fs = pytest.importorskip("s3fs")


@pytest.fixture
def bucket(bucket_url, rendered):  # noqa: F811
    for number in range(3):
        s3fs.S3FileSystem().put_file(rendered / f"speaker_00{number}.mp4", f"{bucket_url}/in/s {number}/cam.mp4")
    return bucket_url


@pytest.fixture
def fetched(caplog):
    """Lists the videos that the S3 server has sent, wholly or in part, since the last call."""
    caplog.set_level(logging.INFO, "werkzeug")

    def fetched():
        found = re.findall(r"GET /training/(\S+\.mp4) ", caplog.text)
        caplog.clear()
        return sorted(found)

    return fetched


def test_a_remote_folder_is_fetched_once_and_a_few_files_at_a_time(
    build, bucket, rendered, corpus, tmp_path, fetched, monkeypatch
):
    store, held, copy_to = s3fs.S3FileSystem(), [], Remote.copy_to
    store.pipe({f"{bucket}/in/z{number}.mp4": b"no video %d" % number for number in range(6)})
    store.pipe(f"{bucket}/in/.hidden.mp4", b"hidden")

    def counted(*args):
        copy_to(*args)
        held.append(len(list((corpus / DOWNLOADS).glob("*/*"))))

    monkeypatch.setattr(Remote, "copy_to", counted)
    build(corpus, f"{bucket}/in", split="test")
    assert len(fetched()) == 9 and 0 < max(held) <= 3 and not (corpus / DOWNLOADS).exists()
    build(tmp_path / "local", rendered / "speaker_000.mp4", split="test")
    mine = [row | {"source": "speaker_000.mp4"} for row in rows(corpus) if row["source"] == "s 0/cam.mp4"]
    assert mine == rows(tmp_path / "local")
    build(corpus, Path(f"{bucket}/in/"))
    assert fetched() == []
    store.put_file(rendered / "speaker_003.mp4", f"{bucket}/in/z0.mp4")
    build(corpus, f"{bucket}/in")
    assert fetched() == ["in/z0.mp4"] and [row["split"] for row in rows(corpus)] == ["test"] * 20 and not errors(corpus)


def test_a_remote_table_resumes_after_a_failed_fetch(build, bucket, corpus, fetched, monkeypatch):
    lines = ["s 0/cam.mp4,,0.6,ann", "s 0/cam.mp4,0.8,,ann", f"{bucket}/in/s 1/cam.mp4,,,bob", "gone.mp4"]
    s3fs.S3FileSystem().pipe(table := f"{bucket}/in/t.csv", "\n".join(["file,start,end,speaker", *lines]).encode())
    copy_to = Remote.copy_to

    def failing(remote, *args):
        if "s 1" in remote.url:
            raise RemoteError("the store is away")
        copy_to(remote, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Remote, "copy_to", failing)
        build(corpus, table)
    assert outcomes(corpus) == {"t.csv line 5": "bad_row", "s 0/cam.mp4": "done", "cam.mp4": "unreadable"}
    build(corpus, table)
    assert len(fetched()) == 2 and sorted(row["group_id"] for row in rows(corpus)) == ["ann"] * 4 + ["bob"] * 5
    forget(corpus, f"{bucket}/in/s 1/cam.mp4")
    build(corpus, table)
    assert fetched() == [] and len(rows(corpus)) == 4 and not errors(corpus)
    with pytest.raises(UserError, match="does not exist"):
        build(corpus, f"{bucket}/nothing")


def test_no_secret_of_a_url_is_kept_or_shown(build, rendered, corpus, tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=rendered)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/{{}}.mp4?token=hunter2".format
        table = tmp_path / "t.csv"
        table.write_text(f"file,end\n{url('speaker_000')}\n{url('gone')}\n{url('speaker_001')},never\n,{url('a')}\n")
        notes = build(corpus, table, url("speaker_002"))
        with pytest.raises(UserError) as refusal:
            build(corpus, url("gone"))
        server.shutdown()
    assert {row["source"] for row in rows(corpus)} == {"speaker_000.mp4", "speaker_002.mp4"}
    assert "hunter2" not in str([notes, refusal.value, for_the_record({"inputs": [url("a")]})])
    assert not [path for path in corpus.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    with pytest.raises(UserError, match="Prefect would store it"):
        for_a_deployment({"inputs": [url("a")]})
