"""Where a build's or a relabel's jobs run. A flow may give a cluster in place of this machine's cores."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from avgaze.labelers.choice import LabelerChoice
from avgaze.labelers.serving import serve_labelers
from avgaze.pipeline.execution.local import Pool, Workers, usable_cores
from avgaze.pipeline.stages.settings import BuildJobSettings

OpenPool = Callable[[LabelerChoice, BuildJobSettings], AbstractContextManager[Pool]]

# Runs one piece of work, given a name for it. A flow puts a Prefect task here.
Runner = Callable[[str, Callable[[], None]], None]


@contextmanager
def local_pool(
    choice: LabelerChoice, settings: BuildJobSettings, notify: Callable[[str], None] = lambda text: None
) -> Iterator[Pool]:
    with (
        serve_labelers(choice, settings.weights, settings.device) as access,
        Workers(settings.workers or usable_cores(), access, settings.stall_seconds) as workers,
    ):
        if access.devices:
            notify(f"The teachers run on {', '.join(access.devices)}.")
        yield workers
