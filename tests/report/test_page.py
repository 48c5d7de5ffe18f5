import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.examples import ClipExample, write_examples
from avgaze.pipeline.corpus.ledger import ClipRecord
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.crops import encode_jpeg
from avgaze.pipeline.quality.report import charts, write_report
from avgaze.pipeline.quality.report import page as report_page
from avgaze.pipeline.quality.report.funnel import window_stages
from avgaze.pipeline.quality.report.limits import try_limits
from avgaze.pipeline.quality.report.stats import corpus_stats
from avgaze.pipeline.quality.report.warnings import quality_warnings
from tests.made_corpora import commit_version, commit_without, video_rows

HOSTILE = '"><img src=x onerror="window.hacked=1"></script>{{7*7}}&amp;' + "W" * 150


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    videos = [
        ("train", video_rows("long", 40, confidence=np.r_[np.full(37, 0.9), 0.1, 0.9, 0.9])),
        ("train", video_rows("turned", 2, seed=1, angles=(20, 40, 0), source=HOSTILE, measured=False)),
        ("test", video_rows("reupload", 3)),
    ]
    failures = [
        ClipRecord(key="1", source=HOSTILE, outcome="damaged", detail="<b>moov</b> atom not found"),
        ClipRecord(
            key="2",
            source="shaky.mp4",
            outcome="unstable",
            windows_dropped={"unstable": 9, "shot_cut": 1, "not_examined": 900},
            unstable_pose_std={12: 5, 25: 3, 100: 1},
        ),
    ]
    aside = [("train", video_rows("rejected", 2))]
    root = tmp_path_factory.mktemp("corpus")
    corpus = commit_version(root, videos, failures=failures, set_aside=aside)
    jpeg = encode_jpeg(np.zeros((48, 64, 3), np.uint8))
    write_examples(root, [ClipExample(key="2", video_id="shaky", reason="shot_cut", start_seconds=1.4, jpeg=jpeg)])
    return corpus


@pytest.fixture(scope="module")
def report(corpus):
    return write_report(corpus)


@pytest.fixture
def page(visit, report):
    return visit(report)


def test_the_funnel_accounts_for_everything_and_texts_stay_text(page):
    rows = [" ".join(text.split()) for text in page.locator("#funnel .stage").all_inner_texts()]
    assert [(row.split()[0], int(row.split()[-2])) for row in rows] == [
        *[("done", 4), ("damaged", 1), ("unstable", 1)],
        *[("chunks", 45), ("unstable", 9), ("set_aside", 2), ("shot_cut", 1), ("not_examined", 900)],
    ]
    assert [row.split()[-1] for row in rows[3:]] == ["79%", "16%", "4%", "2%", "–"]
    page.get_by_role("link", name="damaged").click()
    assert page.locator(".clip").inner_text() == f"{HOSTILE} damaged <b>moov</b> atom not found"


def test_a_reason_shows_its_examples_and_a_chunk_its_scores(page):
    example = page.locator("[data-reason=shot_cut] figure")
    assert example.inner_text().split() == ["shaky.mp4", "1.40", "s"]
    assert example.locator("img").evaluate("image => image.naturalWidth") == 64
    page.get_by_text("Least confident").click()
    scores = page.locator("[data-chunk=long-37] figcaption").inner_text().splitlines()[-4:]
    assert scores == ["confidence 0.10", "gaze_confidence 0.05", "av_score 0.50", "long-37"]


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_is_wider_than_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.get_by_text("Most turned").click()
    page.locator("#galleries .source").first.click()
    page.locator("#found-videos .mark").last.click()
    clipped = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
    assert page.locator(".scroll, .video .source, #marks").evaluate_all(clipped) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_galleries_lead_with_the_extremes_and_draw_them_the_right_way_round(page):
    first = page.locator(".gallery:visible .tile").first
    page.get_by_text("Least confident").click()
    expect(first).to_have_attribute("data-chunk", "long-37")
    expect(first).to_contain_text("10.36 s")  # from the shard's second row group
    page.get_by_text("Most turned").click()
    expect(first).to_contain_text("yaw 40° · pitch 20°")
    x0, y0, x1, y1 = map(float, re.findall(r"[\d.]+", first.locator(".shown .unmeasured").get_attribute("d")))
    assert x1 < x0
    assert y1 < y0
    head_map = page.get_by_label("Head pose by yaw and pitch")
    turned, frontal = (head_map.locator(".kept", has_text=re.compile(f"^{n} near")).bounding_box() for n in (2, 43))
    assert turned["x"] < frontal["x"]
    assert turned["y"] < frontal["y"]


