"""Which of an engine's features and flags a build has."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from pinwright.config.flags import Config, Flag, Flags, flags_of
from pinwright.config.lint import lint
from pinwright.config.migrate import obstacle
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Gate
from pinwright.errors import Finding, Hint, Unmet, hint
from pinwright.machine.facts import Machine
from pinwright.system.text_tools import sentence
from pinwright.tables.engine_spec import Template


@dataclass(frozen=True)
class Gates:
    """Answers which version-dependent features and flags one build has."""

    template: Template
    build: Build
    conditions: Collection[str] = ()  # the `when` clauses of the template's features that hold

    @classmethod
    def of(cls, template: Template, build: Build, machine: Machine, config: Config) -> "Gates":
        """Returns the gates of a build, with the conditions that hold for this machine and config."""

        def value_of(name: str) -> str:
            known = {"os": machine.os, "wsl": machine.under_wsl} | config
            return flags_of(config, template).get(name) if name.startswith("-") else str(known.get(name, ""))

        holding = [
            condition
            for condition, patterns in template.conditions.items()
            if all(re.fullmatch(pattern, value_of(name)) for name, pattern in patterns.items())
        ]
        return cls(template, build, holding)

    def has(self, feature: str) -> bool:
        """Whether the build has a feature. Evidence in the binary outranks the version, and with neither it has not."""
        version = self.build.version
        is_new_enough = version is not None and self.template.reaches(
            version, self.template.features[feature].min_engine
        )
        return self.build.evidence.get(feature, is_new_enough)

    @property
    def features(self) -> set[str]:
        return set(filter(self.has, self.template.features))

    def every(self) -> list[Gate]:
        """Lists every feature of the engine, with whether this build has it and why."""
        return [
            Gate(name, self.has(name), feature.min_engine, self.why(name))
            if feature.when in (None, *self.conditions)
            else Gate(name, False, feature.min_engine, f"applies only with {feature.when}")
            for name, feature in self.template.features.items()
        ]

    def why(self, name: str) -> str:
        """Explains why the build has or lacks a feature."""
        feature = self.template.features[name]
        needs = f"{feature.text} needs {self.template.name} {feature.min_engine}"
        if name not in self.build.evidence:
            return f"{needs}, and this is {self.build.version or 'of unknown version'}"
        return f"the binary has {feature.text}" if self.has(name) else f"{needs}, and the binary lacks it"

    def remedy(self, name: str | None = None) -> Hint:
        """Returns a hint on how to update to the version with this feature, or else to the oldest supported one."""
        version = self.template.features[name].min_engine if name else self.template.min_engine
        words, command = (text.format(version=version) for text in self.template.how_to_update)
        return hint(words, *command.split())

    def require(self, name: str) -> None:
        """Raises Unmet if the build lacks a feature."""
        if not self.has(name):
            raise Unmet("engine_too_old", sentence(self.why(name)), self.remedy(name))

    def on(self, flag: Flag) -> list[str]:
        """Lists the features that a flag depends on."""
        return [
            name
            for name, feature in self.template.features.items()
            if feature.flag == flag.name
            and feature.when in (None, *self.conditions)
            and re.fullmatch(feature.value, "".join(flag.values[:1]))
        ]

    def obstacle(self, flag: Flag) -> str | None:
        """Returns why the build cannot run a flag, or None if it can. An unknown version is no reason."""
        version = self.build.version
        for name in self.on(flag):
            if not self.has(name) and (version or name in self.build.evidence):
                return self.why(name)
        if self.build.listed and flag.name in self.template.forms and flag.name not in self._listed:
            return f"{self.build} does not have it"
        why = version and obstacle(flag, self.template, version)
        return f"it {why}, and this is {version}" if why else None

    @cached_property
    def _listed(self) -> set[str]:
        """The flags in the binary's --help, each in its main spelling."""
        forms = self.template.forms
        return {forms[name][0].spellings[0] for names, _ in self.build.listed for name in names if name in forms}

    def unsure(self, flag: Flag) -> bool:
        """Whether we cannot tell if the build runs a flag. Such a flag is neither removed nor put back."""
        dated = any(form.since or form.until for form in self.template.forms.get(flag.name, ()))
        return self.build.version is None and (dated or any(name not in self.build.evidence for name in self.on(flag)))

    def problems(self, config: Config) -> list[Finding]:
        """Lists what is wrong with a config's flags, by the tables alone."""
        version = self.build.version
        flags = flags_of(config, self.template)
        found = lint(Flags.parse(config["args"], self.template), version) + lint(flags, version)
        remedy = hint("To park it until the engine can run it", "setup", "--update")
        for flag in flags:
            why = (self.on(flag) or self.build.listed) and self.obstacle(flag)
            if why and not any(str(flag) in finding.message for finding in found):
                found.append(Finding("unsupported_flag", "error", f"{flag}: {why}.", remedy))
        return list(dict.fromkeys(found))
