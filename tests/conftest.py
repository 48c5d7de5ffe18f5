import importlib
import os
import signal
from pathlib import Path

import pytest

# Before any library that would report home is imported.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
)
os.environ.pop("PREFECT_API_URL", None)
# A background job ignores Ctrl-C, and so would every command that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def prefect_logging():
    """Prefect's set-up closes every log handler, and one of TensorBoard's would close pytest's stream with it."""
    importlib.import_module("prefect.main")


@pytest.fixture(scope="session")
def shared():
    """The folder of real footage and reference vectors, which is no part of the project."""
    folder = Path(os.environ.get("AVGAZE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("real test data not found: set AVGAZE_SHARED")
    return folder.resolve()
