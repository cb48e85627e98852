"""From a profile's config to the guarded command that runs it, and requests to the server that it starts."""

import os
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from typing import Any

from pinwright.config.address import reachable, stated_keys
from pinwright.config.flags import Config, flags_of
from pinwright.engines.datatypes import Launch
from pinwright.engines.interface import Engine
from pinwright.machine.paths import beside
from pinwright.system import files, redact
from pinwright.tables.engine_spec import Template


def launch_of(engine: Engine, config: Config, config_path: Path = Path(), name: str | None = None) -> Launch:
    """Returns the command and address that a config stands for. With a `name`, clients see the model under it."""
    launch = engine.launch(engine.template, config, config_path)
    alias_flag = engine.template.alias_flag
    if name and alias_flag and alias_flag not in flags_of(config, engine.template) and "," not in name:
        return replace(launch, argv=[*launch.argv, alias_flag, name])
    return launch


def new_key() -> str:
    key = f"pw-{token_hex(20)}"
    redact.remember(key)
    return key


def api_key(config: Config, template: Template) -> str | None:
    """Returns a key that the engine will accept, from the config or from its key file."""
    keys = stated_keys(config, template)
    key_file = flags_of(config, template).get(template.key_file_flag)
    if key_file and os.path.isfile(beside(config, key_file)):
        lines = [line.strip() for line in files.read_text(Path(beside(config, key_file))).splitlines()]
        keys += [line for line in lines if line and not line.startswith("#")]
    redact.remember(keys)
    return next(iter(keys), None)


def server_of(launch: Launch, key: str | None) -> dict[str, Any]:
    """Describes a server as the bridge asks it."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    host = reachable(launch.host)
    return {"host": host, "port": launch.port, "tls": launch.tls, "prefix": launch.prefix, "headers": headers}


def ask(launch: Launch, key: str | None, path: str, body: Any = None, timeout: float = 600) -> tuple[int, Any]:
    """Sends one request to a running server. Returns the status, which is 0 if nothing answers, and the reply."""
    from pinwright_bridge import smoke  # with http.client and ssl, which `plan` has no use for

    try:
        return smoke.call(server_of(launch, key), {"path": path, "body": body}, timeout)
    except smoke.NO_REPLY as error:
        return 0, str(error) or "it timed out"
