"""A start in the foreground or in the background, as `start` and `serve` show it."""

import os

from pinwright.errors import hint
from pinwright.pipeline.outcome import Outcome
from pinwright.profiles.profile import Profile
from pinwright.serving import lifecycle, liveness, preflight
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright_bridge import keeper


def start_profile(terminal: Terminal, outcome: Outcome, detach: bool) -> Result:
    """`outcome` holds whatever the command has done so far."""
    name = outcome.name
    if detach:
        outcome.notes += lifecycle.detach(name, terminal.progress)
        outcome.changed = True
        return already_started(outcome)
    with preflight.ready_to_start(name) as prepared:
        launch = prepared.launch
        liveness.announce(name, os.getpid(), launch, caches=prepared.caches)
        # With --json, standard output holds one object and none of the engine's lines.
        kept = keeper.Keeper(preflight.job_of(name, prepared) | {"echo": 2 if terminal.as_json else 1})
    url = f"{launch.url}/v1"

    def wait() -> int:
        terminal.progress.say(f"Starting {name} at {url}. Ctrl-C stops it.")
        if Profile(name).contents()[0].state.has_chat_page:
            terminal.progress.say(f"Its chat page is at {launch.url}/")
        return kept.wait()

    return Result({"name": name, "url": url, "pid": kept.engine.pid}, [*outcome.notes, *prepared.findings], then=wait)


def already_started(outcome: Outcome) -> Result:
    url = liveness.address(outcome.name).get("url") or preflight.prepare(Profile(outcome.name)).launch.url
    outcome.extra = {"pid": liveness.engine_pid(outcome.name), "url": url}
    outcome.extra["chat_page"] = url if Profile(outcome.name).contents()[0].state.has_chat_page else None
    return Result.of([outcome], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line(f"{outcome.name} answers at {outcome.extra['url']}, as process {outcome.extra['pid']}.")
    if outcome.extra["chat_page"]:
        terminal.line(f"Its chat page is at {outcome.extra['chat_page']}/")
    terminal.hint(hint("Connect a client", "connect", "openai", "--name", outcome.name))
    terminal.hint(hint("Stop it", "stop", outcome.name))
    terminal.findings(outcome.notes)
