"""GitHub's releases API on 127.0.0.1, with archives packed as upstream packs them."""

import hashlib
import json
import re
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

from fakes.web import Quiet, serving


class Releases:
    def __init__(self, folder):
        self.folder, self.listed, self.refusals, self.base = Path(folder), [], [], ""
        self.cuts, self.downloaded = 0, []  # how many downloads are still to be cut short; each one's name and start
        self.folder.mkdir()

    def publish(self, build, tree, more=None, kind="ubuntu-x64", prerelease=False):
        """Returns the asset's entry. `more` maps further names in the archive to files."""
        if kind.startswith("win"):  # a zip has no top folder
            archive = Path(shutil.make_archive(self.folder / f"llama-b{build}-bin-{kind}", "zip", tree))
            return self.attach(build, archive, prerelease)
        archive = self.folder / f"llama-b{build}-bin-{kind}.tar.gz"
        with tarfile.open(archive, "w:gz", compresslevel=0) as tar:
            tar.add(
                tree, f"llama-b{build}", filter=lambda member: None if "pinwright" in Path(member.name).name else member
            )
            for name, path in (more or {}).items():
                tar.add(path, name)
        if "cuda" in kind:
            with tarfile.open(runtime := self.folder / f"cudart-{archive.name}", "w:gz") as tar:
                tar.addfile(tarfile.TarInfo("cudart/libcudart.so"))
            self.attach(build, runtime, prerelease)
        return self.attach(build, archive, prerelease)

    def attach(self, build, archive, prerelease):
        if not any(release["tag_name"] == f"b{build}" for release in self.listed):
            self.listed.insert(0, {"tag_name": f"b{build}", "prerelease": prerelease, "assets": []})
        asset = {"name": archive.name, "state": "uploaded", "browser_download_url": f"{self.base}/{archive.name}"}
        next(release for release in self.listed if release["tag_name"] == f"b{build}")["assets"].append(asset)
        return self.describe(asset)

    def declare_stable(self, version, build):
        """A stable release holds only a note that names its build."""
        (self.folder / "nightly-tag.txt").write_text(f"b{build}\n")
        note = {"name": "nightly-tag.txt", "size": 7, "browser_download_url": f"{self.base}/nightly-tag.txt"}
        self.listed.insert(0, {"tag_name": f"v{version}", "prerelease": False, "assets": [note]})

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
        def send_file(self, path):
            if not path.is_file():
                return self.send_error(404)
            start = int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1])
            data = path.read_bytes()[start:]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "HEAD":
                return None
            api.downloaded.append((path.name, start))
            api.cuts, is_cut = max(0, api.cuts - 1), api.cuts > 0
            return self.wfile.write(data[: len(data) // 3] if is_cut else data)

        def do_HEAD(self):
            self.do_GET()

        def do_GET(self):
            last = self.path.rpartition("/")[2]
            if not self.path.startswith("/releases") or "/download/" in self.path:
                return self.send_file(api.folder / last)
            stable = [release for release in api.listed if last == "latest" and not release["prerelease"]]
            named = stable or [release for release in api.listed if last == release["tag_name"]]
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
