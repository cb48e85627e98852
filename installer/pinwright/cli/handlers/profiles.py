"""`status`, `rollback` and `remove`."""

from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any

from pinwright.cli.handling import Options, finish, machine_of, named, the_profile
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import WIDEST_CELL, joined, show_rows, show_table
from pinwright.commands import start
from pinwright.commands.outcome import Outcome
from pinwright.commands.prune import Unused, prune, summary
from pinwright.commands.remove import remove
from pinwright.commands.rollback import rollback
from pinwright.commands.status import status
from pinwright.config.merge import Change
from pinwright.errors import BadInput
from pinwright.profiles import members
from pinwright.profiles.profile import Profile
from pinwright.units import size


def run_status(terminal: Terminal, options: Options) -> int:
    if options["key"]:
        prepared = start.prepare(Profile.existing(the_profile(options)))
        terminal.secret("key", prepared.key, [each for each in prepared.findings if each.cause == "guard_added"])
        return 0
    outcomes = status(machine_of(options["machine"]), named(options))
    if not outcomes and not terminal.as_json:
        terminal.prose("There are no profiles yet. Make one with: pinwright setup")
    if not terminal.as_json:
        show_table(
            terminal, ["Profile", "Model", "State", "Process", "Address", "Memory", "Disk"], [_row(o) for o in outcomes]
        )
    return finish(terminal, outcomes, options, show_status if len(outcomes) == 1 else show_findings, "profiles")


def _state(facts: dict[str, Any]) -> str:
    if facts["running"]:
        return "running"
    return "crashed" if facts["crashed"] else "stopped"


def _row(outcome: Outcome) -> list[str]:
    facts = outcome.extra
    if outcome.error:
        return [outcome.name, "", "unreadable", "", "", "", ""]
    return [
        outcome.name,
        PureWindowsPath(facts["model"] or "").name[:WIDEST_CELL],
        joined(
            _state(facts),
            facts["service"] and "at login",
            facts["verdict"] == "failed" and "failed",
        ),
        str(facts["pid"] or ""),
        f"{facts['host']}:{facts['port']}",
        size(facts["memory_bytes"]) if facts["running"] else "",
        size(facts["disk_bytes"]),
    ]


def show_findings(terminal: Terminal, outcome: Outcome) -> None:
    terminal.findings([finding._replace(message=f"{outcome.name}: {finding.message}") for finding in outcome.findings])


def run_rollback(terminal: Terminal, options: Options) -> int:

    return finish(
        terminal,
        [rollback(machine_of(options["machine"]), the_profile(options), terminal.progress)],
        options,
        show_rollback,
    )


def _require_a_way_to_agree(terminal: Terminal, options: Options) -> None:
    if not (options["yes"] or terminal.can_ask):
        raise BadInput("no_terminal", "This deletes files, and there is no terminal to ask on.", "Add --yes.")


def run_remove(terminal: Terminal, options: Options) -> int:
    if (name := named(options)) is None:
        raise BadInput("usage", "Name the profile to remove.", "pinwright status lists them.")
    Profile.existing(name)
    _require_a_way_to_agree(terminal, options)
    if not options["yes"]:
        from pinwright.cli.asking import confirm

        for router in (router for router, served in members.routers().items() if name in served):
            terminal.prose(f"The router {router} serves {name}, and would lose it.")
        if not confirm(f"Delete the profile {name}, and its downloads that nothing else uses?", default=False):
            terminal.line("Nothing was deleted.")
            return 0
    return finish(terminal, [remove(name, terminal.progress)], options, show_remove)


def show_status(terminal: Terminal, outcome: Outcome) -> None:
    terminal.heading(outcome.name)
    if not outcome.error:
        terminal.line(f"  {outcome.config_path}")
        facts = outcome.extra
        edits = [str(Change(**edit)) for edit in facts["hand_edits"]]
        show_rows(
            terminal,
            {
                "Engine": f"{facts['engine']['name']} {facts['engine']['version'] or '(version unknown)'}",
                "Model": facts["model"],
                "State": f"{_state(facts)}; {facts['host']}, port {facts['port']}",
                "Validated": f"{facts['verdict']}, {facts['validated']}" if facts["validated"] else "never",
                "Last crash": facts["last_crash"] and "{when}, {cause}; its log is {log}".format(**facts["last_crash"]),
                "Tuned": facts["tuning"]
                and joined(
                    facts["tuning"]["when"], " ".join(facts["tuning"]["args"]), facts["tuning"]["stale"] and "stale"
                ),
                "Adopted or edited" if facts["adopted"] else "Hand edits": "\n".join(edits),
                "Parked": "\n".join(f"{' '.join(entry['args'])} ({entry['why']})" for entry in facts["parked"]),
                "Rolled back": ", ".join(facts["skipped_versions"]),
                "History": "\n".join(
                    f"{p['engine']} {p['version']} until {p['until']}, then {p['replaced_by']}"
                    for p in reversed(facts["history"])
                ),
            },
        )
    terminal.findings(outcome.findings)


def show_rollback(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line("Rolled back.")
    show_status(terminal, outcome)


def show_remove(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line(f"Removed the profile {outcome.name}.")
    _show_freed(terminal, outcome.extra["freed"], f"Freed {size(outcome.extra['freed_bytes'])}.")
    terminal.findings(outcome.findings)


def _show_freed(terminal: Terminal, paths: Iterable[object], total: str) -> None:
    for path in paths:
        terminal.line(f"  {path}")
    terminal.line(total if paths else "There is nothing to free.")


def run_prune(terminal: Terminal, options: Options) -> int:
    def agreed(found: list[Unused]) -> bool:
        if options["yes"]:
            return True
        from pinwright.cli.asking import confirm

        listed = summary(found)
        _show_freed(terminal, listed["freed"], f"These hold {size(listed['freed_bytes'])}.")
        return confirm("Delete them?", default=False)

    if not options["dry_run"]:
        _require_a_way_to_agree(terminal, options)

    def show(terminal: Terminal, outcome: Outcome) -> None:
        verb = "Freed" if outcome.changed else "Nothing was deleted. It would free"
        _show_freed(terminal, outcome.extra["freed"], f"{verb} {size(outcome.extra['freed_bytes'])}.")

    return finish(terminal, [prune(options["dry_run"], agreed, terminal.progress)], options, show)
