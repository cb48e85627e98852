"""The wizard. It only fills in a request, which then takes the same way as any other."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import questionary

from pinwright.config.address import address_of
from pinwright.engines import registry
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, errors_in, hint
from pinwright.machine.facts import Machine
from pinwright.machine.stored import with_ceilings
from pinwright.pipeline import alternatives, observe
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import planned
from pinwright.pipeline.proposal import propose
from pinwright.profiles.profile import Profile
from pinwright.request import parser
from pinwright.request.as_options import as_options
from pinwright.request.mode import PLAN, SETUP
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
MAY_PASS = ("engine_hung", "no_network", "hub_busy", "damaged_download", "disk_full", "port_in_use")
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


@dataclass
class Wizard:
    terminal: Terminal
    machine: Machine
    request: Request

    def __post_init__(self) -> None:
        self.profile = Profile(self.request.name or "default")
        self._may_change_engine = not (self.profile.record or "engine.name" in self.request.given)

    def run(self, apply: Callable[[Machine, Request, str], Outcome]) -> list[Outcome]:
        show_machine(self.terminal, self.machine, with_unknown=False)
        questions = {
            "engine.name": self._engine,
            "model.use": self._use,
            "model.id": self._model,
            "model.context": self._context,
        }
        for key, ask in questions.items():
            if key not in self.request.given and (answer := ask()):
                self._answer({key: answer})
        self._offer_a_port()
        self._offer_to_compile()
        while True:
            if isinstance(plan := self._try({}), Plan) and not self._agreed(plan):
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
            self.machine = with_ceilings(self.machine) if SETUP.on(self.machine).is_local else self.machine

    def _wants_another_try(self, outcome: Outcome) -> bool:
        """Offers the nearest request that fits, or the same one where the failure may pass."""
        nearest = outcome.error and outcome.error.nearest
        if nearest:
            self.terminal.findings(outcome.findings[:1])
            if not self.terminal.confirm(f"Try the nearest request that fits ({home.quote(*as_options(nearest))})?"):
                return False
            self._answer(nearest)
            return True
        passing = [finding for finding in errors_in(outcome.findings) if finding.cause in MAY_PASS]
        self.terminal.findings(passing[:1])
        return bool(passing) and self.terminal.confirm("Try again with the same answers?")

    def _use(self) -> Any:
        uses = {use for offer in registry.get(self.request.given["engine.name"]).offers() for use in offer.uses}
        if "model.id" in self.request.given:
            return None
        saved = self._saved("model.use")
        options: dict[Any, tuple[str, Plan | Failed | None]] = {
            use: (text, None) for use, text in USES.items() if use in uses
        }
        return self._select(
            "What is it for?",
            options,
            *((saved, "your saved answer") if saved else ("chat", "which suits most people")),
        )

    def _offer_a_port(self) -> None:
        plan, others = self._try({}), ports.of_profiles(but=self.profile.name)
        if (
            isinstance(plan, Failed)
            or plan.settings.asked("server.port")
            or self.profile.record
            or not plan.mode.is_local
        ):
            return
        host, port = address_of(plan.config, plan.template)
        if (spare := ports.spare(host, port, others, plan.template.ports)) != port:
            whose = f"belongs to the profile {others[port]}" if port in others else "is in use"
            if self.terminal.confirm(f"Port {port} {whose}. Use {spare}?"):
                self._answer({"server.port": spare})

    def _offer_to_compile(self) -> None:
        with contextlib.suppress(Failed):
            findings = propose(SETUP, self.machine, self.request, self.profile).findings
            if slow := [finding._replace(remedy="") for finding in findings if finding.cause == "slow_build"]:
                self.terminal.findings(slow)
                if self.terminal.confirm(
                    "Compile a current build for this machine? That takes 5 to 30 minutes.", default=False
                ):
                    self._answer({"engine.source": "compile"})

    def _answer(self, values: Values) -> None:
        self.request = self.request.with_flags(values)

    def _try(self, values: Values) -> Plan | Failed:
        try:
            return planned(observe.intent(PLAN, self.machine, self.request.with_flags(values), self.profile))
        except Failed as error:
            return error

    def _saved(self, key: str) -> Any:
        value = self.profile.filed(self.request).values.get(key)
        return None if value == "auto" else value

    def _select(
        self, question: str, options: dict[Any, tuple[str, Plan | Failed | None]], recommended: Any, why: str
    ) -> Any:
        """Each option is its text and its plan. One that cannot be planned says why, and cannot be chosen."""
        choices = []
        for value, (text, plan) in options.items():
            reason = SHORT_REASONS.get(plan.cause, plan.cause.replace("_", " ")) if isinstance(plan, Failed) else None
            choices.append(questionary.Choice(clean(text), value, disabled=reason and f"no: {reason}"))
        usable = [choice for choice in choices if not choice.disabled]
        if not usable:
            raise next(plan for _, plan in options.values() if isinstance(plan, Failed))
        default = next((choice for choice in usable if choice.value == recommended), usable[0])
        self.terminal.line()
        self.terminal.prose(
            f"Recommended: {str(default.title).split()[0].rstrip(':')}, "
            f"{why if default.value == recommended else 'the first that fits'}."
        )
        return questionary.select(
            question, choices, default, pointer=">", instruction="(arrows, then Enter)", **prompt_style()
        ).unsafe_ask()

    def _engine(self) -> Any:
        saved = self.profile.record or self._saved("engine.name")
        recommended = observe.engine_of(self.profile.filed(self.request), self.profile).template.name
        options: dict[Any, tuple[str, Plan | Failed | None]] = {}
        for engine in registry.every():
            plan = self._try(
                {"engine.name": engine.template.name, "model.id": engine.offers()[0].id, "model.context": "auto"}
            )
            options[engine.template.name] = (
                engine.template.name
                if isinstance(plan, Failed)
                else f"{engine.template.name}: {engine.template.summary}",
                plan,
            )
        return self._select(
            "Which engine?",
            options,
            recommended,
            "your saved answer" if saved else "which needs no compiler and suits any machine",
        )

    def _model(self) -> Any:
        engine, machine = registry.get(self.request.given["engine.name"]), self.machine
        context = {} if "model.context" in self.request.given else {"model.context": "auto"}
        use = self.request.given.get("model.use") or "chat"
        offers = [offer for offer in engine.offers() if not offer.superseded and use in offer.uses]
        width, options = (
            max((len(offer.id) for offer in offers), default=0),
            dict[Any, tuple[str, Plan | Failed | None]](),
        )
        for offer in offers:
            plan, text = self._try({"model.id": offer.id} | context), f"{offer.id:<{width}}"
            if isinstance(plan, Plan):
                speed = f"{rounded_speed(plan.footprint.decode_tps)} tokens/s" if plan.footprint.decode_tps else ""
                about = "streams from disk" if plan.footprint.from_disk else offer.about
                text += f" {rounded_size(plan.model.download_bytes or offer.download_bytes):>10} {speed:>13}  {about}"
            options[offer.id] = (text.rstrip(), plan)
        state = self.profile.record.state if self.profile.record else None
        if saved := self._saved("model.id") or (state and state.engine == engine.template.name and state.model_id):
            options.setdefault(saved, (saved, None))
        recommended = (
            (saved, "your saved answer")
            if saved
            else engine.recommend(machine, self.profile.filed(self.request).settings(engine.template))[:2]
        )
        stronger = None
        if self._may_change_engine and not saved:
            stronger = alternatives.stronger_elsewhere(machine, engine, recommended[0], {"model.use": use})
        if stronger:
            download = rounded_size(stronger.model.download_bytes)
            speed = f"{rounded_speed(stronger.footprint.decode_tps)} tokens/s"
            text = f"{stronger.model.id:<{width}} {download:>10} {speed:>13}  stronger, on {stronger.build.engine}"
            options[stronger.model.id] = (text, stronger)
        answer = self._select("Which model?", options | {OTHER: (OTHER, None)}, *recommended)
        if stronger and answer == stronger.model.id:
            self._answer({"engine.name": stronger.build.engine})
        if answer != OTHER:
            return answer

        def read(text: str) -> Values:
            return parser.from_words({"model.id": text.strip().strip("\"'")}, "the answer")

        def usable(text: str) -> bool | str:
            try:
                plan = self._try(read(text) | context)
            except Failed as error:
                plan = error
            return clean(str(plan)) if isinstance(plan, Failed) else True

        return read(
            questionary.text(
                "Path or repository:", validate=usable, validate_while_typing=False, **prompt_style()
            ).unsafe_ask()
        )["model.id"]

    def _context(self) -> Any:
        automatic = self._try({"model.context": "auto"})
        if isinstance(automatic, Failed):
            return "auto"  # setup says why, and offers what would fit
        saved, (best, _, why) = self._saved("model.context"), automatic.settings.table["model.context"]
        options: dict[Any, tuple[str, Plan | Failed | None]] = {}
        for tokens in sorted({*automatic.engine.template.contexts, best, saved or best}):
            plan = self._try({"model.context": tokens})
            cost = f"{size(plan.footprint.kv):>11} of KV cache" if isinstance(plan, Plan) else ""
            options[tokens] = (f"{short_tokens(tokens):<6}{cost}", plan)
        answer = self._select("How much context?", options, *((saved, "your saved answer") if saved else (best, why)))
        return "auto" if answer == best and not saved else answer  # so that repair may still move it

    def _agreed(self, plan: Plan) -> bool:
        self.terminal.heading(f"{plan.build}, model {plan.model.id}")
        show_choices(self.terminal, plan)
        show_memory(self.terminal, plan)
        show_downloads(self.terminal, plan)
        self.terminal.findings(plan.findings)
        self.terminal.line()
        consent = plan.needs.consent if plan.mode.is_local else None
        if not self.terminal.confirm("Go ahead?"):
            return False
        if consent and not plan.settings.value_of(consent[0]):
            self.terminal.prose(consent[1])
            if self.terminal.confirm("May Pinwright run those commands?", default=False):
                # For this run only, so it is not among the saved answers.
                self.request = replace(self.request, environment=self.request.environment | {consent[0]: True})
        return True
