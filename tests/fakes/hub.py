"""A server on 127.0.0.1 that speaks the hub's protocol, with the faults of real downloads."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.sent = {}, 0
        self.fault = None  # for whole-file downloads: cut, stall, corrupt, login, loop, gzip, long, or an HTTP status
        self.hashes = True
        self.ranges = True  # a mirror or a proxy may ignore them, and send the whole file
        self.token, self.private = "hf_valid", set()  # the one token that it accepts, and the repositories that need it
        self.commit, self.earlier = COMMIT, {}  # by commit, the repositories as they were
        self.quantised = []  # pairs of a repository and one that holds its GGUF files

    def upload(self, repo, files):
        """Makes a new commit. The earlier ones can still be had by their hash."""
        self.earlier[self.commit] = dict(self.repos)
        self.repos[repo], self.commit = files, hashlib.sha1(self.commit.encode()).hexdigest()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", send=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body[:send])
            self.wfile.write(body[:send])

    def do_GET(self):
        path = unquote(self.path)
        given = self.headers.get("Authorization")
        if given not in (None, f"Bearer {self.server.token}"):  # even for a public repository
            return self.reply(401, X_Error_Message="Invalid credentials in Authorization header")
        if path.startswith("/api/models?"):
            found = [repo for base, repo in self.server.quantised if f"filter=base_model:quantized:{base}&" in path]
            return self.reply(200, json.dumps([{"id": repo} for repo in found]).encode())
        listing, file = (
            re.match(r"/api/models/([^/]+/[^/]+)/tree/", path),
            re.match(r"/([^/]+/[^/]+)/resolve/[^/]+/(.*)", path),
        )
        commit = next((commit for commit in self.server.earlier if f"/{commit}" in path), self.server.commit)
        files = (
            self.server.earlier.get(commit, self.server.repos).get((listing or file)[1]) if listing or file else None
        )
        if not given and (files is None or (listing or file)[1] in self.server.private):
            return self.reply(401, X_Error_Message="Invalid username or password.")
        if files is None:
            return self.reply(404, X_Error_Code="RepoNotFound")
        if listing:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": COMMIT,
                 "lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}}
                for name, data in files.items()
            ]  # fmt: skip
            if not self.server.hashes:
                entries = [{**entry, "lfs": None, "oid": ""} for entry in entries]
            return self.reply(200, json.dumps(entries).encode())
        if file[2] not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        data = files[file[2]]
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
        fault = self.server.fault if self.command == "GET" and not last else None
        if isinstance(fault, int):
            return self.reply(fault, Retry_After=0)
        if fault == "login":
            return self.reply(200, b"<html>Sign in to this network</html>", Content_Type="text/html")
        if fault == "loop":
            return self.reply(302, Location=self.path)
        if fault == "gzip":
            return self.reply(200, data, Content_Encoding="gzip")
        if int(first) >= len(data) > 0:
            return self.reply(416, Content_Range=f"bytes */{len(data)}")
        is_partial = self.server.ranges and "Range" in self.headers
        if not is_partial:
            first, last = 0, ""
        data += bytes(1000 * (fault == "long"))
        body = (data[:-1] + bytes([data[-1] ^ 1]) if fault == "corrupt" else data)[
            int(first) : int(last) + 1 if last else None
        ]
        send = max(0, len(data) // 2 - int(first)) if fault in ("cut", "stall") else None
        headers = {"X_Repo_Commit": commit, "ETag": f'"{COMMIT}"'}
        if is_partial:
            headers["Content_Range"] = f"bytes {first}-{int(first) + len(body) - 1}/{len(data)}"
        self.reply(206 if is_partial else 200, body, send, **headers)
        return time.sleep(1.5 * (fault == "stall"))

    do_HEAD = do_GET
