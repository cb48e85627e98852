"""What any engine's config spells out: its settings, its address and its key."""

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import items_of
from pinwright.request.settings import Values
from pinwright.tables.engine_spec import Template

KEY_FLAG = "--api-key"
REQUIRES_KEY = "requires_key"  # in a config: unless it states a key, it is started with the profile's generated one
LOOPBACKS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def spelled_out(config: Config, template: Template) -> Values:
    items, flags = items_of(config, template), flags_of(config, template)
    found = {key: flags.get(item) if item.startswith("-") else items.get(item) for item, key in template.reads.items()}
    return {key: value for key, value in found.items() if value not in (None, "")}


def address_of(config: Config, template: Template) -> tuple[str, int]:
    given = template.defaults | template.implied | spelled_out(config, template)
    port = str(given["server.port"])
    return given["server.host"], int(port) if port.isdecimal() else template.defaults["server.port"]


def hosts_of(host: str) -> list[str]:
    """The network addresses in a list of addresses and sockets."""
    return [each.strip() for each in host.split(",") if each.strip() and not each.strip().endswith(".sock")]


def reachable(host: str) -> str:
    first = next(iter(hosts_of(host)), host)
    return LOOPBACKS.get(first, first)


def url_of(host: str, port: int) -> str:
    """Where a client on this machine finds a server that listens there."""
    host = reachable(host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stated_keys(config: Config, template: Template) -> list[str]:
    """The keys that a config spells out and that the engine will accept, the one to give to clients first."""
    from_flags = [value for flag in flags_of(config, template).named(KEY_FLAG) for value in flag.values]
    if not template.several_keys:
        from_flags = from_flags[-1:]
    variable, in_config = config.get("env", {}).get(template.key_variable), config.get("api_key") or []
    # The variable outranks the config's own key, which may be a list.
    texts = [*from_flags, *([variable or in_config] if variable or isinstance(in_config, str) else in_config)]
    if template.several_keys:
        texts = [part.strip() for text in texts for part in text.split(",")]
    # Strata also takes keys with limits of their own.
    limited = config.get("api_keys") if isinstance(config.get("api_keys"), list) else None
    texts += [entry.get("key") if isinstance(entry, dict) else entry for entry in limited or ()]
    return [text for text in texts if text and isinstance(text, str) and text.strip().lower() != template.no_key]


def has_key(config: Config, template: Template) -> bool:
    return states_key(config, template) or bool(config.get(REQUIRES_KEY))


def states_key(config: Config, template: Template) -> bool:
    return bool(stated_keys(config, template) or flags_of(config, template).get(template.key_file_flag or ""))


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
