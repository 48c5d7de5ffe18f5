"""The entry point: the platform check, and Ctrl-C at any moment. Imports nothing slow."""

import gc
import os
import signal
import sys


def main() -> None:
    """Run the `avgaze` command."""
    if sys.platform == "win32":
        sys.exit("Error: avgaze does not run on Windows. Use Linux or macOS, or WSL 2 or Docker on this machine.")
    # Arrow's own allocator gives memory back at once and asks for huge pages, which the system must then clear again.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    # While there is nothing to save, Ctrl-C just ends the process. A background job goes on ignoring it.
    takes_ctrl_c = signal.getsignal(signal.SIGINT) is not signal.SIG_IGN
    idle, working = (signal.SIG_DFL, interrupt) if takes_ctrl_c else (signal.SIG_IGN, signal.SIG_IGN)
    signal.signal(signal.SIGINT, idle)
    import traceback

    from avgaze.flows.cli import app, console

    try:
        try:
            signal.signal(signal.SIGINT, working)
            app.main()
        finally:
            signal.signal(signal.SIGINT, idle)
            gc.freeze()  # or Python would search all that was imported for garbage, several times, as it exits
    except (KeyboardInterrupt, Exception):
        if interrupted:  # pydantic and other native code wrap a KeyboardInterrupt in errors of their own
            sys.exit(130)
        console.err.print(traceback.format_exc(), end="")
        sys.exit(1)
