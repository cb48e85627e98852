"""From a config to the command that runs it."""

import os
from pathlib import Path

from pinwright import files, secrets
from pinwright.config.address import address_of, stated_key
from pinwright.config.flags import Config, flags_of
from pinwright.engines.interface import Engine
from pinwright.files import stamp
from pinwright.machine.paths import beside
from pinwright.profiles.record import Launch
from pinwright.templates import Template
from pinwright.texts import digest


def launch_of(engine: Engine, config: Config, config_path: Path = Path()) -> Launch:
    template, flags = engine.template, flags_of(config, engine.template)
    if engine.command:
        argv, folder = engine.command(config, config_path)
    else:
        words = (config["exe"], *template.subcommand(config["exe"]), *config["args"])
        argv, folder = [os.path.expanduser(word) for word in words], config.get("cwd", "")
    host, port = address_of(config, template)
    named = [flags.get(flag) for flag in template.file_flags if not flags.get(flag, "0").isdecimal()]
    return Launch(
        argv=argv,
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
