"""Starting a profile at login, through the user's own service manager. None of it needs an administrator."""

import abc
import getpass
import json
import os
import plistlib
import sys
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import escape

import platformdirs

from pinwright.errors import Failed, Finding, Remedy, Unmet, hint
from pinwright.machine.facts import Machine
from pinwright.machine.paths import THIS_OS
from pinwright.profiles import transaction
from pinwright.serving import liveness, scripts
from pinwright.store import owned
from pinwright.system import home, programs, redact
from pinwright_bridge.processes import stop_tree


def _run(*argv: str) -> tuple[bool, str]:
    code, said = programs.run(argv, os.environ)
    return code == 0, said.strip()


def _run_or_fail(*argv: str, remedy: Remedy = "") -> None:
    done, said = _run(*argv)
    if not done:
        raise Failed("service_failed", f"{home.quote(*argv)} failed: {redact.excerpt(said, 300)}", remedy)


@dataclass(frozen=True)
class Service(abc.ABC):
    name: str  # the profile's
    label: str

    @property
    @abc.abstractmethod
    def path(self) -> Path:
        """Where its definition is stored while it is enabled."""

    @property
    @abc.abstractmethod
    def definition(self) -> bytes: ...

    @abc.abstractmethod
    def is_for_this_home(self, definition: bytes) -> bool: ...

    @abc.abstractmethod
    def register(self) -> None: ...

    @abc.abstractmethod
    def unregister(self) -> None: ...

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def _stop(self) -> bool:
        """Returns whether the manager was running it."""

    def stop(self) -> bool:
        """Stops the service and all its processes. Returns whether the manager was running it.

        launchd and the Task Scheduler end only the first process, and do not wait for it.
        """
        root = liveness.process(self.name)
        family = liveness.family(root) if root else []
        stopped = self._stop()
        left = [member.pid for member in family if member.is_running()]
        if stopped and left:
            stop_tree(left[0], liveness.GRACE, *left)
        return stopped

    def advice(self, machine: Machine) -> list[Finding]:
        """Warns of system settings that would stop the service."""
        return []

    @property
    def command(self) -> list[str]:
        return [*home.own_command(), "start", self.name]

    @property
    def enabled(self) -> bool:
        return os.path.lexists(self.path)

    def enable(self) -> bool:
        """Writes the definition and registers it. Returns whether the definition changed."""
        was = transaction.content_of(self.path)
        if was != self.definition:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._keep_edits()
            self.path.unlink(missing_ok=True)  # it may be a link to the profile's own unit
            self.path.write_bytes(self.definition)
        try:
            self.register()
        except Failed:
            if was is None:
                self.path.unlink()
            raise
        return was != self.definition

    def disable(self) -> bool:
        """Stops the service and removes it. Returns whether it was enabled."""
        if not self.enabled:
            return False
        liveness.save_slots(self.name)
        self.stop()
        self.unregister()
        self._delete_definition()
        return True

    def _delete_definition(self) -> None:
        self._keep_edits()
        self.path.unlink(missing_ok=True)

    def _keep_edits(self) -> None:
        """Sets aside a definition that is not what we would write, under a name that no manager reads."""
        if not self.path.is_symlink() and transaction.content_of(self.path) != self.definition:
            owned.set_aside(self.path)

    def kept_copies(self) -> list[Finding]:
        """Names the definitions that were set aside."""
        return [
            Finding("file_kept", "info", f"A service definition that differed from Pinwright's is kept as {path}.")
            for path in owned.set_aside_from(self.path)
        ]


class Systemd(Service):
    NO_MANAGER = hint(
        "It needs systemd's user manager, which containers and su lack. Under WSL, put systemd=true under [boot] in "
        "/etc/wsl.conf and run wsl --shutdown. Without one",
        "start",
        "--detach",
    )

    @property
    def path(self) -> Path:
        return platformdirs.user_config_path("systemd") / "user" / f"{self.label}.service"

    @property
    def definition(self) -> bytes:
        return scripts.unit_file(self.command, str(home.root())).encode()

    def is_for_this_home(self, definition: bytes) -> bool:
        return scripts.unit_quoted(f"PINWRIGHT_HOME={home.root()}").encode() in definition

    def register(self) -> None:
        _run_or_fail("systemctl", "--user", "daemon-reload", remedy=self.NO_MANAGER)
        _run_or_fail("systemctl", "--user", "enable", self.path.name)

    def unregister(self) -> None:
        _run("systemctl", "--user", "disable", self.path.name)
        self._delete_definition()
        _run("systemctl", "--user", "daemon-reload")

    def start(self) -> None:
        _run_or_fail("systemctl", "--user", "restart", self.path.name)

    def _stop(self) -> bool:
        active, said = _run("systemctl", "--user", "is-active", self.path.name)
        if active or said == "activating":
            _run_or_fail("systemctl", "--user", "stop", self.path.name)
        return active

    def advice(self, machine: Machine) -> list[Finding]:
        found = []
        if "Linger=yes" not in _run("loginctl", "show-user", getpass.getuser(), "--property=Linger")[1]:
            remedy = "To keep it running, and to start it at boot: loginctl enable-linger"
            found.append(Finding("no_linger", "info", "The service stops at your last logout.", remedy))
        if machine.wsl:
            remedy = (
                "In %UserProfile%\\.wslconfig, under [general], set instanceIdleTimeout=-1. Then run wsl --shutdown."
            )
            message = "WSL stops about 15 s after its last terminal closes, and services do not keep it alive."
            found.append(Finding("wsl_stops_when_idle", "warning", message, remedy))
        return found


