"""Who else can reach a server."""

import ipaddress

from pinwright.config.address import address_of, has_key
from pinwright.config.flags import Config
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding


def exposures(gates: Gates, config: Config, allowed: bool) -> list[Finding]:
    template, found = gates.template, []
    host, port = address_of(config, template)
    # A version from before keys ignores one.
    heeded = "api-key" not in template.features or not gates.build.version or gates.has("api-key")
    if not (all(map(_is_private, host.split(","))) or allowed or (heeded and has_key(config, template))):
        message = f"The server listens on {host} with no API key, so anyone who can reach this machine can use it."
        remedy = "Set server.api_key, or say that you mean it with --set server.allow_unauthenticated=true."
        found.append(Finding("open_server", "warning", message, remedy))
    for extra in range(port + 1, port + template.ports):
        message = f"{template.name} also listens on port {extra} on every network interface, with no key."
        found.append(Finding("extra_open_port", "warning", message, f"Block port {extra} in your firewall."))
    return found


def _is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip()).is_loopback
    except ValueError:
        return host.strip().lower() == "localhost" or host.endswith(".sock")


def judged(plan: Plan) -> list[Finding]:
    """A server that this very request would open is refused. One that was open already is warned about."""
    intent, settings, template = plan.intent, plan.settings, plan.engine.template
    found = exposures(plan.gates(), plan.config, bool(settings["server.allow_unauthenticated"]))
    had_key = has_key(intent.on_disk, template) and intent.mode != "judge"
    asked = settings.asked("server.host") or "--host" in (settings["extra.args"] or ())
    newly = not intent.on_disk or intent.changed & {"server.host", "server.allow_unauthenticated", "extra.args"}
    if found and found[0].cause == "open_server" and (had_key or (asked and newly)):
        raise BadInput.of(found[:1])
    if had_key and not has_key(plan.config, template):
        message = "The API key is gone from the config. One that came from a PINWRIGHT_ variable is never saved."
        found.append(Finding("api_key_removed", "warning", message))
    return found
