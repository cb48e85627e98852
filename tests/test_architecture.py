"""What docs/architecture.md promises of the code's shape. import-linter checks the imports."""

import ast
import shutil
from pathlib import Path

import pytest

from fakes import installs
from pinwright.engines import registry
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.planning import planner
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from support import TESTS, WSL, free_port, posix, run, started

TOY_TEMPLATE = """
name = "toy"
summary = "a toy"
programs = ["toy-server"]
min_engine = "1"
releases = ["1"]
key_variable = "LLAMA_API_KEY"
settings = []
flags = [{ names = "--host" }, { names = "--port" }, { names = "--window" }]
defaults = { "server.host" = "127.0.0.1", "server.port" = 7000, "validation.timeout_seconds" = 20 }
reads = { --port = "server.port", --window = "model.context", exe = "engine.path" }
owners = { --port.value = ["server.port"], --window.value = ["model.context"] }
"""
TOY_RULES = """
signs = [{ signal = "bad_flag", text = ["the toy is wound down"] }]
"""
TOY_ENGINE = """
from pinwright.tables import shipped
from pinwright.engines.build import LOCAL, Build
from pinwright.engines.installs import program_at_path
from pinwright.engines.interface import Engine
from pinwright.engines.invocation import plain_launch
from pinwright.engines.questions import counting, on_loopback
from pinwright.engines.datatypes import Footprint, Model, Needs, Offer, Recommendation, Review, Trial
from pinwright.request.settings import Choices

TEMPLATE = shipped.load("toy")

def find_build(intent):
    exe, ready = program_at_path(intent, "toy-server", [""])
    return Build(
        engine="toy", version="1", backend="cpu", source=LOCAL, why="the only one", root=exe.parent, exe=str(exe),
        ready=ready,
    )

def propose(facts):
    choices = Choices(facts.settings)
    args = ["--port", str(facts.settings["server.port"]), "--window", str(choices.choose("model.context", 64, "small"))]
    return {"exe": facts.build.exe, "args": args, "env": {}}, choices

def trial(plan, port, log):
    config = on_loopback(TEMPLATE, plan.config, port)
    return Trial(config, {"path": "/health", "ready": {}}, [counting("/", {}, 0, 64)])

ENGINE = Engine(
    template=TEMPLATE,
    find_build=find_build,
    read_model=lambda intent, build, name: Model(name, build.root, None),
    read_config=lambda config: {},
    needs=lambda plan: Needs([], 0),
    offers=lambda: [Offer("teddy", 0)],
    recommend=lambda machine, settings: Recommendation("teddy", "the only one"),
    propose=propose,
    estimate=lambda facts, config: Footprint(64, ram=1),
    launch=lambda template, config, path: plain_launch(template, config),
    trial=trial,
    read_run=lambda plan, observed: Review([], [], {}),
)
"""


@posix
def test_a_fourth_engine_is_one_folder_and_one_package(home):
    for package in ("installer/pinwright", "templates/pinwright_templates"):
        shutil.copytree(TESTS.parent / package, Path("tree", Path(package).name))
    added = {
        "pinwright_templates/toy/engine.toml": TOY_TEMPLATE,
        "pinwright_templates/toy/rules.toml": TOY_RULES,
        "pinwright/engines/toy/__init__.py": "",
        "pinwright/engines/toy/engine.py": TOY_ENGINE,
    }
    for name, text in added.items():
        installs.script(Path("tree", name), text)
    env, port = {"PYTHONPATH": str(Path("tree").resolve())}, free_port()
    exe = installs.server(Path("bin/toy-server").resolve(), "llama", "1")
    made = run(
        "setup", "--yes", "--engine", "Toy", "--set", f"engine.path={exe}", "--set", f"server.port={port}", env=env
    )
    assert (made["verdict"], made["engine"]["name"]) == ("passed", "toy")
    assert "--window 128" in run("setup", "--update", "--context", 128, env=env).flags
    assert run("rollback", env=env)["args"] == made["args"] and run("validate", env=env)["verdict"] == "passed"
    with started(home, port, env=env):
        assert run("status", env=env)["running"]
    assert run("explain", "--text", "The toy is wound down", env=env).causes == ["bad_flag"]
    assert "toy" in run("schema", env=env)["$defs"]["EngineKeys"]["properties"]["name"]["enum"]


@pytest.mark.parametrize("engine", ["llama.cpp", "strata", "freetoken"])
def test_planning_reads_nothing_and_changes_nothing(engine, monkeypatch):
    machine = Machine.model_validate(WSL | {"file": "m.json"})
    facts = observe.facts(observe.intent(PLAN, machine, Request({"engine.name": engine}), Profile("default")))
    first, before = planner.plan(registry.get(engine), facts), repr(facts)
    with monkeypatch.context() as disk:
        for name in ("builtins.open", "io.open", "os.stat", "os.scandir", "os.listdir"):
            disk.setattr(name, None)
        second = planner.plan(registry.get(engine), facts)
    assert first == second and repr(facts) == before and first.config["args"]


def statements_that_do_two_things(path):
    """Ruff has no rule for `a, b = x, y`, nor for a walrus that hides inside a comprehension."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        is_paired = isinstance(node, ast.Assign) and all(
            isinstance(each, ast.Tuple) for each in (node.targets[0], node.value)
        )
        hides_walrus = isinstance(node, ast.comprehension) and any(
            isinstance(each, ast.NamedExpr) for each in ast.walk(node)
        )
        if is_paired or hides_walrus:
            yield f"{path.name}: {ast.unparse(node)}"


def test_a_statement_does_one_thing():
    sources = [path for root in ("installer", "engine_bridge") for path in (TESTS.parent / root).rglob("*.py")]
    assert [found for path in sources for found in statements_that_do_two_things(path)] == []
