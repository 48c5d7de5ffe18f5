"""Prefect flows and the command line.

Importing this package switches Prefect's telemetry off, except where the environment already says otherwise.
"""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}

os.environ.update({name: value for name, value in NO_TELEMETRY.items() if name not in os.environ})
