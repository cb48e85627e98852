"""Gives `chat` and `connect` a server: its address, its key and its model.

A server that a session had to start is temporary. Its keeper ends it once no session uses the profile, so it outlives
neither the last session nor a killed one. A server that the user started is never stopped here.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from pinwright.engines.datatypes import Launch
from pinwright.errors import BadInput, Failed, Finding
from pinwright.profiles import members
from pinwright.profiles.profile import Profile
from pinwright.serving import clients, lifecycle, liveness, preflight
from pinwright.serving.endpoint import ask, server_of
from pinwright.system.progress import Progress
from pinwright_bridge import leases, slots


class Server(NamedTuple):
    launch: Launch
    key: str | None
    model: str  # the id to put in a request
    warnings: list[Finding]

    def ask(self, path: str, body: Any = None) -> tuple[int, Any]:
        return ask(self.launch, self.key, path, body)


def route(name: str, model: str | None) -> tuple[str, str | None]:
    """Returns the profile and the model to ask. A member whose port its running router holds is asked through that."""
    for router, served in members.routers().items():
        port = liveness.address(router).get("port")
        is_stopped_member = name in served and not liveness.process(name)
        if port and is_stopped_member and preflight.prepare(Profile(name)).launch.port == port:
            return router, model or name
    return name, model


@contextlib.contextmanager
def using(name: str, progress: Progress) -> Iterator[list[Finding]]:
    """Keeps a profile running for the length of the block. Yields the warnings of its start, if it was stopped."""
    Profile.existing(name)
    try:
        with leases.held(liveness.lease_file(name)):
            yield _start_if_stopped(name, progress)
    finally:
        # The keeper would do this too, but only after the command has returned.
        if liveness.is_temporary(name) and not leases.is_held(liveness.lease_file(name)):
            lifecycle.stop(name)


def _start_if_stopped(name: str, progress: Progress) -> list[Finding]:
    if liveness.process(name):
        return []
    try:
        return lifecycle.start_temporary(name, progress)
    except Failed as error:
        another_session_was_first = error.cause == "busy" and liveness.process(name)
        if not another_session_was_first:
            raise
        return []


def reach(name: str, wanted_model: str | None, progress: Progress) -> Server:
    """Waits until a profile that is in use answers, and returns how to ask it."""
    profile = Profile.existing(name)
    prepared = preflight.prepare(profile)
    key = prepared.key
    launch = liveness.as_started(name, prepared.launch)
    lifecycle.await_answer(name, launch, progress)
    ids = list(profile.contents()[0].state.members) or clients.model_ids(ask(launch, key, "/v1/models")[1])
    if wanted_model and wanted_model not in ids:
        raise BadInput("unknown_model", f"The profile {name} serves {', '.join(ids)}, and no {wanted_model}.")
    default_model = name if name in ids or not ids else ids[0]
    return Server(launch, key, wanted_model or default_model, [finding.as_warning() for finding in prepared.findings])


def sparing_the_cache(name: str, server: Server) -> contextlib.AbstractContextManager[None]:
    """A block whose requests neither displace the prompts that a profile keeps, nor are saved in their place."""
    for cache in liveness.caches(name):
        if cache["model"] in ("", server.model):
            return slots.SlotFiles(server_of(server.launch, server.key), cache).set_aside()
    return contextlib.nullcontext()
