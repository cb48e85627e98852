"""Reads what llama-server is doing.

/slots wakes a sleeping model and restarts its idle time, and so does /metrics on older builds. So they are asked only
while the log shows a request at work. /props and /models never wake one.
"""

import contextlib
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pinwright.config.flags import Config
from pinwright.engines.activity import Activity, Doing, Watched, share
from pinwright.engines.datatypes import Launch
from pinwright.engines.invocation import settings_files
from pinwright.engines.llamacpp import router
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.tables.engine_spec import Template

# Each group is a figure of one request.
LINES = re.compile(
    r"prompt processing, n_tokens = +(?P<prefilled>\d+), progress = (?P<progress>[\d.]+).* (?P<prefill_tps>[\d.]+) tok"
    r"|tg_3s = +(?P<live_tps>[\d.]+)"
    r"|prompt eval time = .* (?P<uncached>\d+) tokens"
    r"|eval time = .* (?P<decoded>\d+) tokens.* (?P<decode_tps>[\d.]+) tokens"
    r"|draft acceptance.*?= (?P<draft_acceptance>[\d.]+)"
    r"|stop processing: n_\w+ = (?P<context_used>\d+)"
)
ROUTER_STATES: dict[str, Doing] = {"loading": "loading", "sleeping": "asleep"}
FEWEST_TIMED = 16  # tokens. The speed of a shorter answer says little
SAMPLE_SECONDS = 0.5
LONGEST_SILENCE = 60  # seconds, in a decode that logs its speed every three
Figures = dict[str, float]


def launch(template: Template, config: Config, config_path: Path) -> Launch:
    """Adds /metrics, which alone tells the queue, without moving a profile's flags."""
    plain = router.launch(template, config, config_path)
    return replace(plain, env={"LLAMA_ARG_ENDPOINT_METRICS": "1"} | plain.env)


def read(server: Watched) -> list[Activity]:
    props = server.get("/props")
    if props.get("role") != "router":
        return [_of_model(server, props)]
    return [_of_member(server, each["id"], each["status"]["value"]) for each in server.get("/models")["data"]]


def _of_member(server: Watched, name: str, status: str) -> Activity:
    if status != "loaded":
        return Activity(ROUTER_STATES.get(status, "unloaded"), name)
    # The router marks each line of a member with its port.
    start, _, log = server.log.rpartition(f"instance with name={name} on port ")
    ports = re.findall(r"^\d+" if start else r"(?m)^\[ *(\d+)\]", log)
    is_known = len(set(ports)) == 1
    lines = re.findall(rf"(?m)^\[ *{ports[0]}\].*", log) if is_known else []
    member = server._replace(
        get=lambda path: server.get(f"{path}?model={quote(name, safe='')}&autoload=false"),
        argv=["--sleep-idle-seconds"],  # its preset may say so
        log="\n".join(lines),
    )
    try:
        return replace(_of_model(member, member.get("/props") or {}), model=name)
    except TimeoutError:
        return Activity("hung", name)


def _requests(log: str) -> dict[int, Figures]:
    """The figures of each slot's latest request, the newest last. One that has ended has `context_used`."""
    by_slot: dict[int, Figures] = {}
    # Older builds put a request's timings on further lines.
    for slot, text in re.findall(r"slot +\w+: id +(\d+) \| task \d+ \| (.*(?:\n[^|\n]* = .*)*)", log):
        figures = by_slot.pop(int(slot), None)
        if text.startswith("processing task"):
            figures = {}
        for match in LINES.finditer(text):
            figures = (figures or {}) | {name: float(value) for name, value in match.groupdict().items() if value}
        if figures is not None:
            by_slot[int(slot)] = figures
    return by_slot


