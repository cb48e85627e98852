"""The table of profiles, what their servers are doing, and one profile's state in full."""

from pathlib import PureWindowsPath
from typing import Any

from pinwright.config.merge import Change
from pinwright.errors import hint
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.status import state_of
from pinwright.system.units import size
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import joined

FIGURES = {
    "progress": "{:.0%} done",
    "seconds_left": "about {} s left",
    "prefill_tps": "prefill {:.0f} tokens/s",
    "decode_tps": "decode {:.1f} tokens/s",
    "context_used": "context {:,}",
    "cached_share": "{:.0%} from the cache",
    "draft_acceptance": "{:.0%} of drafts accepted",
}


def show_overview(terminal: Terminal, outcomes: list[Outcome], is_brief: bool) -> None:
    """Prints the table of profiles. A single profile is shown in full, unless `is_brief`."""
    if not outcomes:
        terminal.hint(hint("There are no profiles yet. Make one with", "setup"))
    terminal.table(["Profile", "Model", "State", "Port", "Memory", "Disk"], [*map(_row, outcomes)], flexible=3)
    if len(outcomes) == 1 and not is_brief:
        show_details(terminal, outcomes[0])
        return
    for outcome in outcomes:
        if outcome.extra.get("pid") and outcome.extra.get("network_url"):
            terminal.prose(f"on the network at {outcome.extra['network_url']}", f"{outcome.name}: ", indent=2)
        if outcome.extra.get("pid") or len(outcomes) == 1:
            for line in _activity_lines(outcome):
                terminal.prose(line, f"{outcome.name}: ", indent=2)
    for outcome in outcomes:
        terminal.findings([each._replace(message=f"{outcome.name}: {each.message}") for each in outcome.findings])


def _row(outcome: Outcome) -> list[str]:
    facts = outcome.extra
    if outcome.error:
        return [outcome.name, "", "unreadable", "", "", ""]
    return [
        outcome.name,
        PureWindowsPath(facts["model"] or "").name,
        joined(state_of(facts), facts["service"] and "at login", facts["verdict"] == "failed" and "failed"),
        f"{facts['host']}:{facts['port']}".removeprefix("127.0.0.1:"),
        size(facts["memory_bytes"]) if facts["memory_bytes"] else "",
        size(facts["disk_bytes"]),
    ]


def _activity_lines(outcome: Outcome) -> list[str]:
    activity = outcome.extra.get("activity")
    if not activity:
        return []
    loaded = [each for each in activity["models"] if each["state"] != "unloaded"]
    lines = [f"{each['model']} is {_in_words(each)}" for each in loaded]
    if not lines:
        lines = ["no model is loaded" if activity["models"] else _in_words(activity)]
    if activity["vram_bytes"]:
        lines.append(f"{size(activity['vram_bytes'])} of VRAM")
    return lines


def _in_words(activity: dict[str, Any]) -> str:
    """Describes what a server is doing, with the figures that it reports."""
    parts = {key: text.format(activity[key]) for key, text in FIGURES.items() if activity[key] is not None}
    if activity["context_used"] is not None and activity["context_size"]:
        parts["context_used"] += f" of {activity['context_size']:,}"
    figures = joined(*parts.values(), activity["queued"] and f"{activity['queued']} queued")
    if figures and activity["state"] == "idle":
        return f"idle; last request: {figures}"
    return joined(activity["state"], figures)


def show_details(terminal: Terminal, outcome: Outcome) -> None:
    """Prints one profile's engine, state, last validation, hand edits and history."""
    terminal.heading(outcome.name)
    if not outcome.error:
        facts = outcome.extra
        tuned = facts["tuning"]
        crash = facts["last_crash"]
        edits = [str(Change(**edit)) for edit in facts["hand_edits"]]
        history = ["{engine} {version} until {until}, then {replaced_by}".format(**past) for past in facts["history"]]
        rows = {
            "Engine": f"{facts['engine']['name']} {facts['engine']['version'] or '(version unknown)'}",
            "Model": facts["model"],
            "State": f"{state_of(facts)}; {facts['host']}, port {facts['port']}",
            "Activity": "\n".join(_activity_lines(outcome)),
            "Process": facts["pid"],
            "Chat page": facts["chat_page"],
            "Saved cache": size(facts["cache_bytes"]) if facts["cache_bytes"] else None,
            "Validated": f"{facts['verdict']}, {facts['validated']}" if facts["validated"] else "never",
            "Last crash": crash and "{when}, {cause}; its log is {log}".format(**crash),
            "Tuned": tuned and joined(tuned["when"], " ".join(tuned["args"]), tuned["stale"] and "stale"),
            "Adopted or edited" if facts["adopted"] else "Hand edits": "\n".join(edits),
            "Parked": "\n".join(f"{' '.join(entry['args'])} ({entry['why']})" for entry in facts["parked"]),
            "Rolled back": ", ".join(facts["skipped_versions"]),
            "History": "\n".join(reversed(history)),
        }
        terminal.line(f"  {outcome.config_path}")
        terminal.rows(rows)
    terminal.findings(outcome.findings)
