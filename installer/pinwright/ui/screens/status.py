"""One profile's state in full."""

from pinwright.config.merge import Change
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.status import state_of
from pinwright.system.units import size
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import joined


def show_details(terminal: Terminal, outcome: Outcome) -> None:
    terminal.heading(outcome.name)
    if not outcome.error:
        facts = outcome.extra
        tuned, crash = facts["tuning"], facts["last_crash"]
        edits = [str(Change(**edit)) for edit in facts["hand_edits"]]
        history = ["{engine} {version} until {until}, then {replaced_by}".format(**past) for past in facts["history"]]
        rows = {
            "Engine": f"{facts['engine']['name']} {facts['engine']['version'] or '(version unknown)'}",
            "Model": facts["model"],
            "State": f"{state_of(facts)}; {facts['host']}, port {facts['port']}",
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
