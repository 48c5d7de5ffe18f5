"""The entry point: how the process starts and ends."""

import atexit
import contextlib
import os
import sys


def main() -> None:
    code = 1
    # Registered first, so it runs last. Prefect's server keeps native threads that call into Python, and one that
    # does so while the interpreter is being torn down crashes a command that had succeeded.
    atexit.register(lambda: _leave(code) if "prefect.server.api.server" in sys.modules else None)
    try:
        from avgaze.flows.cli import app  # here, so that even the earliest Ctrl-C ends without a traceback

        app.main()
        code = 0
    except KeyboardInterrupt:
        code = 130
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise
    sys.exit(code)


def _leave(code: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