def test_a_chunk_plays_its_own_sound_and_frames(page):
    page.evaluate("""() => {
        const start = AudioBufferSourceNode.prototype.start;
        AudioBufferSourceNode.prototype.start = function (at) { window.played = this.buffer; start.call(this, at); };
    }""")
    page.get_by_text("Most turned").click()
    button = page.locator(".gallery:visible button").first
    button.click()
    heard = page.evaluate("Array.from(played.getChannelData(0).slice(0, 4480), sample => sample * 32768)")
    assert heard == video_rows("turned", 1, seed=1)["audio"][0].as_py()
    expect(button.locator(".frame").last).to_have_class("frame shown")
    button.click()
    expect(button.locator(".frame").nth(3)).to_have_class("frame shown")


def try_limit(page, limit):
    page.locator("#stability input").fill(str(round(100 * limit) - 1))
    command = page.locator("#stability .command code")
    return page.locator("#stability output").inner_text(), command.inner_text() if command.is_visible() else None


def test_the_slider_gives_the_command_for_a_stricter_and_a_looser_limit(page, corpus):
    expect(page.locator("#stability output")).to_have_text("0.1 keeps 45 of 45 chunks.")
    assert try_limit(page, 0.1)[1] is None
    assert try_limit(page, 0.05)[1] == f"avgaze relabel {corpus.root} --max-pose-std 0.05"
    assert try_limit(page, 0.13) == (
        "0.13 keeps 45 of 45 chunks. A build adds about 5.",
        f"avgaze build INPUTS --out {corpus.root} --max-pose-std 0.13",
    )
    expect(page.locator("#stability")).to_contain_text("estimate from optical flow")


def test_limits_follow_quotas_and_do_not_count_dropped_windows_as_stored(corpus):
    """The version's limit is 0.2 after a relabel, and its clips were built under 0.1."""
    clip = {"source": "", "outcome": "done", "max_pose_std": 0.1, "unstable_pose_std": {8: 1, 15: 5, 25: 3}}
    records = [
        ClipRecord(key="file", video_id="a", chunks=20, **clip),
        ClipRecord(key="row 1", video_id="b", host="h", chunks=4, **clip),
        ClipRecord(key="row 2", video_id="b", host="h", chunks=4, **clip),
    ]
    kept, aside = np.array([0.02, 0.07, 0.15]), np.array([0.01, np.nan, 0.22])
    found = {one[0]: one[1:] for one in try_limits(corpus.manifest, 0.2, kept, aside, records, 40)}
    assert [found[limit] for limit in (0.05, 0.1, 0.2, 0.3)] == [(1, 0, 0), (2, 0, 0), (3, 0, 6 + 2), (3, 1, 9 + 2)]


def test_after_back_the_controls_agree_with_what_is_shown(page, tmp_path):
    random = page.locator("#galleries .tile").first.get_attribute("data-chunk")
    page.get_by_text("Least confident").click()
    try_limit(page, 0.13)
    (other := tmp_path / "other.html").write_text("")
    page.goto(other.as_uri())
    page.go_back()
    first = {"Random": random, "Least confident": "long-37"}[page.locator(".tabs :checked").input_value()]
    expect(page.locator("#galleries .tile").first).to_have_attribute("data-chunk", first)
    limit = (int(page.locator("#stability input").input_value()) + 1) / 100
    expect(page.locator("#stability output")).to_contain_text(f"{limit} keeps")


