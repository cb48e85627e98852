"""What a llama-server binary says about itself."""

import json
import re
from pathlib import Path

from pinwright.builds import programs
from pinwright.builds.programs import ask
from pinwright.config.flags import Flags
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.profiles.record import Launch

LOWEST_REAL_BUILD = 1000  # packagers print the commit count of their own repository, or 0 or 1
REFUSAL = re.compile(r'invalid argument: (\S+)|error while handling argument "([^"]+)".*')


def recorded_version(exe: Path) -> str | None:
    for prefix in exe.resolve().parents[:3]:
        for record in (prefix / "conda-meta").glob("llama.cpp-[0-9]*.json"):
            return str(json.loads(record.read_bytes())["version"])
    return None


def printed_version(text: str) -> str | None:
    match = re.search(r"^version: (\d+(?:\.\d+\.\d+)?)\S*(?: \(build (\d+))?", text, re.MULTILINE)
    if not match:
        return None
    for number in filter(None, (match[2], match[1])):
        if "." in number or int(number) >= LOWEST_REAL_BUILD:
            return number
    return None


def listed_flags(exe: Path, env: dict[str, str]) -> dict[str, bool]:
    """Each flag in the help, and whether it takes a value. Those that stay there only as "removed" are left out."""
    flags: dict[str, bool] = {}
    for names, value, text in re.findall(
        r"^((?:-[\w.-]+, +)*-[\w.-]+)( [^ \n])?(.*)", ask([str(exe), "--help"], env)[1], re.MULTILINE
    ):
        if "has been removed" not in text:
            flags |= dict.fromkeys(names.replace(",", " ").split(), bool(value))
    return flags


def behaves_like(listed: dict[str, bool]) -> str | None:
    """The oldest build whose flags match the help best."""
    if not listed:
        return None
    changing = [spec for spec in TEMPLATE.flags if spec.since or spec.until]

    def mismatches(build: str) -> int:
        forms = {name: TEMPLATE.form(name, build) for name in (spec.spellings[0] for spec in changing)}
        return sum((form and bool(form.values)) != listed.get(name) for name, form in forms.items())

    builds = {TEMPLATE.min_engine, *(build for spec in changing for build in (spec.since, spec.until) if build)}
    return min(sorted(builds, key=TEMPLATE.order), key=mismatches)


def gpu_backends(exe: Path) -> set[str] | None:
    """The backends whose libraries lie with the binary; None for a static build, which does not show."""
    folder = exe.resolve().parent
    names = " ".join(path.name for place in (folder, folder.parent / "lib") for path in place.glob("*ggml-*"))
    return (
        {
            "vulkan" if name in ("hip", "sycl") else name
            for name in re.findall("ggml-(cuda|vulkan|metal|hip|sycl)", names)
        }
        if names
        else None
    )


def refusal(launch: Launch) -> tuple[str, str] | None:
    """Arguments are parsed left to right, so with --version last the binary checks them all and loads nothing."""
    quiet = Flags.parse(launch.argv, TEMPLATE).without({"--log-file"}).words  # parsing that one empties the file
    code, output = ask([*quiet, "--version"], programs.environment(launch.scrub, launch.env), launch.cwd)
    match = REFUSAL.search(output) if code else None
    return (match[1] or match[2], match[0]) if match else None
