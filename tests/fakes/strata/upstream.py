"""A fake for upstream's Strata, written from its published behaviour. It imports nothing of Pinwright.

Its repository holds four releases. setup.py and server.py, beside this file, are the programs in them.
"""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fakes.installs import script

HERE = Path(__file__).parent
RELEASES = {"0.1.41": "0.1.41", "0.1.45": "0.1.45", "0.2.16": "0.1.62", "0.2.23": "0.1.69"}  # with their engines
MAKE_VENV = f"""[ -d .venv ] || {{ mkdir -p .venv/bin .venv/lib/cuda
printf '#!/bin/sh\\nexec "{sys.executable}" -S "$@"\\n' > .venv/bin/python; chmod +x .venv/bin/python; }}
exec .venv/bin/python setup.py "$@"
"""


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", "-C", str(folder), *identity, *words], check=True, capture_output=True)


def _python_side(folder, product):
    script(folder / "setup.py", (HERE / "setup.py").read_text())
    script(folder / "serve/server.py", (HERE / "server.py").read_text())
    for name in ("expert-profile.bin", "expert-profile-coder.bin", "my-profile.bin"):
        script(folder / "data" / name, "")
    if product.startswith("0.2"):
        script(folder / "strata_cli/__init__.py", f'PRODUCT_VERSION = "{product}"\n')


def publish(repository, product):
    """Adds a release to upstream's repository."""
    repository = Path(repository).resolve()
    if not repository.exists():
        repository.mkdir(parents=True)
        git(repository, "init", "--initial-branch", "main")
    for path in repository.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    cmake = f"cmake_minimum_required(VERSION 3.24)\nproject(strata VERSION {RELEASES[product]} LANGUAGES CXX)\n"
    if product.startswith("0.1"):
        _python_side(repository, product)
        script(repository / "CMakeLists.txt", cmake)
        script(repository / "setup.sh", f'#!/bin/sh\ncd "$(dirname "$0")"\n{MAKE_VENV}')
        script(
            repository / "update.sh",
            '#!/bin/sh\ncd "$(dirname "$0")"\ngit pull --ff-only && exec ./setup.sh --update\n',
        )
    else:
        _python_side(repository / "terminal", product)
        script(repository / "engine/CMakeLists.txt", cmake)
        move = "[ -d ../.venv ] && [ ! -d .venv ] && mv ../.venv .venv"
        script(repository / "setup.sh", f'#!/bin/sh\ncd "$(dirname "$0")/terminal"\n{move}\n{MAKE_VENV}')
    git(repository, "add", "--all")
    git(repository, "commit", "--message", product)
    git(repository, "tag", f"v{product}")
    return repository


def checkout(root, product="0.1.45", detached=False):
    """A checkout on which upstream's setup has prepared qwen IQ3_S. Its repository is `upstream`, beside it."""
    root = Path(root).resolve()
    repository = publish(root.parent / "upstream", product)
    git(root.parent, "clone", *(["--branch", f"v{product}"] if detached else []), str(repository), str(root))
    upstream_setup(root, "--yes", "--no-start", "--family", "qwen", "--model", "IQ3_S", "--context", "131072")
    return root


def upstream_setup(root, *words):
    subprocess.run([root / "setup.sh", *words], check=True, capture_output=True)


def engine_files(version, variant="cuda13"):
    stamp = {"version": version, "source": "release", "archs": "75;86;89;120", "lib_dirs": ["lib"]}
    return {
        "strata": f"#!/bin/sh\n# engine={version}\necho strata {version}\n".encode(),
        "strata-vision": b"#!/bin/sh\n",
        "lib/libcublas.so": variant.encode(),
        "BUILD.json": json.dumps(stamp).encode(),
    }


