"""A run's devices, precision and loggers."""

import csv
import sys

import pytest
import torch

from avgaze.flows.settings import load_settings
from avgaze.labelers.errors import UserError
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training.fitting import pick_devices, pick_precision, train
from avgaze.trainer.training.run import read_metrics
from tests.trainer.corpora import BY_EAR, changed

QUICK = "--variant", "audio", "--frames", 1, "--epochs", 1, "--device", "cpu"


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(8, 6), (7, 5), (9, 0), (9, 0)].__getitem__)


@pytest.mark.parametrize(
    ("device", "given", "numbers", "precision"),
    [
        ("auto", {}, [0], "bf16-mixed"),
        ("cuda:1", {}, [1], "16-mixed"),
        ("cuda:2", {"ranks": 2}, [2, 3], "bf16-mixed"),
        ("auto", {"devices": 2}, [0, 1], "16-mixed"),
        ("auto", {"devices": "0, 2", "ranks": 2}, [0, 2], "bf16-mixed"),
        ("auto", {"devices": [3], "precision": "32-true"}, [3], "32-true"),
        ("auto", {"devices": -1}, [0, 1, 2, 3], "16-mixed"),
        ("cpu", {"devices": "auto"}, [None], "32-true"),
        ("cpu", {"devices": "2"}, [None, None], "32-true"),
    ],
)
def test_devices_are_read_as_lightning_reads_them_and_precision_suits_all(four_gpus, device, given, numbers, precision):
    devices = pick_devices(device, settings := TrainSettings(**given))
    assert ([each.index for each in devices], pick_precision(settings, devices)) == (numbers, precision)


@pytest.mark.parametrize(
    ("device", "given", "message"),
    [
        ("auto", {"devices": 5}, "no cuda:4"),
        ("auto", {"devices": "1,1"}, "each GPU once"),
        ("cuda:1", {"devices": "0,2"}, "each GPU once"),
        ("cpu", {"devices": "0,2"}, "on the CPU"),
        ("auto", {"devices": 3, "ranks": 2}, "3 ranks, not 2"),
        ("cpu", {"precision": "16-mixed"}, "needs a GPU"),
        ("auto", {"devices": "0"}, "--devices: must be a count"),
        ("auto", {"logger": ["tensorbored"]}, "--logger: 'tensorbored' is not one of"),
    ],
)
def test_what_cannot_be_had_is_refused(four_gpus, device, given, message):
    with pytest.raises(UserError, match=message):
        pick_devices(device, load_settings(None, given))


def test_a_settings_file_takes_numbers_and_lists(tmp_path):
    (tmp_path / "a.toml").write_text('devices = [0, 2]\nlogger = "csv"\n')
    settings = load_settings(tmp_path / "a.toml", {})
    assert (settings.devices, settings.logger) == ("0,2,", ["csv"])


def test_the_named_loggers_get_the_figures_and_the_settings(small, avgaze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    (tmp_path / "my_loggers.py").write_text(
        "from lightning.pytorch.loggers import CSVLogger\ndef make(folder): return CSVLogger(folder, 'mine')"
    )
    status, _, err = avgaze(
        "train", small.root, *QUICK, "--out", "run", "--logger", "csv", "--logger", "my_loggers:make"
    )
    assert status == 0, err
    [epoch] = read_metrics(tmp_path / "run")
    for name in ("csv", "mine"):
        with (tmp_path / f"run/{name}/version_0/metrics.csv").open() as file:
            *_, last = csv.DictReader(file)
        assert float(last["validation_gaze_deg"]) == pytest.approx(epoch["validation_gaze_deg"])
        assert "variant: audio" in (tmp_path / f"run/{name}/version_0/hparams.yaml").read_text()
    assert not (tmp_path / "run/tensorboard").exists()


def test_a_logger_that_fails_is_named_and_another_may_take_its_place(small, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, message in (("wandb", "pip install wandb"), ("absent:make", "could not be imported")):
        with pytest.raises(UserError, match=message):
            train(small, changed(BY_EAR, logger=[name]), tmp_path / "run", "cpu")
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match="not a Lightning logger"):
        train(small, changed(BY_EAR, frames=1, logger=["builtins:str"]), tmp_path / "run", "cpu")
    assert read_metrics(train(small, changed(BY_EAR, frames=1), tmp_path / "run", "cpu"))
