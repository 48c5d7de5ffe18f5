"""The interface between stages and the processes that run them. It has a local form and a Ray form."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from avgaze.labelers.choice import PRESETS, LabelerChoice

if TYPE_CHECKING:
    from avgaze.labelers.roles import Labelers

Job = TypeVar("Job")
Result = TypeVar("Result")
Heartbeat = Callable[[], None]  # a job calls it to show that it is not hung

WORKER = "worker"  # the role of a CPU worker; a labelling process has its device as its role
LABELLING_STALL_SECONDS = 600  # a teacher on a CPU can take minutes over one batch


class Stopped(Exception):
    """The executor was closed while a job ran."""


@dataclass(frozen=True)
class WorkerSetup:
    """The settings that a worker process needs to load its models. It holds no secret."""

    choice: LabelerChoice
    weights_dir: Path | None
    device: str
    stall_seconds: float
    workers: int | None = None
    labels_only: bool = False  # nothing will be extracted


class Models:
    """The models that one process holds for its jobs."""

    def __init__(self, setup: WorkerSetup, device: str = "cpu") -> None:
        self._setup, self.device = setup, device

    @classmethod
    def load(cls, setup: WorkerSetup, role: str) -> "Models":
        """Load all that this role will use, so that a broken model is found before any job is blamed for it."""
        from avgaze.labelers.registry import needs_label_process

        models = cls(setup, "cpu" if role == WORKER else role)
        if role == WORKER and not setup.labels_only:
            _ = models.tracking
        if role != WORKER or not needs_label_process(setup.choice):
            _ = models.labelers
        return models

    @cached_property
    def tracking(self) -> "Labelers":
        """The chosen detector with Face Mesh, which follow faces on the CPU."""
        choice = PRESETS["embedded"].model_copy(update={"detector": self._setup.choice.detector})
        return self.labelers if choice == self._setup.choice == PRESETS["embedded"] else self._load(choice, "cpu")

    @cached_property
    def labelers(self) -> "Labelers":
        """The chosen landmarks, head pose and gaze, which label stored crops and need no detector."""
        choice = self._setup.choice.model_copy(update={"detector": PRESETS["embedded"].detector})
        return self._load(choice, self.device)

    def _load(self, choice: LabelerChoice, device: str) -> "Labelers":
        from avgaze.labelers.loading import load_labelers

        return load_labelers(choice, self._setup.weights_dir, device)


class Executor(Protocol):
    """Runs module-level functions in processes that hold the models. Its methods block, and are thread-safe.

    A job that fails raises ClipError, as `hung`, `crashed` or `error`, and costs no other job. Models that cannot be
    loaded raise UserError.
    """

    workers: int
    label_devices: list[str]  # that of each labelling process; none if the labelers run inside the workers
    processes_per_device: int  # several, so that their work on the CPU does not leave a GPU idle

    def run(self, function: Callable[[Job, Models, Heartbeat], Result], job: Job) -> Result:
        """Run a job in a CPU worker."""

    def run_labelers(self, function: Callable[[Job, Models, Heartbeat], Result], job: Job) -> Result:
        """Run a job wherever the labelers are."""

    def close(self) -> None:
        """Make every call, now and later, raise Stopped."""


OpenExecutor = Callable[[WorkerSetup], AbstractContextManager[Executor]]
