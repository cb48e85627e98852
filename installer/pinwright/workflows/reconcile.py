"""Brings a freshly generated config together with the one on disk: migration, the three-way merge and parking."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pinwright.config.flags import Config, Flag, Flags
from pinwright.config.merge import Change, Claims, hand_edits, merge
from pinwright.config.migrate import migrate
from pinwright.engines.base import Engine
from pinwright.engines.facts import Draft
from pinwright.errors import Finding, Unmet
from pinwright.profiles.record import Parked, State
from pinwright.request.settings import ENV_KEY
from pinwright.templates import Template


@dataclass(frozen=True)
class Reconciled:
    config: Config
    base: Config
    managed: list[str]
    parked: list[Parked]
    changes: list[Change]


def with_parked(config: Config, parked: list[Parked], template: Template) -> Config:
    """The user's config as it would be had nothing been parked. A flag that they have since written anew wins."""
    for entry in parked:
        flags = Flags.parse([str(word) for word in config.get(entry.key) or []], template)
        items = list(flags)
        for flag in Flags.parse(entry.words, template):
            if flag not in items and (flag.name not in flags or flags.repeatable(flag.name)):
                places = [at + 1 for at, other in enumerate(items) if other.name == entry.after]
                items.insert(0 if entry.after is None else max(places, default=len(items)), flag)
        config = config | {entry.key: flags.with_items(items).words}
    return config


