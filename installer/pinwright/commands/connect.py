"""`connect`: proves that a client and a profile suit each other, and gives the client's settings."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pinwright import home, observe
from pinwright.commands import background, start
from pinwright.commands.outcome import Outcome
from pinwright.commands.setup import Setup
from pinwright.engines import registry
from pinwright.errors import BadInput, Finding, Unmet
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.measure.pairing import Prover
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import State
from pinwright.progress import Progress
from pinwright.propose import planned
from pinwright.request.request import Request
from pinwright.serving import clients, running
from pinwright.serving.clients import Pairing
from pinwright.serving.launch import ask
from pinwright.store import created
from pinwright.texts import digest


@dataclass
class Connection:
    machine: Machine
    name: str
    client: str
    model: str | None  # of a router's
    progress: Progress
    pairing: Pairing | None = None
    mending: tuple[str, Path] | None = None  # the profile whose chat template needs it, and the mended file
    notes: list[Finding] = field(default_factory=list)  # from starting it

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A profile that was stopped runs only for as long as it is needed."""
        clients.get(self.client)
        if was_stopped := not running.process(Profile.existing(self.name).name):
            self.notes = background.detach(self.name, self.progress).notes
        try:
            yield
        finally:
            if was_stopped:
                background.halt(self.name)

    def check(self) -> Outcome:
        profile, client = Profile.existing(self.name), clients.get(self.client)
        record, (launch, key, warnings) = profile.contents()[0], start.prepare(profile)
        warnings = [*self.notes, *(finding.as_warning() for finding in warnings)]
        engine = registry.get(record.state.engine)
        call = partial(ask, launch, key)
        background.await_answer(self.name, launch, Progress())
        model = self._model(record.state, call("/v1/models")[1])
        own = model if model in record.state.members and model in profile_names() else self.name
        properties = call(f"/props?model={quote(model, safe='')}")[1]
        properties = properties if isinstance(properties, dict) else {}
        context = (properties.get("default_generation_settings") or {}).get("n_ctx") or self._planned_context(own)
        outcome = Outcome(
            self.name, own, checks=Prover(client, model, call).checks(context, self.progress), notes=warnings
        )
        self.pairing, self.mending = clients.pairing(self.client, self.name, launch.url, model, key, context), None
        for path, text in self.pairing.files.items():
            created.write(Path(path), text)
        refused = any(finding.cause == "late_system_refused" for finding in outcome.findings)
        if refused and engine.mend_template and (template := properties.get("chat_template")):
            outcome.notes.append(self._offer(own, engine.mend_template(template)))
        verdict = min((check.status for check in outcome.checks), key=["failed", "degraded", "passed", "skipped"].index)
        outcome.extra = {"client": self.pairing._asdict(), "url": launch.url, "model": model, "verdict": verdict}
        return outcome

    def _model(self, state: State, listed: Any) -> str:
        ids = [each["id"] for each in listed.get("data", ())] if isinstance(listed, dict) else []
        ids = list(state.members) or ids
        if self.model and self.model not in ids:
            raise BadInput("unknown_model", f"The profile {self.name} serves {', '.join(ids)}, and no {self.model}.")
        return self.model or (self.name if self.name in ids or not ids else ids[0])

    def _planned_context(self, name: str) -> int:
        record, config = Profile(name).contents()
        return planned(observe.as_it_stands(self.machine, Request(), record.state, config)).footprint.context

    def _offer(self, name: str, mended: str) -> Finding:
        path = home.root() / "templates" / f"{digest(mended)[:12]}.jinja"
        created.write(path, mended)
        self.mending = name, path
        message = f"A copy of the chat template that takes such a message as an ordinary turn is at {path}."
        remedy = f"To make it the profile's: pinwright connect {home.quote(self.client, '--name', self.name)} --yes"
        return Finding("template_mended", "info", message, remedy)

    def mend(self) -> Outcome:
        """Through setup, so that it is validated and can be rolled back. A router then follows its member."""
        assert self.mending
        name, path = self.mending
        requests = {self.name: Request()} | {name: Request({"model.chat_template": str(path)})}
        for each in dict.fromkeys((name, self.name)):
            outcome = Setup(detect.detect(), requests[each], each, self.progress, restart=True).run()
            if outcome.verdict == "failed":
                return outcome
        return replace(self.check(), changed=True)

    def run_client(self, more: Sequence[str]) -> int:
        assert self.pairing
        argv, client = [*self.pairing.command, *more], clients.get(self.client)
        if not argv:
            raise BadInput("usage", f"Name the program to run with {client.title}' settings, after --.")
        if not (program := shutil.which(argv[0])):
            raise Unmet(
                "client_missing", f"There is no {argv[0]} on PATH.", client.install and f"Install it: {client.install}"
            )
        with subprocess.Popen([program, *argv[1:]], env=os.environ | self.pairing.env) as child:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the client's
            try:
                return child.wait()
            finally:
                child.terminate()
