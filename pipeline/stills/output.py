"""The file of `avgaze label`, and how an earlier one is recognised."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from avgaze.pipeline.outputs import Output
from avgaze.pipeline.stills.labelling import SCHEMA

LABELERS_KEY = b"labelers"  # in the table's metadata
_FIRST_COLUMNS = [name for name in SCHEMA.names if name != "gaze_confidence"]  # as version 0.1.0 wrote them


def labels_output(path: Path) -> Output:
    """Describe the output file, which may replace only an earlier table of labels."""
    return Output(path, "a table of `avgaze label`", _is_labels, "--out")


def _is_labels(path: Path) -> bool:
    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return False
    return schema.names in (SCHEMA.names, _FIRST_COLUMNS) and LABELERS_KEY in (schema.metadata or {})
