"""The files of `avgaze predict`, and how earlier ones are recognised."""

from pathlib import Path

import av
import pyarrow as pa
import pyarrow.parquet as pq

from avgaze.pipeline.outputs import Output, first_bytes

NUMBERS = (
    *("head_pitch_deg", "head_yaw_deg", "head_roll_deg", "gaze_pitch_deg", "gaze_yaw_deg"),
    *("head_rx", "head_ry", "head_rz", "head_tx", "head_ty", "head_tz", "gaze_x", "gaze_y", "gaze_z"),
    *("crop_x0", "crop_y0", "crop_x1", "crop_y1"),
)
ARROWS_COMMENT = "Drawn by avgaze predict"

_COLUMNS = ["seconds", "inputs", "no_face", *NUMBERS]


def table_output(path: Path) -> Output:
    """Return the output for `--out`, which may replace only an earlier table of predictions."""
    return Output(path, "a table of `avgaze predict`", _is_table, "--out")


def arrows_output(path: Path) -> Output:
    """Return the output for `--arrows`, which may replace only an earlier video of predictions."""
    return Output(path, "marked as a video of `avgaze predict`", _is_arrows, "--arrows")


def _is_table(path: Path) -> bool:
    try:
        return pq.read_schema(path).names == _COLUMNS
    except (pa.ArrowException, OSError):
        return first_bytes(path).startswith(",".join(f'"{name}"' for name in _COLUMNS).encode() + b"\n")


def _is_arrows(path: Path) -> bool:
    try:
        with path.open("rb") as file, av.open(file, "r", format="mp4", metadata_errors="replace") as container:
            return container.metadata.get("comment") == ARROWS_COMMENT
    except (av.FFmpegError, OSError):
        return False
