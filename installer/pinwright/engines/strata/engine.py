"""Strata as an engine. It is started through its server, never through the wrappers that strip --kv-resident."""

from pathlib import Path
from typing import Any

from pinwright.config.address import address_of
from pinwright.config.flags import Config
from pinwright.engines.interface import Engine, Plan
from pinwright.engines.strata import layouts, locate, planning, recommending, sizing, sources, upstream
from pinwright.engines.strata.catalogue import TEMPLATE
from pinwright.engines.trials import counting
from pinwright.engines.values import Review, Trial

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


def command(config: Config, config_path: Path) -> tuple[list[str], str]:
    install = locate.install_of(config)
    # The server's default engine is a mock that answers everything, and its default port ignores the config.
    argv = [*map(str, install.server), "--engine", "strata", "--config", str(config_path)]
    return [*argv, "--port", str(address_of(config, TEMPLATE)[1])], str(install.base)


def read_run(plan: Plan, log: str, reports: dict[str, Any]) -> Review:
    if any(pin.name == "kv" for pin in plan.footprint.pins) and STREAMING_ON not in log:
        return Review([("kv_streaming_off", "the engine's log has no line that says that streaming is on")], [], {})
    return Review([], [], {})


ENGINE = Engine(
    template=TEMPLATE,
    find_build=locate.find_build,
    read_model=sources.read_model,
    read_config=sources.read_config,
    find_configs=layouts.findable_configs,
    needs=upstream.needs,
    offers=recommending.offers,
    recommend=recommending.recommend,
    conditions=planning.conditions_of,
    propose=planning.propose,
    estimate=sizing.estimate,
    command=command,
    trial=trial,
    read_run=read_run,
)
