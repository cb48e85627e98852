"""The installer's own speed and memory, each beside a baseline. Needs Linux and the network."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pinwright.engines.llamacpp.models.starter import SOURCE
from pinwright.engines.trials import counting_prompts

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

PINWRIGHT = str(Path(sys.executable).with_name("pinwright"))
INSTALL = """import asyncio, os, rattler
async def main():
    gateway = rattler.Gateway(cache_dir="hand/repodata")
    system = rattler.VirtualPackage.detect()
    found = await rattler.solve(["conda-forge"], ["llama.cpp * cpu*"], gateway, virtual_packages=system)
    await rattler.install(found, "hand/engine", "hand/packages", show_progress=False)
asyncio.run(main())"""
DOWNLOAD = f"""from huggingface_hub import snapshot_download
names = {[file.name for file in SOURCE.files]}
snapshot_download({SOURCE.repo!r}, revision={SOURCE.revision!r}, local_dir="hand/model", allow_patterns=names)"""
CONVERT = """from pathlib import Path; from pinwright.models import starter; from pinwright.progress import Progress
starter.convert(Path("hand/model"), Path("hand/m.gguf"), Progress())"""


def timed(words, home="home"):
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(words, env=os.environ | {"PINWRIGHT_HOME": os.path.abspath(home)}, **quiet)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, words
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def medians(commands, rounds=21):
    """Takes turns, so that a busy moment costs every command alike."""
    runs = [[timed(*command) for command in commands.values()] for _ in range(rounds)]
    columns = zip(commands, zip(*runs, strict=True), strict=True)
    return {name: (statistics.median(r[0] for r in column), max(r[1] for r in column)) for name, column in columns}


def by_hand():
    from support import free_port, http, wait_until

    shutil.rmtree("hand", ignore_errors=True)
    started, port = time.perf_counter(), free_port()
    for code in (INSTALL, DOWNLOAD, CONVERT):
        timed([sys.executable, "-c", code])
    words = ["hand/engine/bin/llama-server", "-m", "hand/m.gguf", "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        wait_until(lambda: http(port, "/health"))
        assert http(port, "/completion", {"prompt": counting_prompts(512, 8192)[0], "n_predict": 16})
        server.terminate()
    return time.perf_counter() - started


def first_setup():
    shutil.rmtree("home", ignore_errors=True)
    os.sync()
    return timed([PINWRIGHT, "setup", "--yes", "--set=engine.source=conda-forge"])[0]


def prepare():
    tests = sys.path[0]
    make = (
        f"import sys; sys.path.insert(0, {tests!r}); import generated as g; g.write_gguf('big.gguf', "
        "vocabulary=150_000)"
    )
    timed([sys.executable, "-c", make])
    for count in (10, 100):
        for number in range(count):
            shutil.copytree("home/profiles/default", f"home{count}/profiles/p{number}")
    with open("big.log", "wb") as log:
        for _ in range(1250):
            log.write(b"0.01.154.568 I slot update_slots: id  0 | task 12 | prompt done, n_tokens = 1024\n" * 10_000)
        log.write(b"CUDA error: out of memory\n")
    Path("m.json").write_text(json.dumps({"os": "linux", "ram_gib": 64}))


def main():
    quick = {
        "floor": ([sys.executable, "-c", "import click, psutil, pydantic\nclass M(pydantic.BaseModel): a: int"],),
        "catalogue": ([PINWRIGHT, "plan", "--json", "--model", "qwen3-4b"], "empty"),
        "local": ([PINWRIGHT, "plan", "--json", "--model", "big.gguf"], "empty"),
        "click": ([sys.executable, "-c", "import click"],),
        "help": ([PINWRIGHT, "--help"],),
        "version": ([PINWRIGHT, "--version"],),
        "idle": ([PINWRIGHT, "setup", "--yes"],),
        "status10": ([PINWRIGHT, "status"], "home10"),
        "status100": ([PINWRIGHT, "status"], "home100"),
    }
    hand, first = map(statistics.median, zip(*((by_hand(), first_setup()) for _ in range(3)), strict=True))
    prepare()
    found = medians(quick)
    explain = timed([PINWRIGHT, "explain", "big.log", "--machine", "m.json"])

    def against(name, peer):
        return (
            f"{found[name][0] * 1000:.0f} ms | {found[peer][0] * 1000:.0f} ms | {found[name][0] / found[peer][0]:.2f}"
        )

    print("| Measure | Pinwright | Peer | Ratio |\n| --- | --- | --- | --- |")
    for name, peer in (
        ("catalogue", "floor"),
        ("local", "floor"),
        ("help", "click"),
        ("version", "click"),
        ("status100", "status10"),
    ):
        print(f"| {name} against {peer} | {against(name, peer)} |")
    print(f"| setup with nothing to change | {found['idle'][0]:.2f} s | | |")
    print(f"| first setup against by hand | {first:.1f} s | {hand:.1f} s | {first / hand:.2f} |")
    print(f"| peak memory of plan | {max(found['catalogue'][1], found['local'][1]):.0f} MB | | |")
    print(f"| explain on 1 GB | {explain[1]:.0f} MB, {explain[0]:.0f} s | | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
