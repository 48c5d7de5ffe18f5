import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between, gaze_angles_deg
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.crops import crop_image, decode_jpeg
from avgaze.pipeline.filterbank import log_filterbank
from avgaze.pipeline.rendering import render_frame
from avgaze.pipeline.settings import LabelerSettings
from avgaze.pipeline.stills.inputs import list_stills
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.benchmarks.inputs import find_framings, read_crops, read_fbank
from avgaze.trainer.benchmarks.readers import READERS, read_cave, read_dgw, read_gaze360, read_mpii
from avgaze.trainer.benchmarks.samples import Sample
from avgaze.trainer.croppers import load_croppers
from avgaze.trainer.evaluation.protocols import run_protocols
from avgaze.trainer.model import AVGaze
from tests.trainer.layouts import LOOKS, looking, make_cave, make_dgw, make_gaze360, make_mpii, mpii_line, save


@pytest.fixture(scope="module")
def croppers():
    return load_croppers(LabelerSettings())


@pytest.mark.parametrize(
    ("name", "make", "papers"), [("cave", make_cave, 3.55), ("gaze360", make_gaze360, 15.55), ("mpii", make_mpii, 4.57)]
)
def test_axes_are_ours_and_a_model_that_learnt_ours_does_well(name, make, papers, learnt, avgaze, tmp_path):
    make(tmp_path)
    benchmark = READERS[name](tmp_path)
    wanted = np.array([looking(*look).gaze(0) for look in LOOKS])
    nearest = degrees_between(benchmark.targets[:, None], wanted).min(1)
    assert nearest.max() < 2  # no look's mirror image is among the looks
    for train, test in benchmark.folds:
        assert not set(benchmark.people[train]) & set(benchmark.people[test])
    assert len(benchmark.folds) == {"cave": 5, "gaze360": 1, "mpii": 4}[name]

    [table] = json.loads(avgaze("evaluate", learnt, f"--{name}", tmp_path, "--json")[1])
    figures = {figure["labels"]["method"]: figure for figure in table["figures"] if figure["labels"]["subset"] == "all"}
    assert list(figures) == ["no probe", "linear", "k-NN"]
    for figure in figures.values():
        assert figure["model"]["mean"] < 0.7 * figure["best_constant"]["mean"]
    assert figures["linear"]["paper"] == papers


def test_gaze360_has_windows_and_three_subsets(tmp_path, croppers):
    track = tmp_path / "imgs/rec_000/head/000007"
    for number in (8, 9, 10, 11, 13):
        save(track / f"{number:06d}.jpg", looking(0, number))
    gazes = ["0 0 -1", "0.3 0.3 -0.906", "-0.99 0 -0.1", "0.1 0 0.99"]
    lines = "".join(f"rec_000/head/000007/000010.jpg {gaze} \r\n" for gaze in gazes)
    for split in ("train", "test"):
        (tmp_path / f"{split}.txt").write_text(f"\ufeff{lines}\r\n", "utf-8", newline="")
    benchmark = read_gaze360(tmp_path)
    assert [int(frame.stem) for frame in benchmark.samples[0].frames] == [*[8] * 11, 9, 10, 11, 11, *[13] * 10]
    assert benchmark.targets[2, 0] > 0.9  # (−1, 0, 0) looks right
    model = AVGaze(Architecture(variant="temporal", frames=7, input_px=32)).eval().requires_grad_(False)
    table = run_protocols(model, benchmark, find_framings(croppers, benchmark.samples))
    assert [(f.labels["input"], f.samples, f.paper) for f in table.figures if f.labels["method"] == "linear"] == [
        *zip(["static"] * 3, (4, 3, 1), (15.55, 13.10, 13.23), strict=True),
        *zip(["temporal"] * 3, (4, 3, 1), (13.40, 11.17, 11.00), strict=True),
    ]


def test_an_off_centre_face_of_mpii_that_looks_into_the_lens_looks_straight_ahead(tmp_path):
    for person in ("p00", "p01"):
        save(tmp_path / person / "a.jpg", looking(0, 0))
        lines = [mpii_line("a.jpg", (150, -80, 450), target) for target in ((0, 0, 0), (0, 100, 0))]
        (tmp_path / person / f"{person}.txt").write_text("".join(lines))
    at_lens, at_screen = gaze_angles_deg(read_mpii(tmp_path).targets[:2])
    assert at_lens == pytest.approx([0, 0], abs=1e-6)
    assert at_screen[0] == pytest.approx(-11.2, abs=0.5)


