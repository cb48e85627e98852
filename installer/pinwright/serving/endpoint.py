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
    """With a `name`, clients see the model under it."""
    launch, alias_flag = engine.launch(engine.template, config, config_path), engine.template.alias_flag
    if name and alias_flag and alias_flag not in flags_of(config, engine.template) and "," not in name:
        return replace(launch, argv=[*launch.argv, alias_flag, name])
    return launch


def new_key() -> str:
    redact.remember(key := f"pw-{token_hex(20)}")
    return key


def api_key(config: Config, template: Template) -> str | None:
    """A key that the engine will accept."""
    keys, listed = stated_keys(config, template), flags_of(config, template).get(template.key_file_flag or "")
    if listed and os.path.isfile(beside(config, listed)):
        lines = [line.strip() for line in files.read_text(Path(beside(config, listed))).splitlines()]
        keys += [line for line in lines if line and not line.startswith("#")]
    redact.remember(keys)
    return next(iter(keys), None)


def server_of(launch: Launch, key: str | None) -> dict[str, Any]:
    """Describes a server as the bridge asks it."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    host = reachable(launch.host)
    return {"host": host, "port": launch.port, "tls": launch.tls, "prefix": launch.prefix, "headers": headers}


def ask(launch: Launch, key: str | None, path: str, body: Any = None, timeout: float = 600) -> tuple[int, Any]:
    """One request to a profile that runs. The status is 0 where nothing answers."""
    from pinwright_bridge import smoke  # with http.client and ssl, which `plan` has no use for

    try:
        return smoke.call(server_of(launch, key), {"path": path, "body": body}, timeout)
    except smoke.NO_REPLY as error:
        return 0, str(error) or "it timed out"
