"""From signs and the machine's facts to causes and remedies, for `explain` and for failed checks alike."""

import re
from dataclasses import dataclass
from functools import cached_property

from pinwright.engines import registry
from pinwright.errors import Finding, Hint, hint
from pinwright.explain import rules
from pinwright.explain.facts import facts_of, prompt_tokens, trained_context
from pinwright.explain.scan import Evidence
from pinwright.machine.ceilings import ceiling, windows_ram_gib
from pinwright.machine.facts import Machine
from pinwright.units import GIB, short_tokens, size

LOWEST_SCORE, LOWEST_SURE_SCORE, MOST_CAUSES = 1, 40, 5
GUESS = "This is a guess, since no line states the cause. "


@dataclass(frozen=True)
class Case:
    """The evidence from one log, and the machine that it came from."""

    machine: Machine
    evidence: Evidence
    free_port: int | None = None  # for a remedy to offer

    def causes(self) -> list[Finding]:
        """Likeliest first."""
        ranked = [found for table in rules.every() for each in table.causes.items() if (found := self._scored(*each))]
        ranked.sort(key=lambda pair: -pair[0])
        best, kept = max((score for score, finding in ranked if finding.severity == "error"), default=0), []
        for score, finding in ranked:
            is_guess = finding.severity == "error" and score < LOWEST_SURE_SCORE
            # A weak error beside a strong one is noise, but a warning stands on its own line.
            is_noise = finding.severity == "error" and (
                score < best / 4 or (is_guess and best >= 2 * LOWEST_SURE_SCORE)
            )
            if score >= LOWEST_SCORE and not is_noise:
                kept.append(finding._replace(message=GUESS + finding.message) if is_guess else finding)
        return kept[:MOST_CAUSES]

    def _scored(self, name: str, cause: rules.Cause) -> tuple[float, Finding] | None:
        lines = self.evidence.lines
        shown = [(score, signal) for signal, score in cause.on.items() if signal in lines]
        if not shown or not all(map(self.holds, cause.when)):
            return None
        score, signal = max(shown)
        score += sum(boost for fact, boost in cause.boost.items() if self.holds(fact))
        is_uncaught = re.search(r"what\(\)|terminating|assert", lines[signal], re.IGNORECASE)
        if cause.while_serving and self.holds("crashed") and not is_uncaught:
            score = min(score, LOWEST_SURE_SCORE - 1)
        return score, self.finding(name, lines[signal])

    def finding(self, name: str, evidence: str) -> Finding:
        cause = next(table.causes[name] for table in rules.every() if name in table.causes)
        words, command = self._remedy(cause.remedy)
        engine_words, engine_command = self._remedy(rules.of(self.evidence.engine).remedies.get(name, {}))
        words = " ".join(self._fill(words.replace("{engine}", engine_words)).split())
        remedy = hint(words, *self._fill(engine_command or command).split())
        return Finding(name, cause.severity, f"{self._fill(cause.message)}\nEvidence: {evidence}", remedy)

    def _remedy(self, remedies: rules.Remedies) -> tuple[str, str]:
        chosen = next((remedy for fact, remedy in remedies.items() if self.holds(fact)), "")
        return (chosen, "") if isinstance(chosen, str) else chosen

    def holds(self, condition: str) -> bool:
        """A condition may end in SIGNAL~PATTERN, which looks into that signal's line."""
        condition, looks, pattern = condition.partition("~")
        if looks:
            condition, _, signal = condition.rpartition("|")
            if re.search(pattern, self.evidence.lines.get(signal, ""), re.IGNORECASE):
                return True
        return any((word.lstrip("!") in self._facts) != word.startswith("!") for word in condition.split("|"))

    def _pick(self, texts: rules.ByFact) -> str:
        return next((text for fact, text in texts.items() if self.holds(fact)), "")

    def _fill(self, text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: self._value(match[1]), text)

    def _value(self, name: str) -> str:
        machine, pool = self.machine, ceiling(self.machine, "register")
        for table in rules.every():
            if name in table.pieces:
                return self._fill(self._pick(table.pieces[name]))
        if name == "pinnable":
            offers = registry.get(self.evidence.engine or "").offers()
            return ", ".join(o.id for o in offers if o.pinned_bytes <= 0.95 * pool.bytes) or "none in the catalogue"
        if name == "longer_context":
            enough = max(32768, 1 << prompt_tokens(self.evidence.lines).bit_length())
            return short_tokens(min(enough, trained_context(self.evidence.lines) or enough))
        known = {
            "cgroup": (machine.cgroup_limit_gib, "none seen"),
            "memlock": (machine.memlock_gib, "unlimited or unknown"),
            "available": (machine.ram_available_gib, "an unknown part"),
            "ram": (machine.ram_gib, ""),
        }
        if name in known:
            gib, otherwise = known[name]
            return otherwise if gib is None else size(gib * GIB)
        return {
            "pool": str(pool),
            "free_port": str(self.free_port or "PORT"),
            "budget": f"{0.9 * pool.bytes / GIB:.1f}",
            "guest_memory": f"{max(windows_ram_gib(machine) - 8, machine.ram_gib):.0f}GB",
        }[name]

    @cached_property
    def _facts(self) -> set[str]:
        return facts_of(self.machine, self.evidence)


def pin_causes(machine: Machine, engine: str, evidence: str) -> list[Finding]:
    """Why a pin was, or would be, refused on this machine."""
    return Case(machine, Evidence({"pin_refused": evidence}, engine)).causes()


def advised(finding: Finding, machine: Machine, engine: str) -> Finding:
    """Adds to a plan's finding that something does not fit: why that is so on this machine, and the remedy."""
    if finding.cause == "pin_ceiling" and machine.wddm and "The plan must pin" in finding.message:
        cause = pin_causes(machine, engine, finding.message)[0]
    elif (
        finding.cause in ("cgroup_limit", "wsl_guest_too_small", "host_ram_exhausted")
        and finding.severity != "info"
        and not finding.remedy
    ):
        cause = Case(machine, Evidence({"planned": ""}, engine)).finding(finding.cause, "")
    else:
        return finding
    why = "" if cause.cause == "host_ram_exhausted" else f" {cause.message.splitlines()[0]}"
    remedy = cause.hint
    if finding.hint.command and not remedy.command:
        remedy = Hint(f"{remedy.words} {finding.hint.words}", finding.hint.command)
    return Finding(cause.cause, finding.severity, finding.message + why, remedy)
