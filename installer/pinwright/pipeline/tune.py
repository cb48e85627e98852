"""Benchmarks variations of a profile's flags, and commits a clear winner."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pinwright.checks import benchmark, suite
from pinwright.checks.benchmark import Candidate, Comparison
from pinwright.checks.check import verdict_of, with_skipped
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import hand_edits, with_items
from pinwright.engines.interface import Intent, Plan
from pinwright.errors import Failed, Finding, Hint, errors_in, hint
from pinwright.machine import detect
from pinwright.pipeline import commit, observe, restart
from pinwright.pipeline.decide import Commit, decide
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import planned
from pinwright.planning import capacity, tuned_flags
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from pinwright.serving import lifecycle, liveness
from pinwright.system.progress import Progress
from pinwright.tables.engine_spec import Template

MOST_CANDIDATES = 8


def tune_profile(
    name: str, budget: float, progress: Progress, may_restart: restart.Consent = lambda name: False
) -> Outcome:
    """Tunes a profile, with `budget` seconds for benchmarks. A running one is stopped meanwhile, with consent."""
    outcome = Outcome(Profile.existing(name).name, name)

    def start_again(start: lifecycle.Start) -> None:
        outcome.notes += [*start(name, progress), restart.restarted(name)]

    afterwards = contextlib.ExitStack()
    with outcome.catching(), transaction.exclusive("tune", progress), afterwards, liveness.reserved(name):
        if liveness.process(name):
            afterwards.callback(start_again, restart.pause_for_checks(name, may_restart))
        profile = Profile.existing(name)
        Tuner(profile, observe.intent(PLAN, detect.detect(), Request(), profile), progress).run(budget, outcome)
    return outcome


class Entry(NamedTuple):
    words: list[str]  # the flags in which it differs from the present config
    candidate: Candidate


@dataclass
class Tuner:
    profile: Profile
    intent: Intent
    progress: Progress
    entries: list[Entry] = field(default_factory=list)  # the first is the present config

    def run(self, budget: float, outcome: Outcome) -> None:
        """Benchmarks the present config against its variations, and commits the fastest if it passes the checks."""
        record, config = self.profile.contents()
        present = self._plan_of(config)
        outcome.plan = present
        outcome.config_path = self.profile.config_path
        if missing := present.needs.missing:
            raise Failed("not_installed", f"Missing: {', and '.join(missing)}.", Hint("", self.profile.setup_command))
        suite.require_free_memory(present.machine, present.footprint)
        self.entries = [Entry([], Candidate(present))]
        workload = benchmark.workload_of(present, budget / benchmark.TURNS_IN_A_BUDGET)
        best = self._fastest(Comparison(budget, self.progress, workload))
        outcome.notes += present.engine.levers(present).advice
        if best.words and not self._keep(best, outcome):
            best.candidate.status = "failed"
            best.candidate.detail = "it did not pass the checks"
            best = self.entries[0]
        if not best.words:
            outcome.notes.append(self._why_unchanged())
            if best.candidate.turns and tuned_flags.stale(present.machine, record.state):
                confirmed = tuned_flags.result(self.intent, record.state, [], commit.now())
                commit.update_state(self.profile, tuning=confirmed)
        outcome.extra["tuning"] = {"chosen": self.entries.index(best), "candidates": [*map(_as_json, self.entries)]}

    def _plan_of(self, config: Config) -> Plan:
        return planned(observe.as_it_stands(self.intent.machine, self.intent.request, self.profile.state, config))

    def _fastest(self, comparison: Comparison) -> Entry:
        """Returns the fastest entry. Each winner gets variations of its own, so that different gains add up."""
        present = self.entries[0]
        best = present
        while comparison.left >= 4 * best.candidate.seconds:
            fresh = self._variations(best)
            if not fresh:
                break
            if len(self.entries) == 1:
                comparison.fit_workload(present.candidate)
            self.entries += fresh
            winner = comparison.winner(best.candidate, [entry.candidate for entry in fresh])
            if not winner:
                break
            best = next(entry for entry in fresh if entry.candidate is winner)
        self.progress.finish(benchmark.LABEL)
        if present.candidate.status not in ("measured", "skipped") and not present.candidate.turns:
            message = f"The present config cannot be timed: {present.candidate.detail}."
            raise Failed("engine_crashed", message, hint("", "validate"))
        return best

    def _variations(self, base: Entry) -> list[Entry]:
        """Returns the untried variations of an entry that fit in memory and leave the user's own flags alone."""
        plan = base.candidate.plan
        template = plan.template
        found: list[Entry] = []
        users = tuned_flags.users_flags(self.intent)
        for words in plan.engine.levers(plan.with_intent(fixed=self.intent.fixed)).flags:
            flags = Flags.parse(words, template)
            config = plan.config | {"args": Flags.parse(plan.config["args"], template).overlaid(flags).words}
            is_known = any(_same_flags(other.candidate.plan.config, config, template) for other in self.entries + found)
            if is_known or len(found) == MOST_CANDIDATES or any(flag.name in users for flag in flags):
                continue
            varied = suite.with_measured_memory(self._plan_of(config))
            problems = errors_in(capacity.findings(varied) + varied.gates.problems(config))
            if not problems and not capacity.shortages(varied.machine, varied.footprint):
                found.append(Entry(Flags.parse(base.words, template).overlaid(flags).words, Candidate(varied)))
        return found

    def _keep(self, winner: Entry, outcome: Outcome) -> bool:
        """Commits the winner if it passes the checks at least as well as the present config did."""
        plan, checks = suite.run(winner.candidate.plan, self.progress)
        state = plan.intent.previous
        was_degraded = state.validation and state.validation.verdict == "degraded"
        decision = decide(self.entries[0].candidate.plan, plan, checks, self.progress, strict=not was_degraded)
        if not isinstance(decision, Commit):
            outcome.notes += [finding.as_warning() for check in checks for finding in check.findings]
            outcome.notes += [finding._replace(remedy="") for finding in decision.findings]
            return False
        names = [flag.name for flag in Flags.parse(winner.words, plan.template)]
        state = state.model_copy(update={
            "generated": with_items(state.generated, names, plan.config, plan.template),
            "managed": sorted({*state.managed, *names}) if state.adopted else state.managed,
            "sizing": plan.intent.sizing,
            "tuning": tuned_flags.result(self.intent, state, winner.words, commit.now()),
        })  # fmt: skip
        edits = hand_edits(self.intent.on_disk, plan.config, plan.template)
        outcome.plan = replace(plan, state=state, changes=[edit._replace(why="faster here") for edit in edits])
        outcome.checks = with_skipped(checks, "")
        outcome.changed = True
        validation = commit.validation_of(plan, outcome.checks, verdict_of(checks))
        outcome.notes += commit.commit(self.profile, outcome.plan, validation)
        return True

    def _why_unchanged(self) -> Finding:
        if len(self.entries) == 1:
            engine = self.intent.template.name
            message = (
                f"There is nothing to tune: {engine} has no other setting here that fits and that you have left open."
            )
            return Finding("nothing_to_tune", "info", message)
        if any(entry.candidate.status == "skipped" for entry in self.entries):
            message = "The time ran out before any setting was clearly faster."
            return Finding("out_of_time", "info", message, "Give it a larger --budget.")
        return Finding("already_best", "info", "Yours is already the best: no setting was clearly faster.")


def _same_flags(one: Config, other: Config, template: Template) -> bool:
    """Whether two configs have the same flags, once the engine's defaults are filled in."""
    implied = Flags.parse(template.implied_flags, template)
    first, second = ({"args": implied.overlaid(flags_of(each, template)).words} for each in (one, other))
    return not hand_edits(first, second, template)


def _as_json(entry: Entry) -> dict[str, Any]:
    candidate = entry.candidate
    speed = candidate.speed
    return {
        "args": candidate.plan.config["args"],
        "differs": entry.words,
        "status": candidate.status,
        "detail": candidate.detail,
        "turns": len(candidate.turns),
        "prompt_tps": round(speed.prompt, 2) if speed and speed.prompt else None,
        "decode_tps": round(speed.decode, 2) if speed else None,
        "conversation_seconds": round(speed.seconds, 2) if speed and speed.seconds else None,
    }