@dataclass(frozen=True)
class Reconciler:
    engine: Engine
    draft: Draft
    previous: State
    changed: frozenset[str]  # settings
    refused: Mapping[str, str]  # flags that this version's binary refused, with its words

    def _flags(self, config: Config) -> Flags:
        return Flags.parse(config.get("args", []), self.engine.template)

    def _spelled(self, config: Config) -> tuple[Config, list[tuple[str, str]]]:
        flags, migrations = migrate(self._flags(config).folded(), self.draft.install.version)
        return config | {"args": flags.folded().words} if config else {}, migrations

    def run(self, on_disk: Config, generated: Config | None) -> Reconciled:
        """With nothing generated, as at adoption, the config is only respelled and parked."""
        template, previous = self.engine.template, self.previous
        disk, migrations = self._spelled(with_parked(on_disk, previous.parked, template) if on_disk else {})
        base = self._spelled(previous.generated)[0] if on_disk else {}
        new = base if generated is None else self._with_extras(generated)
        claims, managed = (Claims(), previous.managed) if generated is None else self._claims(base, disk, new)
        merged = merge(base, disk, new, claims, template)
        config, parked = self._park(merged.config)
        for item in merged.overridden:
            self.draft.findings.append(
                Finding("request_wins", "info", f"The changed request replaces your hand edit of {item}.")
            )
        for entry in parked:
            message = f"{' '.join(entry.words)} is parked: {entry.why}. It returns when the engine can run it."
            self.draft.findings.append(Finding("parked_flag", "warning", message))
        changes = self._changes(on_disk, config, migrations, parked, merged.overridden) if on_disk else []
        return Reconciled(config, merged.base, managed, parked, changes)

    def _extra(self) -> Flags:
        return self._flags(self._spelled({"args": self.draft.settings["extra.args"] or []})[0])

    def _with_extras(self, generated: Config) -> Config:
        engine, install, extra = self.engine, self.draft.install, self._extra()
        conditions = engine.conditions(self.draft.machine, generated)
        if "extra.args" in self.changed:
            for flag in extra:
                if why := engine.obstacle(flag, install, conditions):
                    raise Unmet("unsupported_flag", f"extra.args: {flag} cannot be used: {why}.")
        rivals = {
            name
            for group in engine.template.exclusive + engine.template.alternatives
            if any(n in extra for n in group)
            for name in group
        }
        flags = self._flags(self._spelled(generated)[0]).without(rivals)
        runnable = flags.with_items([flag for flag in flags if not engine.obstacle(flag, install, conditions)])
        return generated | {"args": runnable.overlaid(extra).words, "env": generated["env"] | self.draft.settings.env()}

    def _claims(self, base: Config, disk: Config, new: Config) -> tuple[Claims, list[str]]:
        owners, previous = self.engine.template.owners, self.previous
        value = {item for item, owner in owners.items() if self.changed.intersection(owner.value)}
        value |= {f"env.{key.removeprefix(ENV_KEY)}" for key in self.changed if key.startswith(ENV_KEY)}
        if "extra.args" in self.changed:
            value |= {
                flag.name
                for flag in self._extra()
                if self._flags(base).named(flag.name) != self._flags(new).named(flag.name)
            }
        presence = {item for item, owner in owners.items() if self.changed.intersection(owner.presence)}
        called = {item for item, owner in owners.items() if self.changed.intersection(owner.need)}
        managed = {*previous.managed, *value, *presence, *called} if previous.adopted and disk else set()
        stripped = self.engine.template.stripped_under_wsl if self.draft.machine.under_wsl else []
        unsure = {flag.name for flag in self._flags(disk) if self._unsure(flag, disk)}

        if lost := [item for item in unsure & value if item not in self._flags(new)]:
            message = f"{lost[0]} cannot be changed while the engine's version is unknown."
            raise Unmet("unknown_version", message, "Set engine.version, or edit the flag in engine.json.")

        def untouched(item: str) -> bool:
            return item in unsure or (previous.adopted and bool(disk) and item not in (*managed, *stripped))

        return Claims(value, presence, untouched), sorted(managed)

    def _unsure(self, flag: Flag, config: Config) -> bool:
        """With an unknown version a gated flag is neither taken away nor put back."""
        engine, install = self.engine, self.draft.install
        gates = engine.gates_on(flag, engine.conditions(self.draft.machine, config))
        dated = any(form.since or form.until for form in engine.template.forms.get(flag.name, ()))
        return install.version is None and (dated or any(name not in install.evidence for name in gates))

    def _park(self, config: Config) -> tuple[Config, list[Parked]]:
        template, parked = self.engine.template, []
        for key in [key for key in ("args", template.overlay_key) if key and config.get(key)]:
            flags, kept, after = Flags.parse([str(word) for word in config[key]], template), [], None
            for flag in flags:
                if entry := self._parking(flag, config):
                    parked.append(entry.model_copy(update={"key": key, "after": after}))
                else:
                    kept.append(flag)
                after = flag.name
            config = config | {key: flags.with_items(kept).words}
        return config, parked

    def _parking(self, flag: Flag, config: Config) -> Parked | None:
        engine, install = self.engine, self.draft.install
        if why := engine.obstacle(flag, install, engine.conditions(self.draft.machine, config)):
            return Parked(words=flag.words, why=why)
        if said := self.refused.get(flag.name):
            return Parked(words=flag.words, why=f"the binary refuses it ({said})", refused_by=install.version)
        old = next((entry for entry in self.previous.parked if entry.words == flag.words), None)
        still_refused = old and old.refused_by and old.refused_by == install.version
        return old if still_refused or self._unsure(flag, config) else None

    def _changes(
        self,
        before: Config,
        after: Config,
        migrations: list[tuple[str, str]],
        parked: list[Parked],
        overridden: list[str],
    ) -> list[Change]:
        template, install = self.engine.template, self.draft.install
        engine = f"{self.engine.name} {install.version}"
        flags = self._flags(before)
        changes = [
            Change(old.split()[0], old, new or None, f"as {engine} spells it")
            for old, new in migrations
            if old not in (" ".join(p.words) for p in self.previous.parked)
        ]
        doubled = Counter(flags) - Counter(flags.folded())
        changes += [Change(f.name, str(f), None, "it was given twice, and the engine obeys the last") for f in doubled]
        now_parked = {flag.name: entry.why for entry in parked for flag in Flags.parse(entry.words, template)}
        was_parked = {
            flag.name for entry in self.previous.parked for flag in self._flags(self._spelled({"args": entry.words})[0])
        }
        for change in hand_edits(self._spelled(before)[0], after, template):
            owner = template.owners.get(change.item)
            keys = [key for key in (owner.presence + owner.value if owner else ()) if key in self.draft.settings.table]
            asked = [key for key in keys if key in self.changed]
            if change.item in now_parked:
                why = f"parked: {now_parked[change.item]}"
            elif change.item in was_parked and not asked:
                why = f"put back, since {engine} can run it"
            elif change.item in overridden:
                why = "the changed request wins over your hand edit"
            elif asked:
                why = f"the request changed {asked[0]}"
            elif change.item == "exe":
                why = f"{engine}, {install.why}"
            else:
                why = self.draft.settings.table[keys[0]].why if keys else f"planned for {engine} and this request"
            changes.append(change._replace(why=why))
        return changes
