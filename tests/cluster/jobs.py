"""Jobs that misbehave, and a driver that sends them: `python -m tests.cluster.jobs ADDRESS` prints what happened."""

import ctypes
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from avgaze.pipeline.sources.clips import ClipError


def act(job, labelers, heartbeat):
    if job == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if job == "hang":
        ctypes.PyDLL(None).pause()  # holds the GIL, as a stuck decoder may
    began = time.time()
    time.sleep(0.2)
    return {"labelers": [os.getpid(), id(labelers)], "span": [began, time.time()]}


def drive(address):
    from avgaze.flows.settings import Settings
    from avgaze.flows.venue import Venue
    from avgaze.labelers.errors import UserError
    from tests.cluster import jobs

    settings, seen = Settings(ray=address, stall_seconds=10, workers=1), {"notes": []}
    venue = Venue(settings, seen["notes"].append)
    venue.connect_prefect()
    from prefect import flow

    def attempt(pool, job):
        try:
            return pool.run(jobs.act, job)
        except ClipError as error:
            return error.outcome

    @flow
    def misbehave():
        venue.runner("act")
        with venue.open_pool(settings.choice(), settings) as pool, ThreadPoolExecutor(4) as threads:
            seen["first"] = list(threads.map(attempt, [pool] * 4, ["work"] * 4))
            seen["then"] = [attempt(pool, job) for job in ("hang", "crash", "work")]
        from avgaze.flows.cluster.pool import fingerprints

        prints = fingerprints(settings.choice(), None, "cpu")
        prints["gaze"] = prints["gaze"].model_copy(update={"weights_sha256": {"iris": "other weights"}})
        other_weights = mock.patch("avgaze.flows.cluster.pool.fingerprints", return_value=prints)
        try:
            with other_weights, venue.open_pool(settings.choice(), settings):
                seen["refusal"] = None
        except UserError as error:
            seen["refusal"] = str(error)

    misbehave()
    print(json.dumps(seen))


if __name__ == "__main__":
    drive(sys.argv[1])
    sys.stdout.flush()
    os._exit(0)  # as flows.main does
