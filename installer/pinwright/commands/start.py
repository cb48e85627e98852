"""`start`: the engine, exactly as engine.json says. Starting never plans, and reads no request."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from pinwright import home, observe
from pinwright.builds import folders, programs
from pinwright.builds.build import Build
from pinwright.commands import rollback
from pinwright.commands.outcome import Outcome, for_profile
from pinwright.commands.recording import ambient
from pinwright.config.address import reachable
from pinwright.engines import registry
from pinwright.engines.gates import Gates
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine import detect
from pinwright.models import store
from pinwright.planning.exposure import exposures
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import Launch
from pinwright.progress import Progress
from pinwright.request.request import Request
from pinwright.serving import ports, running
from pinwright.serving.launch import launch_of, origin_of
from pinwright.texts import digest
from pinwright_bridge import processes

START_PATIENCE = 15  # for `pinwright start` itself to get as far as the engine
LONGEST_LOAD = 3600


def launch_for(profile: Profile) -> tuple[Launch, list[Finding]]:
    """The stored launch, and warnings. Once the config or the program has changed, the flags are checked anew."""
    record, config = profile.contents()
    state, engine = record.state, registry.get(record.state.engine).for_version(record.state.version)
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
        launch = launch_of(engine, config, profile.config_path)
        gates = Gates(engine.template, build, engine.conditions(machine, config))
        if closed := [finding for finding in gates.problems(config) if finding.cause == "unsupported_flag"]:
            remedy = (
                f"The engine or the config has changed. Run: pinwright setup --update --name {home.quote(profile.name)}"
            )
            raise Unmet.of([finding._replace(remedy=remedy) for finding in closed])
    allowed = state.requested.get("server.allow_unauthenticated") == digest(True)
    warnings = exposures(gates, config, allowed)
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
            f"Files of the profile {profile.name} have moved, as an update of the engine's checkout does it: {old} is "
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


def prepare(name: str) -> tuple[Launch, list[Finding]]:
    """Marks this process as the profile's."""
    Profile.existing(name)
    with running.reserved(name):
        running.require_stopped(name, "")
        profile = Profile.existing(name)
        launch, warnings = launch_for(profile)
        _require_files(profile, launch)
        if taken := ports.taken(launch):
            raise Failed.of([finding._replace(remedy=for_profile(finding.remedy, name)) for finding in taken])
        running.announce(name)
    return launch, warnings


def become_engine(launch: Launch) -> NoReturn:
    """On POSIX this process turns into the engine, so signals reach it directly and no Python stays in memory."""
    env = programs.environment(launch.scrub, launch.env, launch.path)
    if sys.platform == "win32":
        processes.own_descendants()
        sys.exit(subprocess.call(launch.argv, env=env, cwd=launch.cwd))
    if launch.cwd:
        os.chdir(launch.cwd)
    os.execvpe(launch.argv[0], launch.argv, env)


def _comes_up(name: str, starter: Callable[[], None]) -> bool:
    launch = launch_for(Profile(name))[0]
    started, seen = time.monotonic(), False
    starter()
    while (waited := time.monotonic() - started) < LONGEST_LOAD:
        alive = running.process(name) is not None
        if not alive and (seen or waited > START_PATIENCE):
            return False
        seen |= alive
        with contextlib.suppress(OSError):
            socket.create_connection((reachable(launch.host), launch.port), 1).close()
            if alive:
                return True
        time.sleep(0.1)
    return False


def again(name: str, starter: Callable[[], None], outcome: Outcome, progress: Progress) -> None:
    """After --restart: starts whatever the profile now is, and goes back if the new one does not come up."""
    progress.say(f"Starting {name} again.")
    where = f"Its output is in {running.log_path(name)}, or in the journal of its unit."
    if _comes_up(name, starter):
        outcome.notes.append(Finding("restarted", "info", f"The profile {name} is running again. {where}"))
        return
    if outcome.changed:
        if stuck := running.process(name):
            processes.stop_tree(stuck.pid, running.GRACE)
        rollback.step_back(Profile(name))
        outcome.changed = False
        if _comes_up(name, starter):
            raise Failed(
                "start_failed",
                f"The new set-up passed its checks but did not start, so the old one is back and running. {where}",
            )
    raise Failed("start_failed", f"The profile {name} did not start again. {where}")
