"""Builds every command that Pinwright prints, so that it acts on what this run was about."""

import os
from typing import NamedTuple

from pinwright.errors import Finding, Hint
from pinwright.profiles.profile import profile_names
from pinwright.request.as_options import as_options
from pinwright.request.request import Request
from pinwright.serving import liveness
from pinwright.system import home, redact

TAKE_A_MACHINE = ("setup", "plan", "models")
TAKE_A_REQUEST = ("setup", "plan")


class Scope(NamedTuple):
    """What a run was about. A hint states only what is new, and gets the rest from here."""

    profile: str | None = None
    machine_file: str | None = None
    unsaved: Request | None = None  # a request that the profile does not hold, and that a remedy must repeat

    def addressed(self, finding: Finding) -> Finding:
        """Returns the finding with its hint completed."""
        return finding._replace(remedy=self.completed(finding.hint))

    def completed(self, given: Hint) -> Hint:
        """Adds this run's profile, unsaved request and machine file to a hint's command, and --restart if needed."""
        named = given.for_profile(self.profile)
        if not named.command:
            return named
        verb, *options = named.command
        if self.unsaved and verb in TAKE_A_REQUEST and named.profile == self.profile:
            options = [*_repeated(self.unsaved, options), *options]
        if self.machine_file and verb in TAKE_A_MACHINE and "--machine" not in options:
            options += ["--machine", self.machine_file]
        is_running = not self.machine_file and named.profile and liveness.process(named.profile)
        if verb == "setup" and is_running and "--restart" not in options:
            options.insert(0, "--restart")
        return Hint(named.words, (verb, *options))


def _repeated(request: Request, options: list[str]) -> list[str]:
    """Returns the options that ask for this request again, less what the hint's own `options` state."""
    if "--engine" in options or "--model" in options:  # the rest of the request was meant for another model
        return []
    groups = [["--from", layer.source] for layer in request.from_files]
    groups += [["--unset", key] for key in request.unset]
    groups += [as_options({key: _shown(key, value)}) for key, value in request.flags.items() if key != "name"]
    groups += [as_options({f"{key}+": _shown(key, value)}) for key, value in request.added.items()]
    stated = {word.partition("=")[0] for word in options}
    words = []
    for option, value in groups:
        subject = value.partition("=")[0] if option == "--set" else option
        if subject not in stated:
            words += [option, value]
    return words


def _shown(key: str, value: object) -> object:
    """Returns the value, or a placeholder if it is private."""
    is_private = redact.mask_all(redact.withheld(value, key)) != value
    return "VALUE" if is_private else value


def command_line(given: Hint, program: str = "pinwright") -> str:
    """Returns a hint's command as the user would type it."""
    command = given.command
    if "--name" in command and given.profile == "default" and _means_default(command):
        at = command.index("--name")
        command = command[:at] + command[at + 2 :]
    return f"{program} {home.quote(*command)}"


def _means_default(command: tuple[str, ...]) -> bool:
    """Whether a command that names no profile acts on the one named default, and on no other."""
    if os.environ.get("PINWRIGHT_NAME") or "--update" in command:
        return False
    return command[0] in TAKE_A_REQUEST or profile_names() == ["default"]


def one_line(given: Hint) -> str:
    """Returns a hint's words and its command as one line, for JSON and JUnit."""
    if not given.command:
        return given.words
    if not given.words:
        return command_line(given)
    separator = " " if given.words.endswith(".") else ": "
    return f"{given.words}{separator}{command_line(given)}"