class Launchd(Service):
    @property
    def path(self) -> Path:
        return Path.home() / "Library/LaunchAgents" / f"{self.label}.plist"

    @property
    def definition(self) -> bytes:
        return plistlib.dumps({
            "Label": self.label, "ProgramArguments": self.command, "RunAtLoad": True, "ProcessType": "Interactive",
            "EnvironmentVariables": {"PINWRIGHT_HOME": str(home.root())}, "KeepAlive": {"SuccessfulExit": False},
            "StandardErrorPath": str(home.root() / "logs" / f"{self.name}.launchd.log"),
        })  # fmt: skip

    @property
    def _domain(self) -> str:
        return f"gui/{Path.home().stat().st_uid}"

    def is_for_this_home(self, definition: bytes) -> bool:
        return f"<string>{escape(str(home.root()))}</string>".encode() in definition

    def register(self) -> None:
        for path in (home.root(), Path(self.command[0]), Path(__file__)):
            for folder in (Path.home() / name for name in ("Documents", "Desktop", "Downloads")):
                if path.resolve().is_relative_to(folder.resolve()):
                    message = f"macOS does not let a service read {folder}, and this one would need {path}."
                    raise Unmet("protected_folder", message, "Move Pinwright and its home out of that folder.")
        (home.root() / "logs").mkdir(exist_ok=True)
        _run_or_fail("launchctl", "enable", f"{self._domain}/{self.label}", remedy="It needs a login on the desktop.")

    def unregister(self) -> None:
        """Stopping has unloaded it, and launchd knows it by its file alone."""

    def start(self) -> None:
        self.stop()
        _run_or_fail("launchctl", "bootstrap", self._domain, str(self.path))

    def _stop(self) -> bool:
        return self.enabled and _run("launchctl", "bootout", f"{self._domain}/{self.label}")[0]


class TaskScheduler(Service):
    @property
    def path(self) -> Path:
        return home.root() / "services" / f"{self.label}.xml"

    @property
    def definition(self) -> bytes:
        user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))
        sections = {
            "Triggers/LogonTrigger": {"UserId": user},
            "Principals/Principal": {"UserId": user, "LogonType": "InteractiveToken", "RunLevel": "LeastPrivilege"},
            "Settings": {
                "DisallowStartIfOnBatteries": "false", "StopIfGoingOnBatteries": "false", "ExecutionTimeLimit": "PT0S",
                "Priority": "4",
            },
            "Actions/Exec": {
                "Command": str(Path(sys.executable).with_name("pythonw.exe")),
                "Arguments": f"-m pinwright.at_login {self._encoded}",
            },
        }  # fmt: skip
        task = Element("Task", version="1.2", xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task")
        for place, values in sections.items():
            parent = reduce(SubElement, place.split("/"), task)
            for tag, text in values.items():
                SubElement(parent, tag).text = text
        data: bytes = tostring(task, "utf-16")
        return data

    def is_for_this_home(self, definition: bytes) -> bool:
        """Asks the scheduler, since another home may have registered the same name after we wrote our copy."""
        return self._encoded in _run("schtasks", "/Query", "/TN", self.label, "/XML")[1].replace("\0", "")

    @property
    def _encoded(self) -> str:
        """The home and the profile in hex, since a task can set no variable, and expands any % in its arguments."""
        return json.dumps([str(home.root()), self.name]).encode().hex()

    def register(self) -> None:
        _run_or_fail("schtasks", "/Create", "/TN", self.label, "/XML", str(self.path), "/F")

    def unregister(self) -> None:
        _run("schtasks", "/Delete", "/TN", self.label, "/F")

    def start(self) -> None:
        _run_or_fail("schtasks", "/Run", "/TN", self.label)

    def _stop(self) -> bool:
        return self.enabled and bool(liveness.process(self.name)) and _run("schtasks", "/End", "/TN", self.label)[0]


def of(name: str) -> Service:
    """Returns the profile's service under this system's manager, whether or not it is enabled."""
    managers: dict[str, type[Service]] = {"windows": TaskScheduler, "macos": Launchd, "linux": Systemd}
    # Formats 1 and 2 left the home out of the name, so such a service is this home's only if its definition says so.
    earlier = managers[THIS_OS](name, scripts.label_of(name, None))
    definition = transaction.content_of(earlier.path)
    if definition and earlier.is_for_this_home(definition):
        return earlier
    return managers[THIS_OS](name, scripts.label_of(name, home.root()))
