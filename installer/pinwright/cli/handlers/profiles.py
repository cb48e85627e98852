"""`status`, `rollback` and `remove`."""

from pinwright.cli.handling import Options, finish, machine_of, named, the_profile
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import joined, show_rows
from pinwright.commands.outcome import Outcome
from pinwright.commands.remove import remove
from pinwright.commands.rollback import rollback
from pinwright.commands.status import status
from pinwright.config.merge import Change
from pinwright.errors import BadInput


def run_status(terminal: Terminal, options: Options) -> int:

    outcomes = status(machine_of(options["machine"]), named(options))
    if not outcomes and not terminal.as_json:
        terminal.prose("There are no profiles yet. Make one with: pinwright setup")
    return finish(terminal, outcomes, options, show_status, "profiles")


def run_rollback(terminal: Terminal, options: Options) -> int:

    return finish(
        terminal,
        [rollback(machine_of(options["machine"]), the_profile(options), terminal.progress)],
        options,
        show_rollback,
    )


def run_remove(terminal: Terminal, options: Options) -> int:

    if not (name := named(options)):
        raise BadInput("usage", "Name the profile to remove.", "pinwright status lists them.")
    if terminal.can_ask and not options["yes"]:
        from pinwright.cli.wizard import confirm

        if not confirm(f"Delete the profile {name}, and downloads that nothing else uses?"):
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
                "State": f"{'running' if facts['running'] else 'stopped'}; {facts['host']}, port {facts['port']}",
                "Validated": f"{facts['verdict']}, {facts['validated']}" if facts["validated"] else "never",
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
    for path in outcome.extra["freed"]:
        terminal.line(f"  freed {path}")
    terminal.findings(outcome.findings)
