"""From signs and the machine's facts to causes and remedies, for `explain` and for failed checks alike."""

import re

from pinwright.engines import registry
from pinwright.errors import Finding, Hint, hint
from pinwright.explain import rules
from pinwright.explain.facts import Conditions
from pinwright.explain.scan import Evidence
from pinwright.machine.ceilings import ceiling, windows_ram_gib
from pinwright.machine.facts import Machine
from pinwright.system.units import GIB, short_tokens, size

LOWEST_SURE_SCORE = 40
MOST_CAUSES = 5
LACK_OF_RAM = ("cgroup_limit", "wsl_guest_too_small", "host_ram_exhausted")
GUESS = "This is a guess, since no line states the cause. "


class Case:
    """The evidence from one log, and the machine that it came from. `free_port` is for a remedy to offer."""

    def __init__(self, machine: Machine, evidence: Evidence, free_port: int | None = None) -> None:
        self.lines = evidence.lines
        self.engine = evidence.engine
        conditions = Conditions(machine, evidence)
        self.holds = conditions.holds
        self.pool = ceiling(machine, "register")
        enough = max(32768, 1 << int(conditions.figures["prompt"]).bit_length())
        self.values = {
            "ram": _size(machine.ram_gib),
            "available": _size(machine.ram_available_gib, "an unknown part"),
            "cgroup": _size(machine.cgroup_limit_gib, "none seen"),
            "memlock": _size(machine.memlock_gib, "unlimited or unknown"),
            "pool": str(self.pool),
            "budget": f"{0.9 * self.pool.bytes / GIB:.1f}",
            "guest_memory": f"{max(windows_ram_gib(machine) - 8, machine.ram_gib):.0f}GB",
            "longer_context": short_tokens(int(min(enough, conditions.figures["trained_context"]))),  # if known
            "free_port": str(free_port or "PORT"),
        }

    def causes(self) -> list[Finding]:
        """The causes that fit, with the likeliest first."""
        ranked = []
        for name, cause in rules.causes().items():
            shown = [(score, signal) for signal, score in cause.on.items() if signal in self.lines]
            if shown and all(map(self.holds, cause.when)):
                signal = max(shown)[1]
                ranked.append((self._score(cause, signal), self.finding(name, self.lines[signal])))
        ranked.sort(key=lambda pair: -pair[0])
        best = max((score for score, finding in ranked if finding.severity == "error"), default=0)
        kept = []
        for score, finding in ranked:
            # A weak error beside a strong one is noise, but a warning stands on its own line.
            if score <= 0 or (finding.severity == "error" and score < best / 4):
                continue
            if finding.severity != "error" or score >= LOWEST_SURE_SCORE:
                kept.append(finding)
            elif best < 2 * LOWEST_SURE_SCORE:
                kept.append(finding._replace(message=GUESS + finding.message))
        return kept[:MOST_CAUSES]

    def _score(self, cause: rules.Cause, signal: str) -> int:
        score = cause.on[signal] + sum(boost for fact, boost in cause.boost.items() if self.holds(fact))
        if cause.while_serving and self.holds("crashed") and not self.holds(rf"{signal}~what\(\)|terminating|assert"):
            return min(score, LOWEST_SURE_SCORE - 1)
        return score

    def finding(self, name: str, evidence: str) -> Finding:
        """Words one cause, with the remedy that suits this machine and engine."""
        cause = rules.causes()[name]
        common = self._pick(cause.remedy)
        own = self._pick(rules.of(self.engine).remedies.get(name, {}))
        words = self._fill(common.words.replace("{engine}", own.words))
        command = map(self._fill, own.command or common.command)
        message = f"{self._fill(cause.message)}\nEvidence: {evidence}"
        return Finding(name, cause.severity, message, hint(" ".join(words.split()), *command))

    def _pick(self, remedies: rules.Remedies) -> Hint:
        chosen = next((remedy for fact, remedy in remedies.items() if self.holds(fact)), "")
        return Hint(chosen) if isinstance(chosen, str) else hint(chosen[0], *chosen[1].split())

    def _fill(self, text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: self._value(match[1]), text)

    def _value(self, name: str) -> str:
        for table in rules.every():
            if name in table.pieces:
                return self._fill(self._pick(table.pieces[name]).words)
        if name == "pinnable":
            offers = registry.get(self.engine or "").offers()
            fitting = [offer.id for offer in offers if offer.pinned_bytes <= 0.95 * self.pool.bytes]
            return ", ".join(fitting) or "none in the catalogue"
        return self.values[name]


def _size(gib: float | None, unknown: str = "") -> str:
    return unknown if gib is None else size(gib * GIB)


def pin_causes(machine: Machine, engine: str, evidence: str) -> list[Finding]:
    """Why a pin was, or would be, refused on this machine."""
    return Case(machine, Evidence({"pin_refused": evidence}, engine)).causes()


def advised(finding: Finding, machine: Machine, engine: str) -> Finding:
    """Adds to a plan's finding that something does not fit: why that is so on this machine, and the remedy."""
    if finding.cause == "pin_ceiling" and machine.wddm and "The plan must pin" in finding.message:
        cause = pin_causes(machine, engine, finding.message)[0]
    elif finding.cause in LACK_OF_RAM and finding.severity != "info" and not finding.remedy:
        cause = Case(machine, Evidence({"planned": ""}, engine)).finding(finding.cause, "")
    else:
        return finding
    why = "" if cause.cause == "host_ram_exhausted" else f" {cause.message.splitlines()[0]}"
    remedy = cause.hint
    if finding.hint.command and not remedy.command:
        remedy = Hint(f"{remedy.words} {finding.hint.words}", finding.hint.command)
    return Finding(cause.cause, finding.severity, finding.message + why, remedy)
