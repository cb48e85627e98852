"""`setup`: plan, measure, and only then commit."""

import contextlib
from dataclasses import dataclass

from pinwright import home
from pinwright.commands import start
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import commit, must_validate, validation_of, would_change
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Failed, Finding
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.measure import checks, config_check, pins
from pinwright.measure.loop import Loop
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.propose import propose
from pinwright.request.request import Request
from pinwright.serving import ports, running
from pinwright.serving.launch import launch_of
from pinwright.texts import digest
from pinwright.units import GIB, size

LARGEST_UNASKED_DOWNLOAD = GIB
LARGE_DROP = 0.7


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
            if would_change(profile, plan):
                with transaction.exclusive("setup", self.progress) as waited:
                    if waited or Profile(self.name).raw != profile.raw:
                        profile, plan = self._propose(outcome)
                    if must_validate(plan):
                        self._try(profile, plan, outcome)
                    elif would_change(profile, plan):
                        self._write(profile, plan, outcome)
            if not outcome.checks:
                outcome.checks = [config_check.check(plan, ask_binary=False)]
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
            outcome.notes += commit(profile, plan, plan.state.validation)
            outcome.changed = True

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
                    running.require_stopped(self.name, "Stop it, or add --restart.")
                afterwards.callback(start.again, self.name, running.stop(self.name), outcome, self.progress)
                loop.learn(detect.detect())
            loop.run()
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
        validation = validation_of(plan, ran, verdict)
        before, after = previous.validation and previous.validation.tokens_per_second, validation.tokens_per_second
        if before and after and after < LARGE_DROP * before and previous.model_id == plan.state.model_id:
            message = f"Decoding dropped from {before:.1f} to {after:.1f} tokens/s. One short sample is noisy."
            outcome.notes.append(
                Finding("slower", "warning", message, f"To go back: pinwright rollback {home.quote(self.name)}")
            )
        outcome.notes += commit(profile, plan, validation)
        outcome.changed = True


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
