"""A video host on loopback that can misbehave as real ones do."""

import contextlib
import http.server
import re
import ssl
import threading
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

STALL = "stall"  # send the headers, then nothing
DROP = "drop"  # close the connection where the file's first quarter ends
NO_RANGE = "no_range"  # ignore Range
ANY = "*"


class VideoHost:
    """Serves a folder's files by name, from any path. Use it as a context manager.

    `errors[ID]` is an HTTP status, STALL, DROP or NO_RANGE for every request, or a list of those for the next
    requests, where None serves one properly. `errors[ANY]` holds for the IDs that have no entry. `certificate` is a
    PEM file with a key, and turns on TLS.
    """

    def __init__(self, folder, certificate=None):
        self.folder = Path(folder)
        self.errors = {}
        self.requests = Counter()  # by ID
        self.log = []  # (monotonic time, ID, headers)
        self.stalled = threading.Event()
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._scheme = "https" if certificate else "http"
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.host = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def template(self, suffix=".webm", name="127.0.0.1"):
        return f"{self._scheme}://{name}:{self._server.server_port}/{{id}}{suffix}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _note(self, video_id, headers):
        """Count a request, and return its fault."""
        with self._lock:
            self.requests[video_id] += 1
            self.log.append((time.monotonic(), video_id, headers))
            error = self.errors.get(video_id, self.errors.get(ANY))
            if isinstance(error, list):
                return error.pop(0) if error else None
            return error


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):  # clients hang up once they have enough
            super().handle()

    def do_GET(self):
        host = self.server.host
        file = host.folder / Path(urlsplit(self.path).path).name
        error = host._note(file.stem, self.headers)
        if isinstance(error, int) or not file.is_file():
            self.send_error(error if isinstance(error, int) else 404)
            return
        body = file.read_bytes()
        first, last = 0, len(body) - 1
        asked = error != NO_RANGE and re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked:
            first, last = int(asked[1]), min(int(asked[2] or last), last)
            if first > last:
                self.send_error(416)
                return
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(body)}")
        kinds = {".html": "text/html", ".mpd": "application/dash+xml", ".m3u8": "application/vnd.apple.mpegurl"}
        self.send_header("Content-Type", kinds.get(file.suffix, f"video/{file.suffix[1:]}"))
        self.send_header("Content-Length", str(last + 1 - first))
        self.end_headers()
        if error == STALL:
            host.stalled.set()
            host._closing.wait()
        else:
            self.wfile.write(body[first : min(last + 1, len(body) // 4) if error == DROP else last + 1])

    def log_message(self, *_):
        pass
