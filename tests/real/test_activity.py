"""`status` on a real llama-server: it sees each phase of a request, and looking disturbs nothing."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support import free_port, http, kill_processes_of, run, wait_until

pytestmark = [pytest.mark.real, pytest.mark.slow]
KEY = "k-1234567"
SLEEPY = "--set=extra.args=--sleep-idle-seconds 2"


def seen(name, state, having="state"):
    """Looks again and again, which would keep the model awake if looking counted as work."""

    def look():
        time.sleep(0.1)
        activity = run("status", name)["activity"]
        return activity and activity["state"] == state and activity[having] and activity

    return wait_until(look, 40)


def test_each_phase_is_seen_and_the_model_sleeps_while_watched(current, home):
    settings = [f"engine.path={current}", "engine.backend=cpu", f"server.port={free_port()}", f"server.api_key={KEY}"]
    flags = f"{SLEEPY} --api-prefix /llm --batch-size 32"
    run("setup", "--yes", "--name", "one", "--context", 512, flags, *(f"--set={each}" for each in settings))
    try:
        watch_it_alone_behind_a_prefix()
        run("stop", "one")
        watch_it_under_a_router()
    finally:
        kill_processes_of(home)


def watch_it_alone_behind_a_prefix():
    run("start", "one", "--detach")
    port = run("status", "one")["port"]
    short = {"prompt": list(range(300, 340)), "n_predict": 150, "ignore_eos": True}
    engine = psutil.Process(run("status", "one")["pid"])
    with ThreadPoolExecutor() as pool:
        long = pool.submit(http, port, "/llm/completion", {"prompt": list(range(1000, 1480)), "n_predict": 1}, KEY)
        seen("one", "prefilling")
        engine.suspend()
        time.sleep(3)  # the engine logs its progress only in a prefill that has taken this long
        engine.resume()
        assert 0 < seen("one", "prefilling", having="seconds_left")["progress"] < 1
        long.result()
        pool.submit(http, port, "/llm/completion", short, KEY)
        decoding = seen("one", "decoding", having="decode_tps")
        second = pool.submit(
            http, port, "/llm/completion", short | {"prompt": list(range(300, 380)), "n_predict": 20}, KEY
        )
        assert seen("one", "decoding", having="queued")["queued"] == 1
    assert decoding["context_size"] == 512 and 40 < decoding["context_used"] <= 190
    idle = seen("one", "idle")
    timings = second.result()["timings"]
    assert (idle["context_used"], idle["cached_share"]) == (99, timings["cache_n"] / 80)
    assert idle["decode_tps"] == pytest.approx(timings["predicted_per_second"], abs=0.01)
    seen("one", "asleep")
    assert [run("status", "one")["activity"]["state"] for _ in range(5)] == ["asleep"] * 5
    assert http(port, "/llm/props", key=KEY)["is_sleeping"]


def watch_it_under_a_router():
    port = free_port()
    run("serve", "one", "--detach", f"--set=server.port={port}", f"--set=server.api_key={KEY}", SLEEPY)

    def routers_word():
        return http(port, "/models", key=KEY)["data"][0]["status"]["value"]

    assert (run("status", "serve")["activity"]["state"], run("status", "one")["activity"]) == ("unloaded", None)
    assert routers_word() == "unloaded"
    with ThreadPoolExecutor() as pool:
        pool.submit(
            http, port, "/completion", {"model": "one", "prompt": "a", "n_predict": 150, "ignore_eos": True}, KEY
        )
        assert seen("serve", "decoding")["model"] == "one"
        assert run("status", "one")["loaded_by"] == "serve"
        (member,) = psutil.Process(run("status", "serve")["pid"]).children()
        member.suspend()
        assert run("status", "serve").causes == ["hung"]
        member.resume()
    assert seen("one", "idle")["context_used"] == 150
    seen("one", "asleep")
    assert "one is asleep" in run("status", text=True).out and routers_word() == "sleeping"
