"""A worker's unit of a relabel, and keeping its answer until the version is committed."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from avgaze.labelers.faces import Box
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.chunk import Labels
from avgaze.pipeline.corpus.columns import labels_of, with_labels
from avgaze.pipeline.corpus.files import short_digest
from avgaze.pipeline.corpus.layout import ANSWERS
from avgaze.pipeline.corpus.manifest import Version
from avgaze.pipeline.corpus.work_files import discard_damaged, read_work_file, write_work_file
from avgaze.pipeline.quality.teacher_check import Sample, Trial
from avgaze.pipeline.stages.label import label_again

_KEPT_COLUMNS = ["video_id", "landmarks", "face_presence", "head_pose", "gaze", "gaze_measured", "confidence"]
_SAMPLES = b"trial_samples"


@dataclass(frozen=True)
class Job:
    jpegs: list[tuple[bytes, ...]]
    crop_boxes: list[Box]
    stored: list[Labels]
    roles: tuple[str, ...]
    trial: Trial | None  # set while new teachers are being checked


@dataclass(frozen=True)
class Answer:
    labels: list[Labels]
    trial_samples: list[Sample] = field(default_factory=list)  # one a chunk, or none


def relabel_chunks(job: Job, labelers: Labelers, heartbeat: Callable[[], None]) -> Answer:
    labels = label_again(labelers, job.jpegs, job.crop_boxes, job.stored, job.roles)
    heartbeat()
    return Answer(labels, job.trial.sample(labelers, job.jpegs) if job.trial else [])


class Answers:
    """Each answer is made durable as it arrives, so a kill loses only the jobs that were running."""

    def __init__(self, root: Path, draft: Version, notify: Callable[[str], None]) -> None:
        self._folder = root / ANSWERS / short_digest(draft.model_dump_json(include={"fingerprints", "libraries"}))
        self._folder.mkdir(parents=True, exist_ok=True)
        for other in set(self._folder.parent.iterdir()) - {self._folder}:
            shutil.rmtree(other)  # given by other labelers
        discard_damaged(self._folder, notify)

    def path(self, rows: pa.Table, roles: tuple[str, ...]) -> Path:
        return self._folder / f"{short_digest(json.dumps([roles, rows['chunk_id'].to_pylist()]))}.arrow"

    def discard(self) -> None:
        shutil.rmtree(self._folder.parent)


def write_answer(path: Path, rows: pa.Table, answer: Answer) -> None:
    table = with_labels(rows, answer.labels).select(_KEPT_COLUMNS)
    write_work_file(path, table.replace_schema_metadata({_SAMPLES: json.dumps(answer.trial_samples)}))


def read_answer(path: Path) -> Answer:
    table = read_work_file(path)
    return Answer(labels_of(table), json.loads(table.schema.metadata[_SAMPLES]))
