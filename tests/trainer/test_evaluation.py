import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from avgaze.labelers.errors import UserError
from avgaze.labelers.geometry import degrees_between, degrees_between_poses, gaze_from_angles, head_angles_deg, unit
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.checkpoint import load_checkpoint
from avgaze.trainer.evaluation.agreement import measure_agreement
from avgaze.trainer.evaluation.controls import gaze_controls, head_controls
from avgaze.trainer.evaluation.figures import derangement, estimate, figure, verdict
from avgaze.trainer.evaluation.protocols import fit_linear, fit_neighbours
from tests.trainer.corpora import rendered, small_corpus, write_corpus
from tests.trainer.layouts import make_gaze360


def test_intervals_count_videos_and_not_chunks():
    by_video = np.random.default_rng(0).normal(10, 3, 40)
    found = estimate(np.repeat(by_video, 50), np.repeat(np.arange(40), 50))
    assert found.mean == pytest.approx(by_video.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * by_video.std() / np.sqrt(40), rel=0.15)
    assert estimate(by_video, ["one video"] * 40).low is None


@pytest.mark.parametrize("seed", range(3))
def test_no_constant_beats_the_best_constant(seed):
    random = np.random.default_rng(seed)
    angles = np.r_[random.normal([-5, 3, 0], 6, (40, 3)), random.normal([10, 50, 5], 10, (15, 3))]
    tries = random.normal(np.median(angles, 0), 4, (3000, 1, 3))
    gaze, poses = gaze_from_angles(angles[:, :2]), np.radians(angles)
    for controls, errors in (
        (gaze_controls(gaze), degrees_between(gaze_from_angles(tries[..., :2]), gaze)),
        (head_controls(poses), degrees_between_poses(np.radians(tries), poses)),
    ):
        assert -0.1 < controls.best_constant.mean() - errors.mean(1).min() < 0.01


