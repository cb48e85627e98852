"""Times `explain` on large logs and `models` on a disk of many GGUFs, each at two sizes, to show how they grow."""

import base64
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import generated

MB = 1_000_000
LOGS = {
    "ordinary lines": lambda: b"0.01.234.567 I slot update_slots: id  0 | task 7 | prompt processing done\n",
    "one line of one letter": lambda: b"x" * 1000,
    "one line of errors": lambda: b"error: failed to pin api_key= ",
    "one line of base64": lambda: base64.b64encode(random.randbytes(MB)),
}


def seconds(*words: object, **variables: str) -> float:
    started = time.perf_counter()
    argv = [sys.executable, "-m", "pinwright", *map(str, words)]
    subprocess.run(argv, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main(folder: Path) -> None:
    for name, unit in LOGS.items():
        for megabytes in (10, 100):
            piece = unit()
            (folder / "log").write_bytes(piece * (megabytes * MB // len(piece)))
            print(f"explain, {megabytes} MB, {name}: {seconds('explain', folder / 'log'):.1f} s")
    model = generated.write_gguf(folder / "m.gguf", vocabulary=32768, width=64)
    for count in (100, 1000):
        (cache := folder / f"cache-{count}").mkdir()
        os.link(model, cache / "mmproj-F16.gguf")  # with it, each model is also tried for images
        for number in range(count):
            os.link(model, cache / f"model-{number}-Q8_0.gguf")
        for options in ([], ["--json"], ["--json"]):  # the second time finds its rows stored
            taken = seconds("models", *options, LLAMA_CACHE=str(cache), PINWRIGHT_HOME=str(folder / "home"))
            print(f"{' '.join(['models', *options])}, {count} GGUFs: {taken:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
