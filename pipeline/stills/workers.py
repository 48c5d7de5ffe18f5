"""Labelling many stills on all cores."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from avgaze.labelers.errors import UserError
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.registry import entries
from avgaze.pipeline.execution.executor import LABELLING_STALL_SECONDS, Heartbeat, Models, WorkerSetup
from avgaze.pipeline.execution.local import local_executor, usable_cores
from avgaze.pipeline.execution.ordered import InOrder
from avgaze.pipeline.settings import LabelerSettings
from avgaze.pipeline.sources.clips import ClipError
from avgaze.pipeline.stills.inputs import Still
from avgaze.pipeline.stills.labelling import StillLabel, label_stills

_JOB_STILLS = 16
_LEAST_STILLS_A_WORKER = 48  # fewer are labelled in less time than a worker takes to start


def label_all(stills: Sequence[Still], settings: LabelerSettings, most_workers: int | None) -> Iterator[StillLabel]:
    """Label each still, in order. Labelers that may use a GPU run in this process, as all do for a few stills."""
    choice = settings.choice()
    workers = min(most_workers or usable_cores(), len(stills) // _LEAST_STILLS_A_WORKER)
    if workers < 2 or any(entry.uses_gpu() for entry in entries(choice)):
        yield from label_stills(load_labelers(choice, settings.weights, settings.device), stills)
        return
    jobs = (stills[at : at + _JOB_STILLS] for at in range(0, len(stills), _JOB_STILLS))
    with local_executor(WorkerSetup(choice, settings.weights, "cpu", LABELLING_STALL_SECONDS, workers)) as executor:
        run, done = partial(executor.run, _label_job), 0
        with InOrder(jobs, run, workers, 4 * workers, threading.Event(), executor.close) as loop:
            try:
                for _, labels in loop:
                    yield from labels
                    done += len(labels)
            except ClipError as error:
                raise UserError(f"Labelling failed at {stills[done].name} or soon after it ({error}).") from None


def _label_job(stills: Sequence[Still], models: Models, _: Heartbeat) -> list[StillLabel]:
    return list(label_stills(replace(models.labelers, detector=models.tracking.detector), stills))
