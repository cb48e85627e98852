"""Times starts with a kept prompt cache, in turns: warm_start.py ROW MODEL ROUNDS [OPTIONS]

conversation  against Ollama, from a stopped server: a new question behind a known system prompt, then the coding
              conversation of conversations.py. Ollama's daemon stays up, and only its model is unloaded
decode        against Ollama: a chat profile's decode behind a prompt that both have cached
restore       against a cold start of the same profile: the first turn behind a known system prompt
first-start   against another release's program: a coding profile's start with nothing saved

MODEL is a GGUF in the ChatML format.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from conversations import Server, prompts, start, turn

from support import NO_RELEASES, command, free_port, http, wait_until

PROFILE = "p0"  # as conversations.start names the first contestant
ANSWER = "<|im_start|>assistant\n"
TOKENS = {"conversation": 4000, "decode": 1000, "restore": 25_000, "first-start": 0}


class Figures:
    """Each contestant's figure in each round, by measure."""

    def __init__(self, ours, baseline):
        self.names = [ours, baseline]
        self.rounds = defaultdict(lambda: defaultdict(list))

    def add(self, name, figures):
        print(name, {measure: round(value, 2) for measure, value in figures.items()}, flush=True)
        for measure, value in figures.items():
            self.rounds[measure][name].append(value)

    def show(self):
        print("Medians with the least and the most. The ratio is of each round's speeds, with ours on top.")
        print("| Measure |", " | ".join(self.names), "| Ratio |")
        for measure, by_name in self.rounds.items():
            ours, theirs = (by_name[name] for name in self.names)
            ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
            if measure.endswith("tokens/s"):
                ratios = [1 / ratio for ratio in ratios]
            print(f"| {measure} | {spread(ours)} | {spread(theirs)} | {spread(ratios)} |")


