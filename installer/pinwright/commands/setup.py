"""`setup`: plan, measure, and only then commit."""

import contextlib
from dataclasses import dataclass, replace

from pinwright import home, observe, versions
from pinwright.commands import background
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import commit, must_validate, needs_writing, validation_of, would_change
from pinwright.config.flags import Flags
from pinwright.config.merge import with_items
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Failed, Finding
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.measure import checks, config_check, pins, racing
from pinwright.measure.loop import Crowded, Loop
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.propose import as_words, nearest, nearest_free, planned, propose
from pinwright.request.request import Request
from pinwright.serving import ports, running
from pinwright.serving.launch import launch_of
from pinwright.texts import digest
from pinwright.units import GIB, size

LARGEST_UNASKED_DOWNLOAD = GIB


@dataclass
class Setup:
    machine: Machine
    request: Request
    name: str
    progress: Progress
    restart: bool = False
    strict: bool = False  # a degraded result is not committed

    def run(self) -> Outcome:
        outcome = Outcome(self.name, self.name)
        try:
            profile, plan = self._propose(outcome)
            tried = False
            if needs_writing(profile, plan):
                with transaction.exclusive("setup", self.progress) as waited:
                    if waited or Profile(self.name).raw != profile.raw:
                        profile, plan = self._propose(outcome)
                    if tried := must_validate(plan):
                        self._try(profile, plan, outcome)
                    elif needs_writing(profile, plan):
                        self._write(profile, plan, outcome)
            if not outcome.checks:
                outcome.checks = [config_check.check(plan, ask_binary=False)]
            if not tried:
                outcome.notes += _unvalidated_edits(plan)
        except Exception as error:
            outcome.fail(error)
        if outcome.checks:
            outcome.complete(self.machine, "nothing that runs has changed; pinwright validate checks it again")
        return outcome

    def _propose(self, outcome: Outcome) -> tuple[Profile, Plan]:
        profile = Profile(self.name)
        if self.machine.file and profile.has_run:
            message = (
                f"The profile {self.name} was validated on this machine, and --machine never replaces such a profile."
            )
            raise BadInput("validated_profile", message, "Use another --name.")
        outcome.plan = plan = propose(self.machine, self.request, profile, online=True)
        outcome.config_path = profile.config_path
        return profile, plan

    def _write(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        outcome.checks = [config_check.check(plan, ask_binary=False)]
        if self.machine.file:
            outcome.checks += pins.predict(plan)
        if outcome.verdict != "failed":
            outcome.changed = would_change(profile, plan)
            outcome.notes += commit(profile, plan, plan.state.validation)

    def _try(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        _require_named_model(plan)
        plan.engine.preflight(plan, launch_of(plan.engine, plan.config))
        loop = Loop(
            plan, self.progress, lambda machine, measured: propose(machine, self.request, profile, measured, True)
        )
        with contextlib.ExitStack() as afterwards, running.reserved(self.name), outcome.following(loop):
            if running.process(self.name):
                loop.fetch()  # first, so that the server is down for as short a time as can be
                if not self.restart:
                    running.require_stopped(self.name, "Add --restart, or stop it")
                starter = background.halt(self.name) or background.detach
                afterwards.callback(background.again, self.name, starter, outcome, self.progress)
                loop.learn(detect.detect())
            try:
                loop.run()
            except Crowded as busy:
                if retreat := nearest_free(loop.plan.machine, self.request, profile, loop.plan):
                    busy.nearest, busy.findings = retreat, [*busy.findings, nearest(retreat)]
                raise
            self._switch(profile, loop, outcome)
        if outcome.changed and not self.restart:
            outcome.notes += [f.as_warning() for f in ports.taken(launch_of(plan.engine, loop.plan.config))]

    def _switch(self, profile: Profile, loop: Loop, outcome: Outcome) -> None:
        plan, ran = loop.plan, list(loop.checks.values())
        previous, verdict = plan.intent.previous, checks.verdict(ran)
        moving = self.request.update or previous.version != plan.build.version
        if verdict == "degraded" and previous.validation and previous.validation.verdict == "passed" and moving:
            message = "The new set-up is degraded where the old one passed, so the old one stays as it was."
            raise Failed("update_degraded", message)
        if verdict == "failed" or (self.strict and verdict == "degraded"):
            kept = "The profile is as it was." if profile.record else "No profile was made."
            outcome.notes.append(Finding("nothing_changed", "info", f"{kept} Downloads are kept."))
            return
        if self._held_back(loop, outcome):
            return
        outcome.notes += commit(profile, plan, validation_of(plan, ran, verdict))
        outcome.changed = True

    def _held_back(self, loop: Loop, outcome: Outcome) -> bool:
        """An update to "newest" must not be slower. A build that was named goes ahead, with a warning."""
        plan, allowed = loop.plan, loop.plan.settings["validation.max_slowdown"]
        old = _old_build(plan) if allowed < 1 else None
        if not old or not (speeds := racing.slowdown(_untuned(old, plan), plan, allowed, self.progress)):
            return False
        words = f"{plan.build} from {plan.build.source} writes {speeds[1]}, where {old.build} writes {speeds[0]}"
        named = versions.exact(plan.intent.settings["engine.version"]) or "engine.backend" in plan.intent.changed
        if named or not plan.build.managed or not self.request.update:
            remedy = f"To go back: pinwright rollback {home.quote(self.name)}"
            outcome.notes.append(Finding("slower", "warning", f"{words}.", remedy))
            return False
        given = {key: value for key, value in self.request.flags.items() if key != "name" and "api_key" not in key}
        anyway = home.quote(*as_words(given | {"engine.version": plan.build.version}))
        message = f"{words}. That loses more than validation.max_slowdown allows, so the profile stays as it was."
        outcome.notes.append(
            Finding("update_slower", "warning", message, f"To take it anyway: pinwright setup --update {anyway}")
        )
        loop.plan, loop.notes = replace(old, state=old.intent.previous), []
        return True


def _require_named_model(plan: Plan) -> None:
    model, recommended = plan.model, plan.model.download and not plan.settings.asked("model.id")
    if recommended and model.download_bytes > LARGEST_UNASKED_DOWNLOAD and model.id != plan.intent.previous.model_id:
        message = (
            f"The recommended model, {model.id}, is a download of {size(model.download_bytes)}, which only starts "
            "when you name it."
        )
        raise BadInput("model_not_named", message, f"Add --model {model.id}")


def _unvalidated_edits(plan: Plan) -> list[Finding]:
    if (last := plan.state.validation) and last.facts.get("config") != digest(plan.config):
        return [
            Finding(
                "not_validated", "info", "engine.json was edited after it was last validated.", "pinwright validate"
            )
        ]
    return []


def _old_build(plan: Plan) -> Plan | None:
    """The profile as it stands, where another build that is still here has run the same model."""
    intent, previous = plan.intent, plan.intent.previous
    if not previous.validation or previous.model_id != plan.state.model_id or not intent.on_disk:
        return None
    if intent.on_disk["exe"] == plan.config["exe"]:
        return None
    with contextlib.suppress(Failed):
        old = planned(observe.as_it_stands(plan.machine, intent.request, previous, intent.on_disk))
        return old if old.build.ready and not old.build.moved else None
    return None


def _untuned(old: Plan, new: Plan) -> Plan:
    """What tuning gained is no merit of the old build."""
    template, tuned = old.engine.template, old.intent.previous.tuning
    names = [flag.name for flag in Flags.parse(tuned.args if tuned else [], template)]
    return replace(old, config=with_items(old.config, names, new.config, template))
