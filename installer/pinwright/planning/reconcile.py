"""Brings a freshly generated config together with the one on disk: migration, the three-way merge and parking."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from pinwright.config.address import address_of
from pinwright.config.flags import Config, Flag, Flags, overlay_of
from pinwright.config.merge import Change, Claims, followed, hand_edits, items_of, merge, with_items
from pinwright.config.migrate import migrate
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Facts, Intent
from pinwright.errors import Finding, Unmet
from pinwright.planning import exposure
from pinwright.planning.intent import edited_items, with_their_groups
from pinwright.profiles.record import Override, Parked, State
from pinwright.request.settings import ENV_KEY, HAND_EDIT
from pinwright.tables.engine_spec import Owner, Template


@dataclass(frozen=True)
class Reconciled:
    config: Config
    state: State
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def reconcile(facts: Facts, generated: Config | None, is_frozen: bool = False) -> Reconciled:
    """Merges a generated config with the one on disk, migrates its flags, and parks those that this build lacks.

    With no `generated` config, it only migrates and parks. A frozen config keeps the flags that were generated last
    time, and takes only the new paths of its files.

    In this module, `disk` is the user's config, `base` is what was generated last time, and `new` is generated now.
    """
    intent = facts.intent
    template = intent.template
    unmigrated = followed(_on_its_port(facts), facts.build.moved)
    disk = _spelled(facts, unmigrated)
    base = _spelled(facts, followed(intent.previous.generated, facts.build.moved)) if disk else {}
    new = base
    claims = Claims()
    managed = intent.previous.managed
    if generated is not None:
        new = _with_extras(facts, generated)
        claims, managed = _claims(facts, base, disk, new)
    if is_frozen:
        # The guard against web pages is the one flag that does not wait for an update.
        new = with_items(base, {*_file_items(base, new, template), template.origins_flag or "-"}, new, template)
    merged = merge(base, disk, new, claims, template)
    config, parked = _park(facts, merged.config)
    findings = [
        Finding("request_wins", "info", f"The changed request replaces your hand edit of {item}.")
        for item in merged.overridden
        if item not in facts.build.brings
    ]
    for entry in parked:
        message = f"{' '.join(entry.words)} is parked: {entry.why}. It returns when the engine can run it."
        findings.append(Finding("parked_flag", "warning", message))
    dropped = [str(flag) for flag in _former_extra(facts) if flag.name not in _extra(facts)]
    if dropped and intent.request.flags.get("extra.args"):
        message = f"The new extra.args replaces the old list, so this is dropped: {' '.join(dropped)}"
        findings.append(Finding("flags_dropped", "warning", message, "To add to a list, write extra.args+=FLAGS."))
    overrides = _overrides(facts, base, disk, new, merged.overridden)
    state = intent.previous.model_copy(
        update={"generated": merged.base, "managed": managed, "parked": parked, "overrides": overrides}
    )
    if generated is not None and not is_frozen:
        state.member_keys = []
    changes = []
    if disk:
        changes = _spelling_changes(facts, unmigrated) + _changes(facts, config, parked, merged.overridden)
    return Reconciled(config, state, changes, findings)


def _file_items(base: Config, new: Config, template: Template) -> set[str]:
    """Returns the items that name the program, the model, and any other file that both configs use."""
    shared = items_of(base, template).keys() & items_of(new, template).keys() & set(template.file_flags)
    return {"exe", *shared, *(item for item, key in template.reads.items() if key == "model.id")}


def _on_its_port(facts: Facts) -> Config:
    """Returns the user's config, with the port that it had written into it if the engine's default has moved."""
    config = facts.intent.config
    template = facts.intent.template
    old_version = facts.intent.previous.version
    if not (config and old_version and template.implied_ports) or "server.port" in facts.build.implied:
        return config
    port = address_of(config, template.for_build(old_version))[1]
    if port == address_of(config, template)[1]:
        return config
    return config | {"args": [*config["args"], "--port", str(port)]}


def _flags(facts: Facts, config: Config) -> Flags:
    return Flags.parse(config.get("args", []), facts.intent.template)


def _spelled(facts: Facts, config: Config) -> Config:
    """Spells a config's flags as this build takes them."""
    if not config:
        return {}
    flags, _ = migrate(_flags(facts, config).folded(), facts.build.version)
    return config | {"args": flags.folded().words}


def _spelled_flags(facts: Facts, words: list[str] | None) -> Flags:
    return _flags(facts, _spelled(facts, {"args": words or []}))


def _extra(facts: Facts) -> Flags:
    return _spelled_flags(facts, facts.settings["extra.args"])


def _former_extra(facts: Facts) -> Flags:
    return _spelled_flags(facts, facts.intent.request.before.get("extra.args"))


