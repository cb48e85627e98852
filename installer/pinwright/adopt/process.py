"""Takes the command, the variables and the folder of a server that is running. It only ever reads the process."""

import os
import re
import shutil
import sys
from pathlib import Path

import psutil

from pinwright.adopt.command import Command, Found, is_bare, program_of
from pinwright.adopt.wrappers import config_of, engine_of
from pinwright.config import document
from pinwright.config.flags import Flags
from pinwright.errors import BadInput
from pinwright.system import files
from pinwright.tables import shipped
from pinwright.tables.engine_spec import Template

# What the GPU runtimes, the maths libraries, the loader and the hub's cache read. An engine adds its own prefix.
READ_BY_ENGINES = re.compile(
    r"(GGML|MTMD|CUDA|NCCL|HIP|HSA|ROCR|ROCM|ROCBLAS|VK|RADV|ONEAPI|SYCL|ZES?|G?OMP|KMP|MKL|OPENBLAS|(PY)?TORCH|TRITON"
    r"|FLASHINFER|DYLD)_|(LD_LIBRARY_PATH|LD_PRELOAD|HF_HOME|HF_HUB_CACHE|HF_HUB_OFFLINE|HF_ENDPOINT|MODEL_ENDPOINT)$"
)
CREDENTIAL = re.compile(r"_(KEY|TOKEN|SECRET|PASS|PASSWD|PASSWORD|AUTH|PAT|CREDENTIALS?)(?!_FILE$)(_|$)")
STRATA_OPTIONS = {"--host": "host", "--port": "port", "--api-key": "api_key"}
FIND_IT = "Give the process id of llama-server, of ft serve or of Strata's server.py."


def server_of(pid: int) -> psutil.Process:
    """Finds the server that a process is, is a worker of, or has started as a wrapper."""
    try:
        process = psutil.Process(pid)
        for candidate in (process.parent(), process):
            if candidate and _is_server(candidate):
                return candidate
        servers = [child for child in process.children(recursive=True) if _is_server(child)]
        servers = [server for server in servers if server.parent() not in servers]
        if len(servers) == 1:
            return servers[0]
        if servers:
            listed = ", ".join(str(server.pid) for server in servers)
            raise BadInput("no_command", f"Process {pid} has started several servers: {listed}.", "Give one of those.")
        process.cmdline()  # fails if it has ended or is hidden from us, and then that is the better message
        # Its arguments are not shown, since they may hold another program's secrets.
        raise BadInput("no_command", f"Process {pid} is {process.name()}, which is no engine's server.", FIND_IT)
    except (psutil.Error, OverflowError) as error:
        raise _unreadable(pid, error) from None


def read(server: psutil.Process) -> Found:
    """Returns the config that would start this server again, without variables that look like credentials."""
    try:
        words = _words_of(server)
        environ = server.environ()
        cwd = server.cwd()
        if sys.platform == "linux" and not os.path.samefile(f"/proc/{server.pid}/root", "/"):
            message = f"Process {server.pid} runs in a container, so its paths are not this machine's."
            raise BadInput("no_command", message, "Adopt the compose file or the docker run command that starts it.")
        if is_bare(words[0]):
            words[0] = shutil.which(words[0], path=environ.get("PATH")) or server.exe()
        words[0] = os.path.normpath(os.path.join(cwd, words[0]))
        notes = _scheduling_notes(server)
    except (psutil.Error, OSError) as error:
        raise _unreadable(server.pid, error) from None
    engine = engine_of(words)
    template = engine or shipped.load("strata")
    env, withheld = _variables(environ, template)
    if withheld:
        notes.append(f"These variables look like credentials, and were not taken over: {', '.join(withheld)}.")
    if re.search("[\udc80-\udcff]", "".join([*words, *env.values(), cwd])):
        raise BadInput("no_command", f"Process {server.pid} has a path or a value that is not UTF-8 text.")
    command = Command(words, env, cwd, notes=tuple(notes))
    return config_of(command, template) if engine else _strata_config(command, template)


def _unreadable(pid: int, error: Exception) -> BadInput:
    if isinstance(error, psutil.AccessDenied | PermissionError):
        message = f"Process {pid} belongs to another user, so its variables and its folder cannot be read."
        return BadInput("no_command", message, "Run this as that user, or adopt the file that starts it.")
    return BadInput("no_command", f"No process with the id {pid} is running.", FIND_IT)


def _words_of(process: psutil.Process) -> list[str]:
    """Returns the command line, without the Python that runs it."""
    words = process.cmdline() or [""]
    if not re.fullmatch(r"python[\d.]*w?", program_of(words[0])):
        return words
    python, *words = words
    while words and re.fullmatch(r"-[^mc].*", words[0]):
        words = words[2:] if words[0] in ("-X", "-W") else words[1:]
    if words[:2] not in (["-m", "freetoken"], ["-m", "freetoken.cli"]):
        # Python looks for a script in its folder, and never on PATH.
        return [os.path.join(".", words[0]), *words[1:]] if words else [""]
    ft = os.path.join(os.path.dirname(python), "ft")
    return [ft, "serve", *words[2:]] if words[1] == "freetoken" else [ft, *words[2:]]


def _is_server(process: psutil.Process) -> bool:
    try:
        words = _words_of(process)
    except psutil.Error:
        return False
    is_strata = program_of(words[0]) == "server.py" and re.search(r" --engine[ =]strata\b", " ".join(words))
    return bool(is_strata or engine_of(words))


def _variables(environ: dict[str, str], template: Template) -> tuple[dict[str, str], list[str]]:
    """Returns the variables that matter to the engine, and the names of any among them that are left as secret."""
    own_prefix = template.key_variable.removesuffix("API_KEY")
    names = [name for name in environ if name.startswith(own_prefix) or READ_BY_ENGINES.match(name)]
    withheld = [name for name in names if CREDENTIAL.search(name) and name != template.key_variable]
    return {name: environ[name] for name in names if name not in withheld}, withheld


def _scheduling_notes(server: psutil.Process) -> list[str]:
    """Names what a wrapper such as taskset or nice has set, since the wrapper itself is gone."""
    settings = ["nice", "cpu_affinity"] if sys.platform != "darwin" else ["nice"]
    if server.as_dict(settings) == psutil.Process().as_dict(settings):
        return []
    return ["Its priority or its choice of CPUs was not taken over. Put the same wrapper before: pinwright start"]


def _strata_config(command: Command, template: Template) -> Found:
    """Reads the config that Strata's server was given, and lays the server's own options over it."""
    options = Flags.parse(command.words[1:], template)
    if "--config" not in options:
        raise BadInput("no_command", "This Strata server was started without --config.", "Adopt its JSON config.")
    path = Path(command.cwd, options.get("--config"))
    config = document.parse(files.read_text(path), path)
    config.setdefault("cwd", command.cwd)
    config["env"] = command.env | config.get("env", {})
    notes = list(command.notes)
    for option in options.without(("--engine", "--config")):
        value = options.get(option.name)
        if option.name in STRATA_OPTIONS:
            config[STRATA_OPTIONS[option.name]] = int(value) if option.name == "--port" else value
        else:
            notes.append(f"The server's option {option.name} was not taken over.")
    return Found(template, config, notes=tuple(notes))