def test_the_page_warns_and_shows_the_reupload(page):
    assert page.locator("#warnings a").all_inner_texts() == [
        "One pair of videos looks like the same footage in different splits.",
        "The validation split is empty.",
        "One video gives 89% of the chunks.",
        "4.4% of the heads are turned by more than 30°.",
    ]
    assert page.locator("#reuploads b").all_inner_texts() == ["long.mp4", "reupload.mp4"]
    assert page.locator("#reuploads img").evaluate_all("all => all.map(one => one.naturalWidth)") == [256, 256]


def test_a_sound_corpus_has_no_warnings_and_each_fault_has_its_own(tmp_path, monkeypatch):
    splits = ["train"] * 18 + ["validation", "test"]
    corpus = commit_version(tmp_path, [(s, video_rows(str(n), 2, angles=(0, 3 * n, 0))) for n, s in enumerate(splits)])
    version = corpus.manifest.version
    stats = corpus_stats(corpus, version)

    def findings(**changes):
        return [caution.finding for caution in quality_warnings(version, replace(stats, **changes), [])]

    assert findings() == []
    monkeypatch.setattr(report_page, "find_reuploads", lambda *_: [])  # these videos all show one face
    assert "No warnings." in write_report(corpus).read_text("utf-8")
    assert findings(gaze_measured=np.arange(40) < 10) == ["In 75% of the chunks, gaze is only the head's direction."]
    assert findings(video_ids=["x"] * 12 + [str(n) for n in range(28)]) == ["One video gives 30% of the chunks."]


def test_an_empty_version_still_shows_its_funnel(tmp_path):
    corpus = commit_version(tmp_path, [], failures=[ClipRecord(key="1", source="mute.mp4", outcome="no_audio")])
    text = write_report(corpus).read_text("utf-8")
    assert "This version has no chunks" in text
    assert "mute.mp4" in text


def test_a_copy_does_not_take_set_aside_chunks_for_later_ones(corpus, tmp_path):
    publish(corpus, str(tmp_path))
    stages = window_stages(copy := open_corpus(tmp_path), copy.manifest.version, {})
    assert [stage.amount for stage in stages if "set aside" in stage.meaning] == [2]


def test_grainy_footage_does_not_swell_the_page(tmp_path):
    noise = encode_jpeg(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    corpus = commit_version(tmp_path, [("train", video_rows("grain", 12, jpegs=[noise] * 12))])
    assert write_report(corpus).stat().st_size < 12e6


def test_where_the_page_goes(tmp_path, monkeypatch):
    root = tmp_path / "corpus"
    commit_version(root, [("train", video_rows("a")), ("train", video_rows("b"))])
    commit_version(root, [("train", video_rows("a")), ("train", video_rows("b"))], name="v2")
    corpus = commit_without(root, video_id="b")
    assert write_report(corpus) == root / "reports/v2.html"
    assert "The current version is v2" in write_report(corpus, "v1", tmp_path).read_text("utf-8")
    with pytest.raises(UserError, match="has: v1, v2"):
        write_report(corpus, "v3")
    with pytest.raises(UserError, match="left alone"):
        write_report(corpus, out=root / corpus.manifest.version.shards[0].path)
    publish(corpus, str(tmp_path / "copy"))
    monkeypatch.chdir(tmp_path)
    assert write_report(open_corpus(tmp_path / "copy")) == tmp_path / "copy-v2.html"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1e6), max_size=50))
def test_a_histogram_loses_no_value_and_fits_its_axes(values):
    chart = charts.histogram(values, least_bin=1)
    assert sum(chart.counts) == len(values)
    assert len(chart.counts) <= 30
    assert max(chart.counts) <= chart.top
    assert 2 <= len(chart.ticks) <= 7
