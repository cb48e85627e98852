"""How far contestants' probabilities are from the first one's, and how long `validate --deep` takes.

depth.py compare MODEL CONTEXT CONTESTANT...   at each of an update's depths that fits the context
depth.py deep MODEL CONTEXT CONTESTANT...
depth.py updates MODEL CONTEXT LLAMA_SERVER    twenty updates on the CPU between healthy variants of that build

A contestant is one argument: a llama-server's path, and then settings as KEY=VALUE, with semicolons between them.
For example: './llama-server; engine.backend=cpu; extra.args=--flash-attn off'
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time

from fakes import installs
from fakes.releases import releases
from pinwright.checks import divergence
from pinwright.machine.detect import detect
from pinwright.pipeline import observe
from pinwright.pipeline.plan import planned
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.system.progress import Progress
from pinwright.ui.options import request_of
from support import run


def settings_of(model, context, contestant):
    path, *settings = (part.strip() for part in contestant.split(";"))
    return [f"engine.path={path}", f"model.id={model}", f"model.context={context}", *settings]


def compare(model, context, *contestants):
    machine = detect()
    plans = []
    for contestant in contestants:
        request = request_of({"sets": settings_of(model, context, contestant)})
        plans.append(planned(observe.intent(PLAN, machine, request, Profile("default", blank=True))))
    depths = divergence.depths_for(plans[0], seconds=math.inf)
    print(f"| Contestant | Seconds | Mean KL divergence (an update's limit is {divergence.LIMIT}) |")
    first = None
    for contestant, plan in zip(contestants, plans, strict=True):
        started = time.monotonic()
        answers = divergence.sample(plan, depths, Progress())
        first = answers if first is None else first
        figures = [f"{each.mean_kl:.4f} at {each.tokens}" for each in divergence.between(first, answers)]
        if len(answers) < len(depths) * divergence.SAMPLES:
            figures.append(f"no probabilities after {len(answers)} answers")
        print(f"| {contestant} | {time.monotonic() - started:.1f} | {', '.join(figures)} |", flush=True)


def deep(model, context, *contestants):
    print("| Contestant | Seconds in all | Seconds in the check | State | Detail |")
    for contestant in contestants:
        options = [f"--set={each}" for each in settings_of(model, context, contestant)]
        started = time.monotonic()
        command = [sys.executable, "-m", "pinwright", "validate", "--deep", "--json", *options]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        seconds = time.monotonic() - started
        check = next(check for check in result["checks"] if check["name"] == "long-context")
        print(f"| {contestant} | {seconds:.1f} | {check['seconds']:.1f} | {check['status']} | {check['detail']} |")
        for finding in result["findings"]:
            print(finding["message"], file=sys.stderr, flush=True)


def updates(model, context, exe):
    variants = ["", "-fa off", "-fa on -ctk q8_0 -ctv q8_0", "--ubatch-size 64", "-fa off --ubatch-size 32"]
    options = ["--set=engine.source=upstream", "--set=engine.backend=cpu", "--set=validation.max_slowdown=1"]
    os.chdir(os.environ["PINWRIGHT_HOME"])
    with releases("host") as api:
        api.publish(12400, installs.wrapped(exe, 12400, ""))
        run("setup", "--yes", "--model", model, "--context", context, api.option, *options)
        for number in range(12401, 12421):
            api.publish(number, installs.wrapped(exe, number, variants[number % len(variants)]))
            result = run("setup", "--update", code=None)
            print(number, "taken" if result["changed"] else "rejected", result.causes, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("PINWRIGHT_HOME", scratch)
        {"compare": compare, "deep": deep, "updates": updates}[sys.argv[1]](*sys.argv[2:])
