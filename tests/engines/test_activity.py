"""What each engine's replies and log are read as. The formats are those of the engines' sources."""

import pytest

from pinwright.engines.activity import Activity, Watched
from pinwright.engines.freetoken.engine import read_activity as read_freetoken
from pinwright.engines.llamacpp.activity import read as read_llama
from pinwright.engines.strata.activity import read as read_strata

LOADED = "0.01.198.983 I srv  server_run_i: model loaded\n"
PROPS = {"/props": {"is_sleeping": False, "default_generation_settings": {"n_ctx": 8192}}}
SLEEPY = ["llama-server", "--sleep-idle-seconds", "60"]


def said(*lines, slot=0, mark=""):
    return "".join(f"{mark}0.02.000.000 I slot print_timing: id {slot:2} | task 7 | {line}\n" for line in lines)


STARTED = "processing task, is_child = 0"
ENDED = [
    "prompt eval time =     500.00 ms /   250 tokens (    2.00 ms per token,   500.00 tokens per second)",
    "       eval time =    2000.00 ms /   101 tokens (   20.00 ms per token,    50.50 tokens per second)",
    "draft acceptance = 0.75000 (   60 accepted /    80 generated), mean len =  3.00",
    "stop processing: n_tokens = 1100, truncated = 0",
]
IDLE = {"decode_tps": 50.5, "context_used": 1100, "context_size": 8192, "cached_share": 0.75, "active": 0, "queued": 0}
DECODING = "n_gen =    300, tg =  40.00 t/s, tg_3s =  38.50 t/s"


def server(routes, log="", argv=SLEEPY, log_age=0):
    """Asking for any other route fails the test, since it might wake the model."""

    def get(path):
        if routes[path] is TimeoutError:
            raise TimeoutError
        return routes[path]

    return Watched(get, argv, log, log_age)


def slot(tokens, cached, decoded):
    figures = {"n_prompt_tokens": tokens, "n_prompt_tokens_cache": cached, "next_token": [{"n_decoded": decoded}]}
    return {"/slots": [{"id": 0, "is_processing": True, **figures}], "/metrics": "llamacpp:requests_deferred 2\n"}


def test_an_idle_server_is_read_from_its_log_alone():
    assert read_llama(server(PROPS, LOADED + said(STARTED, *ENDED))) == [
        Activity("idle", draft_acceptance=0.75, **IDLE)
    ]


def test_an_older_build_logs_its_timings_on_further_lines():
    log = said(STARTED, "\n" + "\n".join(ENDED[:2]), ENDED[3])
    assert read_llama(server(PROPS, log)) == [Activity("idle", **IDLE)]


def test_a_prefill_has_its_progress_and_counts_the_time_since_the_last_batch():
    line = "prompt processing, n_tokens =   2000, progress = 0.50, t =  20.00 s / 100.00 tokens per second"
    (found,) = read_llama(server(PROPS | slot(5000, 1000, 0), said(STARTED, *ENDED, STARTED, line), log_age=6))
    assert (found.state, found.progress, found.seconds_left, found.queued) == ("prefilling", 0.6, 24, 2)
    assert (found.cached_share, found.decode_tps) == (0.167, None)


@pytest.mark.parametrize("slots", [slot(1300, 900, 300), {"/slots": None}, {"/slots": TimeoutError}])
@pytest.mark.parametrize(("log_age", "state"), [(2, "decoding"), (90, "hung")])
def test_a_decode_has_its_speed_until_it_stalls(slots, log_age, state):
    (found,) = read_llama(server(PROPS | slots, said(STARTED, DECODING), log_age=log_age))
    assert (found.state, found.decode_tps) == (state, 38.5)


def test_without_a_log_only_a_server_that_cannot_sleep_is_asked():
    assert read_llama(server(PROPS)) == [Activity("awake")]
    assert read_llama(server(PROPS | slot(512, 0, 0), argv=["llama-server"]))[0].state == "prefilling"


def test_a_routers_models_are_told_apart_and_only_loaded_ones_are_asked():
    statuses = {"a b": "loaded", "c": "loaded", "d": "sleeping", "e": "unloaded"}
    routes = {
        "/props": {"role": "router"},
        "/models": {"data": [{"id": name, "status": {"value": value}} for name, value in statuses.items()]},
        "/props?model=a%20b&autoload=false": PROPS["/props"],
        "/props?model=c&autoload=false": TimeoutError,
    }
    log = "spawning server instance with name=a b on port 4001\n" + said(STARTED, mark="[ 4001] ")
    log += "spawning server instance with name=a b on port 4002\n" + said(STARTED, *ENDED, mark="[ 4002] ")
    log += "spawning server instance with name=c on port 4003\n" + said(STARTED, mark="[ 4003] ")
    assert [each.state for each in read_llama(server(routes, log))] == ["idle", "hung", "asleep", "unloaded"]


@pytest.mark.parametrize(("active", "tps", "state"), [(0, 9.0, "idle"), (1, 0.0, "prefilling"), (1, 9.0, "decoding")])
def test_freetoken(active, tps, state):
    stats = {
        "model": {"ctx": 8192},
        "kv": {"used_pages": 10, "total_pages": 512, "page_size": 16},
        "throughput": {"decode_tps": tps, "prefill_tps": 0.0},
        "requests": {"active": active},
    }
    (found,) = read_freetoken(server({"/v1/stats": stats}))
    assert (found.state, found.context_used, found.decode_tps) == (state, 160, 9 if state == "decoding" else None)


def test_strata():
    def read(**live):
        metrics = {"engine": {"max_context": 8192}, "live": live, "requests": [{"prompt_tokens": 100, "reused": 40}]}
        return read_strata(server({"/metrics": metrics}))[0]

    found = read(state="reading", queued=1, prompt_read=1000, prompt_total=4000, prefill_tok_s_mean=100.0)
    assert (found.state, found.progress, found.seconds_left, found.queued) == ("prefilling", 0.25, 30, 1)
    found = read(state="generating", prompt_tokens=57, generated=43, tok_s=26.3)
    assert (found.state, found.context_used, found.decode_tps) == ("decoding", 100, 26.3)
    assert (read(state="idle").cached_share, read(state="unloaded").state) == (0.4, "asleep")
