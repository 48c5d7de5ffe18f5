"""Tables that a build or a relabel keeps under `work/` until it commits: Arrow files with a checksum at the end."""

import zlib
from pathlib import Path

import pyarrow as pa

from avgaze.pipeline.corpus.files import atomic_file
from avgaze.pipeline.corpus.layout import ANSWERS, JOURNAL

_ARROW_END = b"ARROW1"
_CHECKSUM_BYTES = 8


def write_work_file(path: Path, table: pa.Table) -> None:
    """Write the table atomically as an Arrow file, followed by its checksum."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as out:
        out.write_table(table)
    with atomic_file(path) as file:
        file.write(data := sink.getvalue())
        file.write(_checksum(data))


def read_work_file(path: Path) -> pa.Table:
    """Map a work file's table into memory, so that only the columns that are used are read."""
    return pa.ipc.open_file(_split(path)[0]).read_all()


def work_files(root: Path) -> list[Path]:
    """List the uncommitted work files of builds and relabels."""
    return sorted(path for folder in (JOURNAL, ANSWERS) for path in root.glob(f"{folder}/*/[!.]*.arrow"))


def is_damaged(path: Path) -> bool:
    """Tell whether a work file fails its checksum or cannot be read."""
    try:
        data, checksum = _split(path)
        if checksum:
            return checksum != _checksum(data)
        pa.ipc.open_file(data).read_all().validate(full=True)  # version 0.1.0 wrote no checksum
    except FileNotFoundError:
        return False  # a running command has finished with it
    except (pa.ArrowException, OSError):
        return True
    return False


def _split(path: Path) -> tuple[pa.Buffer, bytes]:
    with pa.memory_map(str(path)) as file:
        data = file.read_buffer()
    tail = data[max(0, len(data) - _CHECKSUM_BYTES) :].to_pybytes()
    return (data, b"") if tail.endswith(_ARROW_END) else (data[: len(data) - len(tail)], tail)


def _checksum(data: pa.Buffer) -> bytes:
    return b"%08x" % zlib.crc32(data)
