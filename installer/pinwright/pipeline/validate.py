"""Checks a profile, a request or a config file as it is. Nothing is installed or repaired."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pinwright.adopt import configs
from pinwright.checks import suite
from pinwright.checks.check import Check, with_skipped
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Hint, Unmet
from pinwright.machine.facts import Machine
from pinwright.pipeline import commit, observe
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import planned
from pinwright.pipeline.proposal import propose
from pinwright.profiles import members, transaction
from pinwright.profiles.profile import Profile, default_name, profile_names
from pinwright.profiles.record import State
from pinwright.request.mode import CHECK, LINT, PLAN
from pinwright.request.request import Request
from pinwright.serving import liveness, preflight
from pinwright.serving.endpoint import launch_of
from pinwright.store import models
from pinwright.system.progress import Progress


def unreadable(name: str, error: Failed) -> Outcome:
    """Returns the outcome for input that cannot be read, with a failed config check."""
    return Outcome(name, error=error, checks=with_skipped([Check("config", "failed", str(error))], "bad input"))


@dataclass
class Validator:
    machine: Machine
    request: Request
    progress: Progress

    @property
    def _is_local(self) -> bool:
        return CHECK.on(self.machine).is_local

    def file(self, path: Path, required: tuple[str, ...]) -> list[Outcome]:
        """Checks each config in a file. They are only read, unless a check that runs them is required."""
        if not path.exists() and str(path) in profile_names():
            return [replace(self, request=self.request.with_flags({"name": str(path)})).request_or_profile()]
        try:
            found = configs.read(path, self.request.given.get("engine.name"), self._is_local)
        except Failed as error:
            return [unreadable(str(path), error)]
        name = self.request.name or "default"
        mode = CHECK if self.request.deep or set(required) - {"config"} else LINT
        outcomes = []
        for each in found:
            title = f"{path}: {each.label}" if len(found) > 1 else str(path)
            outcome = Outcome(title, name, notes=configs.not_taken_over(each))
            outcomes.append(outcome)
            with _completing(outcome):
                request = Profile(name, blank=True).filed(self.request)
                state = State(engine=each.template.name)
                self._check(planned(observe.as_it_stands(self.machine, request, state, each.config, mode)), outcome)
        return outcomes

    def request_or_profile(self) -> Outcome:
        """Checks the request, if this run gives one, and otherwise the profile as it stands."""
        request = self.request
        is_request = (
            request.from_files
            or request.added
            or request.unset
            or any(key != "name" and not key.startswith("validation.") for key in request.flags)
        )
        name = request.name or ("default" if is_request else default_name())
        outcome = Outcome(request.from_files[-1].source if request.from_files else name, name)
        with _completing(outcome):
            if is_request:
                profile = Profile(name, blank=bool(request.from_files))
                if profile.record and self._is_local:
                    liveness.require_stopped(name)
                self._check(propose(PLAN, self.machine, request, profile), outcome)
            else:
                self._check_profile(Profile.existing(name), outcome)
        return outcome

    def _check(self, plan: Plan, outcome: Outcome) -> None:
        outcome.checks = suite.predict(plan)  # these stand if the machine turns out to be busy
        outcome.plan = plan
        outcome.plan, outcome.checks = suite.run(plan, self.progress)

    def _check_profile(self, profile: Profile, outcome: Outcome) -> None:
        """Checks a stored profile, and saves the verdict in its record."""
        record, config = profile.contents()
        plan = planned(observe.as_it_stands(self.machine, profile.filed(self.request), record.state, config))
        outcome.notes = members.drift(profile.name, record.state)
        outcome.config_path = profile.config_path
        outcome.checks = suite.predict(plan)
        outcome.plan = plan
        if not self._is_local:
            return
        with liveness.reserved(profile.name):
            liveness.require_stopped(profile.name)
            try:
                self._check(_with_intact_files(plan, profile, self.progress), outcome)
            except Failed as error:
                if error.cause == "busy":
                    raise
                outcome.error = error
                outcome.checks = [Check("config", "failed", str(error))]
        if outcome.verdict in ("passed", "degraded", "failed"):
            # The verdict stands even if the home is read-only, or the profile was changed meanwhile.
            with contextlib.suppress(OSError, Failed), transaction.exclusive("validate", self.progress):
                checks = with_skipped(outcome.checks, "an earlier step failed")
                commit.update_state(profile, validation=commit.validation_of(plan, checks, outcome.verdict))


@contextlib.contextmanager
def _completing(outcome: Outcome) -> Iterator[None]:
    """Gives the outcome a result for every check, however the block ends."""
    with outcome.catching():
        yield
    if outcome.error and (not outcome.checks or isinstance(outcome.error, Unmet)):
        outcome.checks = [Check("config", "failed", str(outcome.error).splitlines()[0])]
    outcome.add_skipped_checks("a config file is only read; --require runs this check")


def _with_intact_files(plan: Plan, profile: Profile, progress: Progress) -> Plan:
    """Verifies the model's checksums and that no file is missing. Returns the plan with what that showed.

    A model with zeroed weights can load and even count, so only its checksum shows the damage.
    """
    repair = Hint("", profile.setup_command)
    preflight.require_unmoved(plan.build, profile.name)
    if download := plan.model.download:
        for file in download.files:
            path = models.folder_of(download) / file.name
            if path.exists() and not models.is_intact(download, file, progress) and file in models.missing(download):
                message = f"{path} is damaged: its SHA-256 checksum is not the one that it was installed with."
                raise Failed("damaged_model", message, repair)
        model = replace(plan.model, ready=not models.missing(download))  # a file may only have been touched
        plan = replace(plan, facts=replace(plan.facts, model=model))
    absent = [path for path in launch_of(plan.engine, plan.config).needs if not os.path.exists(path)]
    missing = plan.needs.missing or absent
    if profile.has_run and missing:
        raise Failed("not_installed", f"Missing: {', and '.join(missing)}.", repair)
    return plan
