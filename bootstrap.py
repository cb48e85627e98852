#!/usr/bin/env python3
"""Runs Pinwright from a clone: python3 bootstrap.py setup --yes, or python3 bootstrap.py --test.

It runs on Python 3.8, needs no root, and leaves the rest to uv: a newer Python if need be, and the dependencies.
"""

import hashlib
import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV, TOOLS = ROOT / ".venv", ROOT / ".uv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
UV_VERSION = "0.13.15"
UV_RELEASE = f"https://github.com/astral-sh/uv/releases/download/{UV_VERSION}"
QUIET = {"cwd": ROOT, "stdin": subprocess.DEVNULL, "stdout": sys.stderr}


def pip(*args):
    return [sys.executable, "-m", "pip", "--disable-pip-version-check", *args]


def download_uv():
    """For a Python without pip, as Debian's and Ubuntu's are. UV_DOWNLOAD_URL names a mirror."""
    processor = "aarch64" if platform.machine().lower() in ("arm64", "aarch64") else "x86_64"
    systems = {"win32": "pc-windows-msvc.zip", "darwin": "apple-darwin.tar.gz"}
    name = f"uv-{processor}-{systems.get(sys.platform, 'unknown-linux-musl.tar.gz')}"
    url = f"{os.environ.get('UV_DOWNLOAD_URL') or UV_RELEASE}/{name}"
    data, digest = (urllib.request.urlopen(each, timeout=60).read() for each in (url, f"{url}.sha256"))
    if hashlib.sha256(data).hexdigest().encode() not in digest:
        raise OSError(f"{name} does not have the SHA-256 that was announced")
    (TOOLS / "bin").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
        Path(scratch, name).write_bytes(data)
        shutil.unpack_archive(os.path.join(scratch, name), scratch)
        program = next(path for path in Path(scratch).rglob("uv*") if path.stem == "uv" and path.is_file())
        program.replace(TOOLS / "bin" / program.name)


def find_uv():
    path = os.pathsep.join([str(TOOLS / "bin"), os.environ.get("PATH", "")])
    if not shutil.which("uv", path=path) and importlib.util.find_spec("pip"):
        options = ["--quiet", "--no-compile", "--upgrade", "--only-binary", "uv", "--target", str(TOOLS)]
        subprocess.call(pip("install", *options, f"uv=={UV_VERSION}"), stderr=subprocess.DEVNULL, **QUIET)
    if not shutil.which("uv", path=path):
        try:
            download_uv()
        except OSError as error:
            sys.exit(f"Cannot download uv: {error}. Check the network, or install uv or pip, and run this again.")
    return shutil.which("uv", path=path)


def uv_environment():
    """uv reads neither pip's settings nor, by default, the system's certificates."""
    env = {"UV_SYSTEM_CERTS": "1", "UV_PYTHON_INSTALL_BIN": "0"}
    index = os.environ.get("PIP_INDEX_URL")
    if not index and importlib.util.find_spec("pip"):
        index = subprocess.run(pip("config", "get", "global.index-url"), capture_output=True, text=True).stdout.strip()
    env = {**env, **({"UV_DEFAULT_INDEX": index} if index else {}), **os.environ}
    for name, value in env.items():
        if name.lower().endswith("_proxy") and value.startswith("socks://"):  # as GNOME spells it
            env[name] = value.replace("socks://", "socks5h://", 1)
    return env


def install(extras):
    mark = VENV / ("installed-" + "-".join(extras))
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    is_installed = any(each.read_text() == wanted for each in VENV.glob(f"{mark.name}*"))  # more extras will do
    if is_installed and shutil.which("python", path=str(PROGRAMS)):
        return
    print(f"Installing Pinwright's dependencies into {VENV}", file=sys.stderr)
    uv, env, target = find_uv(), uv_environment(), f".[{','.join(extras)}]" if extras else "."
    oldest = (3, 12) if os.name == "nt" and platform.machine() == "ARM64" else (3, 11)  # for PyYAML's wheels
    python = sys.executable if sys.version_info >= oldest else ">={}.{},<3.15".format(*oldest)
    steps = [[uv, "pip", "install", "--quiet", "--python", str(VENV), "--editable", target]]
    if not shutil.which("python", path=str(PROGRAMS)):
        steps.insert(0, [uv, "venv", "--quiet", "--allow-existing", "--no-project", "--python", python, str(VENV)])
    for step in steps:
        if subprocess.call(step, env=env, **QUIET):
            sys.exit("That failed; see above. The first run needs the network.")
    mark.write_text(wanted)


def main(args):
    if args[:1] == ["--test"]:
        install(["test"])
        os.chdir(ROOT)
        command = [str(PROGRAMS / "python"), "-m", "pytest", "-n", "2", "--dist", "worksteal", *args[1:]]
    else:
        install([])
        command = [str(PROGRAMS / "pinwright"), *args]
    if os.name != "nt":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the child gets Ctrl-C too, and decides
    return subprocess.call(command)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
