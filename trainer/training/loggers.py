"""The Lightning loggers that a run reports to."""

import os
import pkgutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from avgaze.labelers.errors import UserError
from avgaze.labelers.registry import add_current_folder
from avgaze.pipeline.corpus.snapshot import without_secrets
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training.run import Run

_MakeLogger = Callable[[Path], Logger]


class _WandbLogger(WandbLogger):
    """Ends its run with the fit, or the next fit in this process would write into it."""

    def finalize(self, status: str) -> None:
        super().finalize(status)
        self.experiment.finish(int(status != "success"))


def _mlflow_logger(folder: Path) -> Logger:
    """Lightning's default is a folder of files, which MLflow now refuses."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder.resolve() / 'mlflow.db'}"
    return MLFlowLogger("avgaze", folder.name, uri)


_BUILT_IN: dict[str, _MakeLogger] = {
    "tensorboard": lambda folder: TensorBoardLogger(folder, name="tensorboard", version="", default_hp_metric=False),
    "csv": lambda folder: CSVLogger(folder, name="csv"),  # a new version at each start, or it would empty its file
    "mlflow": _mlflow_logger,
    "wandb": lambda folder: _WandbLogger(folder.name, folder),
}


def find_loggers(settings: TrainSettings) -> dict[str, _MakeLogger]:
    """Return the function that makes each logger, by its name. Raises UserError if one is not installed."""
    return {name: _find(name) for name in settings.logger or ["tensorboard"]}


def start_loggers(run: Run) -> list[Logger]:
    """Make the run's loggers, and tell them its settings and data."""
    about = run.record.model_dump(mode="json")
    hyperparameters = about.pop("settings") | about
    loggers = []
    for name, make in find_loggers(run.record.settings).items():
        try:
            if not isinstance(made := make(run.folder), Logger):
                raise TypeError(f"it gave a {type(made).__name__}, not a Lightning logger")
            made.log_hyperparams(hyperparameters)
        except Exception as error:  # each service has errors of its own
            text = f"--logger {name} could not start ({type(error).__name__}: {error})."
            raise UserError(without_secrets(text, text)) from None  # it may quote a server's URL
        loggers.append(made)
    return loggers


def _find(name: str) -> _MakeLogger:
    if name in _BUILT_IN:
        if not find_spec(name):
            raise UserError(f"--logger {name} needs its library. Run: pip install {name}")
        return _BUILT_IN[name]
    add_current_folder(name.partition(":")[0].partition(".")[0])
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise UserError(f"--logger {name} could not be imported ({type(error).__name__}: {error}).") from error
