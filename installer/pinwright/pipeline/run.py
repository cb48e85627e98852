"""Applies a request to a profile: observe, plan, check, repair, decide, and only then commit."""

import contextlib
from dataclasses import dataclass, replace

from pinwright.checks import suite
from pinwright.checks.config import check_config
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Failed, Finding, hint
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.pipeline import alternatives, commit, joining, nearest, restart
from pinwright.pipeline.decide import Commit, Fail, Keep, decide, plan_to_beat
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.proposal import propose
from pinwright.pipeline.repair import Attempt
from pinwright.pipeline.restore import restore_previous
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.request.mode import SETUP
from pinwright.request.request import Request
from pinwright.serving import lifecycle, liveness, ports, services
from pinwright.serving.endpoint import launch_of
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest
from pinwright.system.units import GIB, size

LARGEST_UNASKED_DOWNLOAD = GIB
AUTOSTART = "server.autostart"


@dataclass
class Setup:
    """One run of `setup` for one profile."""

    machine: Machine
    request: Request
    name: str
    progress: Progress
    may_restart: restart.Consent = lambda name: False
    strict: bool = False  # a degraded result is not committed

    def run(self) -> Outcome:
        """Makes the profile match the request, or leaves it as it was. An error becomes part of the outcome."""
        outcome = Outcome(self.name, self.name)
        with outcome.catching():
            self._apply(outcome)
        if self.request.update and outcome.plan and not outcome.error:
            outcome.notes += alternatives.newer_upload(outcome.plan)
        if not outcome.changed:
            outcome.unsaved = self.request
        if outcome.checks:
            outcome.add_skipped_checks("nothing that runs has changed")
        return outcome

    def _apply(self, outcome: Outcome) -> None:
        """Plans the request, and commits it. The engine is checked first if anything that runs would change."""
        profile, plan = self._plan(outcome)
        was_checked = False
        is_in_place = True
        if commit.needs_writing(profile, plan):
            with transaction.exclusive("setup", self.progress) as waited:
                if waited or Profile(self.name).raw != profile.raw:
                    profile, plan = self._plan(outcome)
                was_checked = commit.must_validate(plan)
                if was_checked and joining.can_reload(plan):
                    self._reload(profile, plan, outcome)
                elif was_checked:
                    is_in_place = self._check_and_commit(profile, plan, outcome)
                elif commit.needs_writing(profile, plan):
                    self._commit_unchecked(profile, plan, outcome)
        if not was_checked:
            outcome.checks = outcome.checks or [check_config(plan, ask_binary=False)]
            outcome.notes += _unvalidated_edits(plan)
        if is_in_place and outcome.verdict != "failed" and plan.mode.is_local:
            self._set_autostart(plan.settings["server.autostart"], outcome)

    def _plan(self, outcome: Outcome) -> tuple[Profile, Plan]:
        """Observes and plans."""
        profile = Profile(self.name)
        if profile.has_run and self.machine.file:
            message = f"The profile {self.name} was validated on this machine, so --machine cannot replace it."
            raise BadInput("validated_profile", message, "Use another --name.")
        outcome.plan = propose(SETUP, self.machine, self.request, profile)
        outcome.config_path = profile.config_path
        return profile, outcome.plan

    def _check_and_commit(self, profile: Profile, plan: Plan, outcome: Outcome) -> bool:
        """Checks, repairs, decides and commits. Returns whether the profile is now in a state to be used."""
        _require_named_model(plan)
        attempt = Attempt(plan, self.request, profile, self.progress)
        with contextlib.ExitStack() as afterwards, liveness.reserved(self.name):
            try:
                if liveness.process(self.name):
                    attempt.download()  # first, so that the server is down for as short a time as possible
                    start = restart.pause_for_checks(self.name, self.may_restart)
                    afterwards.callback(self._start_again, start, profile, outcome)
                    attempt.plan_again(detect.detect())
                attempt.run()
            except suite.Busy as busy:
                nearest.offer_what_is_free(busy, attempt.plan, self.request, profile)
                raise
            finally:
                plan = attempt.plan
                outcome.plan = plan
                outcome.checks = list(attempt.checks.values())

            decision = decide(plan_to_beat(plan), plan, outcome.checks, self.progress, strict=self.strict)
            outcome.notes += decision.findings
            match decision:
                case Commit():
                    validation = commit.validation_of(plan, outcome.checks, outcome.verdict)
                    outcome.notes += attempt.notes + commit.commit(profile, plan, validation)
                    outcome.changed = True
                case Keep():
                    outcome.plan = decision.old
                case Fail(error=None):
                    kept = "The profile is as it was." if profile.record else "No profile was made."
                    outcome.notes += [Finding("nothing_changed", "info", f"{kept} Downloads are kept."), *attempt.notes]
                case Fail():
                    outcome.error = decision.error
        if outcome.changed and not liveness.process(self.name):
            outcome.notes += [each.as_warning() for each in ports.taken(launch_of(plan.engine, plan.config))]
        return not isinstance(decision, Fail)

    def _commit_unchecked(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        """Commits a change that needs no run of the engine."""
        outcome.checks = suite.predict(plan)
        if isinstance(decide(None, plan, outcome.checks, self.progress), Commit):
            outcome.changed = commit.would_change(profile, plan)
            outcome.notes += commit.commit(profile, plan, plan.state.validation)

    def _reload(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        """Has a running router gain or lose members, each of which was checked by itself, without stopping it."""
        last = plan.state.validation
        validation = last and last.model_copy(update={"facts": last.facts | {"config": digest(plan.config)}})
        outcome.notes += commit.commit(profile, plan, validation)
        outcome.checks = [check_config(plan, ask_binary=False)]
        outcome.changed = True
        if not joining.reload(self.name):
            outcome.notes += restart.offer(self.name, self.may_restart, self.progress)

    def _start_again(self, start: lifecycle.Start, before: Profile, outcome: Outcome) -> None:
        """Starts whatever the profile now is, and goes back to the old set-up if the new one does not come up."""
        try:
            outcome.notes += start(self.name, self.progress)
        except Failed as error:
            now = Profile(self.name)
            message = f"The profile {self.name} did not start again."
            if outcome.changed and now.contents()[0].history != before.contents()[0].history:
                restore_previous(now)
                outcome.changed = False
                self._start_again(start, before, outcome)
                message = "The new set-up passed its checks but did not start, so the old one is back and running."
            raise Failed("start_failed", message, more=error.findings) from None
        outcome.notes.append(restart.restarted(self.name))

    def _set_autostart(self, wanted: bool | None, outcome: Outcome) -> None:
        """Enables or disables the service. A profile that the user has stopped stays stopped, once it is enabled."""
        if wanted is None or wanted == services.of(self.name).enabled:
            return
        if wanted:
            try:
                outcome.notes += lifecycle.enable_service(self.machine, self.name, self.progress)[1]
            except Failed as error:
                error.findings += self._unsave_autostart()
                raise
        else:
            services.of(self.name).disable()
        outcome.changed = True

    def _unsave_autostart(self) -> list[Finding]:
        """Takes this run's server.autostart out of the profile again, or every later setup would fail too."""
        if not self.request.given.get(AUTOSTART):
            return []
        environment = {key: value for key, value in self.request.environment.items() if key != AUTOSTART}
        replace(self, request=Request(environment=environment, unset=(AUTOSTART,))).run()
        return [Finding("nothing_changed", "info", "The profile was saved without server.autostart.")]


def _require_named_model(plan: Plan) -> None:
    """Refuses a large download of a model that the user has not named."""
    model = plan.model
    is_our_choice = model.download and not plan.settings.asked("model.id")
    if is_our_choice and model.id != plan.intent.previous.model_id and model.download_bytes > LARGEST_UNASKED_DOWNLOAD:
        message = (
            f"The recommended model, {model.id}, is a download of {size(model.download_bytes)}, which only starts "
            "when you name it."
        )
        raise BadInput("model_not_named", message, f"Add --model {model.id}")


def _unvalidated_edits(plan: Plan) -> list[Finding]:
    """Returns a note if engine.json has been edited since it was last validated."""
    last = plan.state.validation
    if not last or last.facts.get("config") == digest(plan.config):
        return []
    message = "engine.json was edited after it was last validated."
    return [Finding("not_validated", "info", message, hint("", "validate"))]
