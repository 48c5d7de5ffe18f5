"""The test videos' rooms, clothes and poses were never trained on."""

import pytest

from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.checkpoint import load_checkpoint
from avgaze.trainer.evaluation.agreement import measure_agreement
from avgaze.trainer.training.fitting import train
from tests.trainer.corpora import BY_EAR, changed, rendered, with_shuffled_audio, write_corpus


def overall(table):
    return {figure.labels["input"]: figure for figure in table.figures if figure.labels["chunks"] == "all"}


def test_one_checkpoint_halves_the_error_of_any_constant_with_or_without_sound(learnt):
    gaze, head = map(overall, measure_agreement(load_checkpoint(learnt), open_corpus(learnt.parent / "corpus")))
    for figure in (gaze["both"], gaze["picture"], head["both"], head["picture"]):
        assert figure.model.mean < figure.best_constant.mean / 2
        assert figure.beats_controls == "yes"
    assert gaze["sound"].model.mean < gaze["sound"].shuffled_audio.mean


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_cue_in_the_sound_is_learnt_unless_it_is_shuffled(tmp_path, shuffled):
    splits = {"train": rendered(range(24)), "validation": rendered([24, 25]), "test": rendered(range(26, 32))}
    if shuffled:
        splits = {name: with_shuffled_audio(rows) for name, rows in splits.items()}
    corpus = write_corpus(tmp_path / "corpus", **splits)
    table, _ = measure_agreement(load_checkpoint(train(corpus, changed(BY_EAR, epochs=3), device="cpu")), corpus)
    figure = overall(table)["sound"]
    assert figure.shuffled_audio.mean > 0.9 * figure.training_mean.mean
    if shuffled:
        assert figure.model.mean > 0.9 * figure.training_mean.mean
        assert table.verdicts[0].startswith("From sound alone: the model does not beat the controls")
    else:
        assert figure.model.mean < figure.training_mean.mean / 4
        assert table.verdicts[0].startswith("From sound alone: the model beats the controls")
