"""A page on another loopback origin, in headless Chromium, against real builds."""

import json
import os
import re
import subprocess
import time

import pytest

from support import free_port, only_loopback, run, web_server

pytestmark = [pytest.mark.isolated, only_loopback]
# As text/plain a request needs no preflight, so the browser sends it whatever the server's CORS headers say.
PAGE = """<body><script>
const post = (path, body, mode) => fetch("URL" + path, {method: "POST", mode, body: JSON.stringify(body)});
post("/models", {model: "some/model"}, "no-cors").catch(() => {})
  .then(() => post("/completion", {model: "one", prompt: "1, 2,", n_predict: 2}, "cors"))
  .then(reply => reply.json()).then(reply => "content" in reply, () => false)
  .then(answered => document.title = JSON.stringify({answered}));
</script>"""


@pytest.fixture(params=["Debian's", "TEST_LLAMA_SERVER"])
def server(request, build):
    if request.param == "Debian's":
        return request.getfixturevalue("current")
    return os.environ.get(request.param) or pytest.skip("set TEST_LLAMA_SERVER to a llama-server of 1.0.0 or later")


def is_answered(url):
    with web_server(PAGE.replace("URL", url).encode()) as (page, _):
        options = ["--headless", "--no-sandbox", "--user-data-dir=browser", "--virtual-time-budget=20000"]
        shown = subprocess.run(["chromium", *options, "--dump-dom", page], capture_output=True, text=True, timeout=120)
    return json.loads(re.search("<title>(.*)</title>", shown.stdout)[1])["answered"]


@pytest.mark.parametrize("is_open", [False, True], ids=["by default", "with every origin allowed"])
def test_a_page_can_use_a_server_only_if_it_is_allowed(server, is_open, monkeypatch):
    """The open case shows that the page would notice a hole."""
    opened = ["--set=server.allowed_origins=*"] if is_open else []
    options = [f"--set=engine.path={server}", "--set=engine.backend=cpu", f"--set=server.port={free_port()}", *opened]
    with web_server() as (hub, asked):
        run("setup", "--yes", "--name", "one", "--context", 256, *options)
        monkeypatch.setenv("HF_ENDPOINT", hub)
        monkeypatch.setenv("MODEL_ENDPOINT", hub)
        router = ["serve", "one", "--detach", f"--set=server.port={free_port()}", *opened]
        for name, start in (("one", ["start", "one", "--detach"]), ("serve", router)):
            url = run(*start)["url"]
            try:
                assert is_answered(url) == is_open
                time.sleep(1)  # a router downloads in the background
            finally:
                run("stop", name)
    assert bool(asked) == is_open
