"""Strata as an engine. It is started through its server, never through the wrappers that strip --kv-resident."""

import re
from dataclasses import replace
from pathlib import Path

from pinwright.config.flags import Config
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Discovered, Launch, Observed, Portable, Review, Trial
from pinwright.engines.interface import Engine, Plan
from pinwright.engines.invocation import plain_launch
from pinwright.engines.questions import counting
from pinwright.engines.strata import activity, layouts, models, proposal, selection, sizing, upstream
from pinwright.engines.strata.catalogue import TEMPLATE
from pinwright.tables.engine_spec import Template

STREAMING_ON = "cells per QSA layer in VRAM"


def trial(plan: Plan, port: int, log: Path) -> Trial:
    config = {
        key: value for key, value in plan.config.items() if key not in ("lazy_load", "open_browser", "allowed_hosts")
    }
    body = {"model": "strata", "max_tokens": 64, "temperature": 0, "reasoning_effort": "none"}
    return Trial(
        config | {"host": "127.0.0.1", "port": port, "log": str(log)},
        # Early servers name no service, and a strict one takes only the model's own name.
        TEMPLATE.health | {"repeated": ["model"]},
        [counting("/v1/chat/completions", body, sizing.prefill_chunk(plan.flags), plan.footprint.context)],
    )


def launch(template: Template, config: Config, config_path: Path) -> Launch:
    """The command that starts Strata's server with a config."""
    install = selection.install_of(config)
    plain = plain_launch(template, config)
    # The server's default engine is a mock that answers everything, and its default port ignores the config.
    argv = [
        str(install.python),
        str(install.server),
        "--engine",
        "strata",
        "--config",
        str(config_path),
        "--port",
        str(plain.port),
    ]
    # The server would lay a tuning of its own over the flags that were checked.
    env = {"STRATA_NO_PRESET": "1"} | plain.env
    return replace(plain, argv=argv, env=env, cwd=str(install.base), needs=[argv[0], *plain.needs[1:]])


def read_run(plan: Plan, observed: Observed) -> Review:
    """Finds where the server ran the engine otherwise than planned."""
    symptoms = []
    starts = re.findall(r"engine started: (.*)", observed.log)
    if any(pin.name == "kv" for pin in plan.footprint.pins) and STREAMING_ON not in observed.log:
        symptoms.append(("kv_streaming_off", "the engine's log has no line that says that streaming is on"))
    if len(starts) > 1:
        symptoms.append(("start_fell_back", f"the server started the engine {len(starts)} times"))
    # A server that is short of VRAM shrinks this flag, or adds it.
    real = re.search(r"--kv-resident[ =](\d+)", "".join(starts[-1:]))
    planned = plan.flags.get("--kv-resident")
    if real and real[1] != planned:
        symptoms.append(("start_fell_back", f"the engine got {real[0]}, where the config has {planned or 'none'}"))
    return Review(symptoms, [], {})


def portable(build: Build) -> Portable:
    root = Path(build.root)
    return Portable({"engine.source": build.source}, [root / layouts.MANIFEST, Path(build.exe)], root.name)


ENGINE = Engine(
    template=TEMPLATE,
    find_build=selection.find_build,
    read_model=models.read_model,
    read_config=models.read_config,
    discover=lambda: Discovered(configs=layouts.findable_configs()),
    needs=upstream.needs,
    read_activity=activity.read,
    offers=models.offers,
    recommend=models.recommend,
    propose=proposal.propose,
    estimate=sizing.estimate,
    launch=launch,
    trial=trial,
    read_run=read_run,
    portable=portable,
)