def server(folder, version):
    _python_side(folder, "0.2.23")
    script(folder / "VERSION", f"{version}\n")
    script(folder / "python/bin/python3", f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')


def component(folder, version, feed=None, **fields):
    """One that `feed` has signed, or with none a local build."""
    contents = engine_files(version)
    manifest = {
        "version": version, "entrypoint": "strata", "platform": "linux-x86_64", "backend": "cuda",
        "min_driver": {"nvidia": "580.65"},
        "files": [{"path": name, "sha256": hashlib.sha256(data).hexdigest()} for name, data in contents.items()],
    } | fields  # fmt: skip
    if feed:
        manifest["signature"] = feed.signature(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())
    for name, data in (contents | {"engine-component.json": json.dumps(manifest).encode()}).items():
        script(folder / name, data.decode())
    return folder


def packaged(root, feed, engines=("0.1.62",)):
    """As install.sh leaves it, with the model launched once. Returns its config."""
    root = Path(root).resolve()
    server(control := root / "terminal/0.2.23", "0.1.70")
    (root / "terminal/current").symlink_to("0.2.23")
    for version in engines:
        component(root / f"components/engine/{version}-linux-x86_64-cuda-cuda13", version, feed)
    words = ["--family", "qwen", "--model", "IQ3_S", "--context", "131072", "--data-dir", root / "data"]
    env = os.environ | {"STRATA_CONTROL_INSTALL": "1", "STRATA_INSTALL_DIR": str(root / "install")}
    subprocess.run(
        [control / "python/bin/python3", control / "setup.py", *words], env=env, check=True, capture_output=True
    )
    (root / "app-settings.json").write_text(json.dumps({"data_dir": str(root / "data")}))
    return root / "install/strata-iq3_s.json"


class Feed:
    """Writes a signed feed and its packages into a folder."""

    def __init__(self, folder):
        self.folder, self.key = Path(folder), Ed25519PrivateKey.generate()
        self.folder.mkdir(exist_ok=True)
        public = self.key.public_key().public_bytes_raw()
        self.key_id = hashlib.sha256(public).digest()[:8].hex()
        trusted = {"alg": "ed25519", "key_id": self.key_id, "public": base64.b64encode(public).decode()}
        (self.folder / "keys.json").write_text(json.dumps({"keys": [trusted]}))

    def signature(self, data):
        return {"alg": "ed25519", "key_id": self.key_id, "value": base64.b64encode(self.key.sign(data)).decode()}

    def package(self, version, variant="cuda13", spoil=None, **fields):
        contents = engine_files(version, variant)
        listed = [{"path": n, "sha256": hashlib.sha256(d).hexdigest(), "bytes": len(d)} for n, d in contents.items()]
        manifest = {
            "schema_version": 2,
            "id": "strata-engine",
            "version": version,
            "entrypoint": "strata",
            "files": listed,
        }
        manifest["signature"] = self.signature(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())
        if spoil == "manifest":
            manifest["backend"] = "changed after signing"
        if spoil == "file":
            contents["lib/libcublas.so"] = b"another"
        contents["engine-component.json"] = json.dumps(manifest, indent=1).encode()
        path = self.folder / f"strata-engine-{version}-{variant}.tar.gz"
        with tarfile.open(path, "w:gz") as tar:
            for name, data in contents.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(data), 0o755
                tar.addfile(member, io.BytesIO(data))
        return {
            "version": version, "platform": "linux-x86_64", "backend": "cuda", "variant": variant,
            "archs": ["sm_75", "sm_86", "sm_89", "sm_120", "compute_120"], "min_runtime": "0.1.45",
            "min_driver": {"nvidia": "580.65" if variant == "cuda13" else "575.51"}, "url": path.name,
            "format": "tar.gz", "size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
            "manifest_sha256": hashlib.sha256(contents["engine-component.json"]).hexdigest(), "installed_bytes": 999,
        } | fields  # fmt: skip

    def publish(self, *packages, **fields):
        feed = {"schema_version": 1, "channel": "stable", "sequence": 5, "expires_at": None}
        data = json.dumps(feed | {"engine": {"packages": packages}} | fields).encode()
        (self.folder / "strata-feed.json").write_bytes(data)
        (self.folder / "strata-feed.json.sig").write_text(json.dumps(self.signature(data)))
