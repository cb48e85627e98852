"""What any engine's config spells out: its settings, its address and its key."""

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import items_of
from pinwright.request.settings import Values
from pinwright.tables.engine_spec import Template

KEY_FLAG = "--api-key"
REQUIRES_KEY = "requires_key"  # in a config: unless it states a key, it is started with the profile's generated one
LOOPBACKS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def spelled_out(config: Config, template: Template) -> Values:
    """Returns the settings whose values a config states, in its flags or its keys."""
    items = items_of(config, template)
    flags = flags_of(config, template)
    found = {key: flags.get(item) if item.startswith("-") else items.get(item) for item, key in template.reads.items()}
    return {key: value for key, value in found.items() if value not in (None, "")}


def address_of(config: Config, template: Template) -> tuple[str, int]:
    """Returns the host and port on which a config makes the engine listen."""
    given = template.defaults | template.implied | spelled_out(config, template)
    port = str(given["server.port"])
    if not port.isdecimal():
        port = template.defaults["server.port"]
    return given["server.host"], int(port)


def hosts_of(host: str) -> list[str]:
    """Returns the network addresses in a comma-separated list of addresses and sockets."""
    return [each for each in map(str.strip, host.split(",")) if each and not each.endswith(".sock")]


def reachable(host: str) -> str:
    """Returns the address at which this machine reaches a server that listens on `host`."""
    first = next(iter(hosts_of(host)), host)
    return LOOPBACKS.get(first, first)


def url_of(host: str, port: int) -> str:
    """Returns the URL at which this machine reaches a server that listens on this host and port."""
    host = reachable(host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stated_keys(config: Config, template: Template) -> list[str]:
    """Returns the API keys that a config states and the engine will accept, the one to give to clients first."""
    texts = [value for flag in flags_of(config, template).named(KEY_FLAG) for value in flag.values]
    if not template.several_keys:
        texts = texts[-1:]
    # The variable outranks the config's own key, which may be a list.
    own = config.get("env", {}).get(template.key_variable) or config.get("api_key") or []
    texts += [own] if isinstance(own, str) else own
    if template.several_keys:
        texts = [part.strip() for text in texts for part in text.split(",")]
    # Strata also takes keys with limits of their own.
    limited = config.get("api_keys")
    if isinstance(limited, list):
        texts += [entry.get("key", "") if isinstance(entry, dict) else entry for entry in limited]
    return [text for text in texts if text and isinstance(text, str) and text.strip().lower() != template.no_key]


def has_key(config: Config, template: Template) -> bool:
    """Whether the server will require an API key, be it the config's own or the profile's generated one."""
    return states_key(config, template) or bool(config.get(REQUIRES_KEY))


def states_key(config: Config, template: Template) -> bool:
    """Whether a config has an API key of its own, or names a file of keys."""
    return bool(stated_keys(config, template) or flags_of(config, template).get(template.key_file_flag))


def with_secrets_in_env(config: Config, template: Template) -> Config:
    """Moves keys and tokens from the command line, which every user of the machine can read, into variables."""
    flags = Flags.parse(config["args"], template)
    env = dict(config.get("env", {}))
    moved = {name: variable for name, variable in template.secret_variables.items() if flags.get(name)}
    env |= {variable: flags.get(name) for name, variable in moved.items()}
    keys = [value for flag in flags.named(KEY_FLAG) for value in flag.values if value]
    if keys and KEY_FLAG in template.forms:
        in_variable = [env[template.key_variable]] if env.get(template.key_variable) else []
        keys = list(dict.fromkeys([*keys, *in_variable])) if template.several_keys else keys[-1:]
        splits_at_commas = not template.version or template.reaches(template.version, template.several_keys_since)
        if len(keys) == 1 or splits_at_commas:
            env[template.key_variable] = ",".join(keys)
            moved[KEY_FLAG] = template.key_variable
    return config | {"args": flags.without(moved).words, "env": env}
