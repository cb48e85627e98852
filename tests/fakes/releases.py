"""GitHub's releases API on 127.0.0.1, with archives packed as upstream packs them."""

import hashlib
import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

from fakes.web import Quiet, serving


class Releases:
    def __init__(self, folder):
        self.folder, self.listed, self.refusals, self.base = Path(folder), [], [], ""
        self.folder.mkdir()

    def publish(self, build, tree, more=None):
        """Returns the asset's entry. `more` maps further names in the archive to files."""
        archive = self.folder / f"llama-b{build}-bin-ubuntu-x64.tar.gz"
        with tarfile.open(archive, "w:gz", compresslevel=0) as tar:
            tar.add(
                tree, f"llama-b{build}", filter=lambda member: None if "pinwright" in Path(member.name).name else member
            )
            for name, path in (more or {}).items():
                tar.add(path, name)
        asset = {"name": archive.name, "state": "uploaded", "browser_download_url": f"{self.base}/{archive.name}"}
        self.listed.insert(0, {"tag_name": f"b{build}", "assets": [asset]})
        return self.describe(asset)

    def describe(self, asset):
        data = (self.folder / asset["name"]).read_bytes()
        asset.update(size=len(data), digest=f"sha256:{hashlib.sha256(data).hexdigest()}")
        return asset

    @property
    def option(self):
        return f"--set=engine.releases_url={self.base}/releases"


@contextmanager
def releases(folder):
    api = Releases(folder)

    class Handler(Quiet):
        def do_GET(self):
            if not self.path.startswith("/releases"):
                return super().do_GET()
            last = self.path.rpartition("/")[2]
            named = [release for release in api.listed if last in (release["tag_name"], "latest")]
            status, body = (200, api.listed) if "?" in last else (200, named[0]) if named else (404, {})
            headers = {}
            if api.refusals:
                status, body, headers = 403, {"message": "API rate limit exceeded"}, api.refusals.pop()
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(json.dumps(body).encode())

    with serving(api.folder, Handler) as api.base:
        yield api
