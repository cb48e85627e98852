"""Plays a coding agent's conversation on several servers in turns: conversations.py MODEL ROUNDS CONTESTANT...

MODEL is a GGUF in the ChatML format, or `starter`. The last contestant is the baseline. Each is one of:
  pinwright[:KEY=VALUE,...]   what setup installs with model.use=coding and these settings
  defaults:LLAMA_SERVER       that program with no flags
  ollama:OLLAMA               that program, on the same GGUF
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import NO_RELEASES, free_port, http, run, wait_until

# Each round has another file, so that no cache or draft profits from the round before.
MODULES = ["colorsys", "bisect", "fnmatch", "sched", "netrc", "filecmp", "linecache", "glob", "quopri", "stat", "shlex"]
FILE_CHARACTERS = 2600  # about 900 tokens
TURNS = ("explain", "side request", "new code", "edit")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def source_of(number):
    text = Path(os.__file__).with_name(f"{MODULES[number % len(MODULES)]}.py").read_text()
    return text[re.search(r"^(def|class) ", text, re.M).start() :][:FILE_CHARACTERS].rpartition("\n")[0]


def turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def prompts(number):
    """Each turn's prompt, and its most tokens. The history is fixed, so that every server reads the same text."""
    code, answer = source_of(number), "<|im_start|>assistant\n"
    first = turn("system", f"You are coding assistant {number}.") + turn(
        "user", f"```python\n{code}\n```\nExplain this file."
    )
    second = (
        first
        + turn("assistant", "It holds some helpers.")
        + turn("user", "Write a function that merges two sorted lists.")
    )
    third = second + turn("assistant", "Done.") + turn("user", "Write the whole file again, with a comment at its end.")
    side = turn("user", f"Suggest a title for a talk about Python's {MODULES[number % len(MODULES)]} module.")
    start = "```python\n" + "".join(code.splitlines(keepends=True)[:2])
    return [
        (first + answer, 96),
        (side + answer, 16),
        (second + answer + "```python\n", 96),
        (third + answer + start, 400),
    ]


class Server:
    def __init__(self, name, port, key=None):
        self.name, self.port, self.key, self.rounds = name, port, key, []

    def ask(self, prompt, tokens):
        """The seconds in all, the seconds to the first token, and the number of tokens."""
        if self.name.startswith("ollama"):
            options = {"num_predict": tokens, "temperature": 0, "repeat_penalty": 1}
            path, body = "/api/generate", {"model": "m", "raw": True, "options": options}
        else:
            path, body = "/completion", {"n_predict": tokens, "temperature": 0, "stream": True}
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", json.dumps(body | {"prompt": prompt}).encode(), headers
        )
        started, first = time.perf_counter(), None
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            for line in filter(bytes.strip, reply):
                first, last = first or time.perf_counter(), line
        said = json.loads(last.removeprefix(b"data: "))
        return time.perf_counter() - started, first - started, said.get("eval_count") or said["tokens_predicted"]

    def measures(self):
        """By name, each round's figure."""
        found = {"conversation, s": [sum(seconds for seconds, _, _ in turns) for turns in self.rounds]}
        found["tokens written"] = [sum(count for _, _, count in turns) for turns in self.rounds]
        found["edit turn, s"] = [turns[-1][0] for turns in self.rounds]
        for at, name in enumerate(TURNS):
            if name != "side request":
                turns = [each[at] for each in self.rounds]
                found[f"{name}: first token, s"] = [first for _, first, _ in turns]
                found[f"{name}: decode, tokens/s"] = [
                    (count - 1) / (seconds - first) for seconds, first, count in turns
                ]
        return found


def start(stack, number, contestant, model):
    """Returns the server and the model's file."""
    (kind, _, rest), port = contestant.partition(":"), free_port()
    if kind == "pinwright":
        settings = ["model.use=coding", f"server.port={port}", *filter(None, rest.split(","))]
        named = [] if model == "starter" else ["--model", model]
        made = run(
            "setup", "--yes", "--name", f"p{number}", NO_RELEASES, *named, *(f"--set={each}" for each in settings)
        )
        print(f"{number}: {contestant}", made["engine"], made.flags, made.check("prompt-cache")["detail"], flush=True)
        stack.callback(run, "stop", f"p{number}")
        run("start", f"p{number}", "--detach")
        return Server(f"{kind} {number}", port, run("status", f"p{number}", "--key")["key"]), made["args"][1]
    env = os.environ | {"HOME": os.getcwd(), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    argv = [rest, "serve"] if kind == "ollama" else [rest, "-m", model, "--port", str(port)]
    stack.callback(stack.enter_context(subprocess.Popen(argv, env=env, **QUIET)).terminate)
    wait_until(lambda: http(port, "/api/version" if kind == "ollama" else "/health"))
    if kind == "ollama":
        Path("Modelfile").write_text(f"FROM {model}\n")
        subprocess.run([rest, "create", "m"], check=True, env=env, **QUIET)
    return Server(kind, port), model


def main(model, rounds, *contestants):
    with contextlib.ExitStack() as stack:
        servers = []
        for number, contestant in enumerate(contestants):
            server, model = start(stack, number, contestant, model)
            server.ask("Hello", 8)
            servers.append(server)
        for number in range(int(rounds)):
            for server in servers:
                server.rounds.append([server.ask(*each) for each in prompts(number)])
    print("Medians with the least and the most, and the median of each round's ratio to the baseline.")
    print("| Measure |", " | ".join(server.name for server in servers), "|")
    for name, baseline in servers[-1].measures().items():
        cells = []
        for values in (server.measures()[name] for server in servers):
            ratio = median(ours / theirs for ours, theirs in zip(values, baseline, strict=True) if theirs)
            cells.append(f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g}), x{ratio:.2f}")
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.setdefault("PINWRIGHT_HOME", os.path.join(scratch, "home"))
        main(*sys.argv[1:])
