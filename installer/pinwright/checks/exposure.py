"""The `exposure` check: the running engine is asked as a foreign web page would ask it, and must refuse."""

from typing import Any

from pinwright.checks.bridge import Event
from pinwright.checks.check import Check
from pinwright.engines.interface import Plan
from pinwright.errors import Finding, hint
from pinwright.planning import exposure

REFUSALS = (401, 403, 421)
# A browser sends each of these without asking the server first. {port} is the engine's own.
PAGES = {
    "a page of another site": {"Origin": "https://pinwright.invalid", "Sec-Fetch-Site": "cross-site"},
    "a page on another local port": {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
    "a page whose name resolves to this machine": {
        "Host": "pinwright.invalid:{port}",
        "Origin": "http://pinwright.invalid:{port}",
        "Content-Type": "application/json",
    },
}


def _is_waived(plan: Plan) -> bool:
    """Whether the user allows any caller, and the engine does not check origins either."""
    as_run = exposure.guarded(plan.gates, plan.config, plan.state.keyless, "")
    return plan.state.keyless and not exposure.checks_origins(plan.gates, as_run)


def probes(plan: Plan, request: dict[str, Any], port: int) -> list[dict[str, Any]]:
    """Returns a valid request as each kind of foreign page would send it."""
    if _is_waived(plan):
        return []
    pages = [{name: value.format(port=port) for name, value in headers.items()} for headers in PAGES.values()]
    return [request | {"headers": {"Content-Type": "text/plain"} | page} for page in pages]


def check(plan: Plan, probed: Event) -> Check:
    """Passes if the engine listened only on loopback, and refused every probe."""
    if strays := [address for address in probed["listeners"] if not exposure.is_loopback(address.rpartition(":")[0])]:
        detail = f"told to listen on loopback, the engine also listens on {', '.join(strays)}"
        message = f"Other machines could connect: {detail}."
        return Check("exposure", "failed", detail, findings=[Finding("extra_open_port", "error", message)])
    if _is_waived(plan):
        return Check("exposure", "skipped", "the request allows any caller")
    statuses = dict(zip(PAGES, probed["statuses"], strict=True))
    served = [page for page, status in statuses.items() if status not in REFUSALS]
    if not served:
        guard = "it needs the API key" if 401 in statuses.values() else "it checks origins and host names"
        return Check("exposure", "passed", f"foreign web pages are refused: {guard}", probed["seconds"])
    detail = f"the engine did not refuse {', nor '.join(served)}"
    remedy = hint("Give it a key of your own", "setup", "--yes", "--set", "server.api_key=KEY")
    finding = Finding("open_server", "error", f"Web pages could use this server: {detail}.", remedy)
    if not exposure.takes_keys(plan.gates):
        finding = exposure.unguardable(plan.gates)
    return Check("exposure", "failed", detail, probed["seconds"], [finding])
