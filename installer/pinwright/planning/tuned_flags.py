"""The `measured` layer: what `tune` found, for as long as it is valid."""

from dataclasses import replace

from pinwright.config.flags import Config, Flags
from pinwright.engines.interface import Facts, Intent
from pinwright.machine.facts import Machine
from pinwright.planning.intent import edited_items, with_their_groups
from pinwright.profiles.record import State, Tuning
from pinwright.request.settings import MEASURED, RECOMMENDED, Setting, Settings
from pinwright.system.text_tools import digest


def basis(machine: Machine, state: State) -> dict[str, str]:
    """Returns digests of what a tuning depends on: the machine, the build and the model."""
    hardware = [machine.cpu.name, machine.cpu.fast_cores, round(machine.ram_gib), [gpu.name for gpu in machine.gpus]]
    return {
        "machine": digest([hardware, machine.driver]),
        "build": digest([state.version, state.backend, state.install]),
        "model": digest(state.model_path),
    }


def stale(machine: Machine, state: State) -> list[str]:
    """Lists what has changed since the profile was tuned."""
    then = state.tuning.basis if state.tuning else {}
    return [key for key, value in (basis(machine, state) | {"request": ""}).items() if then.get(key, value) != value]


def standing(facts: Facts, state: State) -> Tuning | None:
    """Returns the tuning that a new plan keeps.

    An outdated tuning loses its flags but stays on record, so that `status` can mention it.
    """
    tuning = state.tuning
    if not tuning:
        return None
    intent = facts.intent
    template = intent.template
    changed = set(stale(facts.machine, state)) - {"request"}
    if "model" in changed or (changed and (intent.request.update or intent.changed)):
        return tuning.model_copy(update={"args": []})
    flags = Flags.parse(tuning.args, template)
    asks_for_memory = any(key.startswith(("model.", "memory.", "extra.args", "engine.gpus")) for key in intent.changed)
    edits = _memory_edits(intent)
    is_resized = (
        asks_for_memory or intent.measured.pin_limit_gib is not None or edits != tuning.basis.get("edits", edits)
    )
    if is_resized and any(flag.name in template.memory_flags for flag in flags):
        kept = flags.without({*template.memory_flags, *template.file_flags}).words
        return tuning.model_copy(update={"args": kept, "basis": tuning.basis | {"request": "changed"}})
    return tuning


def _memory_edits(intent: Intent) -> str:
    """Returns a digest of the user's own flags that affect memory."""
    return digest([str(flag) for flag in intent.fixed if flag.name in intent.template.memory_flags])


def result(intent: Intent, state: State, words: list[str], when: str) -> Tuning:
    """Returns a record of tuning that adds `words` to the flags that were tuned before."""
    template = intent.template
    flags = Flags.parse(state.tuning.args if state.tuning else [], template).overlaid(Flags.parse(words, template))
    return Tuning(when=when, args=flags.words, basis=basis(intent.machine, state) | {"edits": _memory_edits(intent)})


def laid_over(facts: Facts, generated: Config, tuning: Tuning) -> tuple[Facts, Config]:
    """Applies the tuned flags to a generated config, and marks their settings as measured."""
    template = facts.intent.template
    flags = Flags.parse(tuning.args, template)
    table = dict(facts.settings.table)
    for flag in flags:
        key = template.reads.get(flag.name, flag.name)
        value = "".join(flag.values)
        if key not in table or table[key].layer in ("default", RECOMMENDED):
            table[key] = Setting(
                int(value) if value.isdecimal() else value,
                MEASURED,
                f"the fastest in a benchmark on {tuning.when[:10]}",
            )
    args = Flags.parse(generated["args"], template).overlaid(flags).words
    return replace(facts, settings=Settings(table)), generated | {"args": args}


def users_flags(intent: Intent) -> set[str]:
    """Returns the flags that the user has set or deleted, by hand or by a request. `tune` leaves them alone."""
    template = intent.template
    names = {flag.name for flag in intent.fixed}
    names |= edited_items(intent.previous.generated, intent.config, template)
    names |= {item for item, owner in template.owners.items() if intent.settings.asked_any(owner.value)}
    return with_their_groups(names, template.exclusive)
