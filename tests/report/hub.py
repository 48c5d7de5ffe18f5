"""A stand-in for the Hugging Face Hub on loopback, with one dataset repository."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY = "ann/gaze"


class Hub(ThreadingHTTPServer):
    """`files` is None until the repository exists. `commits` holds the titles of those that a client made."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.visibility, self.commits, self.blobs = None, None, [], {}
        self.uploads_left = float("inf")
        self.after_upload = lambda: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def head(self):
        return f"{len(self.commits):040x}"


def _oid(path, data):
    is_lfs = path.endswith(".parquet")
    return (hashlib.sha256(data) if is_lfs else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda: self.answer({}),
            "/blobs/(.+)": self.upload,
        }
        if hub.files is not None:
            api, git = f"/api/datasets/{REPOSITORY}", f"/datasets/{REPOSITORY}"
            routes |= {
                f"{api}(?:/revision/main)?": lambda: self.answer({"id": REPOSITORY, "sha": hub.head}),
                f"{api}/tree/main/?(.*)": self.tree,
                f"{api}/paths-info/main": lambda: self.answer([]),
                f"{api}/preupload/main": self.preupload,
                f"{api}/commit/main": self.commit,
                f"{git}.git/info/lfs/objects/batch": self.batch,
                f"{git}/resolve/main/(.+)": self.download,
            }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                return route(*match.groups())
        return self.answer({}, 404, "RepoNotFound")

    do_POST = do_PUT = do_GET

    def answer(self, content, status=200, error=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(data)

    def create(self):
        hub = self.server
        hub.files, hub.visibility = {".gitattributes": b"*.parquet filter=lfs"}, json.loads(self.body).get("visibility")
        self.answer({"url": f"{hub.url}/datasets/{REPOSITORY}"})

    def tree(self, folder):
        prefix, entries = f"{folder}/".lstrip("/"), {}
        for path, data in self.server.files.items():
            if path.startswith(prefix):
                parts = path.removeprefix(prefix).split("/")
                for depth in range(1, len(parts) + 1 if "recursive=true" in self.path.lower() else 2):
                    name, kind = prefix + "/".join(parts[:depth]), "file" if depth == len(parts) else "directory"
                    entries[name] = {"type": kind, "path": name, "size": len(data), "oid": "0" * 40}
        self.answer(list(entries.values())) if entries else self.answer({}, 404, "EntryNotFound")

    def download(self, path):
        if (data := self.server.files.get(path)) is None:
            self.answer({}, 404, "EntryNotFound")
        elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.answer(data[int(span[1]) : int(span[2]) + 1], 206)
        else:
            self.answer(data)

    def preupload(self):
        files, stored = json.loads(self.body)["files"], self.server.files
        for file in files:
            path = file["path"]
            file |= {"uploadMode": "lfs" if path.endswith(".parquet") else "regular", "shouldIgnore": False}
            file["oid"] = _oid(path, stored[path]) if path in stored else None
        self.answer({"files": files})

    def batch(self):
        objects = json.loads(self.body)["objects"]
        for one in objects:
            if one["oid"] not in self.server.blobs:
                one["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{one['oid']}"}}
        self.answer({"objects": objects})

    def upload(self, oid):
        hub = self.server
        if hub.uploads_left <= 0:
            return self.answer({"error": "over quota"}, 403)
        hub.blobs[oid], hub.uploads_left = self.body, hub.uploads_left - 1
        hub.after_upload()
        return self.answer({})

    def commit(self):
        hub = self.server
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", hub.head) != hub.head:
            return self.answer({"error": "A commit has happened since."}, 412)
        for kind, value in ((line["key"], line["value"]) for line in lines):
            if kind == "deletedFile":
                del hub.files[value["path"]]
            else:
                data = hub.blobs[value["oid"]] if kind == "lfsFile" else base64.b64decode(value["content"])
                hub.files[value["path"]] = data
        hub.commits.append(header["value"]["summary"])
        return self.answer({"commitUrl": f"{hub.url}/datasets/{REPOSITORY}/commit/{hub.head}", "commitOid": hub.head})
