"""The file of `avgaze label`, and how an earlier one is recognised."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from avgaze.pipeline.outputs import Output
from avgaze.pipeline.stills.labelling import SCHEMA

LABELERS_KEY = b"labelers"  # in the table's metadata


def labels_output(path: Path) -> Output:
    """Describe the output file, which may replace only an earlier table of labels."""
    return Output(path, "a table of `avgaze label`", _is_labels, "--out")


def _is_labels(path: Path) -> bool:
    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return False
    return schema.names == SCHEMA.names and LABELERS_KEY in (schema.metadata or {})
