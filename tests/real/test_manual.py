"""Runs each command in the manual as it is written, on a real build, and checks the links between its pages."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import generated
from fakes import installs
from fakes.releases import releases
from fakes.strata import upstream as strata
from fakes.web import serving
from pinwright.cli import main
from support import TESTS, WSL, faked, free_port, kill_processes_of, linux, posix, run

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# What cannot run as it is written here, and what is run in its place, if anything.
SUBSTITUTES = {
    r"setup .*--model best": "{} --dry-run",  # a download of many gigabytes
    r"status --watch": "timeout --signal INT --kill-after 10 --preserve-status 5 {}",  # it runs until Ctrl-C
    r"engine\.source=compile": None,  # it needs upstream's source, and many minutes
    r"connect claude": None,  # the starter has no tools; test_clients.py and test_agents.py run the real agents
    r"service (en|dis)able": None,  # tests/commands/test_service.py has a service manager
    r"ansible-playbook": None,  # tests/commands/test_export.py and test_validate.py
    r"benchmarks/|--test|\.ci/run": None,
}
NEEDS_A_GPU = re.compile("strata|freetoken|probe")


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [line.split(" #")[0].strip() for block in blocks for line in block.splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_command_in_the_text_parses(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M) if anchor else []
        assert linked.exists() and anchor in (
            "",
            *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings),
        ), anchor
    Path("server.log").touch()
    for line in re.findall(r"`pinwright ([a-z][^`]*)`", text):
        name, *words = shlex.split(line.partition(" > ")[0])
        main.get_command(None, name).make_context(name, words).close()


@pytest.fixture
def workplace(current, starter, home, tmp_path, monkeypatch):
    """The files and profiles that the manual's examples name."""
    with (tmp_path / "system.toml").open("a") as system:
        system.write(f"\nserver.port = {free_port()}")
    generated.write_lora("adapter.gguf")
    installs.script(Path("run-llama.sh"), f"'{current}' -m '{starter}' -c 512\n")
    Path("server.log").write_text("CUDA error: out of memory\n")
    Path("pinwright.toml").write_text('name = "from-file"\nengine.version = "11669"\nmodel.context = 512')
    for name, machine in (("wsl", WSL), ("linux", linux(64, distribution="debian"))):
        Path(f"{name}.json").write_text(json.dumps(machine))
    for name in ("default", "coder"):
        run(
            "setup",
            "--yes",
            "--name",
            name,
            "--context",
            1024,
            "--set=engine.backend=cpu",
            "--set=engine.version=11669",
        )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    yield
    kill_processes_of(home)


def shell(line, env=None, cwd=None):
    done = subprocess.run(
        line, shell=True, env=os.environ | (env or {}), cwd=cwd, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_page(page, skipped=None):
    """Returns what the last command printed."""
    said = ""
    for line in commands_of(page):
        form = next((form for pattern, form in SUBSTITUTES.items() if re.search(pattern, line)), "{}")
        if form and not (skipped and re.search(skipped, line)):
            env = faked(WSL, {}) if NEEDS_A_GPU.search(line) else {}
            said = shell(form.format(line), env, ROOT if "bootstrap.py" in line else None)
    return said


@posix
@pytest.mark.slow
def test_the_readme(workplace, monkeypatch):
    config = strata.checkout("Strata") / "strata-iq3_s.json"
    config.write_text(config.read_text().replace('"int8"', '"int8", "--kv-resident", "49152"'))
    (feed := strata.Feed("feed")).publish(feed.package("0.1.52"))
    with serving(Path("feed").resolve()) as url:
        monkeypatch.setenv("STRATA_UPDATE_FEED", f"{url}/strata-feed.json")
        monkeypatch.setenv("STRATA_UPDATE_TRUSTED_KEYS", str(Path("feed/keys.json").resolve()))
        said = run_page(ROOT / "README.md")
    assert "--kv-resident 49152" in said and "0.1.52" in said


@posix
@pytest.mark.slow
def test_the_manual(workplace, tmp_path):
    pages = [page for page in ROOT.glob("docs/*.md") if commands_of(page)]
    with releases("releases") as api:  # it has nothing newer
        system = tmp_path / "system.toml"
        system.write_text(system.read_text().replace("http://127.0.0.1:9", api.base))
        for page in sorted(pages):
            run_page(page, skipped=r"pip |venv")
    assert len(pages) > 10


@pytest.mark.tools
def test_pinwright_installs_from_its_wheels_with_no_index(tmp_path):
    wheel, *install = [line for line in commands_of(ROOT / "docs/moving.md") if re.search("pip |venv", line)]
    subprocess.run(["git", "clone", "-q", ROOT, "clone"], check=True)
    env = {"PATH": f"{Path(sys.base_prefix, 'bin')}{os.pathsep}{os.environ['PATH']}"}
    for line in (wheel, *install):
        shell(line, env, "clone")
    assert shell("clone/pinwright-env/bin/pinwright --version").startswith("pinwright ")
