"""Engine configs: `exe`, `args`, `env` and any further keys, for every engine."""

from pinwright.config.flags import Config
from pinwright.errors import BadInput
from pinwright.system import disk, files, redact, schemas
from pinwright.system.schemas import SCHEMA


def parse(text: str, source: object) -> Config:
    """Parses an engine config, checks its shape and notes its secrets. Numbers in its flags become text."""
    config = files.parse_json(text, source)
    schemas.check_schema(config, source)
    config.pop("schema", None)
    redact.remember_named(config)

    def refuse(key: str, shape: str) -> BadInput:
        at = text.find(f'"{key}"')
        line = f" (line {text.count(chr(10), 0, at) + 1})" if at >= 0 else ""
        return BadInput("broken_file", f'{source}: "{key}" must be {shape}{line}.')

    if not isinstance(config.get("exe"), str) or not config["exe"].strip():
        raise refuse("exe", "the engine's path")
    if not _all_words(config.get("args")):
        raise refuse("args", f"a list of flags and their values, within the limit of {files.MOST_ARGS}")
    env = config.get("env") or {}
    if not isinstance(env, dict) or not _all_words(list(env.values())):
        raise refuse("env", "an object of variables and their values")
    for key in ("user_args", "args_written"):
        if not _all_words(config.get(key) or []):
            raise refuse(key, f"a list of flags and their values, within the limit of {files.MOST_ARGS}")
        if config.get(key):
            config[key] = [str(word) for word in config[key]]
    for key in ("cwd", "host", "log"):
        if not isinstance(config.get(key) or "", str):
            raise refuse(key, "text")
    keys = config.get("api_key") or ""
    if not all(isinstance(key, str) for key in (keys if isinstance(keys, list) else [keys])):
        raise refuse("api_key", "text, or a list of texts")
    config["args"] = [str(word) for word in config["args"]]
    if "env" in config:
        config["env"] = {name: str(value) for name, value in env.items()}
    return config


def _all_words(words: object) -> bool:
    return (
        isinstance(words, list)
        and len(words) <= files.MOST_ARGS
        and all(type(word) in (str, int, float) for word in words)
    )


def dumps(config: Config) -> str:
    """Returns a config as the text of its file, with the schema number."""
    return disk.dump_json({**config, "schema": SCHEMA})
