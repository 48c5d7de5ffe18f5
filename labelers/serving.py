"""Labelers for many worker processes: the embedded ones in each, the teachers' networks once for each device."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.choice import LabelerChoice
from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import assemble, require_packages, teachers_of
from avgaze.labelers.paper.client import Address, ServedNetwork
from avgaze.labelers.paper.weights import TEACHERS
from avgaze.labelers.roles import Labelers


@dataclass(frozen=True)
class LabelerAccess:
    """What a worker on this machine needs to reach the labelers. Picklable and hashable."""

    choice: LabelerChoice
    weights_dir: Path | None
    servers: tuple[Address, ...] = ()

    @property
    def devices(self) -> list[str]:
        """Where the teachers run. Empty when there are none."""
        return [server.device for server in self.servers]

    def connect(self, worker_index: int = 0, while_waiting: Callable[[], None] = lambda: None) -> Labelers:
        """Call once in each worker process. Workers with consecutive indices are spread over the devices.

        `while_waiting` is called at least once a second during a wait for a teacher, which is no stall of the worker.
        """
        networks = {
            name: ServedNetwork(self.servers[worker_index % len(self.servers)], name, while_waiting)
            for name in teachers_of(self.choice)
        }
        return assemble(self.choice, self.weights_dir, networks)


@contextmanager
def serve_labelers(choice: LabelerChoice, weights_dir: Path | None, device: str) -> Iterator[LabelerAccess]:
    """Returns once the teachers are loaded on every device, so a wrong file raises UserError before any work."""
    if not (teachers := teachers_of(choice)):
        yield LabelerAccess(choice, weights_dir)
        return
    require_packages(teachers)
    for name in teachers:
        TEACHERS[name].files(weights_dir)
    with ExitStack() as running:
        # The first server finds out which devices there are, which spares this process from importing torch.
        first, other_devices = _ready(running.enter_context(_server(teachers, weights_dir, device)))
        others = [running.enter_context(_server(teachers, weights_dir, other)) for other in other_devices]
        yield LabelerAccess(choice, weights_dir, (first, *(_ready(other)[0] for other in others)))


@contextmanager
def _server(teachers: list[str], weights_dir: Path | None, device: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-P", "-m", "avgaze.labelers.paper.server"]
    # Its own session keeps Ctrl-C from it, so that workers can finish what they are doing.
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdin
            process.stdin.write(pickle.dumps((teachers, weights_dir, device)))
            yield process
        finally:
            process.kill()


def _ready(process: subprocess.Popen[bytes]) -> tuple[Address, list[str]]:
    assert process.stdout
    if not (message := process.stdout.read()):
        raise UserError(
            f"The process that runs the teachers ended as it loaded them, with status {process.wait()}. "
            "Check that the machine has enough free memory."
        )
    if isinstance(answer := pickle.loads(message), UserError):
        raise answer
    return answer
