"""Applies a request to a profile: observe, plan, download, check, and only then commit."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from pinwright import advice, recording, regressions
from pinwright.checks import suite
from pinwright.checks.config import check_config
from pinwright.engines.interface import Plan
from pinwright.engines.values import Measured
from pinwright.errors import BadInput, Failed, Finding, Unmet, errors_in, hint
from pinwright.exports import installing
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.mode import SETUP
from pinwright.outcome import Outcome
from pinwright.profiles import members, transaction
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.propose import OTHER_BUILDS, offer_nearest, offer_what_is_free, propose
from pinwright.request.request import Request
from pinwright.serving import background, ports, running, services
from pinwright.serving.launch import launch_of
from pinwright.store import listed
from pinwright.texts import digest
from pinwright.trying import NO_KERNELS, Attempt
from pinwright.units import GIB, size

LARGEST_UNASKED_DOWNLOAD = GIB


class Running(Failed):
    """The profile runs, and may not be restarted."""


@dataclass
class Apply:
    machine: Machine
    request: Request
    name: str
    progress: Progress
    restart: bool = False  # a running profile may be stopped for the checks
    strict: bool = False  # a degraded result is not committed
    confirm: Callable[[str], bool] = lambda question: False  # asks the user, where there is one

    def run(self) -> Outcome:
        outcome = Outcome(self.name, self.name)
        with outcome.catching():
            self._apply(outcome)
        if self.request.update and outcome.plan and not outcome.error:
            outcome.notes += advice.newer_upload(outcome.plan)
        if not outcome.changed:
            outcome.unsaved = self.request
        if outcome.checks:
            outcome.add_skipped_checks("nothing that runs has changed")
        return outcome

    def _apply(self, outcome: Outcome) -> None:
        if listed.export_in(self.request):
            self._install_export(outcome)
        profile, plan = self._plan(outcome)
        was_tried = False
        if recording.needs_writing(profile, plan):
            with transaction.exclusive("setup", self.progress) as waited:
                if waited or Profile(self.name).raw != profile.raw:
                    profile, plan = self._plan(outcome)
                if was_tried := recording.must_validate(plan):
                    self._try(profile, plan, outcome)
                elif recording.needs_writing(profile, plan):
                    self._write(profile, plan, outcome)
        if not was_tried:
            outcome.checks = outcome.checks or [check_config(plan, ask_binary=False)]
            outcome.notes += _unvalidated_edits(plan)
        is_in_place = outcome.verdict != "failed" and not any(note.cause == "nothing_changed" for note in outcome.notes)
        if is_in_place and plan.mode.is_local:
            self._set_autostart(plan.settings["server.autostart"], outcome)

    def _install_export(self, outcome: Outcome) -> None:
        """Takes its files into the store and, for a router, sets its members up."""
        requests = installing.members_of(self.request)
        if SETUP.on(self.machine).is_local:
            with transaction.exclusive("setup", self.progress):
                installing.Unpacking(self.machine, self.progress).run([*requests, self.request])
        for request in requests:
            member = replace(self, request=request, name=str(request.name)).run()
            if member.exit_code(self.strict):
                failure = member.error or Failed("member_failed", f"The member {member.name} is {member.verdict}.")
                failure.findings = list(dict.fromkeys([*failure.findings, *member.findings]))
                raise failure
            if member.changed:
                outcome.notes.append(Finding("member_installed", "info", f"The member {member.name} was set up."))

    def _plan(self, outcome: Outcome) -> tuple[Profile, Plan]:
        profile = Profile(self.name)
        if profile.has_run and not SETUP.on(self.machine).is_local:
            message = f"The profile {self.name} was validated on this machine, and --machine never replaces such a one."
            raise BadInput("validated_profile", message, "Use another --name.")
        outcome.plan = plan = propose(SETUP, self.machine, self.request, profile)
        outcome.config_path = profile.config_path
        return profile, plan

    def _write(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        """For a change that needs no run of the engine."""
        outcome.checks = suite.predict(plan)
        if outcome.verdict != "failed":
            outcome.changed = recording.would_change(profile, plan)
            outcome.notes += recording.commit(profile, plan, plan.state.validation)

    def _try(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        def replan(machine: Machine, measured: Measured) -> Plan:
            return propose(SETUP, machine, self.request, profile, measured)

        _require_named_model(plan)
        attempt = Attempt(plan, replan, self.progress)
        with contextlib.ExitStack() as afterwards, running.reserved(self.name):
            try:
                if running.process(self.name):
                    attempt.download()  # first, so that the server is down for as short a time as possible
                    if not self._may_restart():
                        message = f"Nothing was changed, because {self.name} is running and must stop for the checks."
                        raise Running("busy", message, "Run the same command with --restart.")
                    afterwards.callback(self._start_again, background.stop(self.name) or background.detach, outcome)
                    attempt.plan = replan(detect.detect(), attempt.plan.facts.intent.measured)
                attempt.run()
            except suite.Busy as busy:
                offer_what_is_free(busy, attempt.plan, self.request, profile)
                raise
            finally:
                outcome.plan, outcome.checks = attempt.plan, list(attempt.checks.values())
            self._refuse_unfit_export(profile, attempt.plan, outcome)
            if self._is_good_enough(profile, attempt.plan, outcome) and not self._is_held_back(attempt.plan, outcome):
                validation = recording.validation_of(attempt.plan, outcome.checks, outcome.verdict)
                outcome.notes += attempt.notes + recording.commit(profile, attempt.plan, validation)
                outcome.changed = True
            elif outcome.plan is attempt.plan:
                outcome.notes += attempt.notes
        if outcome.changed and not running.process(self.name):
            outcome.notes += [each.as_warning() for each in ports.taken(launch_of(plan.engine, attempt.plan.config))]

    def _refuse_unfit_export(self, profile: Profile, plan: Plan, outcome: Outcome) -> None:
        """Only a run shows that a build lacks a library, or code for this processor or GPU."""
        unfit = [each for each in errors_in(outcome.findings) if each.cause in (*NO_KERNELS, "missing_library")]
        if unfit and plan.settings["engine.files"]:
            refusal = Unmet("no_usable_build", f"The exported build, {plan.build}, cannot run on this machine.")
            offer_nearest(refusal, OTHER_BUILDS, self.machine, self.request, profile)
            raise refusal

    def _may_restart(self) -> bool:
        return self.restart or self.confirm(f"{self.name} is running. Restart it with this change?")

    def update_routers(self, outcome: Outcome) -> None:
        """Has each router that serves this profile take its change."""
        for router in (router for router, served in members.routers().items() if self.name in served):
            if members.drift(router, Profile(router).contents()[0].state):
                followed = replace(self, name=router, request=Request()).run()
                if followed.changed:
                    outcome.notes.append(Finding("router_updated", "info", f"The router {router} now serves this."))
                else:
                    message = f"The router {router} still serves {self.name} as it was. {followed.findings[0].message}"
                    remedy = hint("", "setup", "--yes", "--restart", "--name", router)
                    outcome.notes.append(Finding("member_changed", "warning", message, remedy))

    def _is_good_enough(self, profile: Profile, plan: Plan, outcome: Outcome) -> bool:
        previous, verdict = plan.facts.intent.previous, outcome.verdict
        is_update = self.request.update or previous.version != plan.build.version or regressions.is_new_upload(plan)
        # A lost prompt cache holds an update back as a slower one is held back, which is no failure.
        degraded = {check.name for check in outcome.checks if check.status == "degraded"} - {"prompt-cache"}
        was_sound = previous.validation and previous.validation.verdict == "passed"
        if is_update and degraded and (was_sound or degraded & regressions.passed_before(plan)):
            message = "The new set-up is degraded where the old one passed, so the old one stays as it was."
            raise Failed("update_degraded", message)
        if verdict == "failed" or (self.strict and verdict == "degraded"):
            kept = "The profile is as it was." if profile.record else "No profile was made."
            outcome.notes.append(Finding("nothing_changed", "info", f"{kept} Downloads are kept."))
            return False
        return True

    def _is_held_back(self, plan: Plan, outcome: Outcome) -> bool:
        comparison = regressions.compare(plan, outcome.checks, self.progress)
        outcome.notes += comparison.findings
        outcome.plan = comparison.kept or plan
        return bool(comparison.kept)

    def _start_again(self, start: background.Start, outcome: Outcome) -> None:
        """Starts whatever the profile now is, and goes back to the old set-up if the new one does not come up."""
        try:
            outcome.notes += start(self.name, self.progress)
        except Failed as error:
            if not outcome.changed:
                message = f"The profile {self.name} did not start again."
                raise Failed("start_failed", message, more=error.findings) from None
            recording.roll_back(Profile(self.name))
            outcome.changed = False
            self._start_again(start, outcome)
            message = "The new set-up passed its checks but did not start, so the old one is back and running."
            raise Failed("start_failed", message, more=error.findings) from None
        outcome.notes.append(Finding("restarted", "info", f"The profile {self.name} is running again."))

    def _set_autostart(self, wanted: bool | None, outcome: Outcome) -> None:
        """A profile that the user has stopped stays stopped, once its service is enabled."""
        if wanted is None or wanted == services.of(self.name).enabled:
            return
        if wanted:
            try:
                outcome.notes += background.enable_service(self.machine, self.name, self.progress)[1]
            except Failed as error:
                error.findings += self._unsave_autostart()
                raise
        else:
            services.of(self.name).disable()
        outcome.changed = True

    def _unsave_autostart(self) -> list[Finding]:
        """Takes this run's server.autostart out of the profile again, or every later setup would fail too."""
        if not self.request.given.get("server.autostart"):
            return []
        environment = {key: value for key, value in self.request.environment.items() if key != "server.autostart"}
        replace(self, request=Request(environment=environment, unset=("server.autostart",))).run()
        return [Finding("nothing_changed", "info", "The profile was saved without server.autostart.")]


def _require_named_model(plan: Plan) -> None:
    model, is_recommended = plan.model, plan.model.download and not plan.settings.asked("model.id")
    is_new = model.id != plan.facts.intent.previous.model_id
    if is_recommended and is_new and model.download_bytes > LARGEST_UNASKED_DOWNLOAD:
        message = (
            f"The recommended model, {model.id}, is a download of {size(model.download_bytes)}, which only starts "
            "when you name it."
        )
        raise BadInput("model_not_named", message, f"Add --model {model.id}")


def _unvalidated_edits(plan: Plan) -> list[Finding]:
    last = plan.state.validation
    if not last or last.facts.get("config") == digest(plan.config):
        return []
    return [
        Finding("not_validated", "info", "engine.json was edited after it was last validated.", hint("", "validate"))
    ]
