"""Gets a profile ready to start, exactly as engine.json says. Starting never plans, and reads no request."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pinwright.config import document
from pinwright.engines import registry, stored_config
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Launch
from pinwright.engines.gates import Gates
from pinwright.engines.invocation import environment_of, settings_files, settings_stamps
from pinwright.errors import BadInput, Failed, Finding, Hint, Unmet, errors_in, hint
from pinwright.machine import detect
from pinwright.planning import exposure
from pinwright.profiles import keys, members, relocation
from pinwright.profiles.profile import CONFIG, Profile
from pinwright.request.request import Request
from pinwright.serving import crashes, kept_cache, liveness, logs, ports
from pinwright.serving.endpoint import api_key, launch_of, new_key, server_of
from pinwright.store import builds, models, owned
from pinwright.system import redact
from pinwright_bridge import Job


class Prepared(NamedTuple):
    launch: Launch
    key: str | None  # one that the server will accept
    findings: list[Finding]  # an error among them means that it must not be started
    caches: list[Job]  # those that the keeper saves and restores. Only a start has any


def prepare(profile: Profile, is_starting: bool = False) -> Prepared:
    """Returns the guarded command for a profile as it stands. One from an earlier release gets its key here."""
    record, config = profile.contents()
    state = record.state
    machine = detect.detect()
    for old, new in relocation.moved(state, config).items():
        message = f"Pinwright's home has moved: {old} is now {new}."
        raise Failed("home_moved", message, Hint("To follow it", profile.setup_command))
    engine = registry.get(state.engine)
    without_members = state.model_copy(update={"members": {}})
    build = engine.find_build(stored_config.intent_of(machine, Request(), without_members, config))
    require_unmoved(build, profile.name)
    engine = engine.for_build(build)
    gates = Gates.of(engine.template, build, machine, config)
    remedy = hint("The engine or the config has changed. Run", "setup", "--update")
    findings = [each._replace(remedy=remedy) for each in gates.problems(config) if each.cause == "unsupported_flag"]
    key = record.api_key or new_key()
    if not record.api_key:
        findings += exposure.guard_notice(profile.name, gates, config, config, state.keyless)
    texts = {}
    if state.member_keys and not liveness.process(profile.name):
        state, config = keys.without_member_keys(state, config, engine.template)
        texts[CONFIG] = document.dumps(config)
        findings.append(exposure.own_key_notice(profile.name))
    if texts or not record.api_key:
        profile.commit(texts, record.model_copy(update={"state": state, "api_key": key}))
    findings += exposure.refusals(gates, config, state)
    findings += [finding for finding in build.findings if finding.cause == "preset_migrated"]
    findings += members.drift(profile.name, state) + profile.unapplied_edits()
    if state.validation and state.validation.facts.get("ambient") != settings_stamps(engine.template, state.version):
        paths = " or ".join(map(str, settings_files(engine.template, state.version)))
        message = f"A file that the engine reads by itself has changed since the last validation: {paths}."
        findings.append(Finding("changed_since_validation", "warning", message, hint("", "validate")))
    config = exposure.guarded(gates, config, state.keyless, key)
    launch = launch_of(engine, config, profile.config_path, profile.name)
    caches: list[Job] = []
    if is_starting:
        config, caches = kept_cache.for_start(profile.name, config, gates, launch)
        launch = launch_of(engine, config, profile.config_path, profile.name)
    accepted_key = api_key(config, engine.template) if exposure.takes_keys(gates) else None
    return Prepared(launch, accepted_key, [finding.for_profile(profile.name) for finding in findings], caches)


def require_unmoved(build: Build, name: str) -> None:
    """Raises Failed if the engine's files have moved since the profile was set up."""
    for old, new in build.moved.items():
        message = (
            f"Files of the profile {name} have moved, as they do when an engine updates its checkout: {old} is now "
            f"{new}."
        )
        raise Failed("engine_moved", message, hint("To follow them", "setup", "--update", "--name", name))


def require_files(profile: Profile, launch: Launch) -> None:
    """Raises Failed if a file of the engine or the model is missing or damaged."""
    record, config = profile.contents()
    state = record.state
    missing = [path for path in launch.needs if not os.path.exists(path)]
    if state.install and config["exe"].startswith(state.install):
        missing += builds.damage(Path(state.install))[:3]
    if state.download and state.model_path in launch.argv:
        missing += [str(models.folder_of(state.download) / file.name) for file in models.missing(state.download)]
    if missing:
        message = f"Missing, or changed or damaged since it was installed: {', and '.join(dict.fromkeys(missing))}."
        raise Failed("not_installed", message, Hint("", _owner_of(missing[0], profile).setup_command))


def _owner_of(path: str, profile: Profile) -> Profile:
    """The member of a router that uses a file, since that member's setup is what brings it back."""
    for name in profile.contents()[0].state.members:
        with contextlib.suppress(Failed):
            if path in Profile(name).contents()[1]["args"]:
                return Profile(name)
    return profile


def require_startable(profile: Profile, prepared: Prepared) -> None:
    """Raises whatever would keep the profile from starting. Its own running server is not in the way."""
    launch = prepared.launch
    if launch.port == liveness.address(profile.name).get("port"):
        launch = replace(launch, port=0, ports=1)  # any free port shows whether the host is this machine's
    try:
        if errors := errors_in(prepared.findings):
            is_config_at_fault = errors[0].cause == "open_server" and profile.contents()[0].state.keyless
            raise BadInput.of(errors) if is_config_at_fault else Unmet.of(errors)
        require_files(profile, launch)
        if ports.taken(launch):
            raise Failed.of([finding.for_profile(profile.name) for finding in ports.taken(prepared.launch)])
    except Failed as error:
        error.findings += [each for each in prepared.findings if each.cause == "guard_added"]  # it is said once
        raise


@contextlib.contextmanager
def ready_to_start(name: str) -> Iterator[Prepared]:
    """Checks that the profile can start, and keeps every other start away until the caller has announced its own."""
    Profile.existing(name)
    with liveness.reserved(name):
        liveness.require_stopped(name, "To stop it")
        profile = Profile.existing(name)
        prepared = prepare(profile, is_starting=True)
        require_startable(profile, prepared)
        crashes.keep(name, profile.contents()[1])
        liveness.forget(name)
        logs.begin(name)
        for path, text in prepared.launch.files.items():
            prepared.findings.extend(write_for_engine(Path(path), text))
        yield prepared


def write_for_engine(path: Path, text: str) -> list[Finding]:
    """Writes a file that the engine reads. An edited one is moved aside, so the engine never runs on it."""
    if owned.write(path, text):
        return []
    owned.set_aside(path)
    owned.write(path, text)
    message = (
        f"{path} is written at each start. What was there may hold edits, and is kept beside it as {path.name}.kept-N."
    )
    return [Finding("edits_kept", "warning", message)]


def job_of(name: str, prepared: Prepared) -> Job:
    """Returns the keeper's job: the command to run, and where to log it and record its end."""
    launch = prepared.launch
    return {
        "argv": launch.argv,
        "env": environment_of(launch),
        "cwd": launch.cwd,
        "log": str(logs.path_of(name)),
        "exit_file": str(liveness.exit_file(name)),
        "secrets": redact.known(),
        "caches": prepared.caches,
        "server": server_of(launch, prepared.key) if prepared.caches else None,
        "restore_request": str(liveness.restore_request(name)),
        "save_request": str(liveness.save_request(name)),
    }
