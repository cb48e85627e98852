"""Upstream's server.py, and the checks that its engine makes. FAKE_BEHAVIOUR in the config's env picks a fault."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

BASE = Path(__file__).resolve().parents[1]
DRIVER = (580, 97)
IS_NEW = (BASE / "strata_cli").exists()


def engine_of(config):
    """A component is the pinned one or the newest, among those that suit the machine and are whole."""
    if config["exe"] != "component:strata-engine":
        return Path(config["cwd"], config["exe"])
    root = BASE.parents[2 if BASE.parent.name == "control" else 1]
    store = Path(os.environ.get("STRATA_COMPONENTS_DIR") or root / "components")
    state, usable = store / ".updates/state.json", {}
    pinned = json.loads(state.read_text())["engine"].get("pinned") if state.exists() else None
    for path in store.glob("engine/*/engine-component.json"):
        manifest, folder = json.loads(path.read_text()), path.parent
        driver = numbers(manifest["min_driver"]["nvidia"])
        suits = (manifest["platform"], manifest["backend"]) == ("linux-x86_64", "cuda") and driver <= DRIVER
        hashes = [hashlib.sha256((folder / each["path"]).read_bytes()).hexdigest() for each in manifest["files"]]
        is_whole = hashes == [each["sha256"] for each in manifest["files"]]
        if suits and is_whole and ("signature" in manifest or folder.name == pinned):
            usable[folder] = (folder.name == pinned, numbers(manifest["version"]), driver)
    return max(usable, key=usable.get) / "strata"


def numbers(version):
    return tuple(map(int, version.split(".")))


def start_engine(config, behaviour):
    args, version = flags_of(config), subprocess.check_output([engine_of(config), "--version"], text=True).split()[1]
    for flag in ("--pack", "--native", "--ple-gguf", "--expert-profile", *([] if IS_NEW else ["--mtp"])):
        if flag in args and not Path(config["cwd"], args[args.index(flag) + 1]).exists():
            sys.exit(f"the engine stopped unexpectedly: cannot open {flag}")
    if not all(map(os.path.isdir, config.get("lib_dirs", ()))) and "/usr/local" not in str(config["lib_dirs"]):
        sys.exit("error while loading shared libraries: libcublas.so.13")
    lines = []
    if behaviour == "saved-tuning" and os.environ.get("STRATA_NO_PRESET") != "1":
        print("saved tuning 'fast' applied", flush=True)
        args[args.index("--kv-resident") + 1] = "65536"
    if behaviour == "short-of-vram":
        at = args.index("--kv-resident") if "--kv-resident" in args else len(args)
        args[at : at + 2] = ["--kv-resident", "8192"]
    if behaviour == "no-room-for-drafter":
        lines += [f"[strata] today engine started: {' '.join(args)}", "strata generate: expert cache: no room"]
        print("[strata] starting it again without a drafter", flush=True)
    cap = os.environ.get("STRATA_ARENA_PIN_GIB")
    if behaviour == "small-pool" and cap in (None, "0", *(["none"] if numbers(version) < (0, 1, 60) else [])):
        sys.exit("strata generate: [pinned-memory-exhausted]")  # any text but auto reads as 0, which pins it all
    lines += [f"[strata] today engine started: {' '.join(args)}", "strata: MAP_HUGETLB unavailable"]
    if "--kv-resident" in args and behaviour != "no-streaming":
        if numbers(version) < (0, 1, 45):
            sys.exit("KV streaming: cannot pin 1.03 GiB of RAM; under WSL the driver pins only about 1 GiB in all")
        lines.append(
            "strata generate: KV streaming: 32768 of 131072 cells per QSA layer in VRAM, the K/V in 1.55 GiB of "
            "pinned RAM"
        )
    arena = {
        "partly-pinned": "cudaHostRegister of the whole arena FAILED (out of memory); 45 slices pinned (43 GiB)",
        "windows": (
            "cudaHostRegister PORTABLE ok; large pages refused for 50 GB (VirtualAlloc error 1314); using 4 KB pages"
        ),
    }
    lines += [f"strata generate: expert arena: {arena.get(behaviour, 'cudaHostRegister PORTABLE ok')}"]
    with open(config["log"], "a") as log:
        log.write("\n".join([*lines, f"session is up (engine {version})", ""]))
    return version


def keys_of(config):
    given = os.environ.get("STRATA_API_KEY", config.get("api_key") or "none")
    if isinstance(given, str):
        given = [] if given.strip().lower() == "none" else [key.strip() for key in given.split(",")]
    return given + [entry["key"] for entry in config.get("api_keys", ())]


def flags_of(config):
    """Flag by flag: a change in args since setup wrote them wins, and otherwise user_args do."""

    def by_flag(words):
        starts = [at for at, word in enumerate(words) if word.startswith("--")]
        return {words[at]: words[at:end] for at, end in zip(starts, [*starts[1:], None], strict=True)} if starts else {}

    args, written = by_flag(config["args"]), by_flag(config.get("args_written", config["args"]))
    mine = {
        flag: words
        for flag, words in by_flag(config.get("user_args", [])).items()
        if args.get(flag) == written.get(flag)
    }
    return [word for words in (args | mine).values() for word in words]


def serve(config, port):
    keys = keys_of(config)
    version, name = (
        start_engine(config, config.get("env", {}).get("FAKE_BEHAVIOUR")),
        config.get("model_name", "strata"),
    )
    health = {"status": "ok", "model": name} | ({} if version == "0.1.41" else {"service": "strata", "loaded": True})

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self, status=200, reply=None):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    reply or (health if self.path == "/health" else {"engine": version, "server": BASE.name})
                ).encode()
            )

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if keys and self.headers.get("Authorization", "")[7:] not in keys:
                return self.do_GET(401, {"error": "unauthorized"})
            if config.get("strict_model") and asked["model"] != name:
                return self.do_GET(404, {"error": {"code": "model_not_found"}})
            usage, timings = {"prompt_tokens": 15, "completion_tokens": 8}, {"predicted_per_second": 80.0}
            return self.do_GET(
                200, {"choices": [{"message": {"content": "8, 9, 10, 11"}}], "usage": usage, "timings": timings}
            )

    HTTPServer((config.get("host", "127.0.0.1"), port), Handler).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--engine", choices=["strata"], required=True)  # the default is a mock
    parser.add_argument("--config")
    parser.add_argument("--port", type=int, default=8095)
    given = parser.parse_args()
    serve(json.loads(Path(given.config).read_text(encoding="utf-8-sig")), given.port)
