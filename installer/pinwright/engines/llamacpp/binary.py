"""What a llama-server binary says about itself."""

import json
import re
import struct
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath

from pinwright.config.flags import Flags
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Launch, Refusal
from pinwright.engines.invocation import environment_of
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.machine.facts import Gpu
from pinwright.system import programs, redact
from pinwright.system.programs import ask
from pinwright.system.units import round_up

LOWEST_REAL_BUILD = 1000  # packagers print the commit count of their own repository, or 0 or 1
DEVICE_NAMES = {"cuda": "CUDA", "vulkan": "Vulkan", "rocm": "ROCm", "metal": "MTL|Metal"}
HOST = ("CPU", "AMX", "BLAS")  # how the names of buffers in RAM start
HELP_LINE = re.compile(r"^((?:-[\w.-]+, +)*--?\w[\w.-]*)((?: [^ \n]+)*)(.*(?:\n {8}.*)?)", re.MULTILINE)
REFUSAL = re.compile(r'invalid argument: (\S+)|error while handling argument "([^"]+)".*')


def recorded_version(exe: Path) -> str | None:
    """Returns the version that conda recorded, if conda installed this binary."""
    for prefix in exe.resolve().parents[:3]:
        for record in (prefix / "conda-meta").glob("llama.cpp-[0-9]*.json"):
            return str(json.loads(record.read_bytes())["version"])
    return None


def printed_version(text: str) -> str | None:
    """Reads the build number, or else the version, from the output of --version."""
    match = re.search(r"^version: (\d+(?:\.\d+\.\d+)?)\S*(?: \(build (\d+))?", text, re.MULTILINE)
    if not match:
        return None
    for number in filter(None, (match[2], match[1])):
        if "." in number or int(number) >= LOWEST_REAL_BUILD:
            return number
    return None


def command(exe: PurePath | str) -> list[str]:
    return [str(exe), *TEMPLATE.subcommand(str(exe))]


def environment(env: Mapping[str, str]) -> dict[str, str]:
    return programs.environment(TEMPLATE.scrub_env, {"GGML_NO_BACKTRACE": "1", **env})


def said(exe: PurePath | str, *words: str, env: Mapping[str, str] | None = None) -> tuple[int | None, str]:
    """Runs the binary with these arguments, and returns its exit code and its output."""
    return ask([*command(exe), *words], environment(env or {}))


def help_entries(text: str) -> list[tuple[list[str], int]]:
    """Reads --help. Returns each flag's spellings, the long ones first, and how many values it takes."""
    entries = []
    for names, values, rest in HELP_LINE.findall(text):
        if "has been removed" in values + rest:
            continue
        count = 2 if re.fullmatch(r" [A-Z_]+ [A-Z_]+", values) else int(bool(values))
        for group in _flag_and_opposite(names.replace(",", " ").split()):
            entries.append((sorted(group, key=lambda word: not word.startswith("--")), count))
    return entries


def _flag_and_opposite(words: list[str]) -> list[list[str]]:
    """Divides a line's spellings between two flags, as in `-kvo, --kv-offload, -nkvo, --no-kv-offload`."""
    negated = [at for at, word in enumerate(words) if word.startswith("--no-")]
    if not negated or words[0].startswith(("--no-", "-n")):
        return [words]
    cut = negated[0]
    if not words[cut - 1].startswith("--"):
        cut -= 1  # the opposite's short spelling comes before its long one
    return [group for group in (words[:cut], words[cut:]) if group]


def listed_flags(exe: PurePath | str) -> list[tuple[list[str], int]]:
    entries = help_entries(said(exe, "--help")[1])
    return entries if len(entries) > 50 else []


def devices(exe: PurePath | str, backend: str) -> list[Gpu]:
    """Lists the backend's GPUs, numbered as the binary numbers them."""
    # Whether a Vulkan device is integrated is a debug message.
    text = said(exe, *(["--verbose"] if backend == "vulkan" else []), "--list-devices")[1]
    unified = dict(re.findall(r"ggml_vulkan: (\d+) = .*\| uma: (\d)", text))
    listed = re.findall(rf"^ +(?:{DEVICE_NAMES[backend]})(\d*): (.*) \((\d+) MiB, (\d+) MiB free\)", text, re.MULTILINE)
    return [
        Gpu(
            name=name,
            index=int(number or 0),
            vram_gib=int(total) / 1024,
            vram_free_gib=int(free) / 1024,
            integrated=unified[number] == "1" if backend == "vulkan" and number in unified else None,
        )
        for number, name, total, free in listed
    ]