@pytest.mark.parametrize(
    ("inputs", "share", "finding"),
    [("picture", None, "does not beat"), ("picture", 0.2, "beats"), ("sound", 0.2, "does not beat")],
)
def test_beating_the_training_mean_is_not_enough(inputs, share, finding):
    """The training heads were turned. One model gives a near constant, and one ignores whose audio it is given."""
    gaze = gaze_from_angles(np.random.default_rng(0).normal(0, 9, (200, 2)))
    mean, near = (degrees_between(gaze_from_angles([0, yaw]), gaze) for yaw in (12, 7))
    model = share * near if share else near
    row = figure({"input": inputs}, np.ones(200, bool), np.arange(200) // 10, gaze_controls(gaze), model, mean, model)
    assert row.model.mean < row.training_mean.mean - 2
    assert verdict("Gaze", row, "videos").startswith(f"Gaze: the model {finding} the controls")


def test_a_selection_is_evaluated_alone(learnt, avgaze):
    gaze, _ = json.loads(avgaze("evaluate", learnt, "--where", "video_id = 'video27'", "--json")[1])
    assert (gaze["figures"][0]["samples"], "where video_id" in gaze["title"]) == (8, True)
    assert "--where leaves 0 chunks" in avgaze("evaluate", learnt, "--where", "false")[2]


@pytest.mark.parametrize("count", [2, 3, 50])
def test_no_chunk_keeps_its_own_sound(count):
    donors = derangement(count)
    assert sorted(donors) == list(range(count))
    assert (donors != np.arange(count)).all()


def test_the_linear_probe_finds_a_signal_and_shrinks_to_the_mean_without_one():
    random = np.random.default_rng(0)
    features, people = random.normal(5, 2, (400, 150)), np.arange(200) // 20
    signal, noise = features @ random.normal(size=(150, 3)), random.normal(1, 1, (400, 3))
    assert (
        abs(fit_linear(features[:200], signal[:200], people)(features[200:]) - signal[200:]).mean() < 0.1 * signal.std()
    )
    assert abs(fit_linear(features[:200], noise[:200], people)(features[200:]) - 1).mean() < 0.2


def test_a_few_close_neighbours_outvote_many_distant_ones():
    angles = np.radians([0, 2, *np.linspace(40, 50, 18), *np.linspace(180, 230, 20)])
    features, classes = np.c_[np.cos(angles), np.sin(angles)], np.eye(3)[[0] * 2 + [1] * 18 + [2] * 20]
    assert fit_neighbours(features, classes, None)(features[[0, 10, 30] * 100]).argmax(1).tolist() == [0, 1, 2] * 100


def test_agreement_is_split_by_yaw_and_measured_gaze_beside_the_controls(learnt, avgaze):
    status, out, _ = avgaze("evaluate", learnt, "--json")
    figures = {tuple(figure["labels"].values()): figure for figure in json.loads(out)[0]["figures"]}
    mean = unit(np.mean([truth.gaze[3] for _, truth in rendered(range(24))], axis=0))
    truths = [truth for _, truth in rendered(range(26, 32))]
    yaws = abs(head_angles_deg([truth.head_pose[3] for truth in truths])[:, 1])
    constant = degrees_between(mean, [truth.gaze[3] for truth in truths])
    lens = degrees_between([0, 0, -1], [truth.gaze[3] for truth in truths])
    measured = np.array([truth.gaze_measured[3] for truth in truths])
    subsets = {
        "all": yaws < 90,
        "yaw under 15°": yaws < 15,
        "yaw 30° to 60°": yaws >= 30,
        "gaze not measured": ~measured,
    }
    assert status == 0
    for inputs in ("both", "picture", "sound"):
        for name, among in subsets.items():
            figure = figures[inputs, name]
            assert figure["samples"] == among.sum()
            assert figure["training_mean"]["mean"] == pytest.approx(constant[among].mean(), abs=0.01)
            assert figure["best_constant"]["mean"] < figure["into_lens"]["mean"] == pytest.approx(lens[among].mean())
            assert figure["model"]["low"] < figure["model"]["mean"] < figure["model"]["high"]
            assert (figure["shuffled_audio"] is None) == (inputs == "picture")
    assert [key for key, figure in figures.items() if figure["paper"]] == [("sound", "all")]


def test_the_printed_table_is_whole_and_says_what_it_is(learnt, avgaze):
    _, out, _ = avgaze("evaluate", learnt / "best.ckpt")
    for words in (
        "agreement",
        "best constant",
        "into lens",
        "model beats the controls",
        "shuffled audio",
        "paper's",
        "7.60",
        "bootstrapped over videos",
    ):
        assert words in out
    assert "…" not in out


def test_videos_that_were_trained_on_are_left_out_of_another_corpus(learnt, tmp_path):
    checkpoint = load_checkpoint(learnt)
    table, _ = measure_agreement(checkpoint, write_corpus(tmp_path, test=rendered([0, 30])))
    assert (table.figures[0].samples, table.figures[0].model.low) == (8, None)
    assert "8 chunks were left out: the model was trained on their videos." in table.notes
    with pytest.raises(UserError, match="trained on the videos"):
        measure_agreement(checkpoint, write_corpus(tmp_path, test=rendered([0])))


def test_with_no_test_split_validation_stands_in_and_says_so(learnt, tmp_path):
    checkpoint = load_checkpoint(learnt)
    table, _ = measure_agreement(checkpoint, write_corpus(tmp_path, validation=rendered([30])))
    assert "validation split" in table.title
    assert any("flatter" in note for note in table.notes)
    with pytest.raises(UserError, match="--split test"):
        measure_agreement(checkpoint, write_corpus(tmp_path, train=rendered([0])))


def test_a_model_that_never_saw_head_pose_is_not_judged_on_it(learnt):
    checkpoint = load_checkpoint(learnt)
    origin = checkpoint.origin.model_copy(deep=True)
    origin.settings.supervision = "gaze"
    [table] = measure_agreement(replace(checkpoint, origin=origin), open_corpus(origin.corpus))
    assert table.title.startswith("Gaze")


@pytest.mark.parametrize("corpus", ["/gone/corpus", "memory://corpus"])
def test_a_corpus_that_is_gone_or_remote_must_be_named(learnt, avgaze, tmp_path, corpus):
    contents = torch.load(learnt / "best.ckpt", weights_only=True)
    contents["avgaze"]["corpus"] = corpus
    torch.save(contents, tmp_path / "best.ckpt")
    status, _, err = avgaze("evaluate", tmp_path)
    assert (status, "CORPUS --manifest 1" in err) == (1, True)
    moved = shutil.copytree(learnt.parent / "corpus", tmp_path / "moved")
    small_corpus(moved)
    assert "manifest 1" in avgaze("evaluate", tmp_path, moved, "--manifest", 1)[1]


def test_another_corpus_at_the_same_path_is_not_taken_for_the_one_trained_on(learnt, small, avgaze, tmp_path):
    contents = torch.load(learnt / "best.ckpt", weights_only=True)
    contents["avgaze"]["corpus"] = small.root.path
    torch.save(contents, tmp_path / "best.ckpt")
    status, _, err = avgaze("evaluate", tmp_path)
    assert (status, "gone or changed" in err) == (1, True)


def test_a_model_is_judged_only_on_inputs_that_it_learnt(learnt):
    checkpoint = load_checkpoint(learnt)
    checkpoint.origin.settings.modality_dropout = 0
    table, _ = measure_agreement(checkpoint, open_corpus(checkpoint.origin.corpus))
    assert {figure.labels["input"] for figure in table.figures} == {"both"}


def test_winning_on_a_few_videos_is_no_verdict(learnt, tmp_path):
    table, _ = measure_agreement(load_checkpoint(learnt), write_corpus(tmp_path, test=rendered(range(26, 31))))
    assert "is not shown to beat the controls" in table.verdicts[0]
    assert table.verdicts[0].endswith("That takes at least 6 videos.")


def test_one_command_runs_every_ablation(small_backbone, avgaze, tmp_path):
    write_corpus(tmp_path / "corpus", train=rendered([0])[:4], validation=rendered([6])[:2], test=rendered([7])[:2])
    quick = ["--no-pretrained", "--input-px", 32, "--epochs", 1, "--device", "cpu"]
    make_gaze360(tmp_path / "gaze360", people=2)
    status, out, _ = avgaze("ablate", tmp_path / "corpus", *quick, "--gaze360", tmp_path / "gaze360", "--json")
    runs = [json.loads(path.read_text())["settings"] for path in tmp_path.glob("corpus-runs/*/run.json")]
    figures = {figure["labels"]["ablation"]: figure for figure in json.loads(out)[0]["figures"]}
    assert (status, len(figures)) == (0, 9)
    assert [figure["paper"] for figure in json.loads(out)[1]["figures"]] == [13.90, 14.20, 13.73, 13.60, *[None] * 4]
    assert figures["7 frames"]["model"] == figures["gaze + head pose + audio"]["model"]
    assert len({figure["model"]["mean"] for figure in figures.values()}) == 8
    assert sorted((run["variant"], run["supervision"], run["frames"]) for run in runs) == [
        ("audio", "both", 7),
        *(("audio-visual", "both", frames) for frames in (1, 3, 5, 7)),
        *(("temporal", supervision, 7) for supervision in ("both", "gaze", "head-pose")),
    ]
