"""The command that runs a config, and the address at which it then answers."""

import os
from pathlib import Path

from pinwright.config.address import address_of, with_secrets_in_env
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines.datatypes import Launch
from pinwright.machine.paths import beside
from pinwright.store import gguf
from pinwright.system import programs
from pinwright.system.disk import stamp
from pinwright.tables.engine_spec import Template


def environment_of(launch: Launch) -> dict[str, str]:
    """Returns the whole environment that the engine's process gets."""
    return programs.environment(launch.scrub, launch.env, launch.downloads)


def plain_launch(template: Template, config: Config) -> Launch:
    """Returns the launch of an engine that runs as its `exe` followed by its `args`."""
    config = with_secrets_in_env(config, template)
    flags = flags_of(config, template)
    host, port = address_of(config, template)
    argv = [os.path.expanduser(word) for word in (config["exe"], *template.subcommand(config["exe"]), *config["args"])]
    return Launch(
        argv=argv,
        cwd=config.get("cwd") or None,
        env=config.get("env", {}),
        scrub=template.scrub_env,
        downloads=False,
        needs=[beside(config, argv[0]), *named_files(config, flags)],
        host=host,
        port=port,
        ports=template.ports,
        prefix=flags.get(template.prefix_flag),
        tls=(template.tls_flag or "-") in flags,
    )


def named_files(config: Config, flags: Flags) -> list[str]:
    """Lists the files that these flags name, with every part of a split model."""
    paths = [beside(config, flags.get(flag)) for flag in flags.template.file_flags if flags.get(flag)]
    names = [(path, Path(path).name) for path in paths]
    return [path.removesuffix(name) + shard for path, name in names for shard in gguf.shard_names(name)]


def settings_files(template: Template, version: str | None) -> list[Path]:
    """Lists the files in which the engine looks for settings of its own.

    No flag turns that off, so plans must allow for them.
    """
    if not template.settings_file or (version and not template.reaches(version, template.settings_file_since)):
        return []
    if os.name == "nt":
        folders = [os.environ.get("PROGRAMDATA"), os.environ.get("APPDATA")]
    else:
        folders = ["/etc", os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
    return [Path(folder, template.settings_file) for folder in folders if folder]


def settings_stamps(template: Template, version: str | None) -> list[list[int]] | None:
    """Returns a stamp of each settings file that exists, by which a later change is noticed."""
    return list(filter(None, map(stamp, settings_files(template, version)))) or None
