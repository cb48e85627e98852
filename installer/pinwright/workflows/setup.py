"""`setup` and `plan`: plan, rehearse, fetch, decode, and only then commit."""

import contextlib
from dataclasses import dataclass

from pinwright import home
from pinwright.config import document
from pinwright.engines import registry
from pinwright.errors import BadInput, Failed, Finding
from pinwright.measure import checks, config_check
from pinwright.measure.checks import Check
from pinwright.profiles import running, transaction
from pinwright.profiles.profile import CONFIG, LONGEST_HISTORY, REQUEST, SNAPSHOT, Profile, profile_names
from pinwright.profiles.record import Past, Record, Validation
from pinwright.progress import Progress
from pinwright.units import GIB, size
from pinwright.workflows.nearest import propose_or_retreat
from pinwright.workflows.order import Order
from pinwright.workflows.outcome import Outcome, facts, now, validation_of
from pinwright.workflows.planning import Proposal

LARGEST_UNASKED_DOWNLOAD = GIB
LARGE_DROP = 0.7


def _validated_here(profile: Profile) -> bool:
    return bool(profile.record and profile.record.state.validation)


def _must_validate(order: Order, proposal: Proposal) -> bool:
    if order.machine.file:
        return False
    last = proposal.state.validation
    if proposal.runs_differently or last is None:
        return proposal.runs_differently or not order.update
    return order.update and facts(order.machine, proposal.plan.config, None)["engine"] != last.facts.get("engine")


def targets(order: Order) -> list[str]:
    if order.name or not order.update:
        return [
            Profile.existing(order.name).name
            if order.update and order.name and not order.from_files
            else order.name or "default"
        ]
    if names := profile_names():
        return names
    found = [path for engine in registry.every() for path in engine.adoptable()]
    commands = "".join(f"\n  pinwright adopt {home.quote(str(path), '--name', path.stem)}" for path in found)
    raise BadInput(
        "no_such_profile",
        "There is no profile to update yet.",
        f"Adopt a config that is already on this machine:{commands}" if found else "Make one with: pinwright setup",
    )


def plan(order: Order, name: str) -> Outcome:
    outcome = Outcome(name)
    try:
        profile = Profile(name)
        if order.machine.file and _validated_here(profile):
            profile = Profile(name, blank=True)
            outcome.notes.append(
                Finding(
                    "other_machine",
                    "info",
                    f"The profile {name} belongs to this machine, so it is left out of this plan.",
                )
            )
        proposal = propose_or_retreat(order, profile)
        outcome.plan, outcome.config_path = proposal.plan, profile.config_path
        outcome.changed = proposal.changed or _must_validate(order, proposal)
        outcome.notes += config_check.problems(proposal.plan)
    except Exception as error:
        outcome.fail(error)
    return outcome


def commit(proposal: Proposal, validation: Validation | None) -> list[Finding]:
    profile, plan = proposal.profile, proposal.plan
    texts = proposal.request.texts(profile)
    state = proposal.state.model_copy(update={"texts": dict(texts), "validation": validation})
    old, old_text = profile.record, profile.text(CONFIG)
    history = old.history if old else []
    rewritten = proposal.previous is None or plan.config != profile.config
    if old and old_text and (rewritten or state.version != old.state.version):
        what = f"{state.engine} {state.version}" if state.version != old.state.version else "a changed config"
        history = [*history, Past(when=now(), replaced_by=what, state=old.state, config_text=old_text)][
            -LONGEST_HISTORY:
        ]
    skipped = [version for version in old.skipped if version != state.version] if old and proposal.previous else []
    texts |= proposal.launchers | ({CONFIG: document.dumps(plan.config)} if rewritten else {})
    # An ordinary change is made in place in pinwright.toml, and merged into engine.json. These lose what was there.
    replaced = [SNAPSHOT] if proposal.previous else [SNAPSHOT, REQUEST]
    edited = [name for name in replaced if old and not profile.holds(name, old.state.texts.get(name))]
    return profile.commit(texts, Record(state=state, history=history, skipped=skipped), keep=edited)