def test_dgw_shows_that_its_sound_leaks_the_zone(tmp_path, croppers):
    make_dgw(tmp_path, audio=True)
    benchmark = read_dgw(tmp_path)
    assert (len(benchmark.samples), set(benchmark.targets.argmax(1))) == (30, {0, 4, 8})
    model = AVGaze(Architecture(variant="audio-visual", frames=7, input_px=32)).eval().requires_grad_(False)
    table = run_protocols(model, benchmark, find_framings(croppers, benchmark.samples))
    figures = {figure.labels["input"]: figure for figure in table.figures if figure.labels["method"] == "linear"}
    assert list(figures) == ["static", "temporal", "audio", "audio-visual"]
    assert figures["static"].model.mean == figures["static"].best_constant.mean == pytest.approx(100 / 3)
    assert figures["audio"].model.mean > 90 > 60 > figures["audio"].shuffled_audio.mean
    assert "static, linear, val: the model does not beat the controls (33.3% against 33.3%" in "".join(table.verdicts)
    assert figures["audio"].beats_controls != "no"
    assert figures["audio-visual"].paper == 75.40
    assert "leaks the label" in table.notes[0]


def test_dgw_without_sound_is_judged_by_picture(learnt, avgaze, tmp_path):
    make_dgw(tmp_path, audio=False)
    [table] = json.loads(avgaze("evaluate", learnt, "--dgw", tmp_path, "--json")[1])
    assert {figure["labels"]["input"] for figure in table["figures"]} == {"static"}
    assert "30 of 30 pictures have no .wav" in table["notes"][0]


def test_a_wav_of_any_rate_gives_the_filterbank_of_its_middle(tmp_path):
    def sweep(rate):
        seconds = np.arange(rate) / rate
        return (8000 * np.sin(2 * np.pi * 3000 * seconds**2)).astype(np.int16)

    wavfile.write(tmp_path / "a.wav", 44_100, np.c_[sweep(44_100), sweep(44_100)])
    wanted = log_filterbank(sweep(16_000)[5760:10240])
    assert (read_fbank(tmp_path / "a.wav", PAPER_SHAPE).argmax(1) == wanted.argmax(1)).mean() > 0.95
    wavfile.write(tmp_path / "a.wav", 16_000, sweep(16_000)[:4000])
    with pytest.raises(UserError, match="shorter"):
        read_fbank(tmp_path / "a.wav", PAPER_SHAPE)


def test_pictures_are_cropped_as_chunks_and_a_faceless_one_like_the_rest(tmp_path, croppers):
    scene = replace(looking(0, 0), size_px=(640, 360), face_at=(0.7, 0.4), face_px=90)
    save(tmp_path / "face.png", scene)
    Image.new("RGB", (320, 180), "grey").save(tmp_path / "wall.png")
    samples = [Sample((tmp_path / name,), "", np.zeros(3)) for name in ("face.png", "wall.png")]
    face, wall = find_framings(croppers, samples)
    x, y = scene.face_centre_px(0)
    true_box = (x - 90, y - 90, x + 90, y + 90)
    assert 640 * np.array(face.box_widths) == pytest.approx(true_box, abs=9)
    assert wall == replace(face, on_face=False)
    [crop] = read_crops(samples[0].frames, face, 256)
    assert abs(decode_jpeg(crop) - crop_image(render_frame(scene, 0), true_box).astype(float)).mean() < 15


@pytest.mark.parametrize("name", READERS)
def test_another_folder_is_refused_with_the_layout(name, tmp_path):
    with pytest.raises(UserError, match=r"is not .*\.(jpg|txt|png)"):
        READERS[name](tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [("a.jpg 1 2", "line 2: expected"), ("a.jpg x y z", "line 2: expected"), ("a.jpg 0 0 -1", "line 2: there is no")],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "imgs").mkdir()
    for split in ("train", "test"):
        (tmp_path / f"{split}.txt").write_text(f"\n{line}\n")
    with pytest.raises(UserError, match=message):
        read_gaze360(tmp_path)


def test_real_cave_pictures_are_read_with_their_published_angles(shared):
    benchmark = read_cave(shared / "data/gaze")
    wanted = {still.name: still.true_gaze_deg for still in list_stills([shared / "data/gaze/labels.csv"])}
    assert gaze_angles_deg(benchmark.targets) == pytest.approx(
        np.array([wanted[s.frames[0].name] for s in benchmark.samples])
    )
    assert len(benchmark.samples) == len(wanted)
