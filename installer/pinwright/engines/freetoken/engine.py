"""FreeToken as an engine, and how a run of it is tried and read."""

from functools import partial
from pathlib import Path

from pinwright.engines.activity import Activity, Watched
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Needs, Observed, Portable, Review, Trial
from pinwright.engines.freetoken import compilers, environment, models, planning
from pinwright.engines.freetoken.catalogue import TEMPLATE
from pinwright.engines.installs import needs_of
from pinwright.engines.interface import Engine, Plan
from pinwright.engines.questions import counting, on_loopback
from pinwright.errors import Finding
from pinwright.store import hub
from pinwright.system.progress import Progress
from pinwright.system.units import size

CACHE_STATUS = "/v1/cache/status"


def needs(plan: Plan) -> Needs:
    own = needs_of(plan.build, plan.model, partial(environment.create, plan.build), hub.download_files)
    root = compilers.supplied_in(plan.config.get("env", {}))
    if not root or compilers.are_installed(root):
        return own

    def install(progress: Progress) -> None:
        compilers.install(plan.machine, progress)
        if own.download_build:
            own.download_build(progress)

    return own._replace(missing=[*own.missing, "nvcc and a C++ compiler"], download_build=install)


def trial(plan: Plan, port: int, log: Path) -> Trial:
    body = {"model": "pinwright", "max_tokens": 24, "temperature": 0}
    return Trial(
        on_loopback(TEMPLATE, plan.config, port, without=["--shell-mode"]),
        TEMPLATE.health,
        [counting("/v1/completions", body, plan.flags.count("--max-prefill-length", 8192), plan.footprint.context)],
        (CACHE_STATUS,),
    )


def read_run(plan: Plan, observed: Observed) -> Review:
    status = observed.reports.get(CACHE_STATUS)
    units = ((status.get("geometry") or {}).get("unit_bytes") or {}) if isinstance(status, dict) else {}
    measured = {key: units[key] for key in plan.footprint.expected if isinstance(units.get(key), int)}
    notes = [
        Finding(
            "plan_differs",
            "info",
            f"The engine's {key} is {size(found)}, where {size(plan.footprint.expected[key])} was planned.",
        )
        for key, found in measured.items()
        if found != plan.footprint.expected[key]
    ]
    return Review([], notes, measured)


def read_activity(server: Watched) -> list[Activity]:
    """Its speeds are those of the last five seconds."""
    stats = server.get("/v1/stats")
    activity = Activity("idle", active=stats["requests"]["active"], context_size=stats["model"]["ctx"])
    if stats["kv"]:
        activity.context_used = stats["kv"]["used_pages"] * stats["kv"]["page_size"]
    if activity.active:
        activity.decode_tps = stats["throughput"]["decode_tps"] or None
        activity.prefill_tps = stats["throughput"]["prefill_tps"] or None
        activity.state = "decoding" if activity.decode_tps else "prefilling"
    return [activity]


def portable(build: Build) -> Portable:
    return Portable(
        limit="FreeToken's Python environment cannot be moved, so pip installs this version again. For a machine with "
        f"no network, run `pip download -d wheels freetoken=={build.version} ninja` here, and set PIP_NO_INDEX=1 and "
        "PIP_FIND_LINKS=wheels there."
    )


ENGINE = Engine(
    template=TEMPLATE,
    find_build=environment.find_build,
    read_model=models.read_model,
    read_config=models.read_config,
    needs=needs,
    offers=planning.offers,
    recommend=planning.recommend,
    propose=planning.propose,
    estimate=planning.estimate,
    launch=environment.launch,
    preflight=environment.check_tools,
    trial=trial,
    read_run=read_run,
    read_activity=read_activity,
    portable=portable,
)
