"""Reads what Strata is doing from /metrics, which is JSON and loads no model."""

from pinwright.engines.activity import Activity, Doing, Watched, share

STATES: dict[str, Doing] = {"reading": "prefilling", "generating": "decoding", "idle": "idle", "unloaded": "asleep"}


def read(server: Watched) -> list[Activity]:
    metrics = server.get("/metrics")
    live = metrics["live"]
    totals = metrics.get("totals", {})
    activity = Activity(
        STATES.get(live["state"], "awake"),
        progress=share(live.get("prompt_read"), live.get("prompt_total")),
        prefill_tps=live.get("prefill_tok_s_mean"),
        decode_tps=live.get("tok_s"),
        context_size=metrics["engine"]["max_context"],
        draft_acceptance=share(totals.get("drafts_accepted"), totals.get("drafts_offered")),
        active=live.get("running"),
        queued=live.get("queued"),
    )
    if live.get("prompt_tokens"):
        activity.context_used = live["prompt_tokens"] + (live.get("generated") or 0)
    if activity.progress is not None and activity.prefill_tps:
        activity.seconds_left = round((live["prompt_total"] - live["prompt_read"]) / activity.prefill_tps)
    if activity.state == "idle" and metrics["requests"]:
        last = metrics["requests"][0]
        activity.cached_share = share(last.get("reused"), last.get("prompt_tokens"))
    return [activity]
