"""Finding, marking and removing on the page, in a real browser. Copied commands run in a real shell."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from avgaze.labelers.errors import UserError
from avgaze.pipeline.chunk import Chunk
from avgaze.pipeline.corpus.columns import labels_of, to_table
from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.manifest import Recipe
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.crops import encode_jpeg
from avgaze.pipeline.quality.report import gallery, write_report
from tests import made_corpora
from tests.corpora import rows
from tests.made_corpora import commit_version, video_rows

DASHED = "-AAAAAAAAAA"
HOSTILE = 'it\'s $(touch hacked) `id` "q" !x\nEND\n\t</script><img src=x onerror=window.hacked=1>é'
FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1"]


def named_rows(video_id, chunks, **options):
    table = video_rows(video_id, chunks, **options)
    return table.set_column(0, "chunk_id", pa.array([f"{video_id}_{280 * n:08d}_x16y15" for n in range(chunks)]))


def commit(root, chunks=60):
    confidence = np.where(np.arange(chunks) == chunks - 2, 0.1, 0.8)
    videos = [named_rows(DASHED, chunks, source="Interview.mp4", confidence=confidence)]
    videos += [named_rows("-BBBBBBBBBB", 2), named_rows(HOSTILE, 2)]
    lost = [ClipRecord(key=str(n), source=f"clip {n}.mp4", outcome="no_face") for n in range(100)]
    lost += [ClipRecord(key=text, source=text, outcome="damaged", detail='a "b",\né;=1') for text in FORMULAS]
    return commit_version(root, [("train", one) for one in videos], failures=lost)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return commit(tmp_path_factory.mktemp("corpora") / "ann's $HOME corpus")


@pytest.fixture(scope="module")
def report(corpus):
    return write_report(corpus)


def search(page, text):
    page.locator("#find input[type=search]").fill(text)
    return page.locator("#found-chunks .tile")


def copied(page, button):
    button.click()
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def shell(command, folder, **options):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    (script := folder / "pasted.sh").write_text(command, "utf-8")
    done = subprocess.run(["bash", script], cwd=folder, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_video_is_found_by_any_name_and_all_its_chunks_can_be_seen(visit, report):
    page = visit(report)
    for name in ("interview", DASHED, f"https://youtu.be/{DASHED}?t=3", "/videos/Interview.mp4"):
        tiles = search(page, name)
        expect(page.locator("#found-chunks h3")).to_have_text("60 chunks of Interview.mp4")
    while (more := page.locator("#found-chunks .more")).is_visible():
        more.click()
    assert tiles.locator(".shown image").count() == 60
    page.locator("#order").select_option("confidence")
    lowest = copied(page, tiles.first.locator(".copy"))
    assert lowest == f"{DASHED}_00016240_x16y15"
    expect(search(page, lowest)).to_have_count(1)
    expect(search(page, "nobody")).to_have_count(0)


def test_the_copied_command_removes_what_is_marked_and_nothing_else(visit, tmp_path):
    root = tmp_path / "ann's $HOME corpus"
    page, before = visit(write_report(commit(root, 4))), {row["chunk_id"] for row in rows(root)}
    search(page, "interview").nth(1).locator(".mark").click()
    search(page, "touch").first.locator(".mark").click()
    search(page, "BBB").first.locator(".mark").click()
    page.locator("#found-videos .mark").click()
    page.reload()
    expect(page.locator("#marks b")).to_have_text("2 chunks and 1 video marked, 4 chunks in all")
    page.get_by_text("Review").click()
    expect(page.locator("#found-chunks .marked")).to_have_count(2)

    command = copied(page, page.locator("#marks .command button"))
    assert "4 chunks were deleted" in shell(command, tmp_path, input="y\n")
    gone = {f"{DASHED}_00000280", f"{HOSTILE}_00000000", "-BBBBBBBBBB_00000000", "-BBBBBBBBBB_00000280"}
    assert before - {row["chunk_id"] for row in rows(root)} == {f"{name}_x16y15" for name in gone}
    assert not (tmp_path / "hacked").exists()
    expect(visit(write_report(open_corpus(root))).locator("#marks")).to_be_hidden()


def test_any_number_of_marks_makes_one_command_that_still_asks(visit, corpus, report, tmp_path):
    """100,000 arguments would be more than the system allows."""
    chunk_ids = [*(f"{DASHED}_{n:08d}_x16y15" for n in range(100_000)), HOSTILE]
    command = visit(report).evaluate("ids => forgetCommand(JSON.parse(ids), ['-B', '-C D'])", json.dumps(chunk_ids))
    shown = shell(f"avgaze() {{ printf '%s\\0' \"$@\"; cat - /dev/fd/3; }}\n{command}", tmp_path, input="y\n")
    *arguments, text = shown.split("\0")
    assert arguments == ["forget", str(corpus.root), f"--chunk={HOSTILE}", "--from", "/dev/fd/3", "--", "-C D"]
    assert text.splitlines() == ["y", *(f"chunk {one}" for one in chunk_ids[:-1]), "video -B"]


def test_many_marks_reach_the_real_command(visit, tmp_path):
    page = visit(write_report(commit(root := tmp_path / "corpus")))
    chunk_ids = [row["chunk_id"] for row in rows(root)][:55]
    command = page.evaluate("ids => forgetCommand(ids, ['-BBBBBBBBBB'])", chunk_ids)
    assert "--from" in command and "57 chunks were deleted" in shell(command, tmp_path, input="y\n")


def test_a_large_corpus_gives_the_command_for_a_videos_own_page(visit, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_STILLS", 10)
    page = visit(write_report(corpus, out=tmp_path))
    tiles = search(page, "interview")
    assert tiles.locator(".picture").count() < tiles.count()
    tiles.first.locator(".mark").click()
    printed = shell(copied(page, page.locator("#found-chunks .command button")), tmp_path)
    page = visit(Path(printed.strip().removeprefix("Open ")))
    expect(page.locator("#found-chunks h3")).to_have_text("60 chunks of Interview.mp4")
    expect(page.locator(".tile button.picture")).to_have_count(24)
    expect(page.locator("#marks b")).to_have_text("1 chunk marked")


def test_a_long_videos_page_pictures_every_chunk_and_plays_those_near_the_named_one(visit, corpus, monkeypatch):
    monkeypatch.setattr(gallery, "_VIDEO_CHUNKS", 3)
    page = visit(write_report(corpus, video=f"{DASHED}_00002800_x16y15"))
    expect(page.locator("header")).to_contain_text("3 of the 60 can be played")
    tags = page.locator(".tile .picture").evaluate_all("all => all.map(one => one.tagName)")
    assert len(tags) == 24 and [at for at, tag in enumerate(tags) if tag == "BUTTON"] == [9, 10, 11]
    with pytest.raises(UserError, match="has no chunk of CCCCCCCCCCC"):
        write_report(corpus, video="CCCCCCCCCCC")


def test_lost_clips_are_searched_and_saved_with_no_formula(visit, report):
    page = visit(report)
    page.locator("#lost input").fill("CLIP 99")
    expect(page.locator(".clip")).to_have_text("clip 99.mp4 no_face")
    page.locator("#lost input").fill("")
    with page.expect_download() as download:
        page.get_by_text("Save as CSV").click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
        saved = list(csv.DictReader(file))
    assert [row["source"] for row in saved[:100]] == [f"clip {n}.mp4" for n in range(100)]
    assert [row["source"] for row in saved[100:]] == ["'=1+1", "'+1", "'-1+1", "'@SUM(A1)", "' =1", "\t'=1"]
    assert saved[-1]["detail"] == 'a "b",\né;\'=1'


@pytest.mark.parametrize(("frames", "crop_px"), [(3, 64), (25, 512)])
def test_the_page_follows_the_recipe(visit, tmp_path, monkeypatch, frames, crop_px):
    recipe = Recipe(chunk_frames=frames, crop_px=crop_px)
    monkeypatch.setattr(made_corpora, "Recipe", lambda: recipe)
    (labels,) = labels_of(video_rows("a", 1))
    repeated = {
        name: np.repeat(getattr(labels, name)[:1], frames, 0) for name in ("head_pose", "gaze", "gaze_measured")
    }
    jpeg = encode_jpeg(np.zeros((crop_px, crop_px, 3), np.uint8))
    audio = np.ones(recipe.shape.samples, np.int16)
    chunk = Chunk("a-0", "a", "a.mp4", 0, (0, 0, 99, 99), 0, (jpeg,) * frames, audio, 0.5)
    table = to_table([chunk], [replace(labels, faces=labels.faces[:1] * frames, **repeated)], recipe.shape)
    page = visit(write_report(commit_version(tmp_path, [("train", table)])))
    shown = page.locator("#galleries .frame").evaluate_all("all => all.map(one => one.matches('.shown'))")
    assert shown == [at == frames // 2 for at in range(frames)]
    picture, axis = (page.locator(f"#galleries .shown {name}").bounding_box() for name in ("image", ".across"))
    assert axis["width"] / picture["width"] == pytest.approx(0.25, abs=0.05)
    expect(page.locator("#funnel")).to_contain_text(f"windows of {40 * frames} ms")
