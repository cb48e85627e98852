"""`start`: the engine, exactly as engine.json says. Starting never plans, and reads no request."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pinwright import files, home, observe, secrets
from pinwright.builds import folders, programs
from pinwright.builds.build import Build
from pinwright.commands.outcome import for_profile
from pinwright.commands.recording import ambient
from pinwright.engines import registry
from pinwright.engines.gates import Gates
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine import detect
from pinwright.models import store
from pinwright.planning.exposure import exposures
from pinwright.profiles import members, relocation
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import Launch
from pinwright.request.request import Request
from pinwright.serving import logs, ports, running
from pinwright.serving.launch import launch_of, origin_of
from pinwright.texts import digest


def launch_for(profile: Profile) -> tuple[Launch, list[Finding]]:
    """The stored launch, and warnings. Once the config or the program has changed, the flags are checked anew."""
    record, config = profile.contents()
    state, engine = record.state, registry.get(record.state.engine).for_version(record.state.version)
    for old, new in relocation.moved(state, config).items():
        raise Failed(
            "home_moved", f"Pinwright's home has moved: {old} is now {new}.", f"To follow it: {profile.setup_command}"
        )
    if (
        state.launch
        and state.launch.made_from == origin_of(config)
        and all(map(os.path.exists, [config["exe"], *state.launch.needs]))
    ):
        launch = state.launch
        build = Build(
            engine=state.engine,
            version=state.version,
            backend="",
            source="",
            why="",
            root=Path(),
            exe=config["exe"],
            ready=True,
        )
        gates = Gates(engine.template, build)
    else:
        machine = detect.detect()
        build = engine.find_build(observe.as_it_stands(machine, Request(), state, config))
        require_unmoved(build, profile)
        engine = engine.for_build(build)
        launch = launch_of(engine, config, profile.config_path, profile.name)
        gates = Gates(engine.template, build, engine.conditions(machine, config))
        if closed := [finding for finding in gates.problems(config) if finding.cause == "unsupported_flag"]:
            remedy = (
                f"The engine or the config has changed. Run: pinwright setup --update --name {home.quote(profile.name)}"
            )
            raise Unmet.of([finding._replace(remedy=remedy) for finding in closed])
    allowed = state.requested.get("server.allow_unauthenticated") == digest(True)
    warnings = exposures(gates, config, allowed) + members.drift(profile.name, state)
    if state.validation and state.validation.facts.get("ambient") != ambient(engine, state.version):
        message = (
            "A file that the engine reads by itself has changed since the last validation: "
            f"{' or '.join(map(str, engine.ambient_files(state.version)))}."
        )
        warnings.append(
            Finding("changed_since_validation", "warning", message, for_profile("pinwright validate", profile.name))
        )
    return launch, warnings


def require_unmoved(build: Build, profile: Profile) -> None:
    for old, new in build.moved.items():
        message = (
            f"Files of the profile {profile.name} have moved, as they do when Strata updates its checkout: {old} is "
            f"now {new}."
        )
        raise Failed(
            "engine_moved", message, f"To follow them: pinwright setup --update --name {home.quote(profile.name)}"
        )


def _require_files(profile: Profile, launch: Launch) -> None:
    state = profile.contents()[0].state
    missing = [path for path in launch.needs if not os.path.exists(path)]
    if state.install and profile.contents()[1]["exe"].startswith(state.install):
        missing += folders.damage(Path(state.install))[:3]
    if state.download and state.model_path in launch.argv:
        missing += [str(store.folder_of(state.download) / file.name) for file in store.missing(state.download)]
    if missing:
        message = f"Missing, or changed or damaged since it was installed: {', and '.join(dict.fromkeys(missing))}."
        raise Failed("not_installed", message, profile.setup_command)


@contextlib.contextmanager
def starting(name: str) -> Iterator[tuple[Launch, list[Finding]]]:
    """Checks that the profile can start, and keeps every other start away until the caller has announced its own."""
    Profile.existing(name)
    with running.reserved(name):
        running.require_stopped(name, "To stop it")
        profile = Profile.existing(name)
        launch, warnings = launch_for(profile)
        _require_files(profile, launch)
        if taken := ports.taken(launch):
            raise Failed.of([finding._replace(remedy=for_profile(finding.remedy, name)) for finding in taken])
        logs.forget(name)
        logs.path_of(name).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        for path, text in launch.files.items():
            files.write_synced(Path(path), text.encode())
        yield launch, warnings


def job_of(name: str, launch: Launch) -> dict[str, Any]:
    env = programs.environment(launch.scrub, launch.env, launch.path)
    return {
        "argv": launch.argv,
        "env": env,
        "cwd": launch.cwd,
        "log": str(logs.path_of(name)),
        "secrets": secrets.known(),
    }
