"""A command replaces its own earlier output, and no other file."""

import PIL.Image
import pytest
from typer.testing import CliRunner

from avgaze.flows.cli.app import app
from avgaze.labelers.embedded.weights import SHA256
from avgaze.labelers.errors import UserError
from tests.made_corpora import commit_version, video_rows


def run(*arguments):
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0


def assert_refused(mine, *arguments):
    before = {path: path.read_bytes() for path in mine.parent.iterdir() if path.is_file()}
    with pytest.raises(UserError, match=r"left alone|not a demo's folder"):
        run(*arguments)
    assert {path: path.read_bytes() for path in mine.parent.iterdir() if path.is_file()} == before


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs") / "corpus"
    commit_version(root, [("train", video_rows("a", 4))])
    commit_version(root, [("train", video_rows("a", 4, angles=(0, 20, 0)))], name="v2")
    return root


def test_report(corpus, tmp_path):
    (temporary := tmp_path / ".page.html.unfinished").write_text("mine")
    for version in ("v1", "v2"):
        run("report", corpus, "--version", version, "--out", tmp_path / "page.html")
    assert "corpus v2" in (tmp_path / "page.html").read_text("utf-8") and temporary.read_text() == "mine"
    (mine := tmp_path / "corpus-v2.html").write_text("<!doctype html><title>Notes on avgaze</title>")
    assert_refused(mine, "report", corpus, "--out", mine)
    assert_refused(mine, "report", corpus, "--out", tmp_path)


def test_a_corpus_replaces_its_own_page_even_if_that_is_damaged(corpus):
    run("report", corpus)
    (page := corpus / "reports/v2.html").write_text("")
    run("report", corpus)
    assert page.stat().st_size


def test_diff_of_a_published_copy(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for version in ("v1", "v2"):
        run("publish", corpus, "copy", "--version", version)
    for _ in range(2):
        run("diff", "copy")
    [sheet] = tmp_path.glob("diff-*.png")
    PIL.Image.new("RGB", (640, 480)).save(sheet)
    assert_refused(sheet, "diff", "copy")


def test_weights(tmp_path):
    *_, mine = (tmp_path / name for name in SHA256)
    (temporary := mine.with_name(f"{mine.name}.part")).write_text("mine")
    mine.write_text("mine")
    command = ("weights", "--labelers", "embedded", "--copy-to", tmp_path)
    assert_refused(mine, *command)
    mine.unlink()
    run(*command)
    run(*command, "--weights", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*SHA256, temporary.name}


def test_demo(tmp_path):
    (mine := tmp_path / "RENDERED.txt").write_text("mine")
    assert_refused(mine, "demo", "--out", tmp_path)
    assert_refused(mine, "demo", "--out", mine)


def test_ablate(corpus, tmp_path):
    (mine := tmp_path / "runs").write_text("mine")
    assert_refused(mine, "ablate", corpus, "--out", mine)