def _with_extras(facts: Facts, generated: Config) -> Config:
    """Adds extra.args, extra.env and the origin guard to a generated config, and drops what this build cannot run."""
    template = facts.intent.template
    gates = facts.gates(generated)
    extra = _extra(facts)
    if "extra.args" in facts.intent.changed:
        for flag in extra:
            if why := gates.obstacle(flag):
                raise Unmet("unsupported_flag", f"extra.args: {flag} cannot be used: {why}.")
    groups = [group for group in template.exclusive + template.alternatives if any(name in extra for name in group)]
    # A build that does not say which it is will most likely be a recent one.
    spelled = migrate(_flags(facts, generated), facts.build.version or template.releases[-1])[0]
    unwanted = {flag.name for flag in Flags.parse(facts.settings["extra.without"] or [], template)}
    flags = spelled.folded().without({name for group in groups for name in group} | unwanted)
    flags = flags.overlaid(Flags.parse(_origin_flags(facts, generated), template))
    runnable = flags.with_items([flag for flag in flags if not gates.obstacle(flag)])
    return generated | {"args": runnable.overlaid(extra).words, "env": generated["env"] | facts.settings.env()}


def _origin_flags(facts: Facts, generated: Config) -> list[str]:
    """Returns the flags that guard against web pages. Any API key is guard enough, even one from a hand edit."""
    template = facts.intent.template
    env = facts.intent.config.get("env", {})
    if "server.api_key" in facts.intent.changed:
        env = {}
    key_flags = [flag for flag in facts.intent.fixed if flag.name in ("--api-key", template.key_file_flag)]
    args = [*generated["args"], *(word for flag in key_flags for word in flag.words)]
    whole = generated | {"args": args, "env": env | generated["env"] | facts.settings.env()}
    return exposure.origin_flags(facts.gates(generated), whole, facts.settings["server.allowed_origins"])


def _set_by(facts: Facts, keys: Collection[str], base: Config, new: Config) -> set[str]:
    """Returns the items whose value these settings decide."""
    items = {item for item, owner in facts.intent.template.owners.items() if set(keys) & set(owner.value)}
    items |= {f"env.{key.removeprefix(ENV_KEY)}" for key in keys if key.startswith(ENV_KEY)}
    if "extra.args" in keys:
        was = _flags(facts, base)
        wanted = _flags(facts, new)
        items |= {flag.name for flag in _extra(facts) if was.named(flag.name) != wanted.named(flag.name)}
    return items


def _following_edits(facts: Facts, disk: Config, new: Config) -> set[str]:
    """Returns the items whose planned value was only copied from a hand edit. They must stay recorded as edits."""
    template = facts.intent.template
    table = facts.settings.table
    edited = {item for item, key in template.reads.items() if key in table and table[key].layer == HAND_EDIT}
    return edited - edited_items(disk, new, template)


def _claims(facts: Facts, base: Config, disk: Config, new: Config) -> tuple[Claims, list[str]]:
    """Returns what the request decides, and the items of an adopted config that Pinwright manages from now on."""
    template = facts.intent.template
    previous = facts.intent.previous
    changed = facts.intent.changed
    adopted = previous.adopted and bool(disk)
    value = _set_by(facts, changed, base, new) | set(facts.build.brings)
    value -= _following_edits(facts, disk, new)
    presence = {item for item, owner in template.owners.items() if changed.intersection(owner.presence)}
    called = {item for item, owner in template.owners.items() if changed.intersection(owner.need)}
    managed = {*previous.managed, *value, *presence, *called} if adopted else set()
    may_change = {*managed, template.origins_flag}  # in an adopted config
    if facts.machine.under_wsl:
        may_change.update(template.stripped_under_wsl)
    if facts.intent.request.update:
        may_change.update(template.added_on_update)
    unsure = {flag.name for flag in filter(facts.gates(disk).unsure, _flags(facts, disk))}
    lost = [item for item in unsure & value if item not in _flags(facts, new)]
    if lost:
        message = f"{lost[0]} cannot be changed while the engine's version is unknown."
        raise Unmet("unknown_version", message, "Set engine.version, or edit the flag in engine.json.")

    def untouched(item: str) -> bool:
        return item in unsure or (adopted and item not in may_change)

    return Claims(value, presence, untouched), sorted(managed)


def _overrides(facts: Facts, base: Config, disk: Config, new: Config, overridden: list[str]) -> dict[str, Override]:
    """Remembers what a PINWRIGHT_ variable replaces, so that it can be put back when the variable is gone."""
    intent = facts.intent
    template = intent.template
    previous = intent.previous
    from_environment = set(intent.request.environment) - set(intent.request.flags)
    overrides = {key: override for key, override in previous.overrides.items() if key in from_environment}
    if not disk:
        return overrides
    for key in (from_environment & intent.changed) - set(overrides):
        items = _set_by(facts, [key], base, new)
        items |= {item for item, owner in template.owners.items() if key in owner.presence + owner.need}
        items = with_their_groups(items, template.exclusive + template.alternatives)
        if previous.adopted or items & set(overridden):
            overrides[key] = Override(
                items=sorted(items),
                config=disk,
                generated=base,
                requested=previous.requested.get(key),
                managed=previous.managed,
            )
    return overrides


