"""What the driver tells Ray as it joins."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

PRINT_THE_JOBS_NAME = """
import inspect
import ray
from avgaze.flows.cluster.connection import connected

assert "entrypoint=ray._private.utils.get_entrypoint_name()" in inspect.getsource(ray._private.worker)
ray.init = lambda *_, **__: print(ray._private.utils.get_entrypoint_name())
ray.shutdown = lambda: None
with connected("127.0.0.1:1"):
    pass
"""


@pytest.mark.skipif(not find_spec("prefect_ray"), reason="needs the ray extra")
def test_the_command_line_and_its_secrets_stay_on_the_driver():
    command = [sys.executable, "-c", PRINT_THE_JOBS_NAME, "--proxy", "http://user:hunter2@127.0.0.1:1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.stdout == "avgaze\n", done.stderr
