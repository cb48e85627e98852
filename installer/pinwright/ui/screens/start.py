"""A start in the foreground or in the background, as `start` and `serve` show it."""

import os

from pinwright.errors import hint
from pinwright.pipeline.outcome import Outcome
from pinwright.profiles.profile import Profile
from pinwright.serving import lifecycle, liveness, network, preflight
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright_bridge import keeper


def start_profile(terminal: Terminal, outcome: Outcome, detach: bool) -> Result:
    """Starts a profile in the foreground or the background. `outcome` holds what the command has done so far."""
    name = outcome.name
    if detach:
        outcome.notes += lifecycle.detach(name, terminal.progress)
        outcome.changed = True
        return already_started(outcome)
    prepared, kept = _start_here(terminal, name)
    url = f"{prepared.launch.url}/v1"

    def wait() -> int:
        terminal.progress.say(f"Starting {name} at {url}. Ctrl-C stops it.")
        if Profile(name).state.has_chat_page:
            terminal.progress.say(f"Its chat page is at {prepared.launch.url}/")
        code = kept.wait()
        while lifecycle.waits_out_pause(name):
            again, next_kept = _start_here(terminal, name)
            terminal.progress.say(f"Starting {name} again, at {again.launch.url}/v1.")
            code = next_kept.wait()
        return code

    outcome.notes += prepared.findings
    data = {"name": name, "url": url, "network_url": _add_network(outcome), "pid": kept.engine.pid}
    return Result(data, outcome.notes, then=wait)


def _start_here(terminal: Terminal, name: str) -> tuple[preflight.Prepared, keeper.Keeper]:
    """Starts the engine as a child of this process."""
    with preflight.ready_to_start(name) as prepared:
        liveness.announce(name, os.getpid(), prepared.launch, caches=prepared.caches)
        # With --json, standard output holds one object and none of the engine's lines.
        return prepared, keeper.Keeper(preflight.job_of(name, prepared) | {"echo": 2 if terminal.as_json else 1})


def _add_network(outcome: Outcome) -> str | None:
    """Adds how other devices reach the profile, and returns their address."""
    if any(finding.cause == "cannot_join" for finding in outcome.findings):  # that finding says more than not_joined
        outcome.notes = [note for note in outcome.notes if note.cause != "not_joined"]
    remote = network.of(outcome.name)
    outcome.notes += remote.findings
    return remote.url


def already_started(outcome: Outcome) -> Result:
    """Builds the result that says where a running profile answers."""
    url = liveness.address(outcome.name).get("url") or preflight.prepare(Profile(outcome.name)).launch.url
    outcome.extra = {"pid": liveness.engine_pid(outcome.name), "url": url, "network_url": _add_network(outcome)}
    outcome.extra["chat_page"] = url if Profile(outcome.name).state.has_chat_page else None
    return Result.of([outcome], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.prose(f"{outcome.name} answers at {outcome.extra['url']}, as process {outcome.extra['pid']}.")
    if outcome.extra["chat_page"]:
        terminal.line(f"Its chat page is at {outcome.extra['chat_page']}/")
    terminal.hint(hint("Connect a client", "connect", "openai", "--name", outcome.name))
    terminal.hint(hint("Stop it", "stop", outcome.name))
    terminal.findings(outcome.notes)
