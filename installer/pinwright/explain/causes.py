"""From signs and the machine's facts to causes and remedies, for `explain` and for failed checks alike."""

import re
from dataclasses import dataclass
from functools import cached_property

from pinwright.engines import registry
from pinwright.errors import Finding, Hint, hint
from pinwright.explain import rules
from pinwright.explain.scan import Evidence
from pinwright.machine.ceilings import ceiling, windows_ram_gib
from pinwright.machine.facts import Machine
from pinwright.units import GIB, short_tokens, size

SIZE = re.compile(r"(?<![\w.])(\d{1,15}(?:\.\d{1,6})?) ?([kmgt])?(?:i?b\b|bytes)( pinned so far)?", re.IGNORECASE)
SIZED_SIGNALS = ("pin_refused", "pin_budget", "out_of_memory", "invalid_value", "host_alloc", "torch", "pin_fallback")
LOWEST_SCORE, MOST_CAUSES = 1, 5


@dataclass(frozen=True)
class Case:
    """The evidence from one log, and the machine that it came from."""

    machine: Machine
    evidence: Evidence

    def causes(self) -> list[Finding]:
        """Likeliest first."""
        ranked = []
        for table in rules.every():
            for name, cause in table.causes.items():
                shown = [(score, signal) for signal, score in cause.on.items() if signal in self.evidence.lines]
                if shown and all(map(self.holds, cause.when)):
                    score, signal = max(shown)
                    score += sum(boost for fact, boost in cause.boost.items() if self.holds(fact))
                    ranked.append((score, self.finding(name, self.evidence.lines[signal])))
        ranked.sort(key=lambda pair: -pair[0])
        # A weak guess beside a strong one is noise, but a lesser finding that stands on its own line is not.
        kept = [
            f for score, f in ranked if score >= LOWEST_SCORE and (f.severity != "error" or score >= ranked[0][0] / 4)
        ]
        return kept[:MOST_CAUSES]

    def finding(self, name: str, evidence: str) -> Finding:
        cause = next(table.causes[name] for table in rules.every() if name in table.causes)
        words, command = self._remedy(cause.remedy)
        engine_words, engine_command = self._remedy(rules.of(self.evidence.engine).remedies.get(name, {}))
        words = self._fill(words.replace("{engine}", engine_words)).strip()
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
            numbers = re.findall(r"\b(\d{3,8})(?= tokens|,|\})", self.evidence.lines.get("long_prompt", ""))
            return short_tokens(max(32768, *(1 << int(number).bit_length() for number in numbers), 0))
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
            "budget": f"{0.9 * pool.bytes / GIB:.1f}",
            "guest_memory": f"{max(windows_ram_gib(machine) - 8, machine.ram_gib):.0f}GB",
        }[name]

    def _sizes(self) -> tuple[float | None, float | None]:
        """In GiB: the size of the call that failed, and how much was wanted in all."""
        calls, totals = [], []
        for signal in SIZED_SIGNALS:
            line = self.evidence.lines.get(signal, "")
            found = [
                (float(n) * 1024 ** " kmgt".index(unit.lower() or " ") / GIB, bool(total))
                for n, unit, total in SIZE.findall(line)
            ]
            calls += [gib for gib, total in found if not total][:1]
            totals += [gib + (calls[-1] if calls else 0) for gib, total in found if total]
        call = max(calls, default=None)
        return call, max(totals, default=call if call and call > 4 else None)

    def _asked_for(self, signal: str) -> float:
        """In GiB. ggml also gives sizes as bare numbers of bytes."""
        line = re.sub(r"of size (\d+)\b(?! ?[a-zA-Z])", r"\1 bytes", self.evidence.lines.get(signal, ""))
        return next(
            (float(n) * 1024 ** " kmgt".index(unit.lower() or " ") / GIB for n, unit, _ in SIZE.findall(line)), 0
        )

    @cached_property
    def _facts(self) -> set[str]:
        machine, lines = self.machine, self.evidence.lines
        call, wanted = self._sizes()
        pool, caps = ceiling(machine, "register").bytes / GIB, machine.pin_ceiling_gib
        refusal = lines.get("pin_refused", "").lower()
        allocated = bool(re.search("hostalloc|mallochost|allochost|pin_memory", refusal)) and "register" not in refusal
        small_caps = [method for method, gib in caps.items() if gib is not None and gib < 2.5]
        measured_small = "register" in small_caps or (bool(small_caps) and "register" not in refusal)
        kernel = re.match(r"\d+\.\d+", machine.kernel or "")
        facts = {
            "any": True,
            machine.os: True,
            "wddm": machine.wddm,
            "wsl": machine.under_wsl,
            "native_linux": machine.os == "linux" and not machine.under_wsl,
            "container": machine.container,
            "amd": any(gpu.vendor == "amd" for gpu in machine.gpus) and not machine.nvidia,
            "desktop_app": rules.of(self.evidence.engine).desktop_app_on == machine.os,
            "cgroup": machine.usable_ram_gib < machine.ram_gib,
            "memlock_finite": machine.memlock_gib is not None,
            "starved_guest": machine.ram_gib < windows_ram_gib(machine) - 12,
            "low_commit": (machine.commit_headroom_gib or 99) + (machine.page_file_growth_gib or 0) < 4
            or machine.small_page_file,
            "kernel_6_11": kernel and kernel[0] == "6.11",
            "kernel_other": kernel and kernel[0] != "6.11",
            "driver_before_580": (machine.driver_major or 580) < 580,
            "driver_before_525": (machine.driver_major or 525) < 525,
            "fedora": machine.distribution in ("fedora", "rhel", "centos", "rocky", "almalinux", "bazzite", "nobara"),
            "arch": machine.distribution in ("arch", "manjaro", "cachyos", "endeavouros"),
            "beyond_ram": self._asked_for("host_alloc") > 0.9 * machine.usable_ram_gib,
            "beyond_vram": self._asked_for("device_alloc")
            > (max((g.vram_gib or 0 for g in machine.gpus), default=0) or 96),
            "over_4g": wanted and wanted > 4,
            "over_pool": wanted and wanted > pool,
            "measured_small_cap": measured_small,
            "small_cap_only": measured_small or "small_cap" in lines,
            "no_small_cap": not small_caps
            and max(caps.get("alloc") or 0, machine.pin_at_least_gib.get("alloc") or 0) > 2.5,
            "alloc_call": allocated,
            "call_over_512g": call and call >= 511,
            "call_below_2g": call is not None and call < 2,
            "small_size": wanted is not None and wanted < 3,
            "large_size": wanted and wanted > 4 and not allocated and not measured_small,
            "near_pool": wanted and wanted > 4 and wanted > 0.75 * pool,
            "far_below_pool": wanted is not None and wanted < 3 < pool,
            "over_ram": wanted and wanted > 0.95 * machine.ram_gib,
            "over_cgroup": wanted and machine.cgroup_limit_gib and wanted > 0.85 * machine.cgroup_limit_gib,
            "rounds_over_ram": wanted and wanted < machine.ram_gib < 2 * wanted,
        }
        return {name for name, holds in facts.items() if holds} | set(lines)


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
