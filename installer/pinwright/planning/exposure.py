"""Who else can reach a server: other machines, and web pages that are open in the user's browser.

A build that can refuse foreign origins and host names is told to. Every other one gets a generated API key."""

import ipaddress

from pinwright.config.address import REQUIRES_KEY, address_of, has_key, states_key
from pinwright.config.flags import Config, flags_of
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.profiles.record import State
from pinwright.request.settings import Settings
from pinwright.system.text_tools import digest

SAME_ORIGIN = "localhost"  # llama-server's word for "only its own chat page"
ANY_ORIGIN = "*"


def is_keyless(settings: Settings) -> bool:
    """Tells whether the request lets the server answer without an API key."""
    return bool(settings["server.allow_unauthenticated"]) or ANY_ORIGIN in (settings["server.allowed_origins"] or ())


def checks_origins(gates: Gates, config: Config) -> bool:
    """Tells whether the server, run with this config, refuses web pages of other origins."""
    origins = flags_of(config, gates.template).get(gates.template.origins_flag, ANY_ORIGIN)
    return _can_check_origins(gates) and origins != ANY_ORIGIN


def _can_check_origins(gates: Gates) -> bool:
    return "origin-check" in gates.template.features and gates.has("origin-check")


def takes_keys(gates: Gates) -> bool:
    """Tells whether the build checks an API key. A version from before API keys ignores one."""
    return "api-key" not in gates.template.features or not gates.build.version or gates.has("api-key")


def origin_flags(gates: Gates, config: Config, allowed: list[str] | None = None) -> list[str]:
    """Returns the flags that a config needs so that only the `allowed` web origins may call it."""
    flag = gates.template.origins_flag
    if flag and allowed:
        return [flag, ANY_ORIGIN if ANY_ORIGIN in allowed else ",".join(allowed)]
    is_guarded = has_key(config, gates.template) or (flag or "") in flags_of(config, gates.template)
    return [flag, SAME_ORIGIN] if flag and _can_check_origins(gates) and not is_guarded else []


def guarded(gates: Gates, config: Config, keyless: bool, key: str) -> Config:
    """Returns a config as it is run: with an origin check, and with `key` where that is not enough.

    The guard is added here, so that no edit, adoption or rollback can leave it out.
    """
    config = config | {"args": [*config["args"], *origin_flags(gates, config)]}
    # Off loopback the engine does not check host names, and other machines are not web pages.
    is_enough = checks_origins(gates, config) and is_loopback(address_of(config, gates.template)[0])
    needs_key = config.get(REQUIRES_KEY) or not (is_enough or keyless)
    if not needs_key or states_key(config, gates.template):
        return config
    return config | {"env": config.get("env", {}) | {gates.template.key_variable: key}}


def unguardable(gates: Gates) -> Finding:
    """Makes the error for a build that cannot check an API key."""
    message = f"Any web page could use this server, because {gates.why('api-key')}."
    words, command = gates.remedy("api-key")
    remedy = Hint(f"To accept that, add --set server.allow_unauthenticated=true. {words}", command)
    return Finding("open_server", "error", message, remedy)


def is_loopback(hosts: str) -> bool:
    """Tells whether only this machine can reach every host in a comma-separated list."""

    def is_private(host: str) -> bool:
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host.lower() == "localhost" or host.endswith(".sock")

    return all(is_private(host.strip()) for host in hosts.split(","))


def _open_to_network(host: str) -> Finding:
    message = f"The server listens on {host} with no API key, so anyone who can reach this machine can use it."
    remedy = "Set server.api_key, or say that you mean it with --set server.allow_unauthenticated=true."
    return Finding("open_server", "error", message, remedy)


def refusals(gates: Gates, config: Config, state: State) -> list[Finding]:
    """Returns the reasons why a config may not be started. To allow every web origin is not to allow every machine."""
    host = address_of(config, gates.template)[0]
    is_keyed = takes_keys(gates) and has_key(config, gates.template)
    is_meant = state.requested.get("server.allow_unauthenticated") == digest(True)
    if state.keyless and not (is_loopback(host) or is_keyed or is_meant):
        return [_open_to_network(host)]
    return [] if takes_keys(gates) or state.keyless else [unguardable(gates)]


def findings(plan: Plan) -> list[Finding]:
    """Warns of the ways in which a planned server is open to others.

    One that other machines can reach gets a generated key. This raises if it can have none, or has lost its own.
    """
    intent = plan.intent
    settings = plan.settings
    template = plan.template
    gates = plan.gates
    host = address_of(plan.config, template)[0]
    is_keyed = takes_keys(gates) and has_key(plan.config, template)
    had_key = has_key(intent.on_disk, template) and not intent.mode.keeps_config
    asks_for_host = settings.asked("server.host") or "--host" in (settings["extra.args"] or ())
    is_new = not intent.on_disk or intent.changed & {"server.host", "server.allow_unauthenticated", "extra.args"}
    is_open = not (is_loopback(host) or is_keyed or settings["server.allow_unauthenticated"])
    lost_key = had_key and states_key(intent.on_disk, template)
    cannot_get_key = asks_for_host and is_new and (settings["server.api_key"] or not takes_keys(gates))
    if is_open and (lost_key or cannot_get_key or (plan.state.keyless and intent.mode.replans)):
        raise BadInput.of([_open_to_network(host)])
    found = [] if takes_keys(gates) or plan.state.keyless else [unguardable(gates).as_warning()]
    if is_open and plan.state.keyless:
        found.append(_open_to_network(host).as_warning())
    elif is_open and not (found or asks_for_host):
        message = f"The config listens on {host} and has no API key. Pinwright starts it with a generated one."
        found.append(Finding("open_server", "warning", message))
    if had_key and not has_key(plan.config, template) and (lost_key or not intent.members):
        message = "The API key is gone from the config. One that came from a PINWRIGHT_ variable is never saved."
        found.append(Finding("api_key_removed", "warning", message))
    if not template.several_keys and "," in (settings["server.api_key"] or ""):
        message = f"{template.name} takes one API key, so clients must send all of server.api_key, commas included."
        found.append(Finding("one_api_key", "warning", message))
    if settings["server.allowed_origins"] and not (is_keyed or plan.state.keyless or _can_check_origins(gates)):
        message = f"{plan.build} cannot refuse other origins, so the pages that you allow must send the API key too."
        found.append(Finding("origins_need_key", "info", message))
    return found


def guard_notice(name: str, gates: Gates, before: Config, config: Config, keyless: bool) -> list[Finding]:
    """Warns that a profile which ran unguarded until now gets a guard, since its clients may need to change."""
    template = gates.template
    as_run = guarded(gates, config, keyless, "a key")
    if has_key(before, template) or has_key(config, template) or not takes_keys(gates):
        return []
    if has_key(as_run, template):
        message = f"From its next start {name} needs an API key, because any web page could use it until now."
        remedy = hint("Your clients must send the key that this prints", "status", name, "--key")
    elif checks_origins(gates, as_run) and not checks_origins(gates, before):
        message = f"From its next start {name} refuses foreign web pages, any of which could use it until now."
        remedy = hint("To let a page or a reverse proxy in, name its origin in server.allowed_origins.")
    else:
        return []
    return [Finding("guard_added", "warning", message, remedy)]


def own_key_notice(name: str) -> Finding:
    """Warns that a router no longer accepts its members' keys."""
    message = f"From its next start the router {name} has an API key of its own, and no member's key opens it."
    remedy = hint("Its clients must send the key that this prints", "status", name, "--key")
    return Finding("guard_added", "warning", message, remedy)
