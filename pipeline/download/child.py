"""The process that runs yt-dlp. Its arguments come on standard input, where `ps` does not show them."""

import json
import os
import signal
import sys
import threading
import time


def _die_with(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)  # our own group, which holds ffmpeg and Deno too


if __name__ == "__main__":
    threading.Thread(target=_die_with, args=[int(sys.argv[1])], daemon=True).start()
    import yt_dlp

    yt_dlp.main(json.load(sys.stdin))
