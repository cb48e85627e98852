"""From a config to the command that runs it."""

import os
from pathlib import Path
from typing import Any

from pinwright import files, secrets
from pinwright.config.address import address_of, reachable, stated_key, url_of
from pinwright.config.flags import Config, flags_of
from pinwright.engines.interface import Engine
from pinwright.files import stamp
from pinwright.machine.paths import beside
from pinwright.profiles.record import Launch
from pinwright.templates import Template
from pinwright.texts import digest


def launch_of(engine: Engine, config: Config, config_path: Path = Path(), name: str | None = None) -> Launch:
    template, flags = engine.template, flags_of(config, engine.template)
    if engine.command:
        argv, folder = engine.command(config, config_path)
    else:
        words = (config["exe"], *template.subcommand(config["exe"]), *config["args"])
        argv, folder = [os.path.expanduser(word) for word in words], config.get("cwd", "")
    if name and template.alias_flag and template.alias_flag not in flags and "," not in name:
        argv = [*argv, template.alias_flag, name]
    more, made = engine.launch_files(config, config_path.parent)
    host, port = address_of(config, template)
    named = [flags.get(flag) for flag in template.file_flags if not flags.get(flag, "0").isdecimal()]
    return Launch(
        argv=[*argv, *more],
        files=made,
        prefix=flags.get(template.prefix_flag or "-"),
        tls=(template.tls_flag or "-") in flags,
        env=config.get("env", {}),
        scrub=list(template.scrub_env),
        path=[os.path.dirname(config["exe"])] if template.tools_beside_program else [],
        cwd=folder or None,
        host=host,
        port=port,
        ports=template.ports,
        needs=[beside(config, path) for path in (argv[0], *named)],
        made_from=origin_of(config),
    )


def origin_of(config: Config) -> str:
    return digest([config, stamp(Path(beside(config, config["exe"])))])


def api_key(config: Config, template: Template) -> str | None:
    """A key that the engine will accept."""
    listed = flags_of(config, template).get(template.key_file_flag or "")
    if not listed or not os.path.isfile(beside(config, listed)):
        return stated_key(config, template)
    lines = [line.strip() for line in files.read_text(Path(beside(config, listed))).splitlines()]
    keys = [line for line in lines if line and not line.startswith("#")]
    for key in keys:
        secrets.remember(key)
    return next(iter(keys), None)


def url_for(launch: Launch) -> str:
    url = url_of(launch.host, launch.port) + launch.prefix
    return url.replace("http", "https", 1) if launch.tls else url


def ask(launch: Launch, key: str | None, path: str, body: Any = None, timeout: float = 600) -> tuple[int, Any]:
    """One request to a profile that runs. The status is 0 where nothing answers."""
    from pinwright_bridge import smoke  # with http.client and ssl, which `plan` has no use for

    server = {"host": reachable(launch.host), "port": launch.port, "tls": launch.tls, "prefix": launch.prefix}
    try:
        return smoke.call(
            server | {"headers": {"Authorization": f"Bearer {key}"} if key else {}},
            {"path": path, "body": body},
            timeout,
        )
    except smoke.NO_REPLY as error:
        return 0, str(error) or "it timed out"