def spread(values):
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def seconds_of(argv, env=None):
    """Runs a command in a process of its own, as a user would."""
    started = time.perf_counter()
    subprocess.run(argv, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def delete_saved_cache():
    shutil.rmtree(Path(os.environ["PINWRIGHT_HOME"], "prompt-cache", PROFILE), ignore_errors=True)


def system_prompt(server, tokens):
    """A system turn of about this many tokens, made of Python's own source."""
    source = "".join(Path(os.__file__).with_name(f"{name}.py").read_text() for name in ("argparse", "inspect"))
    text = source[:tokens]
    for _ in range(3):
        count = len(http(server.port, "/tokenize", {"content": text}, server.key)["tokens"])
        text = source[: len(text) * tokens // count]
    return turn("system", text)


def question(number):
    return turn("user", f"{number} things about this code: what are they?") + ANSWER


def start_ours(stack, options, *settings):
    return start(stack, 0, "pinwright:" + ",".join([*settings, *options.set]), options.model)[0]


def start_ollama(stack, options):
    os.environ["OLLAMA_CONTEXT_LENGTH"] = "8192"  # its default would cut the conversation short
    os.environ["OLLAMA_KEEP_ALIVE"] = "1h"
    return start(stack, 1, f"ollama:{options.against}", options.model)[0]


def unload(ollama):
    http(ollama.port, "/api/generate", {"model": "m", "keep_alive": 0})
    wait_until(lambda: not http(ollama.port, "/api/ps")["models"])


def play(server, system, number, seconds_to_start, most_tokens):
    """Asks a new question, and goes on with the conversation behind the same system prompt."""
    seconds, to_first_token, written = server.ask(system + question(number + 2), 16)
    for prompt, tokens in prompts(number):
        if prompt.startswith("<|im_start|>system"):  # all but the side request
            prompt = system + prompt.partition("<|im_end|>\n")[2]
        taken, _, count = server.ask(prompt, min(tokens, most_tokens))
        seconds += taken
        written += count
    print(f"{server.name} wrote {written} tokens")
    return {"first token, s": seconds_to_start + to_first_token, "conversation, s": seconds_to_start + seconds}


def conversation(stack, options):
    ours = start_ours(stack, options)
    ollama = start_ollama(stack, options)
    system = system_prompt(ours, options.tokens)
    ours.ask(system + question(1), 1)
    ollama.ask("Hello", 1)  # so that its weights too are in the page cache
    figures = Figures("Pinwright", "Ollama")
    for number in range(options.rounds):
        seconds_of(command("stop", PROFILE))
        unload(ollama)
        to_start = seconds_of(command("start", PROFILE, "--detach"))
        figures.add("Pinwright", play(ours, system, number, to_start, options.answer_tokens))
        figures.add("Ollama", play(ollama, system, number, 0, options.answer_tokens))
    return figures


def decode(stack, options):
    servers = {"Pinwright": start_ours(stack, options, "model.use=chat"), "Ollama": start_ollama(stack, options)}
    system = system_prompt(servers["Pinwright"], options.tokens)
    for server in servers.values():
        server.ask(system + question(1), 1)
    figures = Figures(*servers)
    for number in range(options.rounds):
        prompt = system + turn("user", f"Tell a long story about {number + 2} sailors.") + ANSWER + "Once"
        for name, server in servers.items():
            seconds, to_first_token, count = server.ask(prompt, min(32, options.answer_tokens))
            figures.add(name, {"decode, tokens/s": (count - 1) / (seconds - to_first_token)})
    return figures


def restore(stack, options):
    """The restore is part of the start, so it is taken as the time by which a warm start exceeds a cold one."""
    server = start_ours(stack, options)
    system = system_prompt(server, options.tokens)
    seconds_of(command("stop", PROFILE))
    figures = Figures("restored", "cold")
    for number in range(options.rounds):
        delete_saved_cache()
        to_start = {}
        for name, asked in (("cold", 2 * number), ("restored", 2 * number + 1)):
            to_start[name] = seconds_of(command("start", PROFILE, "--detach"))
            seconds = server.ask(system + question(asked), 4)[0]
            to_restore = max(0, to_start[name] - to_start["cold"])
            measured = {"first turn with the restore, s": to_restore + seconds}
            measured["the same from a stopped server, s"] = to_start[name] + seconds
            measured["stop, s"] = seconds_of(command("stop", PROFILE))
            figures.add(name, measured)
    return figures


def first_start(stack, options):
    programs = {"this": command(), "the release": [options.against]}
    homes = {"this": os.environ["PINWRIGHT_HOME"], "the release": os.path.abspath("release-home")}
    environments = {name: os.environ | {"PINWRIGHT_HOME": home} for name, home in homes.items()}
    servers = {}
    for name, program in programs.items():
        port = free_port()
        env = environments[name]
        settings = [f"--set={each}" for each in ("model.use=coding", f"server.port={port}", *options.set)]
        seconds_of(
            [*program, "setup", "--yes", "--name", PROFILE, "--model", options.model, NO_RELEASES, *settings], env
        )
        stack.callback(seconds_of, [*program, "stop", PROFILE], env)
        key = json.loads(subprocess.check_output([*program, "status", PROFILE, "--key", "--json"], env=env))["key"]
        servers[name] = Server(name, port, key)
    figures = Figures(*programs)
    for number in range(options.rounds):
        for name, program in programs.items():
            delete_saved_cache()
            to_start = seconds_of([*program, "start", PROFILE, "--detach"], environments[name])
            to_first_token = servers[name].ask(question(number), 1)[1]
            to_stop = seconds_of([*program, "stop", PROFILE], environments[name])
            figures.add(name, {"start, s": to_start, "first token, s": to_start + to_first_token, "stop, s": to_stop})
    return figures


def main():
    rows = {"conversation": conversation, "decode": decode, "restore": restore, "first-start": first_start}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("row", choices=rows)
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--against", type=os.path.abspath, help="the program: ollama, or the release's pinwright")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the profile")
    parser.add_argument("--tokens", type=int, help="of the system prompt")
    parser.add_argument("--answer-tokens", type=int, default=400, help="the most that one turn writes")
    options = parser.parse_args()
    if options.row != "restore" and not options.against:
        parser.error(f"{options.row} needs --against")
    options.tokens = options.tokens or TOKENS[options.row]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), contextlib.ExitStack() as stack:
        os.environ["PINWRIGHT_HOME"] = os.path.join(scratch, "home")
        rows[options.row](stack, options).show()


if __name__ == "__main__":
    main()
