"""A real Prefect server on loopback, and waiting for what processes do."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import httpx
import psutil

FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def running(command, log, **options):
    """Runs a command with its output in a file, and kills what is left of it afterwards."""
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for one in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    one.kill()
        process.wait()


class _Patient(httpx.HTTPTransport):
    """Asks again when the server's database is busy, as Prefect's own client does."""

    def handle_request(self, request):
        for _ in range(50):
            if (response := super().handle_request(request)).status_code != 503:
                break
            response.read()
            time.sleep(0.2)
        return response


class PrefectServer(contextlib.ExitStack):
    """Commands that get `environment` find it through a Prefect profile, as they would a Cloud login."""

    def __init__(self, home):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.home, url = home, f"http://127.0.0.1:{self.port}/api"
        (home / "profiles.toml").write_text(f'active = "mine"\n[profiles.mine]\nPREFECT_API_URL = "{url}"\n')
        self.environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"} | {
            "PREFECT_HOME": str(home),
            "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }
        self.api = httpx.Client(base_url=url, trust_env=False, timeout=120, transport=_Patient())

    def __enter__(self):
        self.push(self.api.__enter__())
        command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", self.port]
        process = self.enter_context(running(command, self.home / "log", env=self.environment, cwd=self.home))
        wait_for(lambda: process.poll() is not None or self._is_ready())
        assert process.poll() is None, (self.home / "log").read_text()
        return self

    def _is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.api.get("/ready").is_success

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def newest_run(self, flow):
        started = {"start_time": {"is_null_": False}}
        named = {"name": {"any_": [flow]}}
        runs = self.post("/flow_runs/filter", flows=named, flow_runs=started, sort="START_TIME_DESC", limit=1)
        return runs[0] if runs else None

    def of(self, run, kind):
        """The run's task_runs, logs or artifacts."""
        if kind == "task_runs":
            return self.post("/task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return self.post(f"/{kind}/filter", **{kind: {"flow_run_id": {"any_": [run["id"]]}}})

    def final_state(self, run):
        def state():
            found = self.api.get(f"/flow_runs/{run['id']}").json()["state"]
            return found if found["type"] in FINAL else None

        return wait_for(state)

    def wait_for_task(self, run, name, state):
        """Task runs reach the server a little after they happen."""

        def finished():
            return [t for t in self.of(run, "task_runs") if t["name"].startswith(name) and t["state_type"] in FINAL]

        task = wait_for(finished, 120)[0]
        assert task["state_type"] == state, task["state"]
        return task

    def cancel(self, run):
        """As the UI's button does."""
        self.post(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})

    def holds(self, text):
        return any(text.encode() in file.read_bytes() for file in self.home.glob("prefect.db*"))
