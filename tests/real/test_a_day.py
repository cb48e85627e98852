"""A day's use, from a wheel, in a real terminal, on real llama.cpp. Each machine is a network namespace."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import TESTS, kill_processes_of, profile_bytes, wait_until
from terminal import Session

# What an app on the laptop does with the settings that `connect openai` gives.
APP = """
import json, os, sys, urllib.request
body = {"model": sys.argv[1], "temperature": 0, "max_tokens": 20}
body["messages"] = [{"role": "user", "content": "What is the capital of France?"}]
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request, timeout=60))["choices"][0]["message"]["content"])
"""


@contextmanager
def namespace(*unshare):
    """Yields the process that holds a new network namespace, and the words that run a command in it."""
    with subprocess.Popen([*unshare, "sleep", "600"]) as holder:
        try:
            wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", 10)
            yield holder.pid, ["nsenter", "-t", str(holder.pid), "-U", "-n", "--preserve-credentials"]
        finally:
            holder.kill()


@pytest.fixture
def machines(home):
    """A computer that also has Docker's interface, and a laptop on its network."""
    if subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("this machine allows no network namespace")
    with namespace("unshare", "-rn") as (_, computer), namespace(*computer, "unshare", "-n") as (pid, laptop):
        script = f"""link set lo up
            link add docker0 type veth peer name veth1
            addr add 172.17.0.1/16 dev docker0
            link set docker0 up
            link set veth1 up
            link add eth0 type veth peer name wlan0 netns {pid}
            addr add 192.168.77.1/24 dev eth0
            link set eth0 up\n"""
        subprocess.run([*computer, "ip", "-batch", "-"], input=script, text=True, check=True)
        script = "addr add 192.168.77.2/24 dev wlan0\nlink set wlan0 up\n"
        subprocess.run([*laptop, "ip", "-batch", "-"], input=script, text=True, check=True)
        yield computer, laptop
        kill_processes_of(home)


@pytest.fixture
def user(current, machines, tmp_path):
    subprocess.run(["uv", "build", "-q", "--wheel", "-o", tmp_path, TESTS.parent], check=True)
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True)
    install = ["uv", "pip", "install", "-q", "--python", "env", next(tmp_path.glob("*.whl"))]
    subprocess.run(install, check=True)
    with (tmp_path / "system.toml").open("a") as system:
        system.write(f'\nengine.backend = "cpu"\nengine.path = "{current}"')
    return User(machines[0], {"PATH": f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"})


class User:
    def __init__(self, computer, env):
        self.computer = computer
        self.env = env | {"PYTHONDONTWRITEBYTECODE": ""}

    def begins(self, line):
        return Session([*self.computer, "sh", "-c", f"exec {line}"], self.env)

    def types(self, line, *expected, code=0, agreeing_to=None):
        """Runs a command to its end, and returns all that it printed."""
        session = self.begins(line)
        if agreeing_to:
            session.answer(agreeing_to, "y\r")
        ended = session.end()
        text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\r", "", session.received.decode())
        assert ended == code and "Traceback" not in text, text
        assert all(words in " ".join(text.split()) for words in expected), text
        return text


def ask_from(laptop, connect_screen, key, model):
    """Pastes what `connect openai` printed for another device into a shell that has no Pinwright."""
    settings = connect_screen.partition("On another device")[2].partition("On this computer")[0]
    exports = "\n".join(re.findall(r"export .*", settings))
    script = exports.replace("YOUR-API-KEY", key) + '\nexec "$@"'
    words = [*laptop, "sh", "-c", script, "sh", sys.executable, "-c", APP, model]
    return subprocess.run(words, env={"PATH": os.defpath}, capture_output=True, text=True)


@pytest.mark.isolated
def test_a_new_profile_answers_a_laptop_that_has_its_key(current, machines):
    computer, laptop = machines
    user = User(computer, {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"})
    address = "Other devices reach default at http://192.168.77.1:8080"
    build = f"--set engine.path={current} --set engine.backend=cpu"
    user.types(f"pinwright setup --yes --context 1K {build} --set server.host=0.0.0.0", address)
    user.types("pinwright start --detach", address, "not encrypted")
    user.types("pinwright status", address)
    shown = user.types("pinwright connect openai", address)
    key = user.types("pinwright status --key").strip()
    assert key not in shown
    assert "401" in ask_from(laptop, shown, "a-wrong-key", "default").stderr
    assert "Paris" in ask_from(laptop, shown, key, "default").stdout


@pytest.mark.tools
def test_a_days_use(user, machines, home):
    user.types("pinwright --help", "serve", "restart")
    user.types("pinwright setup --yes --name chat --context lots", "error", "lots", code=2)
    user.types("pinwright setup --yes --name chat --context 2K", "passed")
    user.types("pinwright setup --yes --name notes --context 1K", "passed")

    user.types("pinwright serve", "--all", code=2)
    user.types("pinwright serve --all --set server.host=my/laptop", "server.host", code=2)
    shown = user.types(
        "pinwright serve --all --detach --set server.host=0.0.0.0", "not encrypted", "status serve --key"
    )
    url = re.search(r"Other devices reach serve at (\S+)", shown)[1]
    assert url.startswith("http://192.168.77.1:") and "172.17" not in shown
    key = user.types("pinwright status serve --key").strip()
    pid = json.loads((home / "run/serve.json").read_bytes())["pid"]

    user.types("pinwright setup --yes --name third --model no-such.gguf", "no-such.gguf", code=2)
    user.types("pinwright setup --yes --name third --context 1K", "The router serve now serves third.")
    assert json.loads((home / "run/serve.json").read_bytes())["pid"] == pid  # it joined without a restart

    user.types("pinwright chat --model fourth", "chat, notes, third", code=2)
    Path("pets.txt").write_text("My cat is called Marzipan.\n")
    chat = user.begins("pinwright chat --name third --temperature 0 --system 'Answer in one short sentence.'")
    chat.answer("/help", "/help\r")
    chat.answer("/file PATH", "/file pest.txt\r")
    chat.answer("Cannot read pest.txt", "/file pets.txt\r")
    chat.answer("pets.txt", "What is my cat called?\r")
    chat.wait_for("tokens/s")
    assert "Marzipan" in chat.text.rpartition("What is my cat called?")[2], chat.text
    chat.child.sendeof()
    assert chat.end() == 0

    before = profile_bytes(home, "third")
    user.types("pinwright setup --name third --set sampling.temperature=hot", "sampling.temperature", code=2)
    assert profile_bytes(home, "third") == before
    change = "pinwright setup --name third --set sampling.temperature=0.2"
    user.types(change, "--temp 0.2", "now serves third", agreeing_to="serve is running. Restart it")

    user.types("pinwright restart sreve", "sreve", code=2)
    config = home / "profiles/serve/engine.json"
    intact = config.read_text()
    config.write_text(intact.replace('"--models-max"', '"--modles-max"'))
    user.types("pinwright restart", "--modles-max", "was not stopped", code=1)
    config.write_text(intact)
    user.types("pinwright restart", "serve answers at", url)

    shown = user.types("pinwright connect openai", "On another device")
    assert key not in shown
    assert "401" in ask_from(machines[1], shown, "a-wrong-key", "third").stderr
    assert "Paris" in ask_from(machines[1], shown, key, "third").stdout

    user.types("pinwright remove notes --yes", "no longer serves notes")
    user.types("pinwright stop", "Stopped serve")