def _of_model(server: Watched, props: dict[str, Any]) -> Activity:
    if props.get("is_sleeping"):
        return Activity("asleep")
    requests = _requests(server.log)
    working = [slot for slot, figures in requests.items() if "context_used" not in figures]
    ended = [figures for slot, figures in requests.items() if slot not in working]
    activity = _of_ended(ended[-1]) if ended else Activity("idle", active=0, queued=0)
    activity.context_size = props.get("default_generation_settings", {}).get("n_ctx")
    is_logged = re.search(r"srv .*(loaded|listening)|main: model loaded", server.log) or requests
    may_sleep = "sleep" in " ".join(server.argv) or any(map(Path.exists, settings_files(TEMPLATE, None)))
    if not is_logged and may_sleep:
        return Activity("awake")
    if working or not is_logged:
        return _at_work(server, requests, working, activity)
    return activity


def _of_ended(figures: Figures) -> Activity:
    used = int(figures["context_used"])
    decoded = figures.get("decoded", 1)
    prompt = used - decoded + 1  # the last token never enters the context
    return Activity(
        "idle",
        decode_tps=figures.get("decode_tps") if decoded >= FEWEST_TIMED else None,
        context_used=used,
        cached_share=share(prompt - figures.get("uncached", 0), prompt) if "uncached" in figures else None,
        draft_acceptance=figures.get("draft_acceptance"),
        active=0,
        queued=0,
    )


def _busy_slots(server: Watched) -> dict[int, dict[str, Any]] | None:
    """None with --no-slots, or from an older build, which does not answer during a batch."""
    with contextlib.suppress(TimeoutError, TypeError):
        return {slot["id"]: slot for slot in server.get("/slots") if slot.get("is_processing")}
    return None


def _decoded(slot: dict[str, Any]) -> int:
    token = slot.get("next_token") or {}
    return int((token[0] if isinstance(token, list) else token).get("n_decoded", 0))


def _at_work(server: Watched, requests: dict[int, Figures], working: list[int], idle: Activity) -> Activity:
    slots = _busy_slots(server)
    numbers = working if slots is None else list(slots)
    if not numbers:
        return Activity("awake") if slots is None else idle
    slot = (slots or {}).get(numbers[0], {})
    figures = requests[numbers[0]] if numbers[0] in working else {}
    activity = Activity("prefilling", active=len(numbers), context_size=idle.context_size)
    activity.draft_acceptance = idle.draft_acceptance  # it is logged only as a request ends
    activity.context_used = slot.get("n_prompt_tokens")
    cached = slot.get("n_prompt_tokens_cache", 0)
    prompt = slot.get("n_prompt_tokens", 0) - _decoded(slot)
    if _decoded(slot) or "live_tps" in figures:
        activity.state = "decoding"
        activity.decode_tps = figures.get("live_tps") or _sampled_tps(server, slot)
        if "live_tps" in figures and len(numbers) == 1 and server.log_age > LONGEST_SILENCE:
            activity.state = "hung"
    elif figures.get("progress") and figures["prefill_tps"]:
        prompt = (cached + figures["prefilled"]) / figures["progress"]
        # Progress is logged once a batch, and the time since then counts too.
        left = max(0, prompt * (1 - figures["progress"]) - server.log_age * figures["prefill_tps"])
        activity.progress = min(0.99, share(prompt - left, prompt) or 0)
        activity.seconds_left = round(left / figures["prefill_tps"])
        activity.prefill_tps = figures["prefill_tps"]
    if "n_prompt_tokens_cache" in slot:
        activity.cached_share = share(cached, prompt)
    with contextlib.suppress(TimeoutError):
        if slots and (deferred := re.search(r"requests_deferred (\d+)$", server.get("/metrics") or "", re.MULTILINE)):
            activity.queued = int(deferred[1])
    return activity


def _sampled_tps(server: Watched, before: dict[str, Any]) -> float | None:
    started = time.monotonic()
    time.sleep(SAMPLE_SECONDS)
    after = (_busy_slots(server) or {}).get(before.get("id", -1), {})
    tokens = _decoded(after) - _decoded(before)
    return round(tokens / (time.monotonic() - started), 1) if tokens > 0 else None
