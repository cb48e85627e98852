"""config.ini, which newer builds read by themselves. No flag turns that off, so plans allow for it."""

import os
from dataclasses import replace
from pathlib import Path

from pinwright import files, secrets
from pinwright.builds.build import Build
from pinwright.config import presets
from pinwright.config.flags import Flags
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import BadInput, Finding

FIRST_BUILD = "9223"
ADDRESS = {"--host": "server.host", "--port": "server.port"}


def paths(version: str | None) -> list[Path]:
    if version and not TEMPLATE.reaches(version, FIRST_BUILD):
        return []
    if os.name == "nt":
        folders = [os.environ.get("PROGRAMDATA"), os.environ.get("APPDATA")]
    else:
        folders = ["/etc", os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
    return [Path(folder, "llama.cpp", "config.ini") for folder in folders if folder]


def with_settings(build: Build) -> Build:
    words, findings = list[str](), list(build.findings)
    for path in filter(os.path.isfile, paths(build.version)):
        try:
            own = presets.read(files.read_text(path), path, TEMPLATE).get(presets.SHARED, [])
        except BadInput as error:
            findings.append(Finding("config_ini", "warning", f"llama.cpp reads this file by itself: {error}"))
            continue
        secrets.remember_named(own)
        if own:
            message = (
                f"llama.cpp also reads {path}, which sets {' '.join(own)} wherever this profile says nothing else."
            )
            displaces = "--hf-repo" in Flags.parse(own, TEMPLATE)
            remedy = (
                "Take hf-repo out of it: the engine would load that model and not this profile's." if displaces else ""
            )
            findings.append(Finding("config_ini", "error" if displaces else "warning", message, remedy))
        words += own
    flags = Flags.parse(words, TEMPLATE)
    implied = {key: flags.get(flag) for flag, key in ADDRESS.items() if flags.get(flag)}
    return replace(build, findings=findings, implied=implied, details={**build.details, "ambient": words})
