"""`tune`: races settings on the real engine, and keeps a clear winner."""

from dataclasses import dataclass, field, replace
from typing import Any

from pinwright import observe
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import commit, now, validation_of
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import hand_edits, with_items
from pinwright.engines.interface import Intent, Plan
from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Machine
from pinwright.measure import checks, racing
from pinwright.measure.loop import Loop, require_room
from pinwright.measure.racing import Race
from pinwright.measure.timing import Runner
from pinwright.planning import capacity, tuning
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.propose import planned, sized
from pinwright.request.request import Request
from pinwright.serving import running
from pinwright.templates import Template
from pinwright.texts import sentence

MOST_CANDIDATES = 6


@dataclass
class Tune:
    machine: Machine
    name: str
    budget: float
    progress: Progress
    entries: list[tuple[list[str], Runner]] = field(default_factory=list)  # the first is the present config

    def run(self) -> Outcome:
        outcome = Outcome(self.name, self.name)
        Profile.existing(self.name)
        try:
            with transaction.exclusive("tune", self.progress), running.reserved(self.name):
                running.require_stopped(self.name)
                self._tune(Profile.existing(self.name), outcome)
        except Exception as error:
            outcome.fail(error)
        return outcome

    def _tune(self, profile: Profile, outcome: Outcome) -> None:
        record, config = profile.contents()
        intent = observe.intent(self.machine, Request(), profile)
        present = planned(observe.as_it_stands(self.machine, intent.request, record.state, config))
        outcome.plan, outcome.config_path = present, profile.config_path
        if missing := present.engine.needs(present).missing:
            raise Failed("not_installed", f"Missing: {', and '.join(missing)}.", profile.setup_command)
        require_room(present)
        self.entries = [([], Runner(present))]
        chosen = self._race(intent)
        words, winner = self.entries[chosen]
        if chosen and not self._keep(profile, intent, words, winner.plan, outcome):
            chosen, winner.status, winner.detail = 0, "failed", "it did not pass the checks"
        if not chosen:
            outcome.notes.append(self._why_unchanged())
            if self.entries[0][1].turns and tuning.stale(self.machine, record.state):
                state = record.state.model_copy(update={"tuning": tuning.result(intent, record.state, [], now())})
                profile.commit({}, record.model_copy(update={"state": state}))
        outcome.extra["tuning"] = {"chosen": chosen, "candidates": [_row(*entry) for entry in self.entries]}

    def _race(self, intent: Intent) -> int:
        """A winner is raced in its turn, so that gains of different kinds add up."""
        race, best = Race(self.budget, self.progress), 0
        while fresh := self._candidates(intent, *self.entries[best], race.left):
            self.entries += fresh
            if not (winner := race.winner(self.entries[best][1], [runner for _, runner in fresh])):
                break
            best = next(at for at, (_, runner) in enumerate(self.entries) if runner is winner)
        self.progress.finish(racing.LABEL)
        present = self.entries[0][1]
        if present.status not in ("measured", "skipped") and not present.turns:
            raise Failed(
                "engine_crashed",
                sentence(f"the present config cannot be timed: {present.detail}"),
                "pinwright validate",
            )
        return best

    def _candidates(
        self, intent: Intent, words: list[str], runner: Runner, left: float
    ) -> list[tuple[list[str], Runner]]:
        plan, template, found = runner.plan, runner.plan.engine.template, list[tuple[list[str], Runner]]()
        theirs = tuning.users_flags(intent)
        if left < 4 * runner.seconds:
            return []
        for more in plan.engine.candidates(replace(plan, intent=replace(plan.intent, fixed=intent.fixed))):
            flags = Flags.parse(more, template)
            config = plan.config | {"args": Flags.parse(plan.config["args"], template).overlaid(flags).words}
            known = any(_same(other.plan.config, config, template) for _, other in self.entries + found)
            if known or len(found) == MOST_CANDIDATES or any(flag.name in theirs for flag in flags):
                continue
            candidate = planned(observe.as_it_stands(self.machine, intent.request, plan.intent.previous, config))
            candidate = sized(candidate, candidate.engine.size(candidate))
            too_large = [f for f in capacity.findings(candidate) if f.severity == "error"] or capacity.shortages(
                candidate
            )
            if not too_large and not any(f.severity == "error" for f in candidate.gates(config).problems(config)):
                found.append((Flags.parse(words, template).overlaid(flags).words, Runner(candidate)))
        return found

    def _keep(self, profile: Profile, intent: Intent, words: list[str], plan: Plan, outcome: Outcome) -> bool:
        loop, state, template = Loop(plan, self.progress), plan.intent.previous, plan.engine.template
        loop.run()
        ran, last = list(loop.checks.values()), state.validation
        verdict = checks.verdict(ran)
        if verdict not in ("passed", last and last.verdict) or verdict == "failed":
            outcome.notes += [finding.as_warning() for check in ran for finding in check.findings]
            return False
        names = [flag.name for flag in Flags.parse(words, template)]
        state = state.model_copy(update={
            "generated": with_items(state.generated, names, plan.config, template),
            "managed": sorted({*state.managed, *names}) if state.adopted else state.managed,
            "sizing": plan.intent.sizing,
            "tuning": tuning.result(intent, state, words, now()),
        })  # fmt: skip
        changes = [edit._replace(why="faster here") for edit in hand_edits(intent.on_disk, plan.config, template)]
        outcome.plan, outcome.checks = replace(loop.plan, state=state, changes=changes), checks.completed(ran, "")
        outcome.notes += commit(profile, outcome.plan, validation_of(plan, outcome.checks, verdict))
        outcome.changed = True
        return True

    def _why_unchanged(self) -> Finding:
        if len(self.entries) == 1:
            engine = self.entries[0][1].plan.build.engine
            message = (
                f"There is nothing to tune: {engine} has no other setting here that fits and that you have left open."
            )
            return Finding("nothing_to_tune", "info", message)
        if any(runner.status == "skipped" for _, runner in self.entries):
            return Finding(
                "out_of_time",
                "info",
                "The time ran out before any setting was clearly faster.",
                "Give it a larger --budget.",
            )
        return Finding("already_best", "info", "Yours is already the best: no setting was clearly faster.")


def _same(one: Config, other: Config, template: Template) -> bool:
    implied = Flags.parse(template.implied_flags, template)
    first, second = ({"args": implied.overlaid(flags_of(each, template)).words} for each in (one, other))
    return not hand_edits(first, second, template)


def _row(words: list[str], runner: Runner) -> dict[str, Any]:
    speed = runner.speed
    return {
        "args": runner.plan.config["args"],
        "differs": words,
        "status": runner.status,
        "detail": runner.detail,
        "turns": len(runner.turns),
        "prompt_tps": round(speed.prompt, 2) if speed and speed.prompt else None,
        "decode_tps": round(speed.decode, 2) if speed else None,
    }
