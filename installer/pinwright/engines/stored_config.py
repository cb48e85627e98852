"""What a config on disk asks for: the settings that it spells out, and those that were edited by hand."""

from pinwright.config.address import spelled_out
from pinwright.config.flags import Config, flags_of
from pinwright.engines import registry
from pinwright.engines.datatypes import Measured
from pinwright.engines.interface import Engine, Intent
from pinwright.machine.facts import Machine
from pinwright.profiles.record import State
from pinwright.request import parser
from pinwright.request.mode import CHECK, Mode
from pinwright.request.request import Request
from pinwright.request.settings import HAND_EDIT, Layer, Settings, Values
from pinwright.system import versions
from pinwright.tables.engine_spec import Template


def intent_of(machine: Machine, request: Request, state: State, config: Config, mode: Mode = CHECK) -> Intent:
    """Returns the intent of a config that is to be checked or started, and not changed."""
    engine = registry.get(state.engine)
    found = parser.from_config(_settings_in(machine, engine, config))
    edited = edited_settings(machine, engine, state.generated, config)
    if state.model_id and state.generated and "model.id" not in edited:
        found["model.id"] = state.model_id
    return Intent(
        template=engine.template,
        machine=machine,
        mode=mode.on(machine),
        request=request,
        settings=_settings_as_found(engine.template, request, state, found),
        changed=frozenset(),
        previous=state,
        on_disk=config,
        config=config,
        fixed=flags_of(config, engine.template),
        skipped=(),
        measured=Measured(),
    )


def _settings_in(machine: Machine, engine: Engine, config: Config) -> Values:
    """Returns the settings that a config states. GPUs that it names by UUID are given by their index."""
    if not config:
        return {}
    found = spelled_out(config, engine.template) | engine.read_config(config)
    gpus = found.get("engine.gpus")
    if isinstance(gpus, str):
        numbers = {gpu.uuid: str(gpu.index) for gpu in machine.nvidia}
        found["engine.gpus"] = ",".join(numbers.get(device.strip(), device) for device in gpus.split(","))
    return found


def edited_settings(machine: Machine, engine: Engine, base: Config, disk: Config) -> Values:
    """Returns the settings that were changed by hand, so that the rest of the plan follows from them."""
    before = _settings_in(machine, engine, base)
    after = _settings_in(machine, engine, disk)
    return parser.from_config({key: value for key, value in after.items() if before.get(key) != value})


def _settings_as_found(template: Template, request: Request, previous: State, found: Values) -> Settings:
    """Returns the settings by which a config is checked.

    What the config states outranks its request, which may have changed since.
    """
    table = dict(request.settings(template, Layer(HAND_EDIT, "as the config has it", found)).table)
    stale = {"model.id", "engine.backend", "engine.source"} - set(found) - set(request.given)
    if "engine.backend" in table and table["engine.backend"].value == previous.backend:
        stale.discard("engine.backend")
    if previous.install or not versions.exact(request.values.get("engine.version")):
        stale.add("engine.version")
    return Settings({key: setting for key, setting in table.items() if key not in stale})
