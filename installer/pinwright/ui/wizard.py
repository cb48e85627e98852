"""The wizard. It only fills in a request, which is then applied like any other."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import questionary

from pinwright.config.address import address_of
from pinwright.engines import registry
from pinwright.engines.datatypes import Recommendation
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, errors_in, hint
from pinwright.machine.facts import Machine
from pinwright.machine.stored import with_ceilings
from pinwright.pipeline import alternatives, observe
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import plan_or_refusal
from pinwright.pipeline.proposal import propose
from pinwright.profiles.profile import Profile
from pinwright.request import parser
from pinwright.request.as_options import as_options
from pinwright.request.mode import SETUP
from pinwright.request.request import Request
from pinwright.request.settings import Values
from pinwright.serving import ports
from pinwright.system import home
from pinwright.system.units import short_tokens, size
from pinwright.ui.terminal import Terminal, clean, prompt_style
from pinwright.ui.views import rounded_size, rounded_speed, show_choices, show_downloads, show_machine, show_memory

OTHER = "another model: a file, a folder or a hub repository"
USES = {
    "chat": "chat: questions and writing",
    "coding": "coding: an agent, with a long context",
    "vision": "vision: images too",
    "embedding": "embedding: search over your documents",
}
TRANSIENT_CAUSES = ("engine_hung", "no_network", "hub_busy", "damaged_download", "disk_full", "port_in_use")
SHORT_REASONS = {
    "no_usable_gpu": "needs a suitable GPU",
    "gpu_unreadable": "the GPU cannot be read",
    "unsupported_os": "not for this OS",
    "driver_too_old": "the driver is too old",
    "cpu_too_old": "needs AVX2",
    "context_too_long": "beyond the model's length",
    "host_ram_exhausted": "too little RAM",
    "cgroup_limit": "cgroup limit",
    "vram_exhausted": "too little VRAM",
    "wsl_guest_too_small": "guest too small",
    "unsupported_model": "needs a newer engine",
    "engine_too_old": "needs a newer engine",
}


SAVED = "your saved answer"


class Option(NamedTuple):
    """One answer to a question."""

    text: str
    plan: Plan | Failed | None = None  # what the answer leads to. One that is refused cannot be chosen


@dataclass
class Wizard:
    terminal: Terminal
    machine: Machine
    request: Request

    def __post_init__(self) -> None:
        self.profile = Profile(self.request.name or "default")
        self._may_change_engine = not (self.profile.record or "engine.name" in self.request.given)

    def run(self, apply: Callable[[Machine, Request, str], Outcome]) -> list[Outcome]:
        """Asks what the request leaves open, and applies it. Returns the outcome, or none if the user declines."""
        show_machine(self.terminal, self.machine, with_unknown=False)
        questions = {
            "engine.name": self._ask_engine,
            "model.use": self._ask_use,
            "model.id": self._ask_model,
            "model.context": self._ask_context,
        }
        for key, ask in questions.items():
            if key in self.request.given:
                continue
            if answer := ask():
                self._answer({key: answer})
        self._offer_a_port()
        self._offer_to_compile()
        while True:
            plan = self._plan_with({})
            if isinstance(plan, Plan) and not self._agreed(plan):
                self.terminal.line("Nothing was changed.")
                return []
            outcome = apply(self.machine, self.request, self.profile.name)
            if outcome.verdict != "failed":
                return [outcome]
            if not self._wants_another_try(outcome):
                # A request that failed is not saved, so this command is all that is left of the answers.
                remedy = hint("To repeat them", "setup", "--yes")
                outcome.notes.append(Finding("answers_not_saved", "info", "Your answers were not saved.", remedy))
                return [outcome]
            if SETUP.on(self.machine).is_local:
                self.machine = with_ceilings(self.machine)  # what the failed run has measured

    def _wants_another_try(self, outcome: Outcome) -> bool:
        """Offers the nearest request that fits, or the same one if the failure may be transient."""
        nearest = outcome.error and outcome.error.nearest
        if nearest:
            self.terminal.findings(outcome.findings[:1])
            if not self.terminal.confirm(f"Try the nearest request that fits ({home.quote(*as_options(nearest))})?"):
                return False
            self._answer(nearest)
            return True
        transient = [finding for finding in errors_in(outcome.findings) if finding.cause in TRANSIENT_CAUSES]
        self.terminal.findings(transient[:1])
        return bool(transient) and self.terminal.confirm("Try again with the same answers?")

    def _ask_use(self) -> Any:
        if "model.id" in self.request.given:
            return None
        uses = {use for offer in registry.get(self.request.given["engine.name"]).offers() for use in offer.uses}
        options = {use: Option(text) for use, text in USES.items() if use in uses}
        saved = self._saved("model.use")
        return self._select("What is it for?", options, saved or "chat", SAVED if saved else "which suits most people")

    def _offer_a_port(self) -> None:
        """Offers a new profile a free port, if the default one is taken."""
        plan = self._plan_with({})
        if isinstance(plan, Failed) or not plan.mode.is_local:
            return
        if plan.settings.asked("server.port") or self.profile.record:
            return
        others = ports.of_profiles(but=self.profile.name)
        host, port = address_of(plan.config, plan.template)
        spare = ports.spare(host, port, others, plan.template.ports)
        if spare != port:
            whose = f"belongs to the profile {others[port]}" if port in others else "is in use"
            if self.terminal.confirm(f"Port {port} {whose}. Use {spare}?"):
                self._answer({"server.port": spare})

    def _offer_to_compile(self) -> None:
        """Offers to compile the engine, if the build that setup would install is slow."""
        with contextlib.suppress(Failed):
            findings = propose(SETUP, self.machine, self.request, self.profile).findings
            slow = [finding._replace(remedy="") for finding in findings if finding.cause == "slow_build"]
            if slow:
                self.terminal.findings(slow)
                question = "Compile a current build for this machine? That takes 5 to 30 minutes."
                if self.terminal.confirm(question, default=False):
                    self._answer({"engine.source": "compile"})

    def _answer(self, values: Values) -> None:
        self.request = self.request.with_flags(values)

    def _plan_with(self, values: Values) -> Plan | Failed:
        """Plans the answers so far together with these values. A refusal is returned, not raised."""
        return plan_or_refusal(self.machine, self.request.with_flags(values), self.profile)

    def _saved(self, key: str) -> Any:
        """Returns the value that the profile's files give a setting, or None if they leave it open."""
        value = self.profile.filed(self.request).values.get(key)
        return None if value == "auto" else value

    def _select(self, question: str, options: dict[Any, Option], recommended: Any, why: str) -> Any:
        """Asks a question, and returns the chosen option's key. An option that cannot be planned says why."""
        choices = []
        for value, (text, plan) in options.items():
            refusal = None
            if isinstance(plan, Failed):
                refusal = "no: " + SHORT_REASONS.get(plan.cause, plan.cause.replace("_", " "))
            choices.append(questionary.Choice(clean(text), value, disabled=refusal))
        usable = [choice for choice in choices if not choice.disabled]
        if not usable:
            raise next(plan for _, plan in options.values() if isinstance(plan, Failed))
        default = next((choice for choice in usable if choice.value == recommended), usable[0])
        if default.value != recommended:
            why = "the first that fits"
        default_name = str(default.title).split()[0].rstrip(":")
        self.terminal.line()
        self.terminal.prose(f"Recommended: {default_name}, {why}.")
        return questionary.select(
            question, choices, default, pointer=">", instruction="(arrows, then Enter)", **prompt_style()
        ).unsafe_ask()

    def _ask_engine(self) -> Any:
        saved = self.profile.record or self._saved("engine.name")
        recommended = observe.engine_of(self.profile.filed(self.request), self.profile).template.name
        options = {}
        for engine in registry.every():
            name = engine.template.name
            plan = self._plan_with({"engine.name": name, "model.id": engine.offers()[0].id, "model.context": "auto"})
            text = name if isinstance(plan, Failed) else f"{name}: {engine.template.summary}"
            options[name] = Option(text, plan)
        why = SAVED if saved else "which needs no compiler and suits any machine"
        return self._select("Which engine?", options, recommended, why)

    def _ask_model(self) -> Any:
        """Asks for a model. Choosing a stronger one on another engine changes the engine too."""
        engine = registry.get(self.request.given["engine.name"])
        use = self.request.given.get("model.use") or "chat"
        context = {} if "model.context" in self.request.given else {"model.context": "auto"}
        offers = [offer for offer in engine.offers() if not offer.superseded and use in offer.uses]
        width = max((len(offer.id) for offer in offers), default=0)
        options = {}
        for offer in offers:
            plan = self._plan_with({"model.id": offer.id} | context)
            text = offer.id.ljust(width)
            if isinstance(plan, Plan):
                about = "streams from disk" if plan.footprint.from_disk else offer.about
                text += _model_columns(plan, plan.model.download_bytes or offer.download_bytes, about)
            options[offer.id] = Option(text.rstrip(), plan)

        saved = self._saved("model.id")
        record = self.profile.record
        if not saved and record and record.state.engine == engine.template.name:
            saved = record.state.model_id
        stronger = None
        if saved:
            options.setdefault(saved, Option(saved))
            recommended = Recommendation(saved, SAVED)
        else:
            recommended = engine.recommend(self.machine, self.profile.filed(self.request).settings(engine.template))
            if self._may_change_engine:
                stronger = alternatives.stronger_elsewhere(self.machine, engine, recommended.id, {"model.use": use})
        if stronger:
            columns = _model_columns(stronger, stronger.model.download_bytes, f"stronger, on {stronger.build.engine}")
            options[stronger.model.id] = Option(stronger.model.id.ljust(width) + columns, stronger)
        options[OTHER] = Option(OTHER)

        answer = self._select("Which model?", options, recommended.id, recommended.why)
        if stronger and answer == stronger.model.id:
            self._answer({"engine.name": stronger.build.engine})
        return self._ask_other_model(context) if answer == OTHER else answer

    def _ask_other_model(self, context: Values) -> Any:
        """Asks for a path or a repository, until it gets one that can be planned."""

        def read(text: str) -> Values:
            return parser.from_words({"model.id": text.strip().strip("\"'")}, "the answer")

        def usable(text: str) -> bool | str:
            try:
                plan = self._plan_with(read(text) | context)
            except Failed as error:
                plan = error
            return clean(str(plan)) if isinstance(plan, Failed) else True

        prompt = questionary.text("Path or repository:", validate=usable, validate_while_typing=False, **prompt_style())
        return read(prompt.unsafe_ask())["model.id"]

    def _ask_context(self) -> Any:
        automatic = self._plan_with({"model.context": "auto"})
        if isinstance(automatic, Failed):
            return "auto"  # setup says why, and offers what would fit
        saved = self._saved("model.context")
        best, _, why = automatic.settings.table["model.context"]
        options = {}
        for tokens in sorted({*automatic.engine.template.contexts, best, saved or best}):
            plan = self._plan_with({"model.context": tokens})
            cost = f"{size(plan.footprint.kv):>11} of KV cache" if isinstance(plan, Plan) else ""
            options[tokens] = Option(f"{short_tokens(tokens):<6}{cost}", plan)
        answer = self._select("How much context?", options, saved or best, SAVED if saved else why)
        return "auto" if answer == best and not saved else answer  # so that repair may still move it

    def _agreed(self, plan: Plan) -> bool:
        """Shows the plan, and asks whether to go ahead and whether upstream's commands may be run."""
        self.terminal.heading(f"{plan.build}, model {plan.model.id}")
        show_choices(self.terminal, plan)
        show_memory(self.terminal, plan)
        show_downloads(self.terminal, plan)
        self.terminal.findings(plan.findings)
        self.terminal.line()
        consent = plan.needs.consent if plan.mode.is_local else None
        if not self.terminal.confirm("Go ahead?"):
            return False
        if not consent:
            return True
        setting, commands = consent
        if not plan.settings.value_of(setting):
            self.terminal.prose(commands)
            if self.terminal.confirm("May Pinwright run those commands?", default=False):
                # For this run only, so it is not among the saved answers.
                self.request = replace(self.request, environment=self.request.environment | {setting: True})
        return True


def _model_columns(plan: Plan, download_bytes: int, about: str) -> str:
    """Formats what follows a model's name in the list: its size, its speed and a remark."""
    speed = f"{rounded_speed(plan.footprint.decode_tps)} tokens/s" if plan.footprint.decode_tps else ""
    return f" {rounded_size(download_bytes):>10} {speed:>13}  {about}"