@dataclass
class Setup:
    order: Order
    name: str
    progress: Progress
    restart: bool = False
    strict: bool = False  # a degraded result is not committed

    def run(self) -> Outcome:
        outcome = Outcome(self.name)
        try:
            proposal = self._propose(outcome)
            if self._wanted(proposal):
                with transaction.exclusive("setup", self.progress) as waited:
                    if waited or Profile(self.name).raw != proposal.profile.raw:
                        proposal = self._propose(outcome)
                    if self._wanted(proposal):
                        self._apply(proposal, outcome)
            if not outcome.checks:
                outcome.checks = [config_check.check(proposal.plan, ask_binary=False)]
                self._remark_on_edits(proposal, outcome)
        except Exception as error:
            outcome.fail(error)
        if outcome.checks:
            predicted = self.order.machine.file and outcome.verdict != "failed"
            why = (
                "nothing is run for a --machine file"
                if predicted
                else "an earlier step failed"
                if outcome.verdict == "failed"
                else "nothing that runs has changed; pinwright validate checks it again"
            )
            outcome.checks = checks.completed(outcome.checks, why, "predicted" if predicted else "skipped")
        return outcome

    def _wanted(self, proposal: Proposal) -> bool:
        return proposal.changed or _must_validate(self.order, proposal)

    def _propose(self, outcome: Outcome) -> Proposal:
        profile = Profile(self.name)
        if self.order.machine.file and _validated_here(profile):
            raise BadInput(
                "validated_profile",
                f"The profile {self.name} was validated on this machine, and --machine never replaces such a profile.",
                "Use another --name.",
            )
        proposal = propose_or_retreat(self.order, profile, online=True)
        outcome.plan, outcome.config_path = proposal.plan, profile.config_path
        return proposal

    def _remark_on_edits(self, proposal: Proposal, outcome: Outcome) -> None:
        last = proposal.state.validation
        if last and last.facts.get("config") != facts(self.order.machine, proposal.plan.config, None)["config"]:
            outcome.notes.append(
                Finding(
                    "not_validated",
                    "info",
                    "engine.json was edited after it was last validated.",
                    f"pinwright validate --name {home.quote(self.name)}",
                )
            )

    def _apply(self, proposal: Proposal, outcome: Outcome) -> None:
        from pinwright.measure import rehearsal

        if _must_validate(self.order, proposal):
            return self._validate_and_switch(proposal, outcome)
        outcome.checks = [config_check.check(proposal.plan, ask_binary=False)]
        outcome.checks += rehearsal.predict(proposal.plan) if self.order.machine.file else []
        if outcome.verdict != "failed":
            outcome.notes += commit(proposal, proposal.state.validation)
            outcome.changed = True
        return None

    def _validate_and_switch(self, proposal: Proposal, outcome: Outcome) -> None:
        from pinwright.workflows import start
        from pinwright.workflows.trial import Trial

        plan = proposal.plan
        if (
            plan.model.download
            and plan.model.download_bytes > LARGEST_UNASKED_DOWNLOAD
            and plan.settings.table["model.id"].layer == "recommendation"
            and not proposal.previous
        ):
            raise BadInput(
                "model_not_named",
                f"The recommended model, {plan.model.id}, is a download of {size(plan.model.download_bytes)}, which "
                "only starts when you name it.",
                f"Add --model {plan.model.id}",
            )
        plan.engine.preflight(plan)
        trial = Trial(self.order, proposal, outcome, self.progress)
        with contextlib.ExitStack() as afterwards:
            if running.process(self.name):
                trial.fetch()  # first, so that the server is down for as short a time as can be
                if not self.restart:
                    raise Failed(
                        "busy",
                        f"The profile {self.name} is running, and a second copy is never loaded beside it.",
                        "Stop it, or add --restart.",
                    )
                afterwards.callback(start.again, self.order, self.name, running.stop(self.name), outcome, self.progress)
                trial.look_again()
            trial.run()
            self._switch(trial.proposal, outcome)
        if not self.restart and outcome.plan and outcome.changed:
            outcome.notes += start.taken_ports(outcome.plan, "warning")

    def _switch(self, proposal: Proposal, outcome: Outcome) -> None:
        old = proposal.previous.validation if proposal.previous else None
        moving = self.order.update or (proposal.previous and proposal.previous.version != proposal.state.version)
        if outcome.verdict == "degraded" and old and old.verdict == "passed" and moving:
            raise Failed(
                "update_degraded",
                "The new set-up is degraded where the old one passed, so the old one stays as it was.",
            )
        if outcome.verdict == "failed" or (self.strict and outcome.verdict == "degraded"):
            kept = "The profile is as it was." if proposal.profile.record else "No profile was made."
            outcome.notes.append(Finding("nothing_changed", "info", f"{kept} Downloads are kept."))
            return
        ran: list[Check] = outcome.checks
        validation = validation_of(proposal.plan, ran)
        before, after = old and old.tokens_per_second, validation.tokens_per_second
        if (
            before
            and after
            and after < LARGE_DROP * before
            and proposal.previous
            and proposal.previous.model_id == proposal.state.model_id
        ):
            message = (
                f"Decoding dropped from {before:.1f} to {after:.1f} tokens/s. One short sample is noisy on a busy "
                "machine."
            )
            outcome.notes.append(
                Finding("slower", "warning", message, f"To go back: pinwright rollback {home.quote(self.name)}")
            )
        outcome.notes += commit(proposal, validation)
        outcome.changed = True