def _park(facts: Facts, config: Config) -> tuple[Config, list[Parked]]:
    """Takes the flags that this build cannot run out of a config. Returns the rest of it, and those flags."""
    flags = _flags(facts, config)
    gates = facts.gates(config)
    kept = []
    parked = []
    after = None
    for flag in flags:
        if entry := _parking(facts.intent, gates, flag):
            parked.append(entry.model_copy(update={"key": "args", "after": after}))
        else:
            kept.append(flag)
        after = flag.name
    return config | {"args": flags.with_items(kept).words}, parked


def _parking(intent: Intent, gates: Gates, flag: Flag) -> Parked | None:
    """Returns the entry under which a flag is parked, or None if it can stay."""
    version = gates.build.version
    why = gates.obstacle(flag)
    if why:
        return Parked(words=flag.words, why=why)
    refusal = intent.measured.refused_flags.get(flag.name)
    if refusal:
        return Parked(words=flag.words, why=f"the binary refuses it ({refusal})", refused_by=version)
    old = next((entry for entry in intent.previous.parked if entry.words == flag.words), None)
    still_refused = old and old.refused_by and old.refused_by == version
    return old if still_refused or gates.unsure(flag) else None


def _spelling_changes(facts: Facts, unmigrated: Config) -> list[Change]:
    """Lists the flags that this build spells differently, and those that were given twice."""
    _, migrations = migrate(_flags(facts, unmigrated).folded(), facts.build.version)
    was_parked = [" ".join(entry.words) for entry in facts.intent.previous.parked]
    changes = [
        Change(old.split()[0], old, new or None, f"as {facts.build} spells it")
        for old, new in migrations
        if old not in was_parked
    ]
    flags = _flags(facts, facts.intent.on_disk)
    for flag in Counter(flags) - Counter(flags.folded()):
        changes.append(Change(flag.name, str(flag), None, "it was given twice, and the engine obeys the last"))
    return changes


def _changes(facts: Facts, after: Config, parked: list[Parked], overridden: list[str]) -> list[Change]:
    """Lists each other difference from the config on disk, with its reason."""
    intent = facts.intent
    template = intent.template
    build = facts.build
    changes = []
    former_extra = _former_extra(facts)
    overlay = overlay_of(intent.on_disk, template)
    now_parked = {flag.name: entry.why for entry in parked for flag in Flags.parse(entry.words, template)}
    was_parked = {flag.name for entry in intent.previous.parked for flag in _spelled_flags(facts, entry.words)}
    # A path may appear with its backslashes escaped.
    moved_to = [text for path in build.moved.values() for text in (path, repr(path)[1:-1])]
    for change in hand_edits(_spelled(facts, intent.on_disk), after, template):
        owner = template.owners.get(change.item) or Owner()
        keys = [key for key in (*owner.presence, *owner.value, change.item) if key in facts.settings.table]
        asked = [key for key in keys if key in intent.changed]
        unset = [key for key in owner.value if key in intent.request.before and key not in intent.request.values]
        if change.item in (template.overlay_key, template.written_key):
            why = "the flags that the engine gets are now all in args"
        elif change.item in overlay and change.after == str(overlay.named(change.item)[-1]):
            why = f"your value, from {template.overlay_key}"
        elif change.item in now_parked:
            why = f"parked: {now_parked[change.item]}"
        elif change.item in was_parked and not asked:
            why = f"put back, since {build} can run it"
        elif any(text in (change.after or "") for text in moved_to):
            why = "its file has moved"
        elif change.item in build.brings:
            why = f"{build} from {build.source}, {build.why}"
        elif change.item in overridden:
            why = "the changed request wins over your hand edit"
        elif change.after and change.item in _extra(facts):
            why = "you put it in extra.args"
        elif not change.after and change.item in Flags.parse(facts.settings["extra.without"] or [], template):
            why = "you put it in extra.without"
        elif change.item in former_extra:
            why = "you took it out of extra.args"
        elif asked:
            why = f"you set {asked[0]}"
        elif unset:
            why = f"you unset {unset[0]}"
        elif change.item == "exe":
            why = f"{build} from {build.source}, {build.why}"
        elif change.item == "--port" and change.before is None:
            why = f"the port that it had; {build} has another default"
        else:
            why = facts.settings.table[keys[0]].why if keys else f"planned for {build} and this request"
        changes.append(change._replace(why=why))
    return changes