def why_useless(exe: PurePath | str, backend: str) -> str | None:
    """Says why a build cannot be used here, if so.

    A GPU backend that lacks a library is skipped silently, so starting proves too little.
    """
    code, text = said(exe, "--version")
    if code != 0 and "using config file" not in text:
        last = redact.excerpt("".join(text.strip().splitlines()[-1:]), 200)
        return f"it does not start here ({last or f'it {programs.exit_words(code or 0)}'})"
    if code == 0 and backend != "cpu" and not devices(exe, backend):
        return f"its {backend} backend finds no GPU here"
    return None


def knows_architecture(exe: PurePath | str, architecture: str) -> bool | None:
    """Whether the binary can load this architecture. None if it does not tell.

    No flag lists the architectures, so the server is given a file that holds only the name, and its error is read.
    """
    key = b"general.architecture"
    name = architecture.encode()
    header = struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, len(key)) + key + struct.pack("<IQ", 8, len(name)) + name
    with tempfile.TemporaryDirectory(prefix="pinwright-") as scratch:
        path = Path(scratch, "name.gguf")
        path.write_bytes(header.ljust(round_up(len(header), 32), b"\0"))
        words = [*command(exe), "--model", str(path), "--host", "127.0.0.1", "--port", "0"]
        for _ in range(3):  # now and then it exits before its log is written
            code, text = programs.run(words, programs.environment(TEMPLATE.scrub_env, {}), timeout=8)
            if "unknown model architecture" in text or "key not found in model" in text:
                return "unknown model architecture" not in text
            if code is None:
                break
    return None


def behaves_like(entries: list[tuple[list[str], int]]) -> str | None:
    """Guesses the version of a binary from its --help: the oldest build whose flags match best."""
    listed = {name: bool(count) for names, count in entries for name in names}
    if not listed:
        return None
    changing = [spec for spec in TEMPLATE.flags if spec.since or spec.until]

    def mismatches(build: str) -> int:
        forms = {name: TEMPLATE.form(name, build) for name in (spec.spellings[0] for spec in changing)}
        return sum((form and bool(form.values)) != listed.get(name) for name, form in forms.items())

    builds = {TEMPLATE.min_engine, *(build for spec in changing for build in (spec.since, spec.until) if build)}
    return min(sorted(builds, key=TEMPLATE.order), key=mismatches)


def gpu_backends(exe: Path) -> set[str] | None:
    """Returns the backends whose libraries are beside the binary, or None for a static build, which has none."""
    folder = exe.resolve().parent
    names = " ".join(path.name for place in (folder, folder.parent / "lib") for path in place.glob("*ggml-*"))
    if not names:
        return None
    found = re.findall("ggml-(cuda|vulkan|metal|hip|sycl)", names)
    return {{"hip": "rocm", "sycl": "vulkan"}.get(name, name) for name in found}


def refusal(build: Build, launch: Launch) -> Refusal | None:
    """Asks the binary whether it accepts a command line, and returns what it refuses.

    Arguments are parsed left to right, so with --version last the binary checks them all and loads nothing.
    """
    if not build.ready:
        return None
    # Parsing --log-file empties that file, and the preset file is not written until the start.
    quiet = Flags.parse(launch.argv, TEMPLATE).without({"--log-file", "--models-preset"}).words
    code, output = ask([*quiet, "--version"], environment_of(launch), launch.cwd)
    if not code:
        return None
    if match := REFUSAL.search(output):
        return Refusal(match[1] or match[2], match[0])
    if files := re.findall(r"using config file: (.*)", output):
        return Refusal(files[-1], f"it holds a value that the engine cannot read ({output.strip().splitlines()[-1]})")
    return None
