"""Upstream's setup.py, always as under WSL. FAKE_ENGINE_STEP=fail makes its engine step fail."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

BASE = Path(__file__).resolve().parent
# It does not notice by itself that it is packaged.
PACKAGED, MOVED = os.environ.get("STRATA_CONTROL_INSTALL") == "1", BASE.name == "terminal"
ROOT = BASE.parent if MOVED else BASE
CONFIGS = Path(os.environ.get("STRATA_INSTALL_DIR") or BASE)
SETTINGS = Path(os.environ["XDG_CONFIG_HOME"], "strata/settings.json")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def build_engine():
    if os.environ.get("FAKE_ENGINE_STEP") == "fail":
        return print("[!] the engine was NOT updated")
    version = re.search(r"strata VERSION (\S+)", (ROOT / ("engine" if MOVED else "") / "CMakeLists.txt").read_text())[1]
    write(BASE / "engine/strata", f"#!/bin/sh\n# engine={version}\necho strata {version}\n")
    write(BASE / "engine/BUILD.json", json.dumps({"source": "local", "version": version}))
    write(BASE / "engine/strata-vision")
    return print("[ok] engine")


def move_over_old_layout():
    if list(BASE.glob("strata-*.json")):
        return
    (BASE / "engine").mkdir(exist_ok=True)
    built = [path for path in (ROOT / "engine").iterdir() if path.name != "CMakeLists.txt"]
    for path in [*ROOT.glob("strata-*.json"), *ROOT.glob("strata-*.log"), *built]:
        path.rename(BASE / path.relative_to(ROOT))
    for config in BASE.glob("strata-*.json"):
        config.write_text(json.dumps(json.loads(config.read_text().replace(f"{ROOT}/", f"{BASE}/")), indent=2))


def update():
    if MOVED and not os.environ.get("STRATA_UPDATE_PULLED"):
        if subprocess.call(["git", "pull", "--ff-only"]):
            sys.exit(1)
        os.execve(sys.executable, [sys.executable, "-S", *sys.argv], os.environ | {"STRATA_UPDATE_PULLED": "1"})
    if MOVED:
        move_over_old_layout()
    if list(BASE.glob("strata-*.json")):
        build_engine()
    for path in BASE.glob("strata-*.json"):
        config = json.loads(path.read_text())
        if "--kv-resident" in config["args"]:
            at = config["args"].index("--kv-resident")
            del config["args"][at : at + 2]
            path.write_text(json.dumps(config, indent=1))


def prepare(given):
    remembered = json.loads(SETTINGS.read_text())["data_dir"] if SETTINGS.exists() else None
    data = Path(given.data_dir or remembered or ROOT.parent / "Strata-data")
    write(SETTINGS, json.dumps({"data_dir": remembered or str(data), "installs": [str(ROOT)]}))
    tag = given.model if given.family == "qwen" else f"{given.family}-{given.model}"
    if remembered and Path(remembered, "packs", tag.lower()).exists():
        data = Path(remembered)  # it is used where it is, and the named folder stays empty
    pack, name = data / "packs" / tag.lower(), f"Qwen3.8-Flash-Next-GSQ-RCO-{given.model}"
    shards = [data / "models" / tag / f"{name}-0000{number}-of-00002.gguf" for number in (1, 2)]
    made = [
        *shards,
        *(Path(f"{shard}.done") for shard in shards),
        pack / "tokenizer/vocab.json",
        pack / "native_experts.txt",
    ]
    made.append(data / ("dflash2/qwen3.8-flash-next-dflash2.q4_0.pack" if MOVED or PACKAGED else "mtp/rt/experts.bin"))
    if given.vision != "no":
        made.append(data / "models/mmproj-Qwen3.8-Flash-Next-BF16.gguf")
    for path in made:
        write(path)
    if not PACKAGED and not (BASE / "engine/strata").exists():
        build_engine()
    args = ["--pack", pack, "--native", shards[0], "--ple-gguf", shards[1]]
    args += ["--expert-profile", BASE / "data/expert-profile.bin", "--expert-cache", "auto", "--prefill", "auto"]
    args += [
        "--spec",
        "4",
        "--spec-min-p",
        "0.5",
        "--mtp",
        data / "mtp/rt",
        "--max-context",
        given.context,
        "--kv",
        "int8",
    ]
    config = {
        "exe": "component:strata-engine" if PACKAGED else BASE / "engine/strata", "args": args, "cwd": CONFIGS,
        "tokenizer": pack / "tokenizer", "model_name": f"qwen3.8-flash-next-{given.model.lower()}",
        "log": CONFIGS / f"strata-{tag.lower()}.log", "lib_dirs": [] if PACKAGED else [BASE / ".venv/lib/cuda"],
        "port": 8080, "gpu": 0, "gpus_asked": True,
    }  # fmt: skip
    write(CONFIGS / f"strata-{tag.lower()}.json", json.dumps(config, indent=1, default=str))
    write(Path(config["log"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for switch in ("--yes", "--no-start", "--no-browser", "--update"):
        parser.add_argument(switch, action="store_true")
    for option in ("--family", "--model", "--context", "--data-dir", "--gpu", "--gpus", "--cuda", "--low-ram"):
        parser.add_argument(option)
    parser.add_argument("--vision", default="no")
    given = parser.parse_args()
    update() if given.update else prepare(given)
    print("All set.")
