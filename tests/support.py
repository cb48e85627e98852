"""Machines, and ways to run Pinwright and to look at what it left."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub.hf_api
import psutil
import pytest
from click.testing import CliRunner

from fakes.machine import pretend_to_be
from pinwright.cli import main
from pinwright.store import web
from pinwright.system import redact
from pinwright_bridge.processes import stop_tree

TESTS = Path(__file__).resolve().parent
GIB = 2**30
NO_RELEASES = "--set=engine.releases_url=http://127.0.0.1:9/releases"  # nothing listens there
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX scripts or signals")


def gpu(vram, capability="8.9", name="NVIDIA GeForce RTX 4090"):
    return {"name": name, "vram_gib": vram, "compute_capability": capability}


def linux(ram=128, *vram, **facts):
    return {"os": "linux", "ram_gib": ram, "driver": "580.97", "gpus": [gpu(v) for v in vram], **facts}


WSL = {
    **linux(157, wsl=2, host_ram_gib=192, memlock_gib=0.0625, kernel="6.6.87.2-microsoft-standard-WSL2"),
    "cpu": {"cores": 16, "features": ["avx2", "avx512"]},
    "gpus": [gpu(31.8, "12.0", "NVIDIA GeForce RTX 5090")],
    "pin_ceiling_gib": {"alloc": 1, "register": 94},
}
WINDOWS = linux(64, 24) | {"os": "windows"}


@dataclass
class Result:
    code: int
    out: str
    err: str
    screen: str = ""  # both, in the order in which they were written

    def expect(self, code):
        assert "Traceback" not in self.err and "Pinwright has a bug" not in self.err + self.out, self.err + self.out
        assert code is None or self.code == code, f"exit {self.code}\n{self.err[-1000:]}\n{self.out[-1500:]}"
        return self

    def __getitem__(self, key):
        return json.loads(self.out)[key]

    @property
    def flags(self):
        return " ".join(self["args"])

    @property
    def causes(self):
        return [finding["cause"] for finding in self["findings"]]

    @property
    def said(self):
        return " ".join(f"{finding['message']} {finding['remedy']}" for finding in self["findings"])

    def check(self, name):
        return next(check for check in self["checks"] if check["name"] == name)

    def pin(self, name):
        return next((pin for pin in self["pins"] if pin["name"] == name), None)


def command(*args):
    return [sys.executable, "-m", "pinwright", *map(str, args)]


def faked(machine=None, driver=None, **variables):
    """The environment for a process whose detection, CUDA driver or writes are replaced: see fakes/site."""
    path = os.pathsep.join(filter(None, [str(TESTS / "fakes/site"), str(TESTS), os.environ.get("PYTHONPATH")]))
    values = {"FAKE_MACHINE": machine, "FAKE_DRIVER": driver}
    return {"PYTHONPATH": path, **{name: json.dumps(v) for name, v in values.items() if v is not None}, **variables}


def run(*args, code=0, env=None, text=False):
    """Runs a command with --json: in this process, unless the test needs a process of its own."""
    words, env = [*map(str, args), *([] if text else ["--json"])], env or {}
    has_own_code = "FAULT" in env or not env.get("PYTHONPATH", str(TESTS)).startswith(str(TESTS))
    if has_own_code or "--run" in words:  # a client writes to the real standard output
        return run_process(*args, code=code, env=env, text=text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redact, "_known", set())
        patch.setattr(web, "_unreachable", {})
        _point_at_hub(os.environ | env, patch)
        if "FAKE_MACHINE" in env:
            pretend_to_be(env["FAKE_MACHINE"], patch.setattr)
        _forget_what_earlier_runs_saw()
        done = CliRunner().invoke(main, words, env=env, catch_exceptions=False, prog_name="pinwright")
    return Result(done.exit_code, done.stdout, done.stderr, done.output).expect(code)


def _point_at_hub(environ, patch):
    """The hub's library reads these variables when it is imported."""
    constants = huggingface_hub.constants
    endpoint = environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    patch.setattr(constants, "ENDPOINT", endpoint)
    patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    patch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", int(environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 10)))
    patch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
    patch.setattr(constants, "HF_HUB_OFFLINE", bool(environ.get("HF_HUB_OFFLINE")))
    huggingface_hub.close_session()  # it holds the proxies


def _forget_what_earlier_runs_saw():
    for name in list(sys.modules):
        if name.startswith("pinwright.") and name not in ("pinwright.tables.shipped", "pinwright.explain.rules"):
            for cached in _cached_functions(name):
                cached.cache_clear()


@cache
def _cached_functions(module):
    values = vars(sys.modules[module]).values()
    return [value for value in values if hasattr(value, "cache_clear") and value.__module__ == module]


def run_process(*args, code=0, env=None, text=False):
    words = command(*args, *([] if text else ["--json"]))
    done = subprocess.run(words, env=os.environ | (env or {}), input=b"", capture_output=True, timeout=900)
    return Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")).expect(
        code
    )


def profile_bytes(home, name="default"):
    return {path.name: path.read_bytes() for path in (home / "profiles" / name).glob("*")}


@contextmanager
def editing(home, name="default"):
    path = home / "profiles" / name / "engine.json"
    config = json.loads(path.read_bytes())
    yield config
    path.write_text(json.dumps(config, indent=2))


def set_flag(config, flag, value):
    """None deletes the flag."""
    at = config["args"].index(flag)
    config["args"][at : at + 2] = [] if value is None else [flag, value]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def http(port, path, body=None, key=None, **headers):
    headers |= {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)
    except OSError:
        return None


def processes_of(home):
    """Every other process that was started with this home."""
    found = []
    for process in psutil.process_iter(["environ", "status", "cmdline"]):
        ours = (process.info["environ"] or {}).get("PINWRIGHT_HOME") == str(home)
        if ours and process.pid != os.getpid() and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process)
    return found


def kill_processes_of(home):
    for process in processes_of(home):
        with suppress(psutil.NoSuchProcess):  # an engine ends with its parent
            process.kill()


@contextmanager
def started(home, port, argv=None, env=None):
    child = subprocess.Popen(argv or command("start"), env=os.environ | (env or {}), stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: http(port, "/health") or child.poll() is not None)
        assert child.poll() is None
        yield child
    finally:
        for process in processes_of(home):
            stop_tree(process.pid, grace=2)
        child.wait()


only_loopback = pytest.mark.skipif(
    {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"},
    reason="runs in a network namespace that has only loopback, as .ci/run makes one",
)


@contextmanager
def web_server(page=b""):
    """Yields its address and the paths that it was asked for. With no page it refuses every request."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if page else 400)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page)

        do_POST = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()
